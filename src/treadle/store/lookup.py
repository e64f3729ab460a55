"""The last resort of an agent or a client whose file lists only managers that are gone."""

from treadle.model.errors import TreadleError
from treadle.protocol.files import Peer


def ask_store(url: str | None) -> list[Peer]:
    """Nothing where this machine has no driver or no password for the store, as is usual for a node."""
    if url is None:
        return []
    try:
        from treadle.store.lease import managers_in

        return managers_in(url)
    except (ImportError, TreadleError):
        return []
