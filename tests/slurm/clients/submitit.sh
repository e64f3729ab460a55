#!/bin/bash
# submitit maps a function over three inputs, as one array.
set -eu
cat > main.py <<'END'
import os

import submitit


def square(x):
    return x * x, os.environ["SLURM_ARRAY_TASK_ID"]


executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=5, slurm_partition="main", cpus_per_task=1, mem_gb=1)
jobs = executor.map_array(square, [2, 3, 4])
results = [job.result() for job in jobs]
print(results)
assert results == [(4, "0"), (9, "1"), (16, "2")]
END
"$CLIENTS/bin/python" main.py
