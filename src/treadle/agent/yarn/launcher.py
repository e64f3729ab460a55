"""From a launch context to a program that a supervisor can run, and clearing up afterwards."""

import asyncio
import base64
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.agent.background import BackgroundThread
from treadle.agent.hardware.bitstreams import requested_bitstream
from treadle.agent.isolation.processes import MARKER
from treadle.agent.logs import log_directory
from treadle.agent.supervisor.spawn import DEFAULT_PATH
from treadle.agent.supervisor.spec import Account, Credentials, Program
from treadle.agent.yarn.applications import Application, Applications, SparkShuffleUse
from treadle.agent.yarn.disks import Disks, cache_key
from treadle.agent.yarn.localiser_request import READY, SCRIPT, TOKENS, Fetch, LocaliserRequest, WorkDirectory
from treadle.agent.yarn.script import launch_script, warning_line
from treadle.agent.yarn.shuffle import SERVICE, secret_of
from treadle.agent.yarn.spark_shuffle import SparkShuffle
from treadle.config.settings.yarn import AgentYarnSettings
from treadle.hadoop.spark_shuffle import secret_in
from treadle.hadoop.tokens import TokenFile
from treadle.model.errors import TreadleError
from treadle.model.nodes import YarnPorts
from treadle.model.task_variables import CARDS
from treadle.model.units import format_duration
from treadle.protocol.agent import Launch
from treadle.protocol.yarn import LocalResource, YarnContext

PUBLIC: Final = Account("treadle-public", "/nonexistent", Credentials(65533, 65533, []))
"""Fetches public resources. No user has this id, so it reads only what everyone may, and no job can alter its files."""


class Folders(NamedTuple):
    disks: list[Path]
    local: list[Path]
    work: Path
    logs: Path


