"""Prints the seconds that HyperQueue takes for TASKS of `true` on SLOTS. It runs in HyperQueue's own environment."""

import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

tasks, slots = map(int, sys.argv[1:])
with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
    client, job = cluster.client(), Job()
    # Its client waits in whole seconds, so a last task tells the time. No output files are made, as in Treadle.
    silent = {"stdout": None, "stderr": None}
    job.program(["touch", "done"], deps=[job.program(["true"], **silent) for _ in range(tasks)], **silent)
    began = time.time()
    client.wait_for_jobs([client.submit(job)])
    print(Path("done").stat().st_mtime - began)
