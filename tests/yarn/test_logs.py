"""Spark's log links, and `yarn logs`."""

import subprocess

import pytest

from tests.support.live import eventually
from tests.support.needs import program
from tests.support.yarn_rpc import ask
from tests.support.yarn_web import Web
from tests.support.yarn_web import web as web
from tests.support.yarn_web import yarn_site as yarn_site

pytestmark = pytest.mark.slow
WRITES = "seq 200000 ><LOG_DIR>/stdout; echo '<b>oops</b>' ><LOG_DIR>/stderr; echo paused ><LOG_DIR>/gc.log"
NUMBERS = "".join(f"{number}\n" for number in range(1, 200001))


def yarn_logs(site, *arguments, code=0, conf=None):
    program("curl")
    command = [(conf or site.state / "hadoop-conf") / "yarn", "logs", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_log_link_leads_from_the_node_to_plain_text_for_the_owner_alone(web):
    application, _ = web.with_master(WRITES)
    link = web.get(web.get(f"apps/{application}").json()["app"]["amContainerLogs"]).headers["Location"]

    assert web.get(f"{link}/stdout").text == NUMBERS
    assert web.get(f"{link}/stdout?start=-14").text == "199999\n200000\n"
    assert web.get(f"{link}/stdout/?start=2&end=6").text == "2\n3\n"
    answer = Web(web.site, "").get(f"{link}/stderr?start=-4096", auth=("", web.token))
    assert (answer.text, answer.headers["Content-Type"]) == ("<b>oops</b>\n", "text/plain; charset=utf-8")
    assert "LogType:gc.log\nLogLength:7\nLogContents:\npaused\n" in web.get(link).text
    assert web.get(f"{link}/..%2Fcontainer_tokens").status_code == 404
    assert Web(web.site, "").get(f"{link}/stdout").status_code == 401
    assert Web.of_user(web.site, "ann").get(f"{link}/stdout").status_code == 403


def test_yarn_logs_prints_every_container_while_it_runs_and_afterwards(web, tmp_path):
    site, (application, master) = web.site, web.with_master(WRITES)
    master.register()
    master.allocate(ask(1))
    eventually(lambda: master.allocate() and master.granted)
    master.start(master.granted[0], "echo worked ><LOG_DIR>/stdout")
    worker = application.replace("application", "container") + "_01_000002"

    eventually(lambda: "LogContents:\nworked\n" in yarn_logs(site, "-applicationId", application))
    site("cancel", application.rpartition("_")[2].lstrip("0"))
    whole = yarn_logs(site, "-applicationId", application)
    assert (NUMBERS in whole, f"Container: {worker} on " in whole) == (True, True)
    assert yarn_logs(site, "-containerId", worker) == whole[whole.index(f"Container: {worker}") :]
    tail = yarn_logs(site, "--applicationId", application, "-am", "-1", "-log_files", "stdout", "-size", "-7")
    assert tail.endswith("=\nLogType:stdout\nLogLength:1288895\nLogContents:\n200000\n\nEnd of LogType:stdout\n\n")
    assert "LogContents" not in yarn_logs(site, "-applicationId", application, "-show_container_log_info")
    assert "-out is not supported" in yarn_logs(site, "-applicationId", application, "-out", "x", code=2)
    site("hadoop-conf", tmp_path, "--user", "ann")
    assert "ann may not read" in yarn_logs(site, "-applicationId", application, conf=tmp_path, code=22)


def test_once_its_node_is_gone_a_containers_output_comes_from_the_upload_place(site):
    site.manager("--yarn", "--config", site.write("config.toml", f"manager.upload_logs = '{site.folder}/uploads'"))
    agent, web = site.agent("n1"), Web(site)
    application = web.submit("echo kept ><LOG_DIR>/stdout")
    web.reaches(application, "FAILED")
    eventually(
        lambda: any(path.is_file() and b"kept" in path.read_bytes() for path in site.folder.glob("uploads/**/*"))
    )
    agent.stop()
    assert "LogType:stdout\nLogContents:\nkept\n" in yarn_logs(site, "-applicationId", application)
