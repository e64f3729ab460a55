"""Finding the cluster, as the `treadle` command does, even in a job whose environment was cleared."""

import os
from collections.abc import Mapping
from typing import Final

from treadle.client.api import Api
from treadle.client.locate import connect
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import Option

CLUSTER_NAME: Final = "treadle"
CLUSTERS_OPTION: Final = Option("clusters", "M", "NAMES", aliases=("cluster",))
LOCATING: Final = ("TREADLE_CLUSTER", "TREADLE_SITE", "TREADLE_AUTHORITY", "TREADLE_TOKEN")
"""A job that gets none of its submitter's other variables needs these, to reach the same cluster."""

remembered: Final[dict[str, str]] = {}
"""What `treadle slurm-bin` wrote into the program. Each stands in for a variable that is not set."""


def open_api() -> Api:
    """With no cluster anywhere, the user's own is started."""
    missing = {name: value for name, value in remembered.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        connection = connect(None, create=True)
        if missing:  # The first dial may start the user's own cluster, which needs them to find its settings.
            connection.open()
        return Api(connection)
    finally:
        for name in missing:  # Or jobs would inherit them.
            del os.environ[name]


def check_clusters(given: Mapping[str, str | None]) -> None:
    """Of a reading command's `--clusters`."""
    if others := set((given.get("clusters") or "all").split(",")) - {"all", CLUSTER_NAME}:
        raise UsageError(f"there is no cluster {min(others)[:80]!r}; this one is called {CLUSTER_NAME}")
