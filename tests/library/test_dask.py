import os
import signal
import time
from pathlib import Path

import dask
import distributed
import pytest

import treadle
from tests.support.live import eventually
from treadle.dask import TreadleCluster

pytestmark = pytest.mark.slow


def test_a_computation_survives_the_loss_of_an_agent(site):
    def square(number):
        Path(site_folder, f"at-{os.environ['TREADLE_NODE']}").write_text(str(os.getppid()))
        while not Path(site_folder, "go").exists():
            time.sleep(0.05)
        return number * number

    site_folder = str(site.folder)
    site.manager("--config", site.write("config.toml", '[manager]\nnode_timeout = "1s"'))
    site.agent("stays", "--vcores", 1)
    lost = site.agent("goes", "--vcores", 1)
    with (
        TreadleCluster(site.state, n_workers=2, queue="dask", memory="1G") as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        total = client.submit(sum, client.map(square, range(20)))
        nanny = int(site.written("at-goes")[0])
        assert site.json("queues")["queues"]["root.dask"]["allocated"]["vcores"] == 2

        lost.kill()
        os.killpg(nanny, signal.SIGKILL)
        site.release("go")

        assert total.result(timeout=120) == 2470
        with pytest.raises((OSError, RuntimeError, TypeError)):
            distributed.Client(
                cluster.scheduler_address, security=distributed.Security.temporary(), timeout=2, set_as_default=False
            )
        lost.start()
    eventually(lambda: not site.json("jobs")["jobs"])


def test_it_adapts_up_and_down_and_refuses_a_worker_that_could_never_run(cluster):
    with pytest.raises(treadle.Refused):
        TreadleCluster(cluster, vcores=99)
    with TreadleCluster(cluster=cluster) as dask_cluster, distributed.Client(dask_cluster) as client:
        dask_cluster.adapt(minimum=0, maximum=1, interval="200ms")
        assert client.submit(abs, -3).result(timeout=120) == 3
        eventually(lambda: not cluster.client().jobs())


def test_a_worker_that_must_wait_to_run_again_keeps_its_job_and_one_that_ended_is_replaced(cluster):
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}),
        TreadleCluster(cluster, n_workers=1) as dask_cluster,
        distributed.Client(dask_cluster) as client,
    ):
        nanny = client.submit(os.getppid, pure=False).result(timeout=120)
        [report] = cluster.client().jobs()
        job = cluster.client().job(report.id)
        job.hold()
        os.killpg(nanny, signal.SIGKILL)
        eventually(lambda: not dask_cluster.scheduler_info["workers"])
        dask_cluster.scale(1)
        job.release()
        assert client.submit(os.getenv, "TREADLE_JOB_ID", pure=False).result(timeout=120) == job.id

        job.cancel()
        job.wait()
        eventually(lambda: not dask_cluster.scheduler_info["workers"])
        dask_cluster.scale(1)
        assert client.submit(os.getenv, "TREADLE_JOB_ID", pure=False).result(timeout=120) != job.id
