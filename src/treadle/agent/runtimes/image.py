"""Another runtime's program, in an image. `agent/images` does the work."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from treadle.agent.hardware.bitstreams import BitstreamFile
from treadle.agent.images.cache import Cache
from treadle.agent.images.fetching import FetchFailed
from treadle.agent.images.progress import Progress
from treadle.agent.images.store import ImageStore
from treadle.agent.images.task import Image
from treadle.agent.isolation.cgroups import Limits
from treadle.agent.places import open_to_users
from treadle.agent.runtimes.runtime import Runtime
from treadle.agent.supervisor.spec import Account, Program
from treadle.config.settings.schema import ImageSettings
from treadle.model.containers import Outcome
from treadle.model.errors import TreadleError
from treadle.model.images import engine_labels
from treadle.protocol.agent import Launch, ToManager

_MAX_ENV_BYTES: Final = 32 << 10
"""They must fit in the message to the shim."""

log = logging.getLogger(__name__)


class ImageRuntime(Runtime):
    def __init__(
        self,
        others: Sequence[Runtime],
        settings: ImageSettings,
        own_directory: Path | None,
        prefix: str,
        live: Callable[[], list[Launch]],
        send: Callable[[ToManager], object],
    ) -> None:
        """`own_directory` is for the cache of an agent that serves one user. `prefix` sets its folders apart."""
        directory = own_directory
        if settings.cache_dir or directory is None:
            place = settings.cache_dir or _temporary_folder()
            directory = place / f"{prefix}-images"
        self._serves_one_user = own_directory is not None
        self.progress = Progress(send)
        self._others = others
        self._cache = Cache(
            directory.parent.resolve() / directory.name,
            settings.cache_mib,
            lambda: [launch.container for launch in live()],
        )
        self._store = ImageStore(settings, self._cache, self.progress)
        self._hopeless: set[str] = set()

    async def open(self, roots_folder: Path | None) -> None:
        """`roots_folder` has the agent's socket for users."""
        await self._store.find_engines(self._serves_one_user, roots_folder)

    def close(self) -> None:
        self._cache.close()

    @property
    def labels(self) -> dict[str, str]:
        return engine_labels([engine.name for engine in self._store.engines])

    def handles(self, launch: Launch) -> bool:
        return launch.image is not None

    def limits(self, launch: Launch, usual: Limits) -> Limits:
        return self._inner(launch).limits(launch, usual)

    async def prepare(self, launch: Launch, account: Account, logs: Path) -> Program:
        assert launch.image
        name, store = launch.image.name, self._store
        if not store.engines:
            raise TreadleError(f"cannot run the image {name}: neither Apptainer nor Podman works on this node")
        try:
            folder = await store.folder_for(launch, name, account)
        except FetchFailed as error:
            if error.is_final:
                self._hopeless.add(launch.container)
            raise TreadleError(f"cannot get the image {name}: {error}") from None
        if len(msgspec.msgpack.encode(folder.env)) > _MAX_ENV_BYTES:
            raise TreadleError(f"cannot run the image {name}: its variables take over {_MAX_ENV_BYTES >> 10} KiB")
        program = await self._inner(launch).prepare(launch, account, logs)
        image = Image(store.engines[0], folder.root, folder.env, str(self._cache.empty), str(self._cache.commands))
        return replace(program, image=image)

    def bitstream(self, launch: Launch, account: Account, program: Program) -> BitstreamFile | None:
        return self._inner(launch).bitstream(launch, account, program)

    def finish(self, launch: Launch, outcome: Outcome, logs: Path) -> Outcome:
        try:
            if self._store.engines:
                self._cache.trim()
        except OSError as error:
            log.warning("cannot trim the cache of images: %s", error)
        if launch.container in self._hopeless:
            self._hopeless.remove(launch.container)
            outcome = replace(outcome, no_such_image=True)
        return self._inner(launch).finish(launch, outcome, logs)

    def _inner(self, launch: Launch) -> Runtime:
        return next(runtime for runtime in self._others if runtime.handles(launch))


def _temporary_folder() -> Path:
    named, usual = Path(os.environ.get("TMPDIR") or "/var/tmp"), Path("/var/tmp")
    return open_to_users(named, usual) if named.is_dir() else usual
