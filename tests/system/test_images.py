"""A cluster whose nodes have Apptainer, Podman and neither."""

import signal
import subprocess

import pytest

from tests.cli.test_interactive import Terminal
from tests.slurm.conftest import with_slurm
from tests.support.images import ENGINES, TinyImage
from tests.support.live import PATIENCE_S, Site, eventually, until_exists
from tests.support.yarn_rpc import Rpc, submit
from treadle.model.jobs import JobState
from treadle.protocol.api import JobsQuery

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, engines):
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        site.manager("--yarn")
        path = site.env["PATH"]
        for name in ["bare", *ENGINES]:
            settings = f"[agent.images]\ncache_dir = '{engines.folder}'\nengines = {[name] * (name in ENGINES)}\n"
            site.env = site.env | {"PATH": engines.path(*ENGINES)}
            site.agent(name, "--config", site.write(f"{name}.toml", settings))
        site.env = site.env | {"PATH": path}
        yield with_slurm(site)
    finally:
        site.close()


@pytest.fixture
def lab(nodes, tmp_path):
    with nodes.visited_from(tmp_path) as site:
        site.env = nodes.env | {"HOME": str(tmp_path)}
        yield site


@pytest.fixture(scope="module")
def image(registry):
    return registry.push(TinyImage("tiny"), "tiny:v1")


def test_a_tag_stays_what_it_was_on_a_later_node_in_a_retry_and_after_a_restart(nodes, lab, registry):
    name = registry.push(TinyImage("old"), "moving:v1")
    script = f"echo $(cat /version) $TREADLE_NODE >>seen; {until_exists('go')}; [ $TREADLE_ATTEMPT = 2 ]"
    lab("node", "drain", "podman")
    job = lab.submit(script, "--image", name, "-n", 2, "--vcores", 4, "--retries", 1)
    lab.written("seen")
    registry.push(TinyImage("new"), "moving:v1")
    nodes.daemons[0].kill()
    nodes.daemons[0].start()
    lab("node", "resume", "podman")
    lab.written("seen", 2)
    lab.release("go")

    assert lab.ended(job).state is JobState.SUCCEEDED
    assert len(seen := lab.written("seen")) == 4 and set(seen) == {"old apptainer", "old podman"}
    assert lab("run", "--image", name, "--", "cat", "/version").stdout == "new"


@pytest.mark.parametrize("by_tag", [False, True])
def test_status_shows_the_fetch_and_a_bad_name_fails_the_job(lab, registry, by_tag):
    image = TinyImage(f"slow {by_tag}")
    name = registry.push(image, "slow:v1").replace(":v1", ":v1" if by_tag else f"@{image.digest}")
    registry.process.send_signal(signal.SIGSTOP)
    try:
        job = lab.start("true", image=name)
        eventually(lambda: lab.api.job(job).fetching_image)
        shown = lab("status", job).stdout
    finally:
        registry.process.send_signal(signal.SIGCONT)
    assert name in shown and "its image, for 1 of its tasks" in shown
    assert (lab.ended(job).state, lab.ended(job).fetching_image) == (JobState.SUCCEEDED, 0)

    bad = lab.ended(lab.start("true", image=f"{registry.host}/slow:typo", count=500, retries=9))
    assert bad.state is JobState.FAILED and f"cannot get the image {registry.host}/slow:typo" in bad.message


@pytest.mark.parametrize("node", ENGINES)
def test_a_terminal_an_exec_and_a_signal_reach_the_task(lab, image, node):
    lab.env |= {"COLOUR": "blue", "SHAPE": "flat"}
    script = "trap 'echo caught; exit 5' USR1; echo ready $COLOUR $SHAPE; stty size; tty; sleep 600 & wait"
    options = "--image", image, "--on-node", node, "--env", "SHAPE"
    terminal = Terminal(lab, "run", "--pty", *options, "--", "sh", "-c", script)
    terminal.expect("ready red wine flat\r\n24 80\r\n/dev/pts/")
    [job] = lab.api.jobs(JobsQuery())

    assert lab("exec", job.id, "--", "sh", "-c", "cat /version; exit 4", code=4).stdout == "tiny"
    lab("signal", job.id, "USR1", "--first")
    terminal.expect("caught")
    assert terminal.exit_code() == 5


def test_an_allocations_command_runs_in_its_image_and_starts_steps_there(lab, image):
    (lab.folder / "in").mkdir()
    lab.write("in/word", "mounted")
    rank = "echo $TREADLE_NODE $(cat /version) $(cat /in/word) $COLOUR"
    lab.write("job.sh", f"#!/bin/sh\ncat /version; echo\nexport COLOUR=green\nsrun sh -c '{rank}' | sort\n")
    name = image.replace("/", "#")
    options = ["--wait", "-N2", "-o", "out", f"--container-image={name}", "--container-mounts=./in:/in:ro"]

    done = subprocess.run(["sbatch", *options, "job.sh"], cwd=lab.folder, env=lab.env, timeout=2 * PATIENCE_S)

    said = (lab.folder / "out").read_text().splitlines()
    assert (said, done.returncode) == (["tiny", *(f"{node} tiny mounted green" for node in ENGINES)], 0)


def test_srun_alone_finds_nodes_for_its_image_and_refuses_pyxiss_other_options(lab, image):
    def srun(*arguments):
        options = {"cwd": lab.folder, "env": lab.env, "stdin": subprocess.DEVNULL, "timeout": 2 * PATIENCE_S}
        return subprocess.run(["srun", f"--container-image={image}", *arguments], capture_output=True, **options)

    said = srun("-N2", "sh", "-c", "echo $TREADLE_NODE $(cat /version)").stdout
    assert sorted(said.splitlines()) == [b"apptainer tiny", b"podman tiny"]
    refused = srun("--container-writable", "true")
    assert refused.returncode and b"--container-writable" in refused.stderr


def test_yarns_docker_variables_select_an_image(nodes, lab, image):
    wanted = {"TYPE": "docker", "DOCKER_IMAGE": image, "DOCKER_MOUNTS": f"{lab.folder}:/out:rw"}
    environment = [{"key": f"YARN_CONTAINER_RUNTIME_{name}", "value": value} for name, value in wanted.items()]
    command = "tool 1><LOG_DIR>/stdout && test -r $HADOOP_TOKEN_FILE_LOCATION && cat <LOG_DIR>/stdout >>/out/said"

    submit(
        Rpc.as_user(nodes.state / "hadoop-conf"),
        "",
        am_container_spec={"command": [command], "environment": environment},
    )

    assert lab.written("said")[0] == "from the image"
