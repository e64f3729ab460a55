"""Whose tasks a policy takes first. A round asks that for every task on every node that it tries."""

from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.preemption.policy import LeafRank, PreemptionPolicy, Tier
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Job, Reach


class Ranking:
    """For one round. Each answer is kept for as long as the plans leave its leaf's usage as it was."""

    def __init__(self, policy: PreemptionPolicy, ledger: Ledger) -> None:
        self.policy = policy
        self._last_trial_in = ledger.last_trial_in
        self._leaves: dict[tuple[Queue, Reach | None, int], LeafRank] = {}
        self._jobs: dict[tuple[Job, int], tuple[Tier, float]] = {}
        self._preemptor: Ask | None = None
        self._takeable: dict[tuple[Ask, int], bool] = {}

    def of_leaf(self, leaf: Queue, ask: Ask) -> LeafRank:
        key = leaf, ask.reach, self._last_trial_in.get(leaf, 0)
        if (rank := self._leaves.get(key)) is None:
            rank = self._leaves[key] = self.policy.rank_leaf(leaf, ask)
        return rank

    def of_job(self, job: Job) -> tuple[Tier, float]:
        key = job, self._last_trial_in.get(job.leaf, 0)
        if (rank := self._jobs.get(key)) is None:
            rank = self._jobs[key] = self.policy.rank_job(job)
        return rank

    def may_evict(self, victim: Ask, ask: Ask) -> bool:
        if ask is not self._preemptor:
            self._preemptor, self._takeable = ask, {}
        key = victim, self._last_trial_in.get(victim.job.leaf, 0)
        if (is_takeable := self._takeable.get(key)) is None:
            is_takeable = self._takeable[key] = self.policy.may_evict(victim, ask)
        return is_takeable
