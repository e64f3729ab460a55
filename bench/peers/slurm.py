"""One Slurm node, tuned as its guide for high throughput advises. It needs root, and a network of its own."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SETTINGS = """
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=6810-6813
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
ProctrackType=proctrack/linuxproc
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs={slots} RealMemory=16000
PartitionName=main Nodes=ALL Default=YES
"""


def is_installed() -> bool:
    return Path("/usr/sbin/slurmctld").exists()


@contextmanager
def running(slots: int) -> Iterator[None]:
    """Slurm's commands find it through the environment."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(SETTINGS.format(host=host, folder=folder, slots=slots))
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        subprocess.run(["/usr/sbin/mungekey", "-c", "-k", folder / "munge.key"], check=True)
        munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        for command in (
            ["munged", "--foreground", "--force", "--num-threads=10", f"--socket={folder}/munge.sock", *munge_files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            daemon = subprocess.Popen([f"/usr/sbin/{command[0]}", *command[1:]], stderr=subprocess.DEVNULL)
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.terminate)
            time.sleep(0.5)
        subprocess.run(["srun", "--quiet", "true"], check=True, timeout=60, stdin=subprocess.DEVNULL)
        yield


def drain() -> None:
    while subprocess.check_output(["squeue", "--noheader"]):
        time.sleep(0.2)
