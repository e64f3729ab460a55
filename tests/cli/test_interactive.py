"""Reaching into a running task: its time limit, its terminal, its input, its limits and its ports."""

import hashlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.agent.rig import needs_root
from tests.support.live import PATIENCE_S, Site, eventually, is_alive, until_exists
from tests.support.terminal import Terminal
from treadle.client.api import Api
from treadle.client.locate import with_access
from treadle.model.errors import Forbidden, TreadleError
from treadle.model.job_spec import JobSpec
from treadle.protocol import session
from treadle.protocol.api import AuditQuery, JobsQuery, TokenRequest
from treadle.protocol.files import Access
from treadle.protocol.session import AttachInput, Exec, ForwardPort

pytestmark = pytest.mark.slow
HOLDS = f"echo $$ > started; {until_exists('go')}"
DIGEST_SERVER = """
import hashlib, socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], file=open("port", "w"), flush=True)
    while True:
        with server.accept()[0] as caller:
            caller.sendall(hashlib.sha256(caller.makefile("rb").read()).digest() * 100_000)
"""


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        site.manager("--config", site.write("settings.toml", "[manager]\ncancel_grace = 2\n"))
        site.agent("n1")
        site.agent("n2")
        site("label", "n2", "which=second")
        yield site
    finally:
        site.close()


@pytest.fixture
def lab(two_nodes, tmp_path):
    """Its commands reach the manager over TLS, as from a laptop."""
    with two_nodes.visited_from(tmp_path) as site:
        site.env |= {
            "TREADLE_CLUSTER": json.loads((site.state / "endpoints.json").read_text())["https"],
            "TREADLE_TOKEN": (site.state / "token").read_text().strip(),
            "TREADLE_AUTHORITY": str(site.state / "authority.pem"),
        }
        yield site


def newest_job(site):
    return list(site.api.jobs(JobsQuery(all=True)))[-1]


def test_a_running_tasks_time_limit_is_lengthened_and_shortened(lab):
    job_id = lab.start(HOLDS, time_limit_s=8)
    lab.written("started")
    old_limit_is_past = time.monotonic() + 9
    lab("update", job_id, "--time", "1h")
    eventually(lambda: time.monotonic() > old_limit_is_past)
    assert lab.api.job(job_id).running == 1
    lab("update", job_id, "--time", "2s")
    assert "time limit of 2" in lab.ended(job_id).message


def test_ctrl_c_kills_a_command_so_that_the_script_around_it_stops(lab):
    run = Terminal(lab, "run", "--", "sh", "-c", "echo begun; sleep 1000")
    run.expect("begun")
    wait = Terminal(lab, "wait", newest_job(lab).id)
    wait.expect("tasks")
    for terminal in (wait, run):
        terminal.type("\x03")
        assert terminal.exit_code() == -signal.SIGINT
    assert newest_job(lab).state == "cancelled"


def test_a_shell_on_the_second_node_is_resized_interrupted_and_left(lab):
    terminal = Terminal(lab, "run", "--pty", "--label", "which=second", "--", "env", "PS1=ready> ", "bash", "--norc")
    terminal.expect("ready> ")
    terminal.type("echo $TREADLE_NODE $(stty size)\r")
    terminal.expect("n2 24 80")
    terminal.resize(50, 132)
    terminal.type("until [ \"$(stty size)\" != '24 80' ]; do sleep 0.05; done; stty size\r")
    terminal.expect("50 132")
    terminal.type("sh -c 'echo $((6 * 7))nd; exec sleep 1000'\r")
    terminal.expect("42nd")
    terminal.type("\x03")
    terminal.expect("ready> ")
    terminal.type("echo code $?; exit 7\r")
    terminal.expect("code 130")
    assert terminal.exit_code() == 7


