"""Logins, token servers, the cache's order and NVIDIA's libraries, with no engine."""

import base64
import hashlib
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from treadle.agent.images import nvidia
from treadle.agent.images.cache import Cache, Entry
from treadle.agent.images.logins import find_login
from treadle.agent.images.registry import NoSuchImage, digest_of, is_insecure
from treadle.model.errors import TreadleError
from treadle.model.images import Mount, Reference, parse_image


def write_logins(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def test_a_login_is_found_where_each_tool_puts_it_and_goes_only_to_its_registry(tmp_path, monkeypatch):
    write_logins(tmp_path / "run/containers/auth.json", auths={"a.example/lab": {"auth": "lab0"}})
    write_logins(tmp_path / ".apptainer/docker-config.json", auths={"a.example": {"auth": "all0"}})
    hub = {"https://index.docker.io/v1/": {"auth": "hub0"}, "b.example": {}}
    write_logins(tmp_path / ".docker/config.json", auths=hub, credHelpers={"b.example": "safe", "c.example": "../x"})
    (helper := tmp_path / "docker-credential-safe").write_text("""#!/bin/sh\necho '{"Username": "u", "Secret": "s"}'""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path / "run")}

    names = ["a.example/lab/x", "a.example/labs/x", "python", "b.example/x", "c.example/x", "a.example:5/x"]
    found = [find_login(parse_image(name), env) for name in names]

    assert found == ["lab0", "all0", "hub0", base64.b64encode(b"u:s").decode(), None, None]


@pytest.mark.parametrize(
    "content", [b"{", b"[]", b'{"auths": {"a.example": {"auth": "a\\r\\nb"}}}', b'{"credsStore": "\xff"}']
)
def test_a_damaged_file_of_logins_is_named(tmp_path, content):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(TreadleError, match=r"config\.json"):
        find_login(Reference("a.example", "x"), {"HOME": "/nonexistent", "DOCKER_CONFIG": str(tmp_path)})


class TokenRegistry(BaseHTTPRequestHandler):
    """As the large registries: a login buys a token. It names no digest, which the standard allows."""

    def do_GET(self):
        status, body = 401, b""
        if self.path == "/token?service=test&scope=repository%3Alab%2Fx%3Apull":
            status, body = (200, b'{"token": "t"}') if self.headers["Authorization"] == "Basic good" else (401, b"")
        elif self.headers["Authorization"] == "Bearer t":
            status, body = 200, b"{}"
        self.send_response(status)
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token",service="test"')
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def handle(self):
        if self.rfile.peek(1)[:1].isalpha():  # Not the opening of TLS.
            super().handle()


def test_a_login_is_traded_for_a_token_and_only_loopback_may_lack_tls():
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        reference = Reference(f"127.0.0.1:{server.server_port}", "lab/x")
        try:
            assert digest_of(reference, "good", True) == f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
            with pytest.raises(NoSuchImage, match="refuses your login"):
                digest_of(reference, "bad", True)
            with pytest.raises(TreadleError, match="cannot reach"):
                digest_of(reference, "good", False)
        finally:
            server.shutdown()
    names = ["localhost:5000", "127.0.0.1", "lab:5000", "127.0.0.1.example", "localhost.example", "lab:5001"]
    assert [is_insecure(name, ["lab:5000"]) for name in names] == [True] * 3 + [False] * 3


def test_the_cache_drops_what_was_used_longest_ago_but_nothing_in_use(tmp_path):
    with closing(Cache(tmp_path / "cache", 3, lambda: ["running"])) as cache:
        cache.open()
        for key in "abcd":
            with cache.new_folder(None) as folder:
                Path(folder, "root").mkdir()
                cache.add(Entry(key, folder, {}, 1024))
        cache.lease("running", "a")
        cache.lease("ended", "c")
        cache.use("b")
        cache.trim()
        assert [key for key in "abcd" if cache.use(key)] == ["a", "b", "d"]


def test_a_cache_is_never_made_in_anothers_place(tmp_path):
    (tmp_path / "cache").symlink_to(tmp_path)
    with closing(Cache(tmp_path / "cache", 1, list)) as cache, pytest.raises(PermissionError):
        cache.open()


def test_only_the_drivers_libraries_are_lent(tmp_path):
    (file := tmp_path / "library").touch()
    kinds = {"libcuda.so.1": ",x86-64", "libcudart.so.12": ",x86-64", "libnvidia-ml.so.1": ",AArch64", "libcuda.so": ""}
    listing = "".join(f"\t{name} (libc6{kind}) => {file}\n" for name, kind in kinds.items())

    assert nvidia.mounts_for(listing, "/usr/bin/nvidia-smi") == [
        Mount(str(file), "/.treadle/nvidia/libcuda.so.1", True),
        Mount(str(file), "/.treadle/nvidia/libnvidia-ml.so.1", True),
        Mount("/usr/bin/nvidia-smi", "/.treadle/nvidia/nvidia-smi", True),
    ]
    assert nvidia.variables({"PATH": "/bin"}) == {
        "PATH": "/bin:/.treadle/nvidia",
        "LD_LIBRARY_PATH": "/.treadle/nvidia",
    }
