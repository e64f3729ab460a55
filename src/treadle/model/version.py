"""The release, and which build of it this is."""

__version__ = "0.2.0"


def build_name() -> str:
    from treadle.model import resources

    return "plain Python" if resources.__file__.endswith(".py") else "compiled"