class Launcher:
    def __init__(
        self,
        settings: AgentYarnSettings,
        disks: Disks,
        applications: Applications,
        live: Callable[[], Collection[Launch]],
        one_user: bool,
    ) -> None:
        self._settings = settings
        self._disks = disks
        self._applications = applications
        self._live = live
        self._one_user = one_user
        self._node_env = _node_environment(settings)
        self.spark_shuffle: SparkShuffle | None = None
        if settings.spark_shuffle.spark_home:
            self.spark_shuffle = SparkShuffle(settings.spark_shuffle, applications, disks, self._node_env)
        self._thread = BackgroundThread("treadle-yarn-disks", "tidy YARN's local directories")
        """All that the agent itself does on the disks is done here, so a folder is never made and removed at once."""
        self._launches = 0
        self._live_jobs: set[str] | None = None
        self._thread.later(disks.empty_trash)

    def close(self) -> None:
        if self.spark_shuffle:
            self.spark_shuffle.close()
        self._thread.close()
        self._disks.close()

    async def prepare(self, launch: Launch, account: Account, logs: Path, ports: YarnPorts) -> Program:
        context = launch.yarn
        assert context
        if not re.fullmatch(r"application_\w+ container_\w+", f"{context.application} {context.container}", re.ASCII):
            raise TreadleError(f"{context.application[:100]!r} or {context.container[:100]!r} is not a valid id")
        if self._live_jobs is not None:
            self._live_jobs.add(launch.job)
        folders = await self._thread.run(lambda: self._make_folders(launch.job, context, account, logs))
        for disk in folders.disks:
            if not re.fullmatch(r"[\w/.+@=-]+", str(disk)):  # Commands have it unquoted, and LOCAL_DIRS is a list.
                raise TreadleError(f"YARN's commands cannot take the path '{disk}'; set local_dirs in [agent.yarn]")
        own_env = _container_environment(context, account, folders, ports)
        not_the_applications = {*own_env, *CARDS, *launch.env, MARKER}
        wanted_env = {name: value for name, value in context.env.items() if name not in not_the_applications}
        script = launch_script(context.commands, wanted_env, str(folders.logs))
        if (bitstream := requested_bitstream(launch)) and bitstream.link is None:
            # As in YARN it runs all the same, since it may program its cards itself.
            warning = f"its FPGAs are not programmed: it has no bitstream named {bitstream.ip_id!r} that suits them"
            script = warning_line(warning, str(folders.logs)) + script
        work = WorkDirectory(str(folders.work), script, context.tokens or TokenFile({}, {}).encode())
        try:
            async with asyncio.timeout(self._settings.localise_timeout_s):
                await self._localise(context, account, folders, work)
        except TimeoutError:
            limit = format_duration(self._settings.localise_timeout_s)
            raise TreadleError(f"the container's resources were not localised within {limit}") from None
        if secret_in(context.service_data) is not None:
            if self.spark_shuffle is None:
                raise TreadleError("this node does not run Spark's shuffle service")
            await self.spark_shuffle.start(context.application)
        self._tidy()
        env = {"SPARK_LOCAL_IP": context.host} | self._node_env | own_env
        cwd, own_logs, disks = str(folders.work), str(folders.logs), list(map(str, folders.disks))
        return Program(["bash", SCRIPT], cwd, folders=disks, env=env, log_files=own_logs, polls_memory=True)

    def ended(self, launch: Launch) -> None:
        if context := launch.yarn:
            self._thread.later(lambda: self._discard_work(context))
            self._tidy()

    def keep_only(self, jobs: Collection[str]) -> None:
        self._live_jobs = set(jobs)
        self._tidy()

    def _make_folders(self, job: str, context: YarnContext, account: Account, logs: Path) -> Folders:
        known = self._applications.by_id.get(context.application)
        secret = secret_of(context.service_data) or (known.shuffle_secret if known else None)
        for_spark = known.spark_shuffle if known else None
        if (sparks_secret := secret_in(context.service_data)) is not None:
            for_spark = SparkShuffleUse(sparks_secret, account.credentials)
        self._applications.put(context.application, Application(job, account.name, secret, for_spark))
        disks, give, user = self._disks.usable(), self._disks.give, account.credentials
        local = [give(disk, f"usercache/{account.name}/appcache/{context.application}", user) for disk in disks]
        self._launches += 1
        turn = self._launches % len(disks)
        self._discard_work(context)  # An earlier agent may have got half way.
        if unused := log_directory.LogDirectory.of_attempt(logs):
            unused.remove()
        own_logs = give(disks[turn], f"logs/{context.container}", user)
        logs.mkdir(parents=True, exist_ok=True)
        (logs / log_directory.LINK).unlink(missing_ok=True)
        (logs / log_directory.LINK).symlink_to(own_logs)
        return Folders(disks, local, local[turn] / context.container, own_logs)

    async def _localise(self, context: YarnContext, account: Account, folders: Folders, work: WorkDirectory) -> None:
        """Hadoop calls all of S3 public, so a public resource that not everyone can read is cached as private."""
        everyone = account if self._one_user else PUBLIC

        def place(resource: LocalResource, owner: Account) -> Fetch:
            key = cache_key(resource)
            turn = int(key, 16) % len(folders.disks)
            if resource.visibility == "application":
                return Fetch(resource, str(folders.local[turn] / "filecache" / key))
            name, mode = (
                (f"filecache/{key}", 0o755) if owner is PUBLIC else (f"usercache/{owner.name}/filecache/{key}", 0o700)
            )
            return Fetch(resource, str(self._disks.give(folders.disks[turn], name, owner.credentials, mode)))

        def best_place(resource: LocalResource, shared_if: Callable[[Fetch], bool]) -> Fetch:
            own = place(resource, account)
            if resource.visibility != "public" or _is_ready(own):
                return own
            return shared if shared_if(shared := place(resource, everyone)) else own

        async def places(shared_if: Callable[[Fetch], bool]) -> list[Fetch]:
            return await self._thread.run(lambda: [best_place(resource, shared_if) for resource in context.resources])

        if everyone is PUBLIC:
            public = [fetch for fetch in await places(lambda _: True) if fetch.resource.visibility == "public"]
            if missing := await asyncio.to_thread(lambda: [fetch for fetch in public if not _is_ready(fetch)]):
                await self._run_localiser(PUBLIC, replace(context, env={}), missing, None)
        await self._run_localiser(account, context, await places(_is_ready), work)

    async def _run_localiser(
        self, account: Account, context: YarnContext, fetches: list[Fetch], work: WorkDirectory | None
    ) -> None:
        """It gets the agent's S3 keys only if the job's user is the agent's own."""
        env = {"AWS_EC2_METADATA_DISABLED": "true"} | ({} if account.credentials else _for_s3(dict(os.environ)))
        env |= self._node_env | _for_s3(context.env)
        env |= {"HOME": account.home, "USER": account.name, "HADOOP_USER_NAME": account.name}
        request = LocaliserRequest(
            account.credentials, env, self._settings.max_resource_mib, fetches, work, context.kerberos
        )
        for_python = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-X", "utf8", "-m", "treadle.agent.yarn.localiser"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd="/",
            env=for_python | {"FSSPEC_CONFIG_DIR": "/nonexistent"},  # The agent's own may hold keys.
            start_new_session=True,
        )
        try:
            reason, stderr = await process.communicate(msgspec.msgpack.encode(request))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            tail = stderr.decode(errors="replace").strip()[-300:] or f"status {process.returncode}"
            raise TreadleError(reason.decode(errors="replace").strip() or f"the localiser failed: {tail}")

    def _discard_work(self, context: YarnContext) -> None:
        if application := self._applications.by_id.get(context.application):
            folders = self._disks.application_folders(application.user, context.application)
            self._disks.discard(folder / context.container for folder in folders)

    def _tidy(self) -> None:
        live = self._live()
        keys = {cache_key(resource) for launch in live if launch.yarn for resource in launch.yarn.resources}
        self._thread.later(lambda: self._disks.trim_cache(keys))
        if self._live_jobs is not None:
            needed = self._live_jobs | {launch.job for launch in live}
            if self.spark_shuffle:
                self.spark_shuffle.keep_only(needed)
            self._thread.later(lambda: self._discard_applications(needed))

    def _discard_applications(self, needed_jobs: Collection[str]) -> None:
        for name, application in list(self._applications.by_id.items()):
            if application.job not in needed_jobs:
                self._disks.discard(self._disks.application_folders(application.user, name))
                self._applications.remove(name)


