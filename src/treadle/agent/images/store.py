"""From the name of an image to a folder on this node, with the engines that have proved to work here."""

import asyncio
import hashlib
import logging
import os
import pwd
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from treadle.agent.images import logins
from treadle.agent.images.apptainer import Apptainer
from treadle.agent.images.cache import Cache, Entry
from treadle.agent.images.fetching import Answer, FetchFailed, SharedWork, ask_fetcher
from treadle.agent.images.files import Folder
from treadle.agent.images.host_commands import write_scripts
from treadle.agent.images.podman import Podman
from treadle.agent.images.progress import Progress
from treadle.agent.images.requests import Identify, Request, Try, Unpack, Unpacked, Version
from treadle.agent.supervisor.spec import Account, Credentials
from treadle.config.settings.schema import ImageSettings
from treadle.model.images import Reference, parse_image
from treadle.protocol.agent import Launch

_TRIAL_S: Final = 60.0
_PROXIES: Final = [spell(f"{name}_proxy") for name in ("http", "https", "no") for spell in (str.lower, str.upper)]
_FROM_THE_JOB: Final = (*logins.VARIABLES, *_PROXIES)

log = logging.getLogger(__name__)


class ImageStore:
    def __init__(self, settings: ImageSettings, cache: Cache, progress: Progress) -> None:
        self.engines: list[Apptainer | Podman] = []
        """The first is used."""
        self._settings = settings
        self._cache = cache
        self._progress = progress
        self._identifying: SharedWork[Answer] = SharedWork()
        self._unpacking: SharedWork[Entry] = SharedWork()

    async def find_engines(self, serves_one_user: bool, roots_folder: Path | None) -> None:
        """An engine that is installed may still lack user namespaces, or be refused by the kernel."""
        if not (
            installed := [found for name in sorted(set(self._settings.engines)) if (found := list(_installed(name)))]
        ):
            return
        try:
            self._cache.open()
            write_scripts(self._cache.commands, roots_folder)
            nobody = None if serves_one_user else pwd.getpwnam("nobody")
            user = nobody and Credentials(nobody.pw_uid, nobody.pw_gid, [])
            tried = await asyncio.gather(*(self._first_that_works(engines, user) for engines in installed))
            self.engines = [engine for engine in tried if engine]
        except (OSError, KeyError) as error:
            log.warning("this node runs no images: %s", error)

    async def _first_that_works(
        self, engines: list[Apptainer | Podman], user: Credentials | None
    ) -> Apptainer | Podman | None:
        problems = []
        for engine in engines:
            with self._cache.new_folder(user) as folder:
                try:
                    await ask_fetcher(Request(Try(engine, folder, str(self._cache.empty)), user, {}, ()), _TRIAL_S)
                    return engine
                except FetchFailed as error:
                    problems.append(str(error))
        log.warning("%s cannot run images here: %r", engines[0].program, "; ".join(problems))
        return None

    async def folder_for(self, launch: Launch, name: str, account: Account) -> Folder:
        """Raises `FetchFailed`."""
        env = self._environment(launch.env, account)

        def ask(work: Identify | Unpack) -> Request:
            return Request(work, account.credentials, env, self._settings.insecure_registries)

        image = parse_image(name)
        if isinstance(image, Reference) and image.digest:
            version = name
        else:
            request, timeout_s = ask(Identify(name)), self._settings.fetch_timeout_s
            with self._progress.fetching(launch.container):  # A registry that hangs does so here first.
                found = await self._identifying.result(
                    msgspec.json.encode(request), lambda: ask_fetcher(request, timeout_s)
                )
            if isinstance(found, Folder):
                return found
            assert isinstance(found, Version)
            version = found.text
            if isinstance(image, Reference):
                digest = await self._progress.pin(launch.container, name, found.text)
                name = version = str(replace(image, digest=digest))
        uid = account.credentials.uid if account.credentials else os.geteuid()
        key = hashlib.sha256(msgspec.json.encode([account.name, uid, self.engines[0].name, version])).hexdigest()
        self._cache.lease(launch.container, key)
        if (entry := self._cache.use(key)) is None:
            with self._progress.fetching(launch.container):
                entry = await self._unpacking.result((key, *env.items()), lambda: self._unpack(key, name, account, ask))
        return Folder(entry.root, entry.env)

    async def _unpack(self, key: str, name: str, account: Account, ask: Callable[[Unpack], Request]) -> Entry:
        with self._cache.new_folder(account.credentials) as folder:
            done = await ask_fetcher(ask(Unpack(name, self.engines[0], folder)), self._settings.fetch_timeout_s)
            assert isinstance(done, Unpacked)
            entry = self._cache.use(key)  # A job with another login may have fetched it meanwhile.
            if entry is None:
                self._cache.add(entry := Entry(key, folder, done.env, done.size_kib))
        self._cache.trim()
        return entry

    def _environment(self, env: Mapping[str, str], account: Account) -> dict[str, str]:
        return (
            {"HOME": account.home} | {name: env[name] for name in _FROM_THE_JOB if env.get(name)} | self._settings.env
        )


def _installed(name: str) -> Iterator[Apptainer | Podman]:
    if program := shutil.which(name):
        program = str(Path(program).absolute())
        path = f"{Path(program).resolve().parent}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
        if name == "apptainer":
            yield Apptainer(program, path)
        else:
            runtimes = (shutil.which(runtime, path=path) for runtime in ("runc", "crun"))
            yield from (Podman(program, path, runtime) for runtime in runtimes if runtime)
