#!/bin/bash
# Parsl's SlurmProvider starts a block of two nodes through srun, runs apps in it, and cancels it.
set -eu
export PATH=$CLIENTS/bin:$PATH
cat > main.py <<'END'
import subprocess
import time

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(x):
    import os

    return x * x, os.environ["SLURM_JOB_ID"]


provider = SlurmProvider(partition="main", nodes_per_block=2, max_blocks=1, walltime="00:10:00", launcher=SrunLauncher())
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(Config(executors=[executor], usage_tracking=0)):
    squares, ids = zip(*[future.result() for future in [square(x) for x in (2, 3, 4)]])
    while len(executor.connected_managers()) < 2:
        time.sleep(0.2)
    while provider.status([ids[0]])[0].state.name != "RUNNING":
        time.sleep(0.5)
print(squares)
assert squares == (4, 9, 16) and len(set(ids)) == 1
while subprocess.run(["squeue", "-h", "-j", ids[0]], stdout=subprocess.PIPE).stdout:
    time.sleep(0.2)
END
"$CLIENTS/bin/python" main.py
