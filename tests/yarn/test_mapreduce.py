"""Unmodified MapReduce, whose reducer fetches from the agents' shuffle."""

import pytest

from tests.support.yarn_peers import HADOOP_2_JVM, LOG4J_1, compile_jar, run_java, tool, write_site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_word_count_with_two_maps_and_a_reducer(closed_site):
    site, jars = closed_site, tool("hadoop") / "*"
    site.up("--yarn", "--config", site.write("treadle.toml", '[agent.yarn]\nlocal_dirs = ["disk1", "disk2"]'))
    conf = site.state / "hadoop-conf"
    roles = ("yarn.app.mapreduce.am.command-opts", "mapreduce.map.java.opts", "mapreduce.reduce.java.opts")
    settings = {
        **dict.fromkeys(roles, f"-Xmx256m {HADOOP_2_JVM}"),
        "yarn.app.mapreduce.am.resource.mb": 1024,
        "yarn.app.mapreduce.am.staging-dir": site.folder / "staging",
        "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 200,
        "mapreduce.application.classpath": f"{conf},{jars}",
        "mapreduce.client.completion.pollinterval": 200,
        "mapreduce.task.io.sort.mb": 10,
    }
    write_site(conf / "mapred-site.xml", settings)
    for name in ("log4j.properties", "container-log4j.properties"):
        (conf / name).write_text(LOG4J_1)
    (site.folder / "in").mkdir()
    site.write("in/a", "to be or not\n")
    site.write("in/b", "to be\n")
    jar = compile_jar(site, "WordCount.java", [jars])

    token = {"HADOOP_TOKEN_FILE_LOCATION": str(conf / "private/token")}  # Hadoop 2.7 has no hadoop.token.files.
    report = run_java(site, HADOOP_2_JVM, [conf, jars, jar], "WordCount", "in", "out", env=token)

    assert (site.folder / "out/part-r-00000").read_text() == "be\t2\nnot\t1\nor\t1\nto\t2\n"
    assert "Shuffled Maps =2" in report and "Failed Shuffles=0" in report
    site("wait", 1)
