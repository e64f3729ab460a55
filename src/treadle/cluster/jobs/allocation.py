"""The driver of a job whose tasks are allocations: room on some nodes, in which a command starts steps.

To `BatchRun` such a task is one attempt, its head, which runs the command. The rest of its room is *members*: attempts
that start with the head and are stopped with it. Of those on one node, only the first is launched, as large as all.
"""

from typing import Final

from msgspec.structs import replace

from treadle.cluster.jobs.asks import new_ask
from treadle.cluster.jobs.batch import BatchRun
from treadle.model.applications import RequestKey
from treadle.model.constraints import ANY_TASK, AllOf, Cardinality, Namespace
from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt, Part, Progress, Stopping, Submission
from treadle.model.requirements import requirements_of
from treadle.model.resources import Resources
from treadle.scheduling.work import Ask, Container, Job

OVER: Final = Stopping(Cause.CANCELLED, "its allocation has ended")


class AllocationRun(BatchRun):
    def __init__(self, submission: Submission, progress: Progress, job: Job) -> None:
        self._asks_made = 0
        super().__init__(submission, progress, job)
        self._members: dict[str, dict[str, Attempt]] = {}
        """By their head's container, and then their own. They may outlast their head for a moment."""
        self._asks: dict[str, Ask] = {}
        """By head. The scheduler takes all of an ask's containers for one gang, so each allocation has its own."""
        self._latest_head: Attempt | None = None

    def ask_as_submitted(self) -> Ask:
        spec = self.submission.spec
        needs = requirements_of(spec, self.submission.size, self.progress.time_limit_s)
        if spec.nodes and needs.gang:
            self._asks_made += 1
            tag = f"allocation/{self._asks_made}"  # No user's tag has a slash.
            apart = Cardinality("node", Namespace(), tag, 0, 0)
            constraint = AllOf((needs.constraint, apart)) if needs.constraint else apart
            needs = replace(needs, tags=(*needs.tags, tag), constraint=constraint)
        return new_ask(self.job, needs, RequestKey())

    def task_asks(self) -> list[Ask]:
        return [self.ask, *self._asks.values()]

    def ask_of(self, attempt: Attempt) -> Ask:
        if not self.ask.gang:
            return self.ask
        if (head := attempt.head or attempt.container) not in self._asks:
            self._asks[head] = self._next_ask()
        return self._asks[head]

    def wanted(self) -> list[tuple[Ask, int]]:
        [(ask, tasks)] = super().wanted()
        # A task must not start again while the steps of its last attempt still write.
        if (self.progress.again or self.progress.throttle) and not self._members.keys() <= self.running.keys():
            tasks = 0
        return [(ask, min(1, tasks) * self.submission.spec.parts if ask.gang else tasks)]

    def attempts(self) -> list[Attempt]:
        return [*self.running.values(), *(each for members in self._members.values() for each in members.values())]

    def together_with(self, attempt: Attempt) -> list[Attempt]:
        """What is left of its allocation."""
        head = attempt.head or attempt.container
        return [*filter(None, [self.running.get(head)]), *self._members.get(head, {}).values()]

    def riding_on(self, attempt: Attempt) -> list[Attempt]:
        """The members whose room its container has used."""
        members = self._members.get(attempt.head or attempt.container, {}).values() if attempt.launched else ()
        return [each for each in members if not each.launched and each.node == attempt.node]

    def why_rest_stops(self, attempt: Attempt, outcome: Outcome) -> Stopping:
        """A member ends by itself only through a fault."""
        if attempt.head is None:
            return OVER
        cause = Cause.LOST if outcome.cause is Cause.NEVER_STARTED else outcome.cause
        return Stopping(cause, f"on {attempt.node}: {outcome.message or 'its launch failed'}")

    def awaits_rest(self, attempt: Attempt, outcome: Outcome) -> bool:
        """A command fails when a peer vanishes, and that is often heard of first. So the others must answer too."""
        has_failed = attempt.stopping is None and outcome.cause is Cause.EXITED and not outcome.is_success
        is_open = has_failed or (attempt.container in self.progress.unjudged and outcome.cause is not Cause.LOST)
        return is_open and any(each.launched for each in self._members.get(attempt.container, {}).values())

    def failure_after(self, member: Attempt, outcome: Outcome) -> tuple[Attempt, Outcome] | None:
        """The head that has awaited this member's end, and how it would now count."""
        if not (member.head and member.launched and (failure := self.progress.unjudged.get(member.head))):
            return None
        if (why := self.why_rest_stops(member, outcome)).cause is Cause.LOST:
            failure = replace(failure, cause=why.cause, message=why.message)
        return self.running[member.head], failure

    def begin(self, container: Container, now: float) -> Attempt:
        """An allocation's containers come one after another, node by node."""
        head, node = self._latest_head, container.node.name
        if head is None or container.ask is self.ask:
            head = attempt = self._latest_head = super().begin(container, now)
            if self.ask.gang:
                self._asks[head.container], self.ask = self.ask, self._next_ask()
        else:
            self.progress.members += 1
            attempt = Attempt(container.id, self.id, -self.progress.members, head.turn, node, now, head=head.container)
            attempt.launched = node != head.room[-1].node
            self.adopt(attempt)
        if attempt.launched:
            head.room.append(Part(node, container.id, 0, {}))
        self._add_to_room(head, container)
        return attempt

    def adopt(self, attempt: Attempt) -> None:
        if attempt.head is None:
            super().adopt(attempt)
        else:
            self._members.setdefault(attempt.head, {})[attempt.container] = attempt

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        if attempt.head is None:
            unjudged = self.progress.unjudged
            self.progress.unjudged = {head: unjudged[head] for head in unjudged if head != attempt.container}
            super().end(attempt, outcome, now)
        else:
            self._count_usage(attempt, replace(outcome, cause=Cause.EXITED))  # Its head tells how the task ended.
            del self._members[attempt.head][attempt.container]
            if not self._members[attempt.head]:
                del self._members[attempt.head]
        head = attempt.head or attempt.container
        if head not in self.running and head not in self._members and (ask := self._asks.pop(head, None)):
            self.job.asks.remove(ask)

    def outcome_of(self, attempt: Attempt, reported: Outcome) -> Outcome:
        """A script may go on to exit with 0 after its steps were killed, before it is stopped itself."""
        stopping = None if attempt.container in self.progress.unjudged else attempt.stopping
        if stopping is None or reported.cause is not Cause.EXITED or not (attempt.steps or len(attempt.room) > 1):
            return reported
        return replace(reported, cause=stopping.cause, message=stopping.message, exit_code=reported.exit_code or None)

    def could_take_back(self, attempts: list[Attempt]) -> list[Attempt]:
        """Its steps have been ended, and its script would not know."""
        return []

    def _next_ask(self) -> Ask:
        ask = self.ask_as_submitted()
        ask.avoid_nodes = self.ask.avoid_nodes
        ask.tags += (ANY_TASK,) * (ANY_TASK in self.ask.tags)
        return ask

    def _add_to_room(self, head: Attempt, container: Container) -> None:
        spec, part = self.submission.spec, head.room[-1]
        each, left_over = divmod(spec.ranks or spec.parts, spec.parts)
        part.ranks += each + (len(head.room) <= left_over)
        part.size = Resources.total((Resources.from_size(part.size), container.allocated())).to_size()
        part.assignment = part.assignment.joined(container.assignment)


def batch_run(submission: Submission, progress: Progress, job: Job) -> BatchRun:
    return (AllocationRun if submission.spec.is_allocation else BatchRun)(submission, progress, job)
