"""Real accounts, which type `treadle run` and nothing more."""

import json
import os
import pwd
import shutil
import subprocess

import pytest

from tests.agent.rig import as_user, needs_root
from tests.support.live import Site, eventually, until_exists
from tests.support.needs import TREADLE

pytestmark = [pytest.mark.slow, needs_root]


class User:
    def __init__(self, cluster, name):
        self.entry = pwd.getpwnam(name)
        self.home = cluster.folder / name
        self.home.mkdir(mode=0o700, exist_ok=True)
        os.chown(self.home, self.entry.pw_uid, self.entry.pw_gid)
        site_file = cluster.write("site.toml", 'cluster = "run/agent.sock"\n')
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "TREADLE_SITE": str(site_file), "USER": "root"}

    def __call__(self, *arguments, code=0):
        command = [*as_user(self.entry.pw_uid), TREADLE, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.home, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def shell(self, script):
        """With the user's rights alone, unlike the command, whose Python may lie in root's home."""
        ids = {"user": self.entry.pw_uid, "group": self.entry.pw_gid, "extra_groups": []}
        return subprocess.run(["sh", "-c", script], cwd="/", capture_output=True, **ids).stdout.decode(errors="replace")


def test_each_user_is_kept_out_of_the_others_jobs_logs_environment_and_files(cluster):
    for owner, other in (("nobody", "daemon"), ("daemon", "nobody")):
        owner, other, secret = User(cluster, owner), User(cluster, other), f"secret-of-{owner}"
        owner.env["SECRET"] = secret
        script = f"id -un; echo $SECRET | tee file; echo $$ > pid; {until_exists('go')}"
        job = owner("submit", "--queue", "open", "sh", "-c", script).strip()
        [pid] = cluster.written(owner.home / "pid")
        assert owner("logs", job) == f"{owner.entry.pw_name}\n{secret}\n"

        assert "may not read" in other("logs", job, code=2)
        assert "may not cancel" in other("cancel", job, code=2)
        assert other.shell(f"cat {cluster.state}/token {cluster.folder}/n1/agent/identity/*") == ""
        seen = other("status", job, "--json") + other("status", job) + other("jobs", "--all", "--json")
        assert secret not in seen and "tee file" not in seen
        search = f"grep -rsl {secret} {cluster.folder} /proc/{pid}/environ; kill -0 {pid} && echo signals; true"
        assert other.shell(search) == other("run", "--queue", "open", "sh", "-c", f"exec 2>&-; {search}") == ""
        assert owner.shell(search).split() == [f"{owner.home}/file", f"/proc/{pid}/environ", "signals"]
        owner("cancel", job)


def test_a_user_gets_a_token_for_themselves_and_no_more(cluster):
    user = User(cluster, "nobody")
    token = json.loads(user("token", "create", "--json"))["info"]
    assert (token["user"], token["admin"]) == ("nobody", False)
    for more in (["--user", "daemon"], ["--admin"], ["--group", "wheel"]):
        assert "that takes an administrator" in user("token", "create", *more, code=2)


def test_root_on_a_node_is_no_administrator_and_runs_nothing_unless_allowed(cluster, site):
    assert "allow_root" in User(cluster, "root")("run", "--queue", "open", "true", code=2)
    assert "takes an administrator" in User(cluster, "root")("node", "drain", "n1", code=2)
    site.manager("--config", site.write("settings.toml", "[manager]\nallow_root = true\n"))
    site.agent("n1", "--user-socket", site.folder / "run/agent.sock")
    assert User(site, "root")("run", "id", "-u") == "0\n"


def test_a_socket_that_another_user_serves_is_not_trusted(cluster, tmp_path):
    user = User(cluster, "nobody")
    join = shutil.copyfile(cluster.state / "join.json", user.home / "join.json")
    files = ("--dir", user.home / "agent", "--join", join, "--user-socket", user.home / "a.sock")
    site = Site(tmp_path)
    agent = site.daemon("agent", *files, "--name", "theirs", prefix=as_user(user.entry.pw_uid)).start()
    try:
        eventually((user.home / "a.sock").exists)
        assert "cannot be trusted" in site("whoami", "--cluster", user.home / "a.sock", code=2).stderr
    finally:
        agent.stop()
        cluster("node", "remove", "theirs")
