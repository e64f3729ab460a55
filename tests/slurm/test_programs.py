import subprocess

from treadle.slurm.main import COMMANDS
from treadle.slurm.partitions import Partitions


def test_no_python_of_a_job_disturbs_the_commands(site):
    site("slurm-bin", "bin")
    site("slurm-bin", "bin")
    assert sorted(path.name for path in (site.folder / "bin").iterdir()) == sorted(COMMANDS)
    for name in ("msgspec.py", "bin/msgspec.py", "sitecustomize.py"):
        site.write(name, "raise SystemExit(9)")
    env = {"PYTHONPATH": str(site.folder), "PYTHONHOME": "/nowhere"}
    assert subprocess.check_output(["bin/srun", "--version"], cwd=site.folder, env=env) == b"slurm 22.05.8\n"


def test_a_real_slurm_is_left_alone(site):
    (site.folder / "bin").mkdir()
    site.write("bin/squeue", "\x7fELF")
    assert "squeue" in site("slurm-bin", "bin", code=2).stderr
    assert [path.read_text() for path in (site.folder / "bin").iterdir()] == ["\x7fELF"]


def test_partitions_are_leaves_by_their_shortest_names(site):
    rules = 'placement = [{ rule = "specified", create = false }, { rule = "default", queue = "b.long" }]\n'
    site.manager("--queues", site.write("q.toml", rules + "[queues.a.gpu]\n[queues.b.gpu]\n[queues.b.long]\n"))
    partitions = Partitions(site.api)
    assert [partitions.name_of(path) for path in partitions.leaves] == ["a.gpu", "b.gpu", "long"]
    assert partitions.default == partitions.queue_for("long") == partitions.queue_for("b.long") == "root.b.long"
