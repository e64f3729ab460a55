#!/bin/bash
# dask-jobqueue's SLURMCluster starts two workers as jobs, computes on them, and cancels them.
set -eu
cat > main.py <<'END'
import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    with SLURMCluster(
        queue="main",
        cores=1,
        processes=1,
        memory="1GB",
        walltime="00:10:00",
        log_directory="logs",
        local_directory="scratch",
        # Even without a dashboard, the scheduler and the workers serve a health page.
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    ) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        total = client.submit(sum, client.map(lambda x: x * x, range(10))).result()
        ids = set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())
    print(total, len(ids))
    assert total == 285 and len(ids) == 2
    while subprocess.run(["squeue", "-h", "-j", ",".join(ids)], stdout=subprocess.PIPE).stdout:
        time.sleep(0.2)
END
"$CLIENTS/bin/python" main.py
