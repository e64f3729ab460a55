"""Which queue a job goes to: YARN's placement rules, then the checks on the queue that they name."""

from collections.abc import Iterator
from itertools import product

from treadle.model.errors import Refused, suggestion
from treadle.model.principal import Principal
from treadle.model.queues import (
    DEFAULT_QUEUE,
    ROOT,
    PlacementRule,
    full_path,
    lineage,
    parent_path,
    queue_name,
)
from treadle.scheduling.queues.tree import QueueTree


def route(tree: QueueTree, who: Principal, requested: str | None) -> str:
    """The path of a leaf that is open to the user. It may not exist yet."""
    rules = [rule for rule in tree.config.rules if rule.only_for is None or rule.only_for.allows(who)]
    missing: str | None = None
    for rule in rules:
        if rule.name == "reject":
            break
        if (path := _apply(rule, tree, who, requested)) is None:
            missing = missing or (next(_proposals(rule, tree, who, requested), None) if rule.or_reject else None)
            continue
        # A later rule may still make the very queue that was asked for.
        if missing is not None and not path.endswith(missing.removeprefix(ROOT)):
            break
        if tree.config.own_queues_only and not who.is_admin and path != f"root.{queue_name(who.user)}":
            raise Refused(f"with no queue file each user has one queue, so {who.user} cannot use {path}")
        check_open(tree, who, path)
        return path
    if missing is not None:
        raise Refused(
            f"there is no queue {missing} for {who.user}'s job{suggestion(missing, tree.paths.like(missing))}"
        )
    if requested is None:
        raise Refused(f"the placement rules give {who.user} no queue; name one with --queue")
    named = tree.path_of(requested)
    hint = "" if named in tree.by_path else suggestion(named, tree.paths.like(named))
    raise Refused(f"the placement rules refuse {who.user}'s job for the queue {requested}{hint}")


def routing_notice(tree: QueueTree, job_is: str, requested: str | None, path: str) -> str | None:
    """What to tell a user whose job is not in the queue that they named, or is in one that was made for it."""
    if requested is None or requested == "default":
        return None
    config, named = tree.config, requested.removeprefix("root.")
    is_unknown = named != ROOT and f"root.{named}" not in config.queues
    if config.options.short_names and is_unknown:
        if path.endswith(f".{named}"):
            return None
        namesakes = tree.paths.with_last_name(named.rpartition(".")[2])
        is_unknown = not any(each.endswith(f".{named}") and each in config.queues for each in namesakes)
    like = tree.paths.like(f"root.{named}") if is_unknown else []
    hint = suggestion(named, [each.removeprefix("root.") for each in like if each in config.queues]) if like else ""
    if path != f"root.{named}":
        why = f"the queue file has no queue {named}" if is_unknown else f"the placement rules do not choose {named}"
        return f"{job_is} in {path}, since {why}{hint}"
    if is_unknown and not config.own_queues_only:
        return f"{job_is} in {path}, which is not in the queue file{hint}"
    return None


def check_open(tree: QueueTree, who: Principal, path: str) -> None:
    for step in lineage(path):
        queue = tree.by_path.get(step)
        if queue is None:
            break
        if queue.draining:
            raise Refused(f"{step} is draining: it was removed from the queue file, and takes no new jobs")
        if queue.settings.stopped:
            raise Refused(f"{step} is stopped, and takes no new jobs")
        if step == path and not queue.is_leaf:
            example = f", such as {next(iter(queue.children))}" if queue.children else ""
            raise Refused(f"{path} is a parent queue; jobs run in leaves{example}")
        if step != path and (queue.is_leaf or (queue.declared and not queue.settings.is_parent)):
            raise Refused(f"{path} cannot be made, because {step} is a leaf")
    if not tree.config.may_submit(who, path):
        acl = tree.config.spelled("submit_acl")
        raise Refused(f"{who.user} may not submit to {path}: neither its {acl} nor an ancestor's allows it")


def _apply(rule: PlacementRule, tree: QueueTree, who: Principal, requested: str | None) -> str | None:
    may_create = rule.create and (who.is_admin or not rule.only_admins_create)
    for path in _proposals(rule, tree, who, requested):
        existing = tree.by_path.get(path)
        # A draining queue is named too, so that its jobs are refused and do not slip into another queue.
        if (
            may_create
            or parent_path(path) in rule.create_under
            or (existing and (existing.declared or existing.draining))
        ):
            return path
    return None


def _proposals(rule: PlacementRule, tree: QueueTree, who: Principal, requested: str | None) -> Iterator[str]:
    declared = tree.config.queues
    # YARN's clients send "default" when the user named no queue.
    specified = [] if requested is None or requested == "default" else [requested]
    match rule.name:
        case "specified":
            yield from map(tree.path_of, specified)
        case "user":
            yield full_path(f"root.{queue_name(who.user)}")
        case "primaryGroup":
            yield from (full_path(f"root.{queue_name(group)}") for group in who.groups[:1])
        case "secondaryGroupExistingQueue":
            paths = (f"root.{queue_name(group)}" for group in who.groups[1:])
            yield from (path for path in paths if path in declared)
        case "nestedUserQueue":
            parent = _apply(rule.nested, tree, who, requested) if rule.nested else None
            if parent is not None and (parent not in declared or declared[parent].is_parent):
                yield full_path(f"{parent}.{queue_name(who.user)}")
        case "mapping":
            yield from _mapped(rule.queue or "", tree, who, specified)
        case "default":
            yield rule.queue or DEFAULT_QUEUE


def _mapped(pattern: str, tree: QueueTree, who: Principal, specified: list[str]) -> Iterator[str]:
    """As in YARN, only a secondary group that some queue is named for will do."""
    groups, parts = [queue_name(group) for group in who.groups], pattern.split(".")
    values = {"%user": [queue_name(who.user)], "%primary_group": groups[:1], "%specified": specified}
    for secondary in groups[1:] if "%secondary_group" in parts else [""]:
        known = values | {"%secondary_group": [secondary]}
        for names in product(*[known.get(part, [part]) for part in parts]):
            # A user who is called root has a queue inside the root.
            path = tree.path_of(".".join(names)) if names != (ROOT,) else f"{ROOT}.{ROOT}"
            up_to_group = names[: parts.index("%secondary_group") + 1] if secondary else ()
            if not up_to_group or tree.path_of(".".join(up_to_group)) in tree.config.queues:
                yield path
