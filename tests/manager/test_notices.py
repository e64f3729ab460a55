"""The webhook and mail, to real servers on loopback."""

import asyncio
import email
import email.policy
import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from click.testing import CliRunner
from msgspec.structs import replace

from tests.support.clusters import cluster, node
from tests.support.live import eventually
from tests.support.needs import program
from treadle.cli.admin.check import check
from treadle.config.settings.file import read_config
from treadle.config.settings.notices import MailSettings
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.notices.errors import TryLater
from treadle.manager.notices.mail import send
from treadle.manager.notices.notifier import Notifier
from treadle.manager.notices.outbox import Outbox
from treadle.manager.notices.wording import for_chat, text_of
from treadle.model.errors import InputError
from treadle.model.hardware import Gpu, Hardware, IdleGpus, Idleness
from treadle.model.job_spec import JobSpec
from treadle.model.notices import Lane, Notice
from treadle.protocol.api import UsageQuery
from treadle.store.batch import Batch

SECRET = "s3cr3t"


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            server.paths.append(self.path)
            if status == 200 and self.headers["Content-Type"] == "application/json":
                server.taken.append(json.loads(body))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.paths, server.taken = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/{SECRET}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Mailbox:
    """As a server that greylists, it refuses the first try."""

    def __init__(self):
        self.tries, self.taken = 0, []

    async def handle_DATA(self, server, session, envelope):
        self.tries += 1
        if self.tries == 1:
            return "451 try again"
        self.taken.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@contextmanager
