"""Every total, set and heap that the scheduler caches, worked out again from its containers and asks."""

from collections import Counter, defaultdict
from functools import reduce
from operator import or_

from treadle.model.resources import Resources
from treadle.scheduling.backlog.entry import State
from treadle.scheduling.nodes.index import bits_of
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import shortage
from treadle.scheduling.placement.footprints import held_in
from treadle.scheduling.queues.order import HEAD_START
from treadle.scheduling.queues.schedulable import NOT_WAITING


def check_cluster(cluster):
    check_step_backlogs(cluster.steps)
    scheduler = cluster.scheduler
    scheduler.settle()
    containers = [container for job in scheduler.jobs.values() for container in job.containers.values()]
    assert {container.id: container.node.name for container in containers} == {
        attempt.container: attempt.node for attempt in cluster.jobs.attempts.values()
    }
    placeholders = [
        placeholder for nomination in scheduler.preemptor.nominations.all for placeholder in nomination.placeholders
    ]
    nominated = [
        (nomination.ask, node) for nomination in scheduler.preemptor.nominations.all for node in nomination.nodes
    ]
    assert nominated == [(placeholder.ask, placeholder.node) for placeholder in placeholders]
    assert scheduler.ledger.nominated == Counter(ask for ask, _ in nominated)
    booked = containers + placeholders
    check_usage(scheduler, booked)
    check_nodes(scheduler, containers, booked)
    check_vacancies(scheduler)
    check_tags(scheduler, containers)
    check_backlog(scheduler)
    check_order(scheduler)
    check_demand(scheduler)
    check_places(scheduler)
    check_caps(scheduler, booked)


def total(containers):
    return Resources.total(c.size if c.ask.shape.exclusive else c.ask.shape.size for c in containers)


def room_of(containers):
    return Resources.total(c.room if c.ask.shape.exclusive else c.ask.shape.size for c in containers)


def check_usage(scheduler, booked):
    jobs, ledger = scheduler.jobs.values(), scheduler.ledger
    for job in jobs:
        assert job.used == total(c for c in booked if c.ask.job is job), job.id
        assert job.user.used == total(c for c in booked if c.ask.job.user is job.user), job.user.name
        assert job.user.admitted_jobs == sum(other.admitted for other in jobs if other.user is job.user)
        assert scheduler.tree.by_path[job.leaf.path] is job.leaf and job.leaf.is_leaf
        decayed = [node.decayed for node in job.branch if node.decayed]
        assert ledger.charged.get(job, []) == decayed
        for usage in decayed:
            sharing = [other for other in jobs if usage in ledger.charged.get(other, ())]
            assert usage.jobs == len(sharing)
            assert usage.current == total(c for other in sharing for c in other.containers.values())
    assert as_counts(ledger.running) == Counter((job.leaf, job) for job in jobs if job.containers)
    for path, queue in scheduler.tree.by_path.items():
        assert queue.used == total(c for c in booked if queue in c.ask.job.leaf.lineage), path
        assert queue.masters_used == total(c for c in booked if c.ask.is_master and c.ask.job.leaf is queue), path
        assert queue.admitted_jobs == sum(job.admitted for job in jobs if queue in job.leaf.lineage), path
        assert queue.job_ids == {job.id for job in jobs if job.leaf is queue}, path
        assert queue.declared or queue.job_ids or queue.children, f"{path} is empty, and should have gone"


