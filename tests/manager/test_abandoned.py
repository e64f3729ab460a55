import time

from treadle.manager.logs.readers import AFTER_RESTART_S, GRACE_S, Readers


def test_a_job_is_abandoned_only_once_its_reader_has_been_away_for_a_while(monkeypatch):
    readers, now = Readers(), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def abandoned_after(seconds):
        readers.abandoned()
        now[0] += seconds + 1
        return readers.abandoned()

    readers.expect("7", "new")
    readers.expect("8", "from before a restart", AFTER_RESTART_S)
    with readers.connected("new"):
        assert abandoned_after(GRACE_S) == []
    assert abandoned_after(GRACE_S) == ["7"]
    abandoned_after(AFTER_RESTART_S)
    assert abandoned_after(GRACE_S) == ["7", "8"]
