"""What agents report of the images that containers wait for."""

from collections.abc import Collection

from treadle.cluster.jobs.run import JobRun
from treadle.cluster.state import State
from treadle.model.images import DIGEST


class ImageCommands:
    def __init__(self, state: State) -> None:
        self._jobs = state.jobs
        self._steps = state.steps

    def pin(self, node: str, container: str, reference: str, digest: str, now: float) -> str | None:
        """The digest that the container's job has for that tag: the first that was found."""
        if (run := self._job_of(node, container)) is None or not DIGEST.fullmatch(digest):
            return None
        if reference not in run.progress.digests:
            run.progress.digests = {**run.progress.digests, reference: digest}
            self._note(run, f"its image's tag stands for {digest}", now)
        return run.progress.digests[reference]

    def set_fetching(self, node: str, containers: Collection[str], now: float) -> None:
        """All of the node's. It is not stored, since a node says it again to each manager."""
        known = {self._job_of(node, container) for container in self._jobs.fetching.get(node, ())}
        for run in dict.fromkeys(self._job_of(node, container) for container in containers):
            if run and run not in known:
                self._note(run, f"fetching its image to {node}", now)
        self._jobs.fetching[node] = frozenset(containers)

    def _job_of(self, node: str, container: str) -> JobRun | None:
        """For a step's rank, its allocation."""
        if rank := self._steps.attempts.get(container):
            container = rank.within or ""
        attempt = self._jobs.attempts.get(container)
        return self._jobs.by_id[attempt.job] if attempt and attempt.node == node else None

    def _note(self, run: JobRun, text: str, now: float) -> None:
        run.note(now, "image", text)
        self._jobs.effects.changed[run.id] = run