def check_nodes(scheduler, containers, booked):
    ledger, index, nodes = scheduler.ledger, scheduler.index, scheduler.index.by_name.values()
    nominations = scheduler.preemptor.nominations.all
    assert as_counts(ledger.placeholders) == Counter((p.node, p) for one in nominations for p in one.placeholders)
    assert as_counts(ledger.fences) == Counter(
        {(node, one.placeholders[0]) for one in nominations for node in one.fenced}
    )
    assert index.capacity == Resources.total(node.capacity for node in nodes)
    assert index.usable == sum(node.bit for node in nodes if node.usable)
    assert index.by_rack == sets_of(nodes, lambda node: [node.rack])
    assert index.by_label == sets_of(nodes, lambda node: node.labels.items())
    assert index.by_free_devices == sets_of(nodes, lambda node: [node.machine.free_devices()])
    assert index.by_free_bitstream == sets_of(nodes, lambda node: node.machine.fpgas.free_bitstreams())
    for node in nodes:
        here = [container for container in containers if container.node is node]
        assert set(ledger.containers_on[node].values()) == set(here)
        assert node.gpu_rests == node.machine.gpus.rests()
        whole = Resources.from_size(node.spec.size).plus(node.machine.devices())
        assert node.free == whole.plus(room_of(c for c in booked if c.node is node), -1), node.name
        assert len(here) == 1 or not any(c.ask.shape.exclusive for c in here), f"{node.name} is shared"
        cards = [(card, c.id) for c in here for card in (*c.assignment.gpus, *c.assignment.fpgas)]
        assert sorted(cards) == sorted((card, i) for card, ids in node.machine.holders().items() for i in ids)
        assert node.machine.numa.holders() == {c.id: c.assignment.numa for c in here if c.assignment.numa}


def check_vacancies(scheduler):
    index, nodes, idle = scheduler.index, scheduler.index.by_name.values(), scheduler.backlog.groups._idle
    groups = scheduler.backlog.groups
    in_use = [group.vacancies for group in groups.all()]
    for vacancies in [*in_use, *idle._by_shape.values()]:
        untold = bits_of(index.freed) | (0 if vacancies in in_use else idle._freed)
        shape = vacancies.shape
        labelled = [node for node in nodes if node.usable and shape.labels.items() <= node.labels.items()]
        labelled = [node for node in labelled if shape.labels.keys() >= set(node.dedicated)]
        assert vacancies.capable == sum(node.bit for node in labelled if shortage(Node(node.spec), shape) is None)
        roomy = sum(node.bit for node in labelled if shortage(node, shape) is None) & vacancies.capable
        assert not roomy & ~(vacancies.candidates | untold), "a node with room is no candidate"
        listed = [node.slot for node in vacancies._lowest]
        assert listed == sorted(set(listed)) and all(slot < vacancies._horizon for slot in listed)
        assert {node.slot for node in index.nodes(vacancies.candidates) if node.slot < vacancies._horizon} <= set(
            listed
        )
    assert all(group in groups._open for group in groups.all() if group.vacancies.candidates)
    by_capable = {nodes: kin.groups for nodes, kin in groups._by_capable.items()}
    assert as_counts(by_capable) == Counter((group.vacancies.capable, group) for group in groups.all())
    blocked = [entry for entry in scheduler.backlog.entries.values() if entry.state is State.BLOCKED]
    assert groups.reservable() == reduce(or_, [entry.group.vacancies.capable for entry in blocked], 0)


def as_counts(lists):
    assert all(lists.values()), "an empty list was left behind"
    return Counter((key, item) for key, items in lists.items() for item in items)


def sets_of(nodes, keys_of):
    sets = defaultdict(int)
    for node in nodes:
        for key in keys_of(node):
            sets[key] |= node.bit
    return sets


def check_tags(scheduler, containers):
    counts = defaultdict(Counter)
    for container in containers:
        job, node = container.ask.job, container.node
        for owner in [("all", ""), ("app-id", job.id), *(("app-tag", tag) for tag in job.tags)]:
            for tag in container.ask.tags:
                counts[owner, "node", tag][node.name] += 1
                counts[owner, "rack", tag][node.rack] += 1
    tags = scheduler.ledger.tags
    assert {key: tally.by_place for key, tally in tags._tallies.items()} == counts
    assert {(owner, scope, place, tag) for (owner, scope, place), found in tags._present.items() for tag in found} == {
        (owner, scope, place, tag) for (owner, scope, tag), places in counts.items() for place in places
    }
    for (owner, scope, tag), tally in tags._tallies.items():
        for at_least, bits in tally.reaching.items():
            places = {node: node.name if scope == "node" else node.rack for node in scheduler.index.by_name.values()}
            assert bits == sum(n.bit for n, place in places.items() if counts[owner, scope, tag][place] >= at_least)


