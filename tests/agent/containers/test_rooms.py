"""An allocation's room on one node, and the ranks in it."""

from tests.agent.rig import eventually
from tests.support.live import until_exists
from treadle.agent.containers.record import Record
from treadle.model.containers import Cause
from treadle.protocol.agent import Stop


def test_ranks_get_the_grace_period_that_their_room_was_stopped_with(rig):
    rig.start()
    room = rig.launch([], is_room=True, grace_s=0)
    rank = rig.launch(f"trap '' TERM; echo $$ > pid; {until_exists('saved')}", within=room.container)
    rig.pids("pid")
    rig.stop(room, Cause.PREEMPTED, grace_s=600)
    with Record.open(rig.directory / "containers" / rank.container) as record:
        assert eventually(lambda: record.get(Stop)).grace_s == 600
    assert room.container not in rig.outcomes
    (rig.work / "saved").touch()
    assert (rig.outcome(rank).exit_code, rig.outcome(room).cause) == (0, Cause.PREEMPTED)
