"""/proxy/: a master's own pages."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.yarn_web import Web
from tests.support.yarn_web import web as web
from tests.support.yarn_web import yarn_site as yarn_site

pytestmark = pytest.mark.slow


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, dict(self.headers), body))
        self.send_response(302 if self.path == "/" else 200)
        self.send_header("Location", f"http://{self.headers['Host']}/jobs/?page=1")
        self.send_header("Set-Cookie", "planted=1")
        self.end_headers()
        self.wfile.write(b"the master's page")

    do_POST = do_GET


@pytest.fixture
def pages():
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def registered(web, tracking_url):
    application, master = web.with_master()
    master.call("registerApplicationMaster", host="127.0.0.1", tracking_url=tracking_url)
    return application, master, web.reaches(application, "RUNNING")["trackingUrl"]


def test_the_owner_sees_the_pages_and_the_master_learns_no_credential(web, pages):
    application, _, link = registered(web, f"localhost:{pages.server_port}")
    base = f"/proxy/{application}"

    assert web.get(f"{base}/jobs?a=1").headers["Location"] == f"{link}jobs?a=1"
    assert not link.startswith(f"{web.url}/")
    assert web.get(link).headers["Location"] == f"{base}/jobs/?page=1"
    assert web.get(link.replace("/proxy/", "/proxy/redirect/") + "x?y=1").headers["Location"] == f"{base}/x?y=1"
    answer = web.get(f"{link}a%2Fb?q=1%202&user.name=ann", cookies={"session": "private"})
    assert (answer.text, "Set-Cookie" in answer.headers) == ("the master's page", False)
    path, headers, _ = pages.seen[-1]
    user = web.get(f"apps/{application}").json()["app"]["user"]
    assert (path, headers["Cookie"], "Authorization" in headers) == ("/a%2Fb?q=1%202", f"proxy-user={user}", False)
    web.post(f"{link}kill", data={"id": 1}, headers={"Origin": link.partition("/proxy")[0]})
    assert pages.seen.pop()[::2] == ("/kill", b"id=1")

    pages.seen.clear()
    assert Web(web.site, "").get(link).status_code == 401
    assert Web.of_user(web.site, "ann").get(link).status_code == 403
    assert web.post(f"{link}kill", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert pages.seen == []


def test_a_tracking_url_cannot_name_another_host_or_one_of_treadles_ports(web, pages):
    _, master, link = registered(web, f"http://127.0.0.2:{pages.server_port}")
    master.response_id = 0
    assert "only its own node" in web.get(link).text
    endpoints = json.loads((web.site.state / "endpoints.json").read_text())
    [node] = web.get("nodes").json()["nodes"]["node"]
    for own in (endpoints["http"], endpoints["https"], web.url, link, node["nodeHTTPAddress"]):
        master.allocate(tracking_url=own)
        answer = web.get(link)
        assert (answer.status_code, "one of Treadle's own" in answer.text) == (502, True)
    master.allocate(tracking_url="file:///etc/hostname")
    assert web.get(link).status_code == 404
    assert pages.seen == []


def test_an_ended_application_leads_to_its_history_or_says_that_it_ended(web, pages):
    history = f"http://127.0.0.1:{pages.server_port}/history/1"
    _, master, link = registered(web, "")
    master.call("finishApplicationMaster", final_application_status="APP_SUCCEEDED", tracking_url=history)
    assert web.get(link).headers["Location"] == history
    assert web.get(f"{link}jobs/").headers["Location"] == f"{history}/jobs/"

    application, _, link = registered(web, history)
    web.put(f"apps/{application}/state", json={"state": "KILLED"})
    web.reaches(application, "KILLED")
    assert "has ended: it is KILLED" in web.get(link).text
    assert pages.seen == []