def check_backlog(scheduler):
    backlog, entries = scheduler.backlog, scheduler.backlog.entries.values()
    room_left = {
        ask: ask.count - scheduler.ledger.nominated.get(ask, 0) for j in scheduler.jobs.values() for ask in j.asks
    }
    assert min(room_left.values(), default=0) >= 0
    assert set(backlog.entries) == {ask for ask, count in room_left.items() if count and ask.job.admitted}
    assert as_counts(backlog._wait_lists) == Counter((key, entry) for entry in entries for key in entry.awaits)
    assert not any(entry.awaits for entry in entries if entry.state in (State.READY, State.FOLLOWING))
    assert backlog.groups._by_shape == {entry.ask.shape.key: entry.group for entry in entries}
    for group in backlog.groups.all():
        alike = [entry for entry in entries if entry.group is group]
        assert group.ready == sum(entry.state is State.READY for entry in alike)
        contenders = [entry for entry in alike if entry.state is not State.FOLLOWING]
        assert as_counts(group.by_time_limit) == Counter((entry.ask.time_limit_s, entry) for entry in contenders)
        assert group.time_limits == sorted({entry.ask.time_limit_s for entry in alike})
        assert group.queues == Counter(queue for entry in alike for queue in entry.ask.job.leaf.lineage)
    following = {entry for entry in entries if entry.state is State.FOLLOWING}
    assert following <= {entry for members in backlog._classes.values() for entry in list(members)[1:]}
    assert as_counts(backlog._classes) == Counter((key, entry) for entry, key in backlog._class_of.values())
    assert all(entry in entries and not job.containers for job, (entry, _) in backlog._class_of.items())
    assert as_counts(backlog.contenders) == Counter((e.ask.job.leaf, e) for e in entries if e not in following)


def check_order(scheduler):
    """The keys themselves are the twin's to check: it must arrive at the same grants."""
    entries = scheduler.backlog.entries.values()
    nodes = {
        *scheduler.tree.by_path.values(),
        scheduler.tree.spare,
        scheduler.order.front,
        *(node for job in scheduler.jobs.values() for node in job.branch),
    }
    ages, children, own_entries = defaultdict(list), defaultdict(list), defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    for entry in entries:
        job = entry.ask.job
        own_entries[scheduler.order.front if entry.ask.place_in_front else job].append(entry)
        for node in job.branch:
            ages[node].append(job.wins_ties - HEAD_START if job.wins_ties else job.sequence)
    for node in nodes:
        below = [entry.ask for entry in entries if node in entry.ask.job.branch[:-1]]
        assert node.wanted == Counter(name for ask in below for name in ask.shape.size.named)
        assert node.active == sum(job.admitted for job in scheduler.jobs.values() if node in job.branch)
        assert node.seniority == min(ages[node], default=NOT_WAITING), node.path
        check_heap(node.waiting, {child: (0, 0, child.seniority) for child in children[node] if ages[child]})
        for name, state in [("ready", State.READY), ("blocked", State.BLOCKED)]:
            keys = {child: child.key for child in children[node] if getattr(child, name).items and not child.is_full}
            keys |= {
                entry: (entry.ask.place_in_front or entry.ask.priority, 0, entry.turn)
                for entry in own_entries[node]
                if entry.state is state
            }
            check_heap(getattr(node, name), keys)