def mail_server(**options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    box = Mailbox()
    box.port, server = port, Controller(box, "127.0.0.1", port, ready_timeout=60, server_hostname="mail", **options)
    server.start()
    try:
        yield box
    finally:
        server.stop()


@pytest.fixture
def mailbox():
    with mail_server() as box:
        yield box


@pytest.mark.slow
def test_the_webhook_is_told_after_a_crash_and_hears_no_command(site, hook):
    health = site.write("health", f"#!/bin/sh\n[ ! -e {site.folder}/ill ] || echo ERROR the fan has stopped\n")
    health.chmod(0o755)
    settings = f'[manager]\nwebhook = "{hook.url}"\n[agent.health]\nscript = "health"\ninterval = 0.2\n'
    hook.status = 307
    daemon = site.up("--config", site.write("settings.toml", settings))
    spec = JobSpec(["/no/hunter2", "hunter2"], "<!channel>", cwd="/", env={"KEY": "hunter2"}, retries=1)
    job = site.ended(site.api.submit(spec))
    assert "hunter2" in job.message
    site.release("ill")
    eventually(lambda: site.api.nodes().nodes["n0"].out_of_service and "redirects" in daemon.log.read_text())
    site.api.usage(UsageQuery())  # It waits for a commit.
    daemon.kill()
    hook.status = 200
    daemon.start()
    eventually(lambda: len(hook.taken) >= 2)
    (site.folder / "ill").unlink()
    eventually(lambda: len(hook.taken) >= 3)
    trouble, end, _ = hook.taken
    assert [each["event"] for each in hook.taken] == ["node_trouble", "job_ended", "node_well"]
    assert "the fan has stopped" in trouble["text"] and trouble["job"] is None
    assert (end["job"]["name"], end["job"]["state"], "<" in end["text"]) == ("<!channel>", "failed", False)
    assert "hunter2" not in json.dumps(hook.taken)
    assert set(hook.paths) == {f"/hooks/{SECRET}"} and SECRET not in daemon.log.read_text()


@pytest.mark.slow
def test_mail_goes_to_the_owner_when_asked_for_and_a_name_adds_no_header(site, mailbox):
    mail = f'server = "127.0.0.1"\nport = {mailbox.port}\nsender = "treadle@example.org"\ndomain = "example.org"\n'
    site.up("--config", site.write("settings.toml", f"[manager.mail]\n{mail}"))
    site.ended(site.start("false"))
    site.ended(site.start("true", notify=("failure",)))
    name = "é\r\nBcc: b@example.org =?utf-8?q?=0ACc:_c@example.org?="
    job = site.ended(site.submit("exit 3 # hunter2", "--notify", "start,failure", "--name", name))
    eventually(lambda: len(mailbox.taken) >= 2)
    for (to, message), news in zip(mailbox.taken, ["has started", "has failed"], strict=True):
        assert (to, message["Bcc"], message["Cc"]) == ([f"{job.user}@example.org"], None, None)
        assert message["Subject"].startswith(f"Job {job.id} (é\\r\\nBcc") and news in message["Subject"]
        assert "hunter2" not in message.get_content()
    assert "exited with code 3" in message.get_content()


def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(tmp_path, monkeypatch):
    key, certificate, password, seen = tmp_path / "key", tmp_path / "certificate", tmp_path / "password", []
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=mail -keyout {key} -out {certificate}"
    subprocess.run([program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    password.write_text("hunter2\n")

    def sign_in(server, session, envelope, mechanism, given):
        seen.append(tuple(given))
        return AuthResult(success=True)

    with mail_server(tls_context=context, authenticator=sign_in, auth_required=True) as box:
        settings = MailSettings("t@example.org", "127.0.0.1", box.port, "starttls", "me", password, "example.org")
        notice, box.tries = Notice(1, Lane("mail", "jobs", "ann"), 0, "job_ended", "Job 7\n.\nrest"), 1
        with pytest.raises(TryLater, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(send(settings, notice))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        asyncio.run(send(settings, notice))
    assert (seen, box.taken[0][1].get_content().split()) == ([(b"me", b"hunter2")], ["Job", "7", ".", "rest"])


@pytest.mark.parametrize(
    "name", ["<!channel>", "@here", "`@all`", "a\n\n@all", "[x](https://a.example)", "<http://a|b>", "www.example.org"]
)
def test_text_in_a_chat_can_neither_mention_nor_link(name):
    quoted = for_chat(name)
    assert quoted[0] == quoted[-1] == "`" and not set(quoted[1:-1]) & set("`<>\n")
    assert not any(part in quoted for part in ("@here", "@all", "://", ".example"))


@pytest.mark.parametrize("user", ["eve@evil.example", "eve%evil.example", "evil!eve", "a,b", "-oQ", "a\n"])
def test_a_users_name_cannot_send_mail_elsewhere(user):
    mail = MailSettings("treadle@example.org", domain="example.org", addresses={"bob": "robert@example.net"})
    assert [mail.address_of(each) for each in (user, "ann", "bob")] == [None, "ann@example.org", "robert@example.net"]


def drained(outbox, channel="webhook"):
    notices = []
    while notice := outbox.next(channel):
        notices.append(notice)
        outbox.remove(notice)
    return notices


def test_a_flood_is_counted_and_delays_neither_a_node_nor_another_user():
    outbox, batch = Outbox([]), Batch()
    for lane, count in [(("jobs", "ann"), 100_000), (("jobs", "bob"), 1), (("nodes", "n0"), 1)]:
        for _ in range(count):
            outbox.add(Lane("webhook", *lane), "event", 0, lambda: ("text", b"null"))
    outbox.record(batch)
    assert sum(map(len, batch.rows.values())) == 1003
    notices = drained(outbox)
    assert [notice.lane.subject for notice in notices[:4]] == ["n0", "ann", "bob", "ann"]
    assert "99,000" in text_of(notices[-1])


def test_a_full_mailbox_does_not_hold_up_the_mail_of_a_later_topic():
    outbox = Outbox([])
    for lane in [("gpus", "ann"), ("jobs", "bob")]:
        outbox.add(Lane("mail", *lane), "event", 0, lambda: ("text", b"null"))
    outbox.put_off(outbox.next("mail"))
    assert outbox.next("mail").lane.subject == "bob"
    outbox.remove(outbox.next("mail"))
    assert outbox.next("mail").lane.subject == "ann"


def test_each_trouble_of_a_node_and_each_idle_spell_is_told_once():
    sim = cluster([node("n", gpus=1)], node_timeout_s=60)
    settings, troubles = ManagerSettings(webhook="http://127.0.0.1/"), {}

    def told(after_s=0):
        sim.now += after_s
        notifier = Notifier(sim.cluster.view, settings, {}, [], troubles)
        notifier.record(sim.cluster.step(sim.now), [], sim.now, Batch())
        return [notice.text.replace("\u200b", "") for notice in drained(notifier.outbox)]

    sim.submit("7", gpus=1)
    assert told() == []
    idle = IdleGpus({"gpu-0": 1800}, dict.fromkeys(sim.run("7").running, Idleness(1800)))
    sim.cluster.idle_gpus.report("n", idle, 1800, notice_after_s=1800)
    assert told(1800) == ["Job 7 (`true`) of `ann` has held an idle GPU on `n` for 30m"]
    card = Gpu("gpu-0", "A100", problem="in use outside Treadle by hunter2")
    sim.cluster.nodes.set_hardware("n", Hardware(gpus=(card,)))
    assert told() == []
    sim.cluster.nodes.set_hardware("n", Hardware(gpus=(replace(card, problem="Xid 79"),)))
    assert told() == ["Node `n` withholds the card `gpu-0`: `Xid 79`"]
    sim.cluster.nodes.fell_silent("n", sim.now)
    assert (told(), told(60)) == ([], ["Node `n` is lost"])
    sim.restart()
    assert told(60) == []
    sim.join(node("n"))
    assert told() == ["Node `n` is well again"]
    sim.cluster.nodes.set_health("n", "a launch failed: cannot run hunter2")
    assert told() == ["Node `n` is out of service: `a launch failed`"]


@pytest.mark.parametrize(
    "text",
    [
        f'webhook = "ftp://a/{SECRET}"',
        f'webhook = "https://a/{SECRET}\\u0007"',
        f'webhook = "https://a:{SECRET}/"',
        f"webhook = https://a/{SECRET}",
        'mail = { sender = "treadle@example.org" }',
        'mail = { sender = "treadle", domain = "example.org" }',
        'mail = { sender = "treadle@example.org", domain = "example.org", server = "mail:25" }',
        'mail = { sender = "t@d", domain = "d", server = "s", tls = "none", user = "u", password_file = "p" }',
    ],
)
def test_a_bad_setting_is_refused_by_its_line_and_the_url_is_not_quoted(tmp_path, text):
    (tmp_path / "settings.toml").write_text(f"[manager]\n{text}\n")
    with pytest.raises(InputError, match=r"(line |:)2") as refusal:
        read_config(tmp_path / "settings.toml")
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("line", ['webhook = "https://chat.example.org/{}"', 'store = "postgresql://a:{}@127.0.0.1/t"'])
def test_check_hides_a_url_that_holds_a_secret(tmp_path, form, line):
    (tmp_path / "settings.toml").write_text(f"[manager]\n{line.format(SECRET)}\n")
    shown = CliRunner().invoke(check, [str(tmp_path / "settings.toml"), *form]).output
    assert "(hidden)" in shown and SECRET not in shown
