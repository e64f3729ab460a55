"""The manager's routes, as methods."""

import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec.structs import replace

from treadle.client.connection import Connection
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt
from treadle.model.principal import Principal
from treadle.model.reports import JobReport, NodeReport, StepReport, TagReport, WindowReport
from treadle.protocol import api

if TYPE_CHECKING:  # What few commands need is imported late: start-up is part of every job's latency.
    from treadle.client.session import Session
    from treadle.config.hadoop.conf_folder import HadoopConf
    from treadle.protocol.history import History
    from treadle.protocol.session import SessionAction

LONG_POLL_S = 10.0
JOBS_PER_CALL = 500


class Api:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._call = connection.call

    def clone(self) -> "Api":
        return Api(self.connection.clone())

    def submit(self, spec: JobSpec, on_notice: Callable[[str], None] = lambda notice: None) -> str:
        if spec.is_allocation and self.connection.chosen:  # Or its steps would look for it in another cluster.
            spec = replace(spec, env={**spec.env, "TREADLE_CLUSTER": self.connection.chosen})
        answer = self._call("POST", "/jobs", api.Submitted, spec, headers=_idempotency_header() | _task_header())
        if answer.notice:
            on_notice(answer.notice)
        return answer.id

    def rerun(self, job_id: str, rerun: api.Rerun, on_notice: Callable[[str], None] = lambda notice: None) -> str:
        path, headers = f"{_job(job_id)}/rerun", _idempotency_header()
        answer = self._call("POST", path, api.Submitted, rerun, headers=headers, long_poll_s=60)
        if answer.notice:
            on_notice(answer.notice)
        return answer.id

    def change(self, job_id: str, change: api.JobChange) -> JobReport:
        return self._call("POST", f"{_job(job_id)}/update", JobReport, change)

    def hold_queue(self, name: str, held: bool) -> None:
        self._call("POST", f"/queues/{_part(name)}/update", api.Done, api.QueueChange(held))

    def watch(self, job_ids: list[str], wait_s: float) -> api.EndedJobs:
        watch = api.Watch(tuple(job_ids), wait_s)
        return self._call("POST", "/watch", api.EndedJobs, watch, headers=_task_header(), long_poll_s=wait_s)

    def dry_run(self, spec: JobSpec) -> api.DryRun:
        return self._call("POST", "/dry-run", api.DryRun, spec)

    def job(self, job_id: str, wait_s: float = 0, check_output: bool = False) -> JobReport:
        query = api.JobQuery(wait_s, check_output)
        return self._call("GET", _job(job_id), JobReport, query=query, headers=_task_header(), long_poll_s=wait_s)

    def wait(self, job_id: str, timeout_s: float = math.inf) -> JobReport:
        """The job once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + timeout_s
        while True:
            job = self.job(job_id, max(0.0, min(LONG_POLL_S, deadline - time.monotonic())))
            if job.state.is_final or time.monotonic() >= deadline:
                return job

    def jobs(self, query: api.JobsQuery) -> Iterator[JobReport]:
        after: int | None = 0
        while after is not None:
            page = self._call("GET", "/jobs", api.JobList, query=replace(query, after=after))
            yield from page.jobs.values()
            after = page.next

    def tasks(self, query: api.TasksQuery) -> api.TaskList:
        """All the pages in one. A task that starts while a large array is read may be listed as waiting too."""
        whole = page = self._call("POST", "/tasks", api.TaskList, query)
        while page.next is not None:
            page = self._call("POST", "/tasks", api.TaskList, replace(query, start=page.next))
            if whole.jobs and page.jobs and page.jobs[0].id == whole.jobs[-1].id:
                whole.jobs[-1].tasks += page.jobs.pop(0).tasks
            whole.jobs += page.jobs
            whole.unknown += page.unknown
        return replace(whole, next=None)

    def spec(self, job_id: str) -> JobSpec:
        return self._call("GET", f"{_job(job_id)}/spec", JobSpec)

    def attempts(self, job_id: str) -> Iterator[Attempt]:
        path, first = f"{_job(job_id)}/attempts", 0
        while page := self._call("GET", path, api.AttemptList, query=api.AttemptsQuery(first)).attempts:
            yield from page
            first = page[-1].serial + 1

    def steps(self, job_ids: Sequence[str]) -> list[StepReport]:
        """Oldest first."""
        found: list[StepReport] = []
        for start in range(0, len(job_ids), JOBS_PER_CALL):
            query = api.StepsQuery(tuple(job_ids[start : start + JOBS_PER_CALL]))
            while True:
                found += (page := self._call("POST", "/steps", api.StepList, query).steps)
                if len(page) < query.limit:
                    break
                query = replace(query, after=int(page[-1].id))
        return found

    def output(self, job_id: str, request: api.OutputRequest) -> api.Output:
        path = f"{_job(job_id)}/output"
        return self._call("POST", path, api.Output, request, headers=_task_header(), long_poll_s=request.wait_s)

    def session(self, job_id: str, task: int | None, action: "SessionAction") -> "Session":
        from treadle.client.session import Session

        return Session(self._upgrade(f"{_job(job_id)}/session", api.SessionQuery(task)), action)

    def register_reader(self, reader: str) -> socket.socket:
        return self._upgrade(f"/readers/{reader}")

    def _upgrade(self, path: str, query: api.SessionQuery | None = None) -> socket.socket:
        from treadle.protocol.session import UPGRADE

        return self._call("GET", path, socket.socket, None, query, {"Connection": "Upgrade", "Upgrade": UPGRADE})

    def cancel(self, job_id: str, unless_started: bool = False, tasks: str | None = None) -> JobReport:
        return self._call("POST", f"{_job(job_id)}/cancel", JobReport, api.Cancel(unless_started, tasks))

    def cancel_selected(self, selection: api.Selection) -> api.Cancelled:
        return self._call("POST", "/cancel", api.Cancelled, selection, long_poll_s=300)

    def requeue(self, job_id: str, tasks: str | None = None, hold: bool = False) -> JobReport:
        return self._call("POST", f"{_job(job_id)}/requeue", JobReport, api.Requeue(tasks, hold))

    def signal(self, job_id: str, signal: api.Signal) -> int:
        """Returns how many tasks got it, and raises `TreadleError` if any was missed."""
        answer = self._call("POST", f"{_job(job_id)}/signal", api.Signalled, signal, long_poll_s=LONG_POLL_S)
        if answer.missed:
            others = f"; {answer.sent:,} more got it" if answer.sent else ""
            raise TreadleError(f"SIG{signal.name} for job {job_id}: {'; '.join(answer.missed[:10])}{others}")
        return answer.sent

    def move(self, job_id: str, queue: str) -> JobReport:
        return self._call("POST", f"{_job(job_id)}/move", JobReport, api.Move(queue))

    def queues(self) -> api.QueueList:
        return self._call("GET", "/queues", api.QueueList)

    def queue(self, name: str) -> api.QueueDetail:
        return self._call("GET", f"/queues/{_part(name)}", api.QueueDetail)

    def leaves(self, query: api.LeavesQuery) -> api.LeafList:
        return self._call("GET", "/leaves", api.LeafList, query=query)

    def reload(self) -> api.Reloaded:
        return self._call("POST", "/reload", api.Reloaded)

    def dry_reload(self, file: api.SentFile | None) -> api.DryReload:
        return self._call("POST", "/reload/dry-run", api.DryReload, api.DryReloadRequest(file))

    def history(self, since_s: float, until_s: float) -> "History":
        from treadle.protocol.history import HISTORY_VERSION, History, PastCluster, PastJob, PastJobs, PastJobsQuery

        jobs: list[PastJob] = []
        hidden = 0
        query: PastJobsQuery | None = PastJobsQuery(since_s, until_s, first_job=1)
        while query is not None:
            page = self._call("GET", "/history/jobs", PastJobs, query=query)
            if jobs and page.jobs and page.jobs[0].id == jobs[-1].id:
                page.jobs[0] = replace(page.jobs[0], attempts=jobs.pop().attempts + page.jobs[0].attempts)
            jobs += page.jobs
            hidden, query = hidden + page.hidden, page.next
        # Fetched last, so that its `taken_s` is later than every event in the jobs.
        cluster = self._call("GET", "/history/cluster", PastCluster)
        return History(HISTORY_VERSION, since_s, cluster, hidden, tuple(jobs))

    def nodes(self) -> api.NodeList:
        return self._call("GET", "/nodes", api.NodeList)

    def label(self, node: str, labels: dict[str, str | None]) -> NodeReport:
        return self._call("POST", f"/nodes/{_part(node)}/labels", NodeReport, api.LabelChange(labels))

    def drain(self, nodes: Sequence[str], reason: str) -> api.NodeList:
        return self._call("POST", "/nodes/drain", api.NodeList, api.DrainNodes(tuple(nodes), reason))

    def resume(self, nodes: Sequence[str]) -> api.NodeList:
        return self._call("POST", "/nodes/resume", api.NodeList, api.SomeNodes(tuple(nodes)))

    def remove_node(self, node: str) -> None:
        self._call("POST", f"/nodes/{_part(node)}/remove", api.Done)

    def revoke_node(self, node: str) -> None:
        self._call("POST", f"/nodes/{_part(node)}/revoke", api.Done)

    def windows(self, query: api.WindowsQuery) -> api.WindowList:
        return self._call("GET", "/windows", api.WindowList, query=query)

    def add_window(self, window: api.NewWindow) -> api.AddedWindow:
        return self._call("POST", "/windows", api.AddedWindow, window, headers=_idempotency_header())

    def remove_window(self, window_id: str) -> WindowReport:
        return self._call("POST", f"/windows/{_part(window_id)}/remove", WindowReport)

    def whoami(self) -> Principal:
        return self._call("GET", "/whoami", Principal)

    def create_token(self, request: api.TokenRequest) -> api.NewToken:
        return self._call("POST", "/tokens", api.NewToken, request)

    def authority(self) -> api.AuthorityState:
        return self._call("GET", "/authority", api.AuthorityState)

    def begin_replacing_authority(self) -> api.AuthorityState:
        return self._call("POST", "/authority/begin", api.AuthorityState)

    def finish_replacing_authority(self, force: bool = False) -> api.AuthorityState:
        return self._call("POST", "/authority/finish", api.AuthorityState, api.AuthorityFinish(force))

    def hadoop_conf(self, request: api.TokenRequest) -> "HadoopConf":
        from treadle.config.hadoop.conf_folder import HadoopConf

        return self._call("POST", "/hadoop-conf", HadoopConf, request)

    def shared_hadoop_conf(self) -> "HadoopConf":
        from treadle.config.hadoop.conf_folder import HadoopConf

        return self._call("GET", "/hadoop-conf", HadoopConf)

    def page_link(self) -> api.PageLink:
        return self._call("POST", "/page-link", api.PageLink)

    def tokens(self) -> api.TokenList:
        return self._call("GET", "/tokens", api.TokenList)

    def revoke_token(self, token_id: str) -> None:
        self._call("POST", f"/tokens/{_part(token_id)}/revoke", api.Done)

    def audit(self, query: api.AuditQuery) -> api.AuditLog:
        return self._call("GET", "/audit", api.AuditLog, query=query)

    def tags(self, query: api.TagsQuery) -> TagReport:
        return self._call("GET", "/tags", TagReport, query=query)

    def usage(self, query: api.UsageQuery) -> api.UsageList:
        return self._call("GET", "/usage", api.UsageList, query=query)

    def shut_down(self, kill: bool, unless_in_use: bool = False) -> None:
        self._call("POST", "/shutdown", api.Done, api.Shutdown(kill, unless_in_use), long_poll_s=60)


def _idempotency_header() -> dict[str, str]:
    return {api.IDEMPOTENCY_HEADER: os.urandom(16).hex()}


def _task_header() -> dict[str, str]:
    job_id, index = os.environ.get("TREADLE_JOB_ID"), os.environ.get("TREADLE_TASK_INDEX")
    return {api.TASK_HEADER: quote(f"{job_id}/{index}"[:100], errors="replace")} if job_id and index else {}


def _job(job_id: str) -> str:
    return f"/jobs/{_part(job_id)}"


def _part(name: str) -> str:
    if not name.strip():
        raise InputError("an id or a name cannot be empty")
    return quote(name.strip(), safe="", errors="replace")
