"""Real daemons, driven through the installed `treadle` command."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.needs import TREADLE
from treadle.client.api import Api
from treadle.client.locate import to_directory
from treadle.config.state_dir import StateDir
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import JobsQuery

PATIENCE_S = 60
# The last two are common in CI. One would hide a missing flush, and the other has each command compile its source.
NOT_A_USERS = ("TREADLE_", "XDG_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")


def eventually(probe, timeout_s=PATIENCE_S):
    """The probe's first true result."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.03)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def until_exists(path):
    """Shell text that waits for a file, which is how a test decides when a task ends."""
    return f"while [ ! -e {path} ]; do sleep 0.05; done"


class Daemon:
    def __init__(self, *arguments, log, prefix=(), env=None):
        self.arguments = [*prefix, TREADLE, *map(str, arguments)]
        self.log = log
        self.env = env
        self.process = None

    def start(self, expect="ready"):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.arguments, stdout=subprocess.PIPE, stderr=log, bufsize=0, env=self.env)
        if expect:
            self.expect(expect)
        return self

    def expect(self, word):
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], self.log.read_text()
        line = self.process.stdout.readline().decode()
        assert line.startswith(word), f"{line!r}\n{self.log.read_text()}"

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        self.process.stdout.close()
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.stop(signal.SIGKILL)


class Site:
    """A folder with a cluster in it. Commands run there, as a user with no other cluster."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_A_USERS)}
        self.env |= {"HOME": str(folder), "TREADLE_CLUSTER": str(self.state), "TREADLE_SITE": str(folder / "no-site")}
        self.env["TMPDIR"] = tempfile.gettempdir()  # Or a root agent leaves its folders for YARN in /var/tmp.
        self.daemons = []

    def daemon(self, *arguments, **options):
        self.daemons.append(
            Daemon(*arguments, log=self.folder / f"daemon-{len(self.daemons)}.log", env=self.env, **options)
        )
        return self.daemons[-1]

    def up(self, *options, vcores=4):
        return self.daemon(
            "up", "--dir", self.state, "--name", "n0", "--memory", "4G", "--vcores", vcores, *options
        ).start()

    def manager(self, *options):
        return self.daemon("manager", "--dir", self.state, *options).start()

    def agent(self, name, *options):
        joining = ("--dir", self.folder / name, "--join", self.state / "join.json", "--name", name)
        return self.daemon("agent", *joining, "--memory", "4G", "--vcores", 4, *options).start()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def popen(self, *arguments, program=TREADLE, through=(), **options):
        """`through` is a command that sets the process up. A `preexec_fn` can hang in a worker that has threads."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*through, program, *map(str, arguments)], cwd=self.folder, env=self.env, **streams | options
        )

    def __call__(self, *arguments, code=0):
        """Run a command, and check its exit code."""
        command = [TREADLE, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=2 * PATIENCE_S
        )
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def submit(self, script, *options):
        return self("submit", *options, "--", "sh", "-c", script).stdout.strip()

    def start(self, script, **fields):
        """As `submit`, without the cost of a process. The fields are `JobSpec`'s."""
        return self.api.submit(JobSpec(["sh", "-c", script], cwd=str(self.folder), **fields))

    @contextmanager
    def visited_from(self, folder):
        """A site in another folder, whose commands come to this cluster. All jobs are cancelled afterwards."""
        site = Site(folder)
        site.state.symlink_to(self.state)
        yield site
        api = site.api
        for job_id in [api.cancel(job.id).id for job in list(api.jobs(JobsQuery()))]:
            site.ended(job_id)

    def ended(self, job_id):
        job = self.api.wait(job_id, PATIENCE_S)
        assert job.state.is_final, job
        return job

    def written(self, name, count=1):
        """The lines of a file in the folder, once tasks have written so many."""
        return eventually(lambda: len(found := lines(self.folder / name)) >= count and found)

    def release(self, name):
        """Ends the tasks that wait in `until_exists(name)`."""
        (self.folder / name).touch()

    def name_no_cluster(self):
        """Commands then use the user's own, which lies in the folder too."""
        del self.env["TREADLE_CLUSTER"]
        self.state = self.folder / ".local/state/treadle" / os.uname().nodename

    @property
    def api(self):
        """For polling, which a new process each time would make slow."""
        connection = to_directory(StateDir(self.state))
        connection.patience_s = PATIENCE_S
        return Api(connection)

    def close(self):
        """End every task, then every daemon, so that no process and no cgroup is left."""
        for daemon in self.daemons:
            if daemon.is_running:
                daemon.process.send_signal(signal.SIGCONT)
        if self.state.exists():
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    [TREADLE, "down", "--kill", "--dir", self.state],
                    env=self.env,
                    capture_output=True,
                    timeout=PATIENCE_S,
                )
        for daemon in self.daemons:
            if daemon.is_running:
                daemon.stop()
        for daemon in self.daemons:
            assert not daemon.log.exists() or "Traceback" not in daemon.log.read_text(), daemon.log.read_text()
