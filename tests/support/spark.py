"""The stock Spark and Hadoop clients from PyPI, pointed at a site's cluster."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import lacking, program

# Small heaps and no optimising compiler: these JVMs live for seconds.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto"


def spark_home():
    """TREADLE_TEST_SPARK_HOME tries another release."""
    program("java")
    found = importlib.util.find_spec("pyspark") or lacking("pyspark")
    return Path(os.environ.get("TREADLE_TEST_SPARK_HOME") or Path(found.origin).parent)


def client_env(site, conf=None):
    return site.env | {
        "HADOOP_CONF_DIR": str(conf or site.state / "hadoop-conf"),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_SUBMIT_OPTS": QUICK_JVM,
    }


def spark_submit(site, script, *arguments, mode="client", conf=None, env=None):
    """The running process. Its standard error goes to `spark-submit.log` in the site's folder."""
    settings = {
        "spark.executor.instances": 2,
        "spark.executor.memory": "512m",
        "spark.driver.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.yarn.stagingDir": f"file://{site.folder}/staging",
        "spark.yarn.jars": f"local:{spark_home()}/jars/*",
        "spark.yarn.am.waitTime": "300s",
        "spark.yarn.scheduler.heartbeat.interval-ms": 500,
        **dict.fromkeys((f"spark.{jvm}.extraJavaOptions" for jvm in ("driver", "executor", "yarn.am")), QUICK_JVM),
        **(conf or {}),
    }
    options = [word for name, value in settings.items() if value is not None for word in ("--conf", f"{name}={value}")]
    command = [spark_home() / "bin/spark-submit", "--master", "yarn", "--deploy-mode", mode, *options, script]
    with (site.folder / "spark-submit.log").open("ab") as log:
        return subprocess.Popen(
            [*map(str, command), *map(str, arguments)],
            cwd=site.folder,
            env=client_env(site) | (env or {}),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )


def finished(site, process, timeout_s=400):
    """Its standard output, once it has succeeded."""
    try:
        output = process.communicate(timeout=timeout_s)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output + (site.folder / "spark-submit.log").read_text()[-6000:]
    return output


def yarn(site, *arguments, code=0, conf=None):
    conf = conf or site.state / "hadoop-conf"
    command = [conf / "yarn", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=site.folder, env=client_env(site, conf), capture_output=True, text=True, timeout=400
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done
