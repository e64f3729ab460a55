"""The scripted manager, offering YARN."""

import itertools
import socket

from tests.agent.rig import Rig, eventually
from treadle.model.containers import Cause
from treadle.protocol.agent import ListLogs, LogListing, ReadLog, ServingYarn, Welcome
from treadle.protocol.files import Address
from treadle.protocol.yarn import LocalResource, YarnContext, YarnService


def resource(path, link=None, kind="file", visibility="private", pattern=""):
    found = path.stat()
    return LocalResource(
        link or path.name, path.as_uri(), found.st_size, found.st_mtime_ns // 10**6, kind, visibility, pattern
    )


class YarnRig(Rig):
    def __init__(self):
        super().__init__()
        self.disks = [self.root / "disk1", self.root / "disk2"]
        self.container_port = socket.create_server(("127.0.0.1", 0))
        here = Address("127.0.0.1", self.container_port.getsockname()[1])
        self.greeting = Welcome("cluster", 1, yarn=YarnService(here, here))
        self._serials = itertools.count(1)

    def start(self, yarn=None, **options):
        earlier = len(self.received)
        hello = super().start(yarn={"local_dirs": list(map(str, self.disks))} | (yarn or {}), **options)
        [self.ports] = eventually(lambda: [m.ports for m in self.received[earlier:] if isinstance(m, ServingYarn)][-1:])
        return hello

    def launch(self, command, job=1, env=None, resources=(), tokens=b"", service_data=None, **changes):
        serial = next(self._serials)
        ids = f"application_7_{job:04}", f"container_7_{job:04}_01_{serial:06}"
        context = YarnContext(*ids, "127.0.0.1", [command], env or {}, list(resources), tokens, service_data or {})
        return super().launch([], cwd=None, job=str(job), task=serial, yarn=context, **changes)

    def failure(self, *resources, **changes):
        outcome = self.run("true", resources=resources, **changes)
        assert outcome.cause is Cause.LAUNCH_FAILED
        return outcome.message

    def log_files(self, launch):
        request = next(self._numbers)
        self._logs.send(ListLogs(request, launch.job, launch.task, launch.attempt))
        answers = lambda: [m for m in self.received if isinstance(m, LogListing) and m.request == request]  # noqa: E731
        return {file.name: file.size for file in eventually(answers)[0].files}

    def read_file(self, launch, name, offset=0):
        request = next(self._numbers)
        self._logs.send(ReadLog(request, launch.job, launch.task, launch.attempt, "stdout", offset, name))
        return eventually(lambda: self._chunks.pop(request, None))

    def on_disks(self, pattern):
        return [path for disk in self.disks for path in disk.glob(f"*/v1/{pattern}")]

    def close(self):
        self.container_port.close()
        super().close()