@pytest.mark.parametrize(
    ("command", "shown", "code"), [(["echo", "brief"], "brief", 0), (["no-such"], "no such program", 127)]
)
def test_a_terminal_shows_the_last_words_of_a_task_that_ends_at_once(lab, command, shown, code):
    terminal = Terminal(lab, "run", "--pty", "--", *command)
    terminal.expect(shown)
    assert terminal.exit_code() == code


def test_a_signal_restores_the_terminal_and_cancels_the_job(lab):
    terminal = Terminal(lab, "run", "--pty", "--", "sh", "-c", "echo begun; exec sleep 1000")
    terminal.expect("begun")
    terminal.process.terminate()
    assert terminal.exit_code() == 128 + signal.SIGTERM
    assert newest_job(lab).state.is_final


def test_pty_needs_a_terminal(lab):
    run = lab.popen("run", "--pty", "true", stdin=subprocess.DEVNULL)
    assert "needs a terminal" in run.communicate()[1] and run.returncode == 2


def test_piped_input_is_held_back_while_unread_and_then_arrives_whole(lab):
    block, digest = os.urandom(1 << 20), hashlib.sha256()
    run = lab.popen("run", "sh", "-c", f"{HOLDS}; sha256sum", stdin=subprocess.PIPE, text=False, bufsize=0)
    lab.written("started")
    pipe, sent = run.stdin.fileno(), 0
    os.set_blocking(pipe, False)
    while select.select([], [pipe], [], 2)[1]:
        taken = os.write(pipe, block)
        digest.update(block[:taken])
        sent += taken
        assert sent < 200 << 20
    lab.release("go")
    digest.update(block * 64)
    os.set_blocking(pipe, True)
    assert run.communicate(block * 64, PATIENCE_S) == (f"{digest.hexdigest()}  -\n".encode(), b"")


def test_a_file_is_input_and_an_endless_pipe_does_not_hold_up_the_end(lab):
    with lab.write("data", "a\nb\nc\n").open() as data:
        assert lab.popen("run", "wc", "-l", stdin=data).communicate(timeout=PATIENCE_S) == ("3\n", "")
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert lab.popen("run", "head", "-1", stdin=endless.stdout).communicate(timeout=PATIENCE_S) == ("y\n", "")


def test_a_silent_pipe_opens_no_session_and_leaves_retries_alone(lab):
    silent, unused = os.pipe()
    run = lab.popen("run", "--retries", 1, "sh", "-c", "[ $TREADLE_ATTEMPT = 2 ] && echo done", stdin=silent)
    assert (run.communicate(timeout=PATIENCE_S)[0], run.returncode) == ("done\n", 0)
    os.close(silent)
    os.close(unused)
    assert not [line for line in audit_lines(lab) if f"of job {newest_job(lab).id}:" in line]


def test_input_that_is_cut_off_does_not_look_like_its_end(lab):
    run = lab.popen("run", "sh", "-c", "cat > got; touch finished", stdin=subprocess.PIPE)
    print("half", file=run.stdin, flush=True)
    lab.written("got")
    run.kill()
    run.communicate()
    assert "input was cut off" in lab.ended(newest_job(lab).id).message
    assert not (lab.folder / "finished").exists()


def test_a_job_that_has_used_its_input_does_not_run_again_without_it(lab):
    run = lab.popen("run", "--retries", 1, "sh", "-c", "wc -l; false", stdin=subprocess.PIPE)
    out, err = run.communicate("a\nb\n", PATIENCE_S)
    assert out == "2\n" and "input has been used up" in err and run.returncode
    assert "not kept" in lab("rerun", newest_job(lab).id, code=2).stderr


