"""Emptying a file that tasks share, on file systems that lack something."""

import errno
import fcntl
import os

from treadle.agent.supervisor.stream_files import _open_output


def lacking(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def write(path, job, line):
    with os.fdopen(_open_output(str(path), job), "a") as file:
        file.write(line)
    return path.read_text()


def test_without_extended_attributes_two_jobs_each_empty_it_once(tmp_path, monkeypatch):
    for name in ("getxattr", "setxattr"):
        monkeypatch.setattr(os, name, lacking(errno.ENOTSUP))
    (out := tmp_path / "out").write_text("stale")
    assert [write(out, job, job) for job in "11212"] == ["1", "11", "2", "21", "212"]


def test_without_locks_nothing_is_lost_and_the_log_says_so(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(fcntl, "flock", lacking(errno.ENOLCK))
    (out := tmp_path / "out").write_text("old ")
    assert write(out, "1", "new") == "old new"
    assert "is not emptied" in capfd.readouterr().err
