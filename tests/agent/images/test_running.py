"""A task in an image is the task that it would be without one."""

import os
import signal
from pathlib import Path

import pytest

from tests.agent.rig import NOBODY, as_user, cgroups_named, eventually, is_running, needs_root
from tests.support.images import TinyImage
from treadle.model.containers import Cause
from treadle.model.hardware import Assignment
from treadle.model.images import Mount
from treadle.model.job_spec import Shell

pytestmark = [needs_root, pytest.mark.slow]


def test_it_has_its_user_directory_streams_limits_and_exit_code(node):
    script = "cat /version; echo; id -u; pwd; cat; umask; ulimit -n; touch made; echo oops >/dev/stderr"
    script += "; touch /x || exit 7"
    launch = node.launch(script, input=b"fed\n", shell=Shell(0o027, limits={"nofile": 99}))

    assert node.outcome(launch).exit_code == 7, node.log(launch, "stderr")
    assert node.log(launch).split() == ["1", str(NOBODY), str(node.work), "fed", "0027", "99"]
    assert node.log(launch, "stderr").startswith("oops\ntouch: /x: Read-only") and "treadle" not in node.log(
        launch, "stderr"
    )
    assert (node.work / "made").stat().st_uid == NOBODY


def test_it_is_the_first_process_with_no_privilege_and_no_engine_beside_it(node):
    launch = node.launch("echo $$ $PPID >first; trap 'echo term' TERM; until [ -e enough ]; do sleep 0.05; done")
    task, parent = node.pids("first")
    status = Path(f"/proc/{task}/status").read_text()

    assert Path(f"/proc/{parent}/comm").read_text() == "treadle-shim\n"
    assert (
        f"Uid:\t{NOBODY}\t{NOBODY}\t{NOBODY}" in status and f"CapPrm:\t{0:016}" in status and "NoNewPrivs:\t1" in status
    )
    assert not node.engine_processes()
    eventually(lambda: "SigCgt:\t0000000000014" in Path(f"/proc/{task}/status").read_text())
    node.stop(launch)
    eventually(lambda: node.log(launch))
    (node.work / "enough").touch()
    assert node.outcome(launch).cause is Cause.CANCELLED
    assert node.log(launch) == "term\n"


def test_the_images_variables_beat_inherited_ones_and_yield_to_explicit_ones(node):
    inherited = {"PATH": "/host/bin", "COLOUR": "blue", "MOOD": "fine", "PYTHONPATH": "/host", "APPTAINER_BIND": "/nil"}
    env = inherited | {"SHAPE": "$(square)\n", "TREADLE_JOB_ID": "7", "CONTAINER_HOST": "unix:///nil"}
    script = 'tool; printf "%s|" "${PATH%%/bin*}" "$COLOUR" "$MOOD" "$PYTHONPATH" "$SHAPE" "$TREADLE_JOB_ID"'
    script += ' "$USER" "$(whoami)"'

    said = node.output(script, env=env, inherited=inherited)

    assert said == "from the image\n/opt:|red wine|fine||$(square)\n|7|nobody|nobody|"


def test_a_program_that_the_image_lacks_is_named(node):
    outcome = node.run(["perl"])
    assert (outcome.cause, outcome.exit_code) == (Cause.LAUNCH_FAILED, 127)
    assert outcome.message == "cannot run 'perl': no such program"


def test_a_memory_kill_leaves_nothing(node):
    if "memory" not in node.hellos[0].node.enforced:
        pytest.skip("needs the right to make memory cgroups")
    script = "echo $TREADLE_CONTAINER >name; sleep 600 & echo $! >sleeper; tail /dev/zero"

    assert node.run(script, size={"memory_mib": 128, "vcores": 1}).cause is Cause.OUT_OF_MEMORY

    assert not is_running(*node.pids("sleeper")) and not node.engine_processes()
    assert not cgroups_named((node.work / "name").read_text().strip())
    assert not list(node.root.glob("*-images/empty/*")) and str(node.root) not in Path("/proc/mounts").read_text()


def test_mounts_give_the_users_own_rights_and_no_more(node):
    data, secret = node.root / 'a,ro=false "b"', node.root / "secret"
    data.mkdir()
    data.chmod(0o777)
    secret.write_text("hidden")
    secret.chmod(0o600)
    mounts = [Mount(str(data), "/in", read_only=True), Mount(str(data), "/opt/a,b/out"), Mount(str(secret), "/secret")]

    said = node.output("echo x >/opt/a,b/out/f; cat /in/f; touch /in/g 2>&1; cat /secret 2>&1; true", mounts=mounts)

    assert said == "x\ntouch: /in/g: Read-only file system\ncat: can't open '/secret': Permission denied\n"
    data.chmod(0o700)
    assert f"cannot mount {data}/f: Permission denied" in node.failure(mounts=[Mount(f"{data}/f", "/f")])