def test_exec_shares_the_tasks_cgroup_directory_and_environment(lab):
    job_id = lab.start(HOLDS, env={"COLOUR": "green"}, memory_mib=256)
    [pid] = lab.written("started")
    script = "cat /proc/self/cgroup; pwd; echo $COLOUR; tr a-z A-Z >&2; exit 3"
    entering = lab.popen("exec", job_id, "--", "sh", "-c", script, stdin=subprocess.PIPE)
    cgroups = Path(f"/proc/{pid}/cgroup").read_text()
    assert entering.communicate("loud", PATIENCE_S) == (f"{cgroups}{lab.folder}\ngreen\n", "LOUD")
    assert entering.returncode == 3
    if "memory" in lab.api.nodes().nodes["n1"].enforced:
        assert cgroups != Path("/proc/self/cgroup").read_text()
    assert "no such program" in lab("exec", job_id, "no-such", code=127).stderr
    assert "no task with the index 5" in lab("exec", job_id, "--task", 5, "true", code=2).stderr
    assert lab.api.job(job_id).running == 1


def test_what_exec_started_ends_with_its_client_or_with_the_task(lab):
    job_id = lab.start(HOLDS)
    lab.written("started")
    abandoned = lab.popen("exec", job_id, "--", "sh", "-c", "echo $$; exec sleep 1000")
    pid = int(abandoned.stdout.readline())
    abandoned.kill()
    abandoned.communicate()
    eventually(lambda: not is_alive(pid))

    terminal = Terminal(lab, "exec", job_id, "--pty", "--", "sh", "-c", "tty; exec sleep 1000")
    terminal.expect("/dev/pts/")
    lab.release("go")
    assert terminal.exit_code() == 128 + signal.SIGTERM
    assert lab.ended(job_id).state == "succeeded"
    assert "has ended" in lab("exec", job_id, "true", code=2).stderr


def local_port(command):
    return next(int(found[1]) for line in command.stderr if (found := re.search(r"127.0.0.1:(\d+) leads", line)))


def assert_digests(port):
    data = os.urandom(8 << 20)
    with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == hashlib.sha256(data).digest() * 100_000


def test_a_submitted_jobs_port_is_forwarded_until_the_job_ends(lab):
    job_id = lab.start(f"exec {sys.executable} {lab.write('server.py', DIGEST_SERVER)}", labels={"which": "second"})
    [port] = lab.written("port")
    forward = lab.popen("forward", job_id, f"0:{port}")
    local = local_port(forward)
    assert_digests(local)
    assert_digests(local)
    assert f"cannot listen on port {local}" in lab("run", "--forward", local, "true", code=2).stderr
    other = lab.start(HOLDS)
    lab.written("started")
    with pytest.raises(TreadleError, match=f"no process of job {other}"):
        lab.api.session(other, None, ForwardPort(int(port)))
    lab.api.cancel(job_id)
    assert forward.wait(PATIENCE_S) == 0


