"""Treadle, a cluster resource manager. Its public surface is listed in docs/interface.md."""

__version__ = "0.1.0"
__all__ = ["__version__"]
