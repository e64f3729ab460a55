"""sbatch, srun and salloc on a real cluster, where Slurm's own answers in cases/ do not reach."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.agent.hardware.conftest import Bench
from tests.agent.hardware.stand_ins import gpu_xml
from tests.slurm.conftest import with_slurm
from tests.support.live import PATIENCE_S, eventually, until_exists
from tests.support.needs import TREADLE
from tests.support.terminal import Terminal
from treadle.model.jobs import JobState
from treadle.protocol.api import JobsQuery

pytestmark = pytest.mark.slow


def ran(bash, options, line):
    return bash(f"sbatch -Q -W -o out {options} --wrap '{line}'; code=$?; cat out; exit $code").stdout


def last_job(lab):
    return list(lab.api.jobs(JobsQuery(all=True)))[-1]


def test_sizes_for_a_node_take_the_fewest_nodes(bash):
    assert ran(bash, "-n 6 --mem=1G", "echo $SLURM_TASKS_PER_NODE $SLURM_MEM_PER_NODE") == "3(x2) 1024\n"
    assert "--wait-for-nodes" not in bash("sbatch -n 9 --mem=1G --wrap true", code=1).stderr


def test_all_the_memory_is_a_whole_node(bash):
    assert ran(bash, "--mem=0 -x n1", "echo $SLURMD_NODENAME $SLURM_CPUS_ON_NODE") == "n2 4\n"


def test_a_job_with_no_environment_still_starts_steps(lab, bash):
    lab.write(".profile", "echo hello; export FROM_LOGIN=yes\n")
    lab.env |= {"MINE": "1", "SLURM_MINE": "2"}
    line = "echo ${MINE-unset} $SLURM_MINE $FROM_LOGIN; srun --export=ALL printenv SLURM_STEP_ID FROM_LOGIN"
    assert ran(bash, "--export=NONE", line) == "unset 2 yes\n0\nyes\n"
    assert ran(bash, "--export=ALL,MINE=3,B=", "echo $MINE ${B-unset} $FROM_LOGIN") == "3\n"


def test_a_job_from_a_step_of_an_array_inherits_none_of_it_and_can_wait_for_it(lab, bash):
    lab.write("next.sh", "#!/bin/sh\nenv > next.tmp; mv next.tmp next\n")
    step = "test $SLURM_PROCID = 1 || sbatch -d afterok:$SLURM_JOB_ID next.sh"
    lab.write("first.sh", f"#!/bin/sh\n#SBATCH -a 5 -n 2 -c 2 --mem-per-cpu=100\nsrun sh -c '{step}'\n")
    bash("sbatch -W first.sh")
    names = {line.partition("=")[0] for line in lab.written("next")}
    stale = {
        "SLURM_NTASKS",
        "SLURM_ARRAY_TASK_ID",
        "SLURM_STEP_ID",
        "SLURM_CPUS_PER_TASK",
        "SLURM_MEM_PER_CPU",
        "PMI_PORT",
    }
    assert (names & stale, "SLURM_JOB_ID" in names) == (set(), True)


def test_options_reach_the_job(lab, bash):
    options = "--nice=5 --begin=now+1day --no-requeue --signal=B:USR1@30 -t 2 -d singleton -A 'a b' --qos=long"
    done = bash(f"sbatch --parsable {options} --mail-type=begin,FAIL,REQUEUE --mail-user=a@example.org --wrap true")
    job, spec = lab.api.job(done.stdout), lab.api.spec(done.stdout)
    assert (job.priority, job.why.reason, job.time_limit_s, spec.warning.to) == (-5, "begin", 120, "first")
    assert (spec.singleton, spec.no_requeue) == (True, True)
    assert "--account=a b names no queue" in done.stderr
    assert spec.notify == ("failure", "start")
    assert all(part in done.stderr for part in ("REQUEUE has no", "--mail-user has no", "no mail will be sent"))


def test_an_account_and_a_qos_choose_among_the_queues(site):
    queues = "[queues.physics.gpu]\n[queues.biology.gpu]\n[queues.cpu.long]\n[queues.cpu.short]\n[queues.teaching]\n"
    site.up("--queues", site.write("queues.toml", queues))
    with_slurm(site)
    chosen = {"-A biology -p gpu": "biology.gpu", "-p cpu -q long": "cpu.long", "-A teaching": "teaching"}
    for options, queue in chosen.items():
        said = site.popen("--test-only", *options.split(), "--wrap", "true", program="sbatch").communicate()[1]
        assert said == f"sbatch: test: in root.{queue} the job would start at once\n"


def test_features_choose_nodes(lab, bash):
    lab.api.label("n2", {"card": "a100"})
    try:
        assert bash("srun -C a100 printenv SLURMD_NODENAME").stdout == "n2\n"
    finally:
        lab.api.label("n2", {"card": None})


def test_a_step_writes_its_files(lab, bash):
    lab.write("both", "stale\n")
    lab.write("in", "read\n")
    bash("salloc -N 2 sh -c 'srun -l -i in -o both cat; srun -o %n.out -e %s.err sh -c \"echo a; echo b >&2\"'")
    found = [sorted(lab.written(name)) for name in ("both", "0.out", "1.out", "1.err")]
    assert found == [["0: read", "1: read"], ["a"], ["a"], ["b", "b"]]
    assert last_job(lab).state is JobState.SUCCEEDED


def test_stragglers_are_stopped(lab, bash):
    assert (
        bash("srun -n 2 --wait=1 sh -c 'test $SLURM_PROCID = 0 || exec sleep 1000' || echo failed").stdout == "failed\n"
    )
    assert last_job(lab).state is JobState.FAILED


def test_an_allocation_may_be_left_and_joined(bash):
    job_id = bash("salloc --no-shell -J kept -w n2").stderr.split()[-1]
    assert bash(f"SLURM_JOB_ID=9999 SLURM_NTASKS=7 srun --jobid={job_id} printenv SLURM_JOB_NAME").stdout == "kept\n"


@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_an_allocation_ends_with_its_command(lab, command):
    process = lab.popen("sh", "-c", f"echo > begun; {until_exists('go')}", program=command, stdin=subprocess.DEVNULL)
    lab.written("begun")
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM
    eventually(lambda: last_job(lab).state.is_final)
    lab.release("go")


@pytest.mark.parametrize("command", ["srun -N 2", "salloc"])
def test_an_allocation_has_the_exit_code_of_its_command(lab, bash, command):
    bash(f"{command} sh -c 'exit 7'", code=7)
    assert bash(f"sacct -nPX -j {last_job(lab).id} -o State,ExitCode").stdout == "FAILED|7:0\n"


def test_a_death_by_a_signal_is_reported(bash):
    assert "(SIGSEGV)" in bash("ulimit -c 0; srun sh -c 'kill -SEGV $$'", code=139).stderr


def test_the_jobs_file_says_why_it_ended(lab, bash):
    job_id = bash("sbatch --parsable -o out -e err --wrap 'echo begun; exec sleep 1000'").stdout.strip()
    lab.written("out")
    lab("cancel", job_id)
    assert (lab.written("out"), lab.written("err")[0].rpartition(" ")[0]) == (["begun"], "treadle: cancelled by")
    lab.write("job.sh", "#!/no/such/shell\n")
    assert "/no/such/shell" in bash("sbatch -W -o both job.sh || cat both").stdout


def test_a_script_can_look_up_its_own_path(lab, bash):
    lab.write("job.sh", "#!/bin/sh\nscontrol show job $SLURM_JOB_ID | awk -F= '/Command=/ {print $2}'\n")
    assert bash("mkdir sub; sbatch -QW -D sub -o out job.sh; cat sub/out").stdout == f"{lab.folder / 'job.sh'}\n"


def test_srun_joins_an_allocation_that_treadle_made(lab, bash):
    options = "--array", "4-4", "--nodes", 2, "--ranks", 3
    assert lab("run", *options, "--", "srun", "printenv", "SLURM_STEP_NODELIST").stdout.count("[") == 3
    line = "unset SLURM_JOB_ID SLURM_JOBID; srun printenv TREADLE_JOB_ID; echo $TREADLE_JOB_ID"
    assert len(set(ran(bash, "", line).split())) == 2


def test_srun_joins_an_allocation_that_is_no_array(lab):
    line = "srun printenv TREADLE_JOB_ID; echo $TREADLE_JOB_ID"
    said = lab("run", "--nodes", 2, "--", "sh", "-c", line).stdout
    assert said.split() == [last_job(lab).id] * 3


def test_no_directory_is_named_after_an_unexpanded_home(lab, bash):
    for words in ("sbatch -o '~/x' --wrap", "sbatch -e '/a/$USER/%j' --wrap"):
        assert "no shell has expanded" in bash(f"! {words} true").stderr
    assert "no shell has expanded" in lab("submit", "--output=${HOME}/x", "true", code=2).stderr
    bash("mkdir '$A'; sbatch --test-only -o '$A/$B.out' -e '~x' --wrap true")


def test_a_lone_srun_passes_a_signal_on(lab):
    script = f"trap 'exit 5' USR1; echo > begun; {until_exists('go')}"
    process = lab.popen("sh", "-c", f"echo said; {script}", program="srun", stdin=subprocess.DEVNULL)
    assert process.stdout.readline() == "said\n"
    lab.written("begun")
    process.send_signal(signal.SIGUSR1)
    assert process.wait(PATIENCE_S) == 5


def test_a_terminal(lab):
    terminal = Terminal(lab, "--pty", "sh", "-c", "tty; read code; exit $code", program="srun")
    terminal.expect("/dev/pts/")
    terminal.type("7\n")
    assert terminal.exit_code() == 7


def test_treadle_says_that_it_reads_no_directives(lab):
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --gres=gpu:2\ntrue\n").chmod(0o755)
    for words in (["run", "./job.sh"], ["submit", "sh", "job.sh"]):
        assert "job.sh has #SBATCH lines" in lab(*words, code=2).stderr
    assert lab("run", "--ignore-sbatch", "./job.sh").stderr == ""
    lab.write("writer.sh", "cat > made.sh <<END\n#SBATCH -N 2\nEND\n")
    for words in (["sh", "-c", "cd .; ./job.sh 1"], ["sh", "writer.sh"]):
        assert "the #SBATCH lines in" in lab("submit", *words).stderr
    with (lab.folder / "job.sh").open() as script:
        assert "#SBATCH lines in standard input" in lab.popen("run", "sh", stdin=script).communicate()[1]


def test_a_job_that_treadle_submits_from_a_slurm_job_is_not_told_that_it_is_that_one(lab):
    inner = f"{TREADLE} run -- sh -c 'echo ${{SLURM_JOB_ID-none}} ${{SLURM_NTASKS-none}}'"
    assert lab.popen("-W", "-n", 1, "-o", "out", "--wrap", f"{inner}; srun {inner}", program="sbatch").wait() == 0
    assert lab.written("out") == ["none none"] * 2


def test_cards_go_by_number_to_the_script_and_to_each_rank(site):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("the real driver would be asked before the stand-in")
    tools = Bench(site.folder / "bench")
    tools.install("nvidia-smi", gpus=[gpu_xml(f"GPU-{number}", number) for number in range(3)])
    site.env["PATH"] = f"{tools.folder / 'bin'}:{site.env['PATH']}"
    site.up()
    show = "printenv CUDA_VISIBLE_DEVICES SLURM_GPUS_ON_NODE | paste -s -d ' '"
    each = "printenv CUDA_VISIBLE_DEVICES | paste -s -d ' '"
    count = "printenv SLURM_GPUS_ON_NODE | paste -s -d ' '"
    steps = f"{show}; srun {each}; srun --gpus-per-task=1 {each}; srun --gpus-per-task=1 {count}"
    options = "-W", "-o", "out", "-n", 2, "--gres=gpu:a100:2", "--wrap", steps
    assert with_slurm(site).popen(*options, program="sbatch").wait(PATIENCE_S) == 0
    script, shared, own, on_node = site.written("out", 4)
    assert (script, shared, on_node) == ("0,1 2", "0,1 0,1", "2 2")
    assert [cards.isdigit() for cards in own.split()] == [True, True]


def test_no_time_limit_is_the_queues_longest_and_not_its_default(site):
    site.up("--queues", site.write("queues.toml", '[queues.main]\ndefault_run_time = "1m"\nmax_run_time = "1h"\n'))
    said = with_slurm(site).popen("--parsable", "-H", "-p", "main", "-t", 0, "--wrap", "true", program="sbatch")
    assert site.api.job(said.communicate()[0]).time_limit_s == 3600


def test_a_clusters_script_runs_with_no_cluster(site):
    site.name_no_cluster()
    site.write("job.sh", "#!/bin/sh\n#SBATCH -p compute -A project -o out\nsrun printenv SLURM_JOB_PARTITION\n")
    assert with_slurm(site).popen("--wait", "job.sh", program="sbatch").wait(2 * PATIENCE_S) == 0
    assert site.written("out") == ["compute"]
