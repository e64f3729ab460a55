"""From an image, root looks like any other user. The node's `treadle` and `srun` must still know their agent."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agent.rig import needs_root
from treadle.agent.link.peer_auth import roots_folder
from treadle.model.images import ROOTS_FOLDER

pytestmark = needs_root


@pytest.mark.parametrize(
    ("above", "own", "owner", "is_roots"),
    [(0o755, 0o755, 0, True), (0o1777, 0o755, 0, True), (0o775, 0o755, 0, False), (0o755, 0o1777, 0, False),
     (0o1777, 0o755, 1, False)],
)  # fmt: skip
def test_the_agent_vouches_only_for_a_folder_that_no_other_user_can_change(tmp_path, above, own, owner, is_roots):
    (folder := tmp_path / "above/own").mkdir(parents=True)
    folder.chmod(own)
    folder.parent.chmod(above)
    os.chown(folder.parent, owner, 0)
    assert roots_folder(folder / "agent.sock") == (folder if is_roots else None)


@pytest.mark.slow
def test_the_nodes_commands_are_told_that_folder(own_node, tmp_path):
    (folder := own_node.root / "bin").mkdir()
    (folder / "srun").write_text(f"#!/bin/sh\necho ${ROOTS_FOLDER}\n")
    (folder / "srun").chmod(0o755)
    own_node.start(user_socket=str(tmp_path / "run/agent.sock"))
    assert own_node.output("srun", is_room=True, env={"PATH": f"{folder}:/usr/bin:/bin"}) == f"{tmp_path}/run\n"


@pytest.mark.slow
def test_a_socket_of_a_user_who_cannot_be_seen_is_trusted_in_that_folder_alone(tmp_path):
    def ask(folder):
        code = "import sys, pathlib, treadle.client.failover as f; f.ask_agent(pathlib.Path(sys.argv[1]))"
        command = ["unshare", "--map-user=5", sys.executable, "-c", code, tmp_path / "a.sock"]
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: server.accept()[0].close())
            return subprocess.run(command, env=os.environ | {ROOTS_FOLDER: str(folder)}, capture_output=True).stderr

    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(60)
        server.bind(str(tmp_path / "a.sock"))
        listen = f"import os, socket; os.setuid(1); socket.socket(fileno={server.fileno()}).listen()"
        subprocess.run([sys.executable, "-c", listen], pass_fds=[server.fileno()], check=True)

        assert b"no connection to a manager" in ask(tmp_path)
        assert b"cannot be trusted" in ask(tmp_path / "other")
        assert b"cannot be trusted" in ask("")