def test_it_opens_only_its_own_cards(node):
    cards = node.hellos[0].node
    if "devices" not in cards.enforced:
        pytest.skip("needs the right to filter devices")
    script = "head -c1 /dev/full | wc -c; head -c1 /dev/random 2>&1; echo $TREADLE_FPGA_NAMES"

    said = node.output(script, assignment=Assignment(fpgas=(cards.hardware.fpgas[0].key,)))

    assert said == "1\nhead: /dev/random: Operation not permitted\nacl0\n"


def test_its_script_and_its_scratch_folder_work_in_a_directory_that_only_the_image_has(node):
    script = b'#!/bin/sh\necho "$1" >$TMPDIR/kept; cat $TMPDIR/kept tool; pwd; echo $TMPDIR\n'
    env = {"TMPDIR": "/var/tmp"}

    said = node.output(["name", "word"], script=script, cwd="/opt", env=env, inherited=env).splitlines()

    assert said[:4] == ["word", "#!/bin/sh", "echo from the image", "/opt"]
    assert said[4].startswith(f"{node.root}/scratch/") and not Path(said[4]).exists()


@pytest.mark.parametrize("kind", ["docker:1.tar.gz", "folder,:", "bundle", "layout"])
def test_each_kind_of_file_runs(node, kind):
    image, path = TinyImage(kind), node.root / kind
    if kind.startswith("docker"):
        image.docker_archive(path)
    elif kind == "bundle":
        path.mkdir()
        image.folder(path / "rootfs")
        (path / "config.json").write_text('{"process": {"env": ["SHAPE=round"]}}')
    elif kind == "layout":
        image.layer = image.oci_archive(node.root / "layout.tar").read_bytes()
        image.folder(path)
    else:
        image.folder(path)

    said = node.output("cat /version; echo $SHAPE", image=path, mounts=[Mount(str(node.work), "/opt/new/place")])

    assert said == kind + "round" * (not kind.startswith("folder")) + "\n"
    assert not (path / "opt/new").exists()


def test_a_sif_file_runs_under_apptainer_and_is_refused_by_podman(node, engines):
    sif = engines.sif(TinyImage("sif"), node.root / "tiny.sif")
    if node.engine == "apptainer":
        assert node.output("cat /version; echo $SHAPE", image=sif) == "sifround\n"
    else:
        assert "has no Apptainer" in node.failure(image=sif)


def test_a_file_that_is_no_image_is_named_and_never_built(node):
    recipe = node.root / "recipe.sif"
    recipe.write_text(f"Bootstrap: scratch\n%setup\ntouch {node.work}/built\n")
    os.mkfifo(node.root / "pipe")
    (node.root / "bare").mkdir()
    closed = TinyImage().oci_archive(node.root / "closed.tar")
    closed.chmod(0o600)
    problems = {
        recipe: "neither a SIF file nor",
        closed: "Permission denied",
        node.root / "pipe": "neither a file nor a folder",
        node.root / "bare": "it has no /bin/sh",
        node.root / "missing.tar": "No such file",
    }
    for path, problem in problems.items():
        assert f"the image {path}: " in (message := node.failure(image=path)) and problem in message
    assert not (node.work / "built").exists()


def test_it_outlives_the_agent_and_keeps_its_image_from_eviction(own_node):
    node, small = own_node, {"cache_mib": 1}
    node.start(small)
    launch = node.launch("echo $$ >pid; until [ -e go ]; do sleep 0.05; done; cat /version; exit 3")
    node.pids("pid")
    node.end_agent(signal.SIGKILL)
    node.start(small)

    assert node.output("cat /version", image=TinyImage("2").oci_archive(node.root / "other.tar")) == "2"
    eventually(lambda: node.cached() == ["1"])
    (node.work / "go").touch()
    assert (node.outcome(launch).exit_code, node.log(launch)) == (3, "1")
    eventually(lambda: not list(node.root.glob("*-images/image-*")))


def test_an_agent_without_root_runs_images_and_its_user_keeps_their_groups(own_node):
    prefix = ["--groups=1" if word == "--clear-groups" else word for word in as_user(NOBODY)]
    own_node.start({"cache_dir": None}, prefix=prefix)
    os.chown(own_node.work, 0, 1)
    own_node.work.chmod(0o770)
    assert own_node.output("touch made && cat /version && id -u") == f"1{NOBODY}\n"


def test_roots_own_job_stays_in_its_cgroup(node):
    said = node.output("cat /version; echo; echo $TREADLE_CONTAINER", user="root").split()
    assert said[0] == "1" and not cgroups_named(said[1])


def test_an_engine_that_does_not_work_is_not_offered(rig):
    (rig.root / "apptainer").write_text("#!/bin/sh\necho no user namespaces >&2; exit 1\n")
    (rig.root / "apptainer").chmod(0o755)
    settings = {"cache_dir": str(rig.root), "engines": ["apptainer"]}

    assert rig.start(prefix=["env", f"PATH={rig.root}:/usr/bin:/bin"], images=settings).node.labels == {}
    assert "cannot run images here: 'apptainer says: no user namespaces'" in rig.errors()
