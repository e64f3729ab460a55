"""What a queue asks of the jobs in it, beside their size: their number, priority and labels."""

from collections.abc import Mapping

from treadle.model.constraints import Cardinality, Constraint, LabelTest, holds, label_tests
from treadle.model.errors import Refused
from treadle.model.images import ANY_ENGINE, APPTAINER
from treadle.model.principal import Principal
from treadle.model.queue_wording import labels_text
from treadle.model.queues import PARTITION_LABEL, QueueConfig, QueueSpec, lineage, queue_name
from treadle.scheduling.queues.tree import Queue, QueueTree


def allowed_priority(
    config: QueueConfig, path: str, settings: QueueSpec, owner: str, who: Principal, asked: int
) -> int:
    """What `who` can give a job of `owner`. It is cut where it would reach past other people's jobs."""
    highest = settings.max_priority
    if highest is None and settings.share_among == "users":
        return asked
    if asked <= (highest or 0) or who.is_admin or path.rpartition(".")[2] == queue_name(owner):
        return asked
    return asked if config.may_administer(who, path) else highest or 0


def check_labels(
    config: QueueConfig, path: str, settings: QueueSpec, labels: Mapping[str, str], constraint: Constraint | None
) -> None:
    fixed = settings.labels
    labels = {key: value for key, value in labels.items() if key not in (ANY_ENGINE, APPTAINER)}  # An image's own.

    def is_possible(test: Cardinality | LabelTest) -> bool:
        return isinstance(test, Cardinality) or test.key not in fixed or (fixed[test.key] == test.value) == test.equal

    wanted = [LabelTest(key, value, equal=True) for key, value in labels.items()]
    tests = [*wanted, *label_tests(constraint)]
    if not (all(map(is_possible, wanted)) and holds(constraint, is_possible)):
        test = next(test for test in tests if not is_possible(test))
        raise Refused(f"a task asks for {test}, and every task in {path} runs on {test.key}={fixed[test.key]}")
    for test in tests:
        # The queue's own label settles a test of its key. `!=` would pick any other value.
        if test.key not in fixed and not settings.allows_label(test.key, test.value if test.equal else None):
            allowed = labels_text(settings.allowed_labels or ())
            raise Refused(f"a task asks for {test}, and {config.spelled('allowed_labels')} of {path} has {allowed}")
    for test in (test for test in tests if test.key == PARTITION_LABEL and test.key not in fixed):
        name = test.value if test.equal else None
        if not settings.allows_partition(name) and (name is None or name != settings.default_partition):
            setting, allowed = config.spelled("allowed_partitions"), labels_text(settings.allowed_partitions or ())
            raise Refused(f"a task asks for {test}, and {setting} of {path} has {allowed}")


def check_takes_another(tree: QueueTree, path: str, settings: QueueSpec, user: str, leaving: Queue | None) -> None:
    """The queues that a job is `leaving` for this one count it already."""
    for step in lineage(path):
        queue = tree.by_path.get(step)
        most = (queue.settings if queue else tree.config.settings(step)).max_jobs
        if most is None or (leaving and queue in leaving.lineage):
            continue
        if (count := _jobs_in(queue) if queue else 0) >= most:
            raise Refused(f"{step} has {count:,} jobs, and its {tree.config.spelled('max_jobs')} allows {most:,}")
    count = tree.by_path[path].jobs_by_user.get(user, 0) if path in tree.by_path else 0
    if (most := settings.max_jobs_per_user) is not None and count >= most:
        setting = tree.config.spelled("max_jobs_per_user")
        raise Refused(f"{user} has {count:,} jobs in {path}, and its {setting} allows each user {most:,}")


def _jobs_in(queue: Queue) -> int:
    return len(queue.job_ids) + sum(map(_jobs_in, queue.children.values()))
