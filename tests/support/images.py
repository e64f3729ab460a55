"""Real engines, a real registry on loopback, and tiny images made of busybox."""

import base64
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from tests.support.live import eventually
from tests.support.needs import PROJECT, lacking, program

ENGINES = ["apptainer", "podman"]
LOGIN = base64.b64encode(b"ada:secret").decode()
_PASSWORDS = "ada:$2b$04$GFeepL6HzL5Mn.puRFashekOCAqhEQrnQXTl1g6FFQOzY5xuBq7cm\n"
_OCI = "application/vnd.oci.image"
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine)


class Engines:
    """In a folder that every user can reach."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="treadle-engines-"))
        self.folder.chmod(0o755)
        for name in ENGINES:
            if not (source := PROJECT / ".cache" / name).exists():
                lacking(f"{name}; run tests/agent/images/fetch-engines")
            linked = subprocess.run(["cp", "-al", source, self.folder], stderr=subprocess.DEVNULL)
            if linked.returncode:
                subprocess.run(["cp", "-a", "--remove-destination", source, self.folder], check=True)

    def path(self, *engines):
        return ":".join([*(str(self.folder / name / "bin") for name in engines), "/usr/bin:/bin"])

    def sif(self, image, path):
        archive = image.oci_archive(self.folder / "image.tar")
        env = {"PATH": self.path("apptainer"), "APPTAINER_CONFIGDIR": str(self.folder / "settings")}
        command = ["apptainer", "--silent", "build", "--disable-cache", path, f"oci-archive:{archive}"]
        subprocess.run(command, env=env, check=True, capture_output=True)
        return path

    def close(self):
        shutil.rmtree(self.folder)


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _tar(files, links=(), folders=()):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name in [*folders, *files, *links]:
            member, content = tarfile.TarInfo(name), files.get(name, b"")
            member.mode, member.size = 0o755, len(content)
            member.uid = member.gid = 1234 * (name == "version")  # An id that no user here can give a file.
            if name not in files:
                member.type, member.linkname = (
                    (tarfile.DIRTYPE, "") if name in folders else (tarfile.SYMTYPE, "busybox")
                )
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


class TinyImage:
    """`/version` tells one from another. Its `bash` is only a name for `sh`."""

    def __init__(self, version="1"):
        busybox = program("busybox")
        applets = subprocess.run([busybox, "--list"], capture_output=True, text=True).stdout.split()
        files = {
            "bin/busybox": Path(busybox).read_bytes(),
            "bin/bash": b'#!/bin/sh\nexec sh "$@"\n',
            "etc/passwd": b"root:x:0:0::/root:/bin/sh\n",
            "opt/tool": b"#!/bin/sh\necho from the image\n",
            "version": version.encode(),
        }
        self.layer = _tar(files, [f"bin/{name}" for name in applets if name != "busybox"], ["bin", "etc", "opt"])
        settings = {"Env": ["PATH=/opt:/bin", "COLOUR=red wine", "SHAPE=round"], "Entrypoint": ["/bin/false"]}
        layers = {"type": "layers", "diff_ids": [_digest(self.layer)]}
        config = {"architecture": _ARCHITECTURE, "os": "linux", "config": settings | {"User": "0"}, "rootfs": layers}
        self.config, packed = json.dumps(config).encode(), gzip.compress(self.layer, 1, mtime=0)
        self.blobs = [self.config, packed]
        parts = {
            "config": self._part("config.v1+json", self.config),
            "layers": [self._part("layer.v1.tar+gzip", packed)],
        }
        self.manifest = json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json", **parts}).encode()
        self.digest = _digest(self.manifest)

    @staticmethod
    def _part(kind, content):
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(content), "size": len(content)}

    def oci_archive(self, path):
        index = {"schemaVersion": 2, "manifests": [self._part("manifest.v1+json", self.manifest)]}
        files = {f"blobs/{_digest(blob).replace(':', '/')}": blob for blob in [*self.blobs, self.manifest]}
        files |= {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": json.dumps(index).encode()}
        path.write_bytes(_tar(files, folders=["blobs", "blobs/sha256"]))
        return path

    def docker_archive(self, path):
        manifest = [{"Config": "config.json", "RepoTags": ["localhost/tiny:1"], "Layers": ["layer.tar"]}]
        content = _tar(
            {"manifest.json": json.dumps(manifest).encode(), "config.json": self.config, "layer.tar": self.layer}
        )
        path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
        return path

    def folder(self, path):
        path.mkdir()
        subprocess.run(["tar", "-x", "--no-same-owner", "-C", path], input=self.layer, check=True)
        return path


class Registry:
    def __init__(self, folder, with_password=False):
        folder.mkdir()
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": "127.0.0.1:0"},
        }
        if with_password:
            (folder / "passwords").write_text(_PASSWORDS)
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "passwords")}}
        (folder / "settings.yml").write_text(json.dumps(settings))
        self._log = folder / "log"
        with self._log.open("wb") as log:
            command = [PROJECT / ".cache/podman/bin/docker-registry", "serve", folder / "settings.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={})
        self.host = eventually(lambda: re.search(r"listening on ([\d.:]+)", self._log.read_text()))[1]

    def push(self, image, name):
        repository, tag = name.split(":")
        base = f"http://{self.host}/v2/{repository}"
        for blob in image.blobs:
            place = self._send("POST", f"{base}/blobs/uploads/", b"").headers["Location"]
            self._send("PUT", f"{place}&digest={_digest(blob)}", blob)
        self._send("PUT", f"{base}/manifests/{tag}", image.manifest, f"{_OCI}.manifest.v1+json")
        return f"{self.host}/{name}"

    def downloads(self, image):
        return len(re.findall(rf'"GET /v2/\S+/blobs/{_digest(image.blobs[1])} HTTP/1.1" 200', self._log.read_text()))

    def _send(self, method, url, content, kind="application/octet-stream"):
        request = urllib.request.Request(
            url, content, {"Content-Type": kind, "Authorization": f"Basic {LOGIN}"}, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer

    def close(self):
        self.process.kill()
        self.process.wait()
