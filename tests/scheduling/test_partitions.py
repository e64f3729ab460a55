"""Random streams on a cluster that is shared by partition, which the twin does not know.

Every total is recounted after each step. No start may pass a partition's limit, no job may be left waiting that could
start, and preemption must come to an end.
"""

import pytest
from msgspec.structs import replace

from tests.scheduling.streams import Stream, seeds
from tests.support.recount import total
from treadle.model.queues import Bound, QueueSpec

PARTITIONS = [None, "x", "y"]


class Partitioned(Stream):
    def queues(self):
        config = super().queues()
        return replace(config, options=replace(config.options, by_partition=self.random.random() < 0.9))

    def queue_settings(self, path):
        def part():
            bounds = [None, None, self.bound(2), Bound(percents={"*": 25}), Bound(percents={"memory_mib": 75})]
            least, most, per_user = self.random.choices(bounds, k=3)
            return QueueSpec(weight=self.random.choice([0, 1, 3]), minimum=least, maximum=most, max_per_user=per_user)

        own = {"in_partition": {"x": part(), "*": part()}, "default_partition": self.random.choice([None, None, "x"])}
        return super().queue_settings(path) | own

    def node(self, name):
        spec, partition = super().node(name), self.random.choice(PARTITIONS)
        dedicated = ("partition",) * (self.random.random() < 0.8)
        return replace(spec, labels={"partition": partition}, dedicated=dedicated) if partition else spec

    def task(self):
        partition = self.random.choice(PARTITIONS)
        return super().task() | {"labels": {"partition": partition} if partition else {}}

    def check_jobs(self):
        super().check_jobs()
        whys = (self.sim.job(name, detailed=False).why for name in self.live())
        assert "starting" not in [why.reason for why in whys if why]


def check_starts(sim):
    """Against the settings and the containers, and not the scheduler's accounts."""
    carry_out = sim.carry_out

    def checked(effects):
        carry_out(effects)
        scheduler = sim.scheduler
        running = {c.id: c for job in scheduler.jobs.values() for c in job.containers.values()}
        for ask in {running[attempt.container].ask for launch in effects.launches for attempt in launch}:
            size = scheduler.tree.partitions[ask.partition]
            for queue in ask.job.leaf.lineage:
                used = total(
                    c for c in running.values() if queue in c.ask.job.leaf.lineage and c.ask.partition == ask.partition
                )
                for name, most in queue.settings.within(ask.partition).limits(size)[1].items():
                    assert not ask.shape.size.get(name) or used.get(name) <= most

    sim.carry_out = checked


@pytest.mark.parametrize("preemption", [False, True])
@pytest.mark.parametrize("seed", seeds(quick=2, slow=6))
def test_limits_hold_nobody_is_forgotten_and_preemption_ends(seed, preemption):
    stream = Partitioned(seed, "caps", nodes=6, preemption=preemption)
    check_starts(stream.sim)
    stream.play(60)
    stream.sim.advance(3000)
    stopped = len(stream.sim.stops)
    stream.sim.advance(300)
    assert stream.sim.stops[stopped:] == []
