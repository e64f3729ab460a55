"""The process that reads, fetches and unpacks images, as the job's user: the agent itself opens none.

It reads a `Request` from its standard input, and writes the answer to its standard output.
"""

import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Final

import msgspec

from treadle.agent.images import files, logins, registry
from treadle.agent.images.apptainer import Apptainer
from treadle.agent.images.engine import Source
from treadle.agent.images.entering import end_descendants, enter
from treadle.agent.images.requests import Failed, Identify, Request, Try, Unpack, Unpacked, Version
from treadle.agent.isolation import linux
from treadle.agent.removal import remove_tree
from treadle.model.errors import TreadleError
from treadle.model.images import Mount, Reference, parse_image

_IMPORTED_LATE: Final = ("encodings.idna", "email.utils")
"""The user may be unable to read the agent's Python."""


def _identify(work: Identify, request: Request) -> Version | files.Folder:
    if isinstance(image := parse_image(work.image), Reference):
        insecure = registry.is_insecure(image.registry, request.insecure_registries)
        return Version(registry.digest_of(image, logins.find_login(image, request.env), insecure))
    return files.unpacked(Path(image)) or Version(files.version_of(Path(image)))


def _unpack(work: Unpack, request: Request) -> Unpacked:
    root, spare = Path(work.folder, "root"), Path(work.folder, "work")
    spare.mkdir()
    if isinstance(image := parse_image(work.image), Reference):
        login = logins.find_login(image, request.env)
        insecure = registry.is_insecure(image.registry, request.insecure_registries)
        registry.digest_of(image, login, insecure)  # For a plainer message than an engine's.
        (spare / "auth.json").write_bytes(logins.auth_file(image.registry, login))
        source = Source("docker", str(image), str(spare / "auth.json"), insecure)
    else:
        source = files.source_at(Path(image), spare)
    if source.transport == "sif" and not isinstance(work.engine, Apptainer):
        raise TreadleError("it is a SIF file, and this node has no Apptainer; end its name in .sif")
    for_engine = {name: value for name, value in request.env.items() if name not in logins.VARIABLES}
    env = work.engine.unpack(source, root, spare, for_engine)
    remove_tree(spare)
    subprocess.run(["sync", "--file-system", root], check=True)  # Or a power cut could leave empty files in the cache.
    used = subprocess.run(["du", "-skx", root], capture_output=True).stdout
    return Unpacked(env, int(used.split()[0]))


def _try(work: Try) -> None:
    """Enter an image whose programs are this machine's."""
    root, mounts = Path(work.folder), []
    (root / "etc").mkdir()
    (root / "etc/trial").touch()
    for path in map(Path, ("/usr", "/bin", "/lib", "/lib64")):
        if path.is_symlink():
            (root / path.name).symlink_to(path.readlink())
        elif path.exists():
            mounts.append(Mount(str(path), str(path)))
    uid = os.getuid()
    enter(work.engine, str(root), mounts, work.empty, ("nobody", "/"))
    if not Path("/etc/trial").exists() or os.getuid() != uid:
        raise TreadleError("its container does not outlast it")


def _answer(request: Request) -> object:
    if user := request.user:
        os.setgroups(user.groups)
        os.setgid(user.gid)
        os.setuid(user.uid)
    linux.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    linux.die_with_parent(signal.SIGTERM)
    os.umask(0o022)
    os.environ.update(request.env)
    try:
        match request.work:
            case Identify():
                return _identify(request.work, request)
            case Unpack():
                return _unpack(request.work, request)
            case Try():
                _try(request.work)
        return None
    except OSError as error:
        is_named = error.filename in (None, getattr(request.work, "image", None))
        return Failed(str(error.strerror or error) + f": {error.filename}" * (not is_named))
    except (TreadleError, subprocess.CalledProcessError) as error:
        return Failed(str(error), isinstance(error, registry.NoSuchImage))
    finally:
        end_descendants()


if __name__ == "__main__":
    for module in _IMPORTED_LATE:
        importlib.import_module(module)
    sys.stdout.buffer.write(
        msgspec.msgpack.encode(_answer(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)))
    )
