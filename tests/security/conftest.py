import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.live import Site

SETTINGS = "[manager]\nadmins = ['olga', '@wheel']\nmax_token_life = '60d'\n"
QUEUES = """
[queues.root]
submit_acl = []
[queues.open]
submit_acl = ["*"]
admin_acl = ["@leads"]
[queues.closed]
submit_acl = ["ann"]
"""


@pytest.fixture(scope="module")
def cluster():
    """A manager and an agent that a module's tests share, in a folder that other users may enter."""
    site = Site(Path(tempfile.mkdtemp(prefix="treadle-")))
    site.folder.chmod(0o755)
    try:
        site.manager("--config", site.write("settings.toml", SETTINGS), "--queues", site.write("queues.toml", QUEUES))
        site.agent("n1", "--user-socket", site.folder / "run/agent.sock")
        yield site
    finally:
        site.close()
        shutil.rmtree(site.folder)