def check_demand(scheduler):
    demand, sizes, jobs = scheduler.demand, defaultdict(Resources), defaultdict(Counter)
    for job in scheduler.jobs.values():
        for ask in job.asks:
            assert ask.running == sum(container.ask is ask for container in job.containers.values())
            if job.admitted and ask.count + ask.running:
                sizes[job.leaf, ask.reach].add(ask.size, ask.count + ask.running)
                jobs[job.leaf, ask.reach][job] += 1
    kept = {(leaf, reach): work for leaf, by_reach in demand.of_leaf.items() for reach, work in by_reach.items()}
    assert {key: (work.size, work.jobs) for key, work in kept.items()} == {
        key: (sizes[key], jobs[key]) for key in sizes
    }
    assert demand.leaves_with == Counter(reach for _, reach in kept)


def check_places(scheduler):
    """What is counted by node, by card, or apart for reclaimable queues."""
    ledger, booked = scheduler.ledger, list(scheduler.ledger.booked())
    for node in scheduler.index.by_name.values():
        assert node.lent == room_of(c for c in booked if c.node is node and ledger.gives_way(c.ask.job))
    for queue in scheduler.tree.by_path.values():
        below = [c for c in booked if queue in c.ask.job.leaf.lineage]
        assert queue.own_usage() == total(c for c in below if c.ask.job.leaf.is_reclaimable == queue.is_reclaimable)
        cards = sum((Counter(container.cards) for container in below), Counter())
        assert queue.gpus_by_model == {
            model: amount for (resource, model), amount in cards.items() if resource == "gpus"
        }
        assert set(queue.users) == {scheduler.jobs[i].user.name for i in queue.job_ids if queue.by_users}
        for reach in scheduler.demand.leaves_with if ledger.reclaims and queue.is_leaf else ():
            if reach.nodes:
                assert ledger.footprints.used_in(reach, queue) == held_in(reach, below)


def check_caps(scheduler, booked):
    """What is counted by partition, and by user within a leaf."""
    jobs, by_partition = scheduler.jobs.values(), scheduler.tree.config.options.by_partition
    for ask in (ask for job in jobs for ask in job.asks):
        assert ask.partition == (ask.shape.labels.get("partition", "") if by_partition else "")
        assert ask.caps == ask.job.leaf.caps_on(ask.job.user.name, ask.partition, ask.is_master)
    for queue in scheduler.tree.by_path.values():
        assert queue.jobs_by_user == Counter(job.user.name for job in jobs if job.leaf is queue)
        of_users = [cap for its in queue.user_caps.values() for caps in its.values() for cap in caps]
        for cap in (*queue.caps.values(), *of_users):
            own = [c for c in booked if queue in c.ask.job.leaf.lineage and c.ask.partition == cap.partition]
            own = [c for c in own if cap.user in (None, c.ask.job.user.name) and c.ask.is_master >= cap.of_masters]
            assert (cap.used, cap.tasks) == (total(own), sum(not c.ask.is_master for c in own)), queue.path


def check_heap(heap, keys):
    assert {member: (item.rank, item.amount, item.seniority) for member, item in heap.items.items()} == keys
    assert heap.first is min(keys, key=keys.get, default=None)
    assert heap.lowest(len(keys)) == sorted(keys, key=keys.get)


def check_step_backlogs(steps):
    for head, backlog in steps._backlogs.items():
        live = steps.of_head[head].values()
        waiting = {run.id for line in backlog._lines.values() for run in line.values()}
        assert waiting == {run.id for run in live if not run.progress.places}
        assert backlog.unlaunched.keys() == {run.id for run in live if run.progress.again}
        for at, free in enumerate(backlog._free):
            held = [(run, p) for run in live if not run.step.overlap for p in run.progress.places if p.part == at]
            vcores = free.part.size["vcores"] - sum(run.submission.size["vcores"] for run, _ in held)
            assert free.millicores == round(1000 * vcores)
            assert free.gpus == [uuid for uuid in free.part.assignment.gpus if all(uuid not in p.gpus for _, p in held)]