def _is_ready(fetch: Fetch) -> bool:
    return os.path.lexists(Path(fetch.entry, READY))


def _for_s3(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith("AWS_")}


def _node_environment(settings: AgentYarnSettings) -> dict[str, str]:
    env = {"MALLOC_ARENA_MAX": "4"}
    if java := shutil.which("java") or shutil.which("java", path=DEFAULT_PATH):
        env["JAVA_HOME"] = str(Path(java).resolve().parent.parent)
    return env | {name: os.environ[name] for name in settings.inherit_env if os.environ.get(name)} | settings.env


def _container_environment(
    context: YarnContext, account: Account, folders: Folders, ports: YarnPorts
) -> dict[str, str]:
    return {
        "CONTAINER_ID": context.container,
        "NM_HOST": context.host,
        "NM_PORT": str(ports.rpc),
        "NM_HTTP_PORT": str(ports.http),
        f"NM_AUX_SERVICE_{SERVICE}": base64.b64encode(ports.shuffle.to_bytes(4)).decode(),
        "LOCAL_DIRS": ",".join(map(str, folders.local)),
        "LOCAL_USER_DIRS": ",".join(str(folder.parent.parent) for folder in folders.local),
        "LOG_DIRS": str(folders.logs),
        "HADOOP_TOKEN_FILE_LOCATION": str(folders.work / TOKENS),
        "PWD": str(folders.work),
        "USER": account.name,
        "LOGNAME": account.name,
    }
