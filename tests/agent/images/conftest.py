import glob
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.agent.rig import Rig
from tests.support.images import ENGINES, TinyImage
from treadle.model.containers import Cause
from treadle.protocol.agent import LaunchImage, TagPinned, TagResolved


class ImageRig(Rig):
    """Its tasks are nobody's, and run in the image `self.image` unless they name another."""

    def __init__(self, engines, engine):
        super().__init__()
        self.engine, self.user = engine, "nobody"
        self.image = TinyImage().oci_archive(self.root / "tiny.tar")
        self.received = _Answering(self)
        self._path = engines.path(engine)

    def start(self, images=None, prefix=(), **options):
        images = {"cache_dir": str(self.root), "engines": [self.engine]} | (images or {})
        hello = super().start(prefix=["env", f"PATH={self._path}", *prefix], images=images, **options)
        assert hello.node.labels == {"runs/images": "true", f"runs/{self.engine}": "true"}, self.errors()
        return hello

    def launch(self, command, image=None, mounts=(), inherited=(), **changes):
        return super().launch(command, image=LaunchImage(str(image or self.image), [*mounts], [*inherited]), **changes)

    def failure(self, command="true", **changes):
        outcome = self.run(command, **changes)
        assert outcome.cause is Cause.LAUNCH_FAILED, outcome
        return outcome.message

    def cached(self):
        """The version of each image in the cache."""
        files = glob.glob(f"{self.root}/*-images/image-*/root/version")  # noqa: PTH207
        return sorted(subprocess.run(["awk", "1", "/dev/null", *files], capture_output=True, text=True).stdout.split())

    def engine_processes(self):
        """On the whole machine, since one may have left the agent's tree."""
        theirs, found = f"{self._path}:/usr/sbin:/sbin\0".encode(), []
        for file in (path / "environ" for path in Path("/proc").iterdir() if path.name.isdigit()):
            with suppress(OSError):
                found += [file.parent.name] * (theirs in file.read_bytes())
        return found


class _Answering(list):
    def __init__(self, rig):
        self._rig = rig

    def append(self, message):
        super().append(message)
        if isinstance(message, TagResolved):
            self._rig.control.send(TagPinned(message.container, message.digest))


@pytest.fixture(scope="module", params=ENGINES)
def node(request, engines):
    """An agent that the module's tests share."""
    with closing(ImageRig(engines, request.param)) as rig:
        rig.start(hardware={"fpgas": "acl0/1:7,acl1/1:8"}, scratch=str(rig.root / "scratch"))
        yield rig


@pytest.fixture(params=ENGINES)
def own_node(request, engines):
    with closing(ImageRig(engines, request.param)) as rig:
        yield rig