def test_run_forwards_a_port_of_its_own_task(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = lab.write("server.py", DIGEST_SERVER.replace('("127.0.0.1", 0)', f'("127.0.0.1", {port})'))
    run = lab.popen("run", "--forward", f"0:{port}", sys.executable, server)
    lab.written("port")
    assert_digests(local_port(run))
    run.terminate()
    run.communicate()


@needs_root
def test_a_forwarded_port_joins_only_the_owners_sockets(lab):
    def strangers_socket():
        os.seteuid(65534)
        try:
            return socket.socket()
        finally:
            os.seteuid(0)

    job_id = lab.start(f"exec {sys.executable} {lab.write('server.py', DIGEST_SERVER)}")
    [port] = lab.written("port")
    with strangers_socket() as listener:
        listener.bind(("127.0.0.1", 0))
        with pytest.raises(TreadleError, match="nothing listens"):
            lab.api.session(job_id, None, ForwardPort(listener.getsockname()[1]))
        listener.listen()
        with pytest.raises(TreadleError, match="is no process of job"):
            lab.api.session(job_id, None, ForwardPort(listener.getsockname()[1]))
    forward = lab.popen("forward", job_id, f"0:{port}")
    with strangers_socket() as caller:
        caller.connect(("127.0.0.1", local_port(forward)))
        assert caller.recv(1) == b""
    assert "refused a connection from the uid 65534" in forward.stderr.readline()
    forward.terminate()
    forward.communicate()


def test_top_leaves_at_q(lab):
    terminal = Terminal(lab, "top")
    terminal.expect("nodes up")
    terminal.type("q")
    assert terminal.exit_code() == 0


def audit_lines(site):
    return [f"{entry.user} {entry.action}" for entry in site.api.audit(AuditQuery()).entries]


@pytest.mark.parametrize("admin", [False, True])
def test_only_the_owner_gets_in_and_all_is_audited(lab, admin):
    job_id = lab.start(HOLDS)
    lab.written("started")
    token = lab.api.create_token(TokenRequest("ann", (), admin))
    ann = Api(with_access(Access.from_line(token.login)))
    for action in (Exec(["true"]), AttachInput(), ForwardPort(1)):
        with pytest.raises(Forbidden, match=f"ann may not enter job {job_id}"):
            ann.session(job_id, None, action)
    lab("exec", job_id, "true")
    told = "\n".join(audit_lines(lab))
    assert f"ann was refused: ann may not enter job {job_id}" in told
    assert f"entered task 0 of job {job_id}: to run true" in told


def test_a_restart_hangs_up_terminals_and_ends_only_the_task_that_had_one(tmp_path):
    site = Site(tmp_path)
    try:
        up = site.up()
        job_id = site.start(HOLDS)
        site.written("started")
        terminal = Terminal(site, "exec", job_id, "--pty", "--", "sh", "-c", "echo $$ > guest; tty; exec sleep 1000")
        terminal.expect("/dev/pts/")
        deaf = Terminal(site, "run", "--pty", "--", "sh", "-c", "trap '' HUP; tty; exec sleep 1000")
        deaf.expect("/dev/pts/")
        up.stop()
        terminal.expect("connection to the task was lost")
        assert terminal.exit_code() == 1
        eventually(lambda: not is_alive(site.written("guest")[0]))
        up.start()
        assert site("exec", job_id, "cat", "started").stdout.split() == site.written("started")
        assert deaf.exit_code() and newest_job(site).state == "cancelled"
    finally:
        site.close()


@needs_root
def test_a_command_enters_as_the_jobs_user_who_may_open_its_terminal(lab):
    nobody = Api(with_access(Access.from_line(lab.api.create_token(TokenRequest("nobody")).login)))
    job_id = nobody.submit(JobSpec(["sleep", "1000"], cwd="/"))
    eventually(lambda: nobody.job(job_id).running)
    shown = []
    action = Exec(["sh", "-c", 'id -un > "$(tty)"; echo $TERM'], session.Terminal("vt100", session.Window(24, 80)))
    assert nobody.session(job_id, None, action).relay(None, lambda frame: shown.append(frame.data)).code == 0
    assert b"".join(shown) == b"nobody\r\nvt100\r\n"
    assert "root may not enter" in lab("exec", job_id, "true", code=2).stderr
    assert "root may not enter" in lab("forward", job_id, "0:8888", code=2).stderr


@needs_root
def test_revoking_a_token_closes_its_sessions(lab):
    token = lab.api.create_token(TokenRequest("nobody"))
    nobody = Api(with_access(Access.from_line(token.login)))
    job_id = nobody.submit(JobSpec(["sleep", "1000"], cwd="/"))
    eventually(lambda: nobody.job(job_id).running)
    opened = nobody.session(job_id, None, Exec(["sleep", "1000"]))
    lab.api.revoke_token(token.info.id)
    with pytest.raises(TreadleError, match="connection to the task was lost"):
        opened.relay(None, print)
    assert lab.api.job(job_id).running == 1


def test_a_task_whose_terminal_never_comes_can_be_cancelled(lab):
    job_id = lab.start("touch ran", attach="terminal")
    eventually(lambda: lab.api.job(job_id).running)
    assert "waits for its terminal" in lab("exec", job_id, "true", code=1).stderr
    lab.api.cancel(job_id)
    assert lab.ended(job_id).state == "cancelled" and not (lab.folder / "ran").exists()
