"""One container in its supervisor, from before its first process starts until its last is gone."""

import math
import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from typing import Final

import msgspec

from treadle.agent.containers.launch_errors import cause_of
from treadle.agent.containers.record import RECORD_CHANGED, Record, Started
from treadle.agent.isolation import linux
from treadle.agent.isolation.cgroups import AnyCgroup
from treadle.agent.isolation.out_of_memory import MemoryWatch
from treadle.agent.isolation.processes import tick
from treadle.agent.logs.capture import Capture
from treadle.agent.supervisor.control_socket import ControlSocket
from treadle.agent.supervisor.process_tree import Exit, ProcessTree
from treadle.agent.supervisor.spec import ContainerSpec
from treadle.agent.supervisor.stop_note import note_stop
from treadle.agent.supervisor.termination import Termination
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.signals import SignalName, SignalTarget
from treadle.model.units import format_duration
from treadle.protocol.agent import SendSignal, SetTimeLimit, Stop
from treadle.protocol.session import Exec, Failed

SUPERVISOR_KILLED: Final = "the task was interrupted: its supervisor was killed"
SHUTDOWN_SIGNALS: Final = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})

_SHUTTING_DOWN: Final = "the task was interrupted: its node is shutting down"
_FIRST_CHECK_S: Final = 0.05
_CHECK_EVERY_S: Final = 1.0
_SHUTDOWN_SPREAD_S: Final = 0.25
_AWAIT_TERMINAL_S: Final = 60.0
_AWAIT_READER_S: Final = 0.01


class ContainerRun:
    def __init__(self, record: Record, spec: ContainerSpec, tree: ProcessTree, signals: linux.SignalQueue) -> None:
        accepted = record.accepted()
        assert accepted, "the agent hands over only whole records"
        self.is_shutting_down = False
        self._tree = tree
        self._signals = signals
        self._record = record
        self._accepted = accepted
        self._launch = launch = accepted.launch
        self._spec = spec
        self._is_only_room = launch.is_room and not launch.command
        self._capture = Capture(spec, has_reader=launch.reader is not None)
        self._end = Termination(launch, tree, accepted.cgroup, self._capture)
        self._oom_alarm: int | None = None
        self._cleanup = ExitStack()
        self._cgroup: AnyCgroup | None = None
        self._first_request = 0
        self._started_at = time.monotonic()
        self._time_limit_s = math.inf if launch.time_limit_s is None else launch.time_limit_s
        self._is_warned = False
        self._cpu_s = 0.0
        self._largest_process_kib = 0

    def to_the_end(self) -> Outcome:
        with self._cleanup:
            self._cleanup.callback(self._capture.close)
            try:
                has_begun = self._begin()
            except OSError as error:
                self._end.decide(cause_of(error), f"cannot start the task: {error}")
            else:
                if has_begun:
                    self._watch()
                    self._explain_exit()
                    if self._end.stop_reason and self._end.stop_reason[0] is not Cause.NEVER_STARTED:
                        note_stop(self._launch, self._spec.account, self._end.stop_reason[1])
            return self._outcome()

    def _begin(self) -> bool:
        """Returns False if the container was stopped first."""
        self._control = ControlSocket(
            self._launch.container, self._admit, self._tree.hang_up, self._lose_input, self._pass_signal
        )
        self._cleanup.callback(self._control.close)
        # The agent writes a stop and then reads `Started`. With the opposite order here, one side sees the other.
        self._started = Started(os.getpid(), self._control.address, self._tree.shim)
        self._record.put(self._started)
        if stop := self._record.get(Stop):
            self._end.decide(stop.cause, stop.message)
            return False
        self._make_cgroup()
        self._memory = MemoryWatch(self._cgroup, self._spec.limits, self._launch, self._spec.program.polls_memory)
        (stdout, to_stdout), (stderr, to_stderr), self._error_pipe = (self._pipe() for _ in range(3))
        self._capture.connect(stdout, stderr)
        if self._launch.attach == "terminal" or self._is_only_room:
            return True
        with ExitStack() as sent:
            stdin = [self._control.open_input()] if self._launch.attach else []
            for fd in stdin:
                sent.callback(os.close, fd)
            self._start_first(None, to_stdout, to_stderr, *stdin)
        return True

    def _pipe(self) -> tuple[int, int]:
        """The write end stays open here too, which saves being woken by the end of the stream."""
        ends = os.pipe()
        for end in ends:
            self._cleanup.callback(os.close, end)
        os.set_blocking(ends[0], False)
        return ends

    def _make_cgroup(self) -> None:
        if not (cgroup := self._accepted.cgroup):
            return
        self._cleanup.callback(_remove, cgroup)
        try:
            cgroup.create(self._spec.limits)
            self._cgroup = cgroup
        except OSError as error:
            if self._spec.limits.denied_devices and "devices" in cgroup.directories:
                raise  # Without its device filter the task could open other tasks' cards.
            self._capture.note(f"this task's limits are not enforced, because its cgroup could not be made: {error}")

    def _start_first(self, session: Exec | None, stdout: int, stderr: int, *stdin: int) -> int:
        self._first_request = self._spawn(session, self._error_pipe[1], stdout, stderr, *stdin)
        self._started_at = time.monotonic()
        if self._launch.is_room or self._launch.within:  # They share one limit, so a prolog or a fetch moves none.
            self._started_at -= self._accepted.age_s() or 0.0
        if self._cgroup is None:
            self._tree.with_pid(self._first_request, self._record_first_pid)
        return self._first_request

    def _spawn(self, session: Exec | None, error_pipe: int, stdout: int, stderr: int, *stdin: int) -> int:
        self._end.given_pipes.update(f"pipe:[{os.fstat(fd).st_ino}]" for fd in stdin)
        fds = [self._record.fd, error_pipe, stderr, stdout, *stdin]
        return self._tree.spawn(self._spec, self._cgroup, session, fds)

    def _record_first_pid(self, pid: int) -> None:
        with suppress(OSError):
            self._record.put(msgspec.structs.replace(self._started, spawned=(pid, tick())))

    def _admit(self, session: Exec, fds: list[int]) -> int | Failed:
        if self._end.stop_reason or self._end.exit_code is not None:
            return Failed("the task is ending")
        if bool(session.command) != bool(self._first_request):
            return Failed("the task has started already" if self._first_request else "the task waits for its terminal")
        try:
            stdin, stdout, stderr, error_pipe = fds
            if session.command:
                return self._spawn(session, error_pipe, stdout, stderr, stdin)
            return self._start_first(session, stdout, stderr, stdin)
        except (OSError, ValueError) as error:
            return Failed(f"cannot start a process in the task: {error}")

    def _pass_signal(self, order: SendSignal) -> Failed | None:
        if not self._first_request:
            return Failed("it waits for its terminal")
        if order.to == "first" and self._end.exit_code is not None and not self._tree.is_empty:
            return Failed("its first process has exited")
        self._signal(order.signal, order.to)
        return None

    def _signal(self, name: SignalName, to: SignalTarget) -> None:
        """Steps are containers of their own."""
        number = signal.Signals[f"SIG{name}"]
        if to == "all":
            self._tree.signal_all(number)
        elif to == "first":
            self._tree.signal_one(self._first_request, number)

    def _lose_input(self) -> None:
        self._end.stop(Cause.LAUNCH_FAILED, "the task was stopped: its input was cut off")

    def _watch(self) -> None:
        check_at = time.monotonic() + _FIRST_CHECK_S
        while not (self._tree.is_empty and (self._first_request or self._end.stop_reason)):
            for fd in self._wait(min(check_at, self._warn_at, self._deadline, self._end.due_at)):
                self._handle(fd)
            now = time.monotonic()
            if now >= check_at:
                check_at = now + _CHECK_EVERY_S
                self._check()
            if now >= self._warn_at:
                self._warn()
            if now >= self._deadline:
                self._time_out()
            if time.monotonic() >= self._end.due_at:
                self._end.proceed()

    def _wait(self, until: float) -> list[int]:
        poll, pipes, wait_s = select.poll(), self._capture.pipes_to_read(), until - time.monotonic()
        shim = self._tree.connection.fileno() if self._tree.shim_exit_code is None else None
        for fd in (*pipes, self._signals.fd, shim, self._oom_alarm, *self._control.fds):
            if fd is not None:
                poll.register(fd, select.POLLIN)
        if len(pipes) < self._capture.pipe_count:
            wait_s = min(wait_s, _AWAIT_READER_S)
        return [fd for fd, _ in poll.poll(max(0.0, wait_s) * 1000)]

    def _handle(self, fd: int) -> None:
        if fd == self._tree.connection.fileno():
            self._take_exits(on_sigchld=False)
        elif fd == self._signals.fd:
            signals = self._signals.take()
            if signals & SHUTDOWN_SIGNALS:
                self._shut_down()
            self._take_exits(on_sigchld=signal.SIGCHLD in signals)
            if RECORD_CHANGED in signals:
                self._read_orders()
        elif fd == self._oom_alarm:
            self._await_oom_kill(fd)
        elif fd in self._control.fds:
            self._control.answer(fd)
        else:
            self._capture.pump(fd)

    def _check(self) -> None:
        if self._oom_alarm is None and self._cgroup and self._spec.limits.memory_mib:
            self._oom_alarm = self._cgroup.oom_alarm()  # Not sooner, so that a short task does not pay for it.
            if self._oom_alarm is not None:
                self._cleanup.callback(os.close, self._oom_alarm)
        self._check_memory()
        self._memory.sample_kills()
        self._read_orders()
        self._capture.follow_log_files()

    def _take_exits(self, on_sigchld: bool) -> None:
        exits = self._tree.exits(on_sigchld)
        # First the shim: a task that is killed along with it was interrupted, and has not failed.
        if (code := self._tree.shim_exit_code) is not None and not self._end.stop_reason:
            if code - 128 in SHUTDOWN_SIGNALS:
                self._shut_down()
            elif not self._check_memory(died_of_sigkill=code == 128 + signal.SIGKILL):
                self._end.stop(Cause.LOST, SUPERVISOR_KILLED, grace_s=0)
        for exit in exits:
            self._on_exit(exit)
        if exits and not self._tree.is_empty:
            self._end.proceed()

    def _on_exit(self, exit: Exit) -> None:
        self._cpu_s += exit.cpu_s
        self._largest_process_kib = max(self._largest_process_kib, exit.peak_kib)
        self._control.exited(exit.request, exit.code)
        if exit.request == self._first_request:
            if exit.is_nodes_fault:
                self._end.decide(Cause.NEVER_STARTED, self._launch_error())
            if exit.code == 128 + signal.SIGTERM and not self._end.stop_reason:
                self._await_shutdown()
            self._check_memory(died_of_sigkill=exit.code == 128 + signal.SIGKILL)
            self._end.exit_code = exit.code
        elif exit.code == 128 + signal.SIGKILL:
            self._check_memory()
        self._memory.reaped(exit.peak_kib)

    @property
    def _deadline(self) -> float:
        """A task that is being stopped has none."""
        limit_s = self._time_limit_s if self._first_request else _AWAIT_TERMINAL_S
        return math.inf if self._end.has_begun or self._is_only_room else self._started_at + limit_s

    @property
    def _warn_at(self) -> float:
        warning = self._launch.warning
        if warning is None or self._is_warned or not self._first_request or self._end.has_begun:
            return math.inf
        return self._started_at + warning.after_s(self._time_limit_s)

    def _warn(self) -> None:
        warning, self._is_warned = self._launch.warning, True
        assert warning
        self._signal(warning.signal, warning.to)

    def _retime(self, time_limit_s: float) -> None:
        """A task that is given more time is warned again, if the new moment is still to come."""
        if (warning := self._launch.warning) and time_limit_s > self._time_limit_s:
            self._is_warned &= self._started_at + warning.after_s(time_limit_s) <= time.monotonic()
        self._time_limit_s = time_limit_s

    def _time_out(self) -> None:
        if self._first_request:
            limit = format_duration(self._time_limit_s)
            self._end.stop(Cause.TIME_LIMIT, f"the task reached its time limit of {limit}")
        else:
            self._end.decide(Cause.LAUNCH_FAILED, "no terminal came for the task; is its `treadle run` gone?")

    def _shut_down(self) -> None:
        self.is_shutting_down = True
        self._end.stop(Cause.LOST, _SHUTTING_DOWN)

    def _await_shutdown(self) -> None:
        """A shutdown signals every process in turn, and may have reached the task before its supervisor."""
        if signal.sigtimedwait(SHUTDOWN_SIGNALS, _SHUTDOWN_SPREAD_S):
            self.is_shutting_down = True
            self._end.decide(Cause.LOST, _SHUTTING_DOWN)

    def _read_orders(self) -> None:
        if retime := self._record.get(SetTimeLimit):
            self._retime(retime.time_limit_s)
        if stop := self._record.get(Stop):
            self._end.stop(stop.cause, stop.message, stop.grace_s)

    def _await_oom_kill(self, alarm: int) -> None:
        """The alarm comes before the kill, and also when the victim is another container under the same limit."""
        os.eventfd_read(alarm)
        for _ in range(100):
            if self._check_memory():
                return
            time.sleep(0.001)

    def _check_memory(self, died_of_sigkill: bool = False) -> bool:
        """If the kernel killed one process for memory, kill the rest. The message waits until their sizes are known."""
        if self._memory.was_killed:
            return True
        if excess := self._memory.polled_excess(self._tree.processes):
            self._end.stop(Cause.OUT_OF_MEMORY, f"the task was killed: {excess}", grace_s=0)
            return True
        if is_killed := self._memory.is_killed(died_of_sigkill and not self._end.has_begun):
            self._end.kill()
            self._end.decide(Cause.OUT_OF_MEMORY, "")
        return is_killed

    def _launch_error(self) -> str:
        with suppress(BlockingIOError):
            return os.read(self._error_pipe[0], select.PIPE_BUF).decode()
        return ""

    def _explain_exit(self) -> None:
        self._capture.drain()
        if self._end.stop_reason == (Cause.OUT_OF_MEMORY, ""):
            self._end.stop_reason = self._memory.stop_reason()
            self._capture.note(self._end.stop_reason[1])
        if self._end.exit_code and not self._end.stop_reason and (error := self._launch_error()):
            self._end.stop_reason = Cause.LAUNCH_FAILED, error
            self._capture.note(error)

    def _outcome(self) -> Outcome:
        cause, message = self._end.stop_reason or (Cause.EXITED, "")
        counted = self._cgroup.usage(in_use=False) if self._cgroup else Usage()
        peak_mib = counted.peak_memory_mib or self._largest_process_kib >> 10
        return Outcome(
            cause,
            None if cause is Cause.NEVER_STARTED else self._end.exit_code,
            message or self._capture.trouble(),
            took_s=self._accepted.age_s(),
            usage=Usage(round(counted.cpu_s or self._cpu_s, 3), 0, peak_mib),
            output_bytes=self._capture.ends(),
            unkept_bytes=self._capture.unkept_bytes(),
            is_peak_exact=counted.peak_memory_mib > 0,
        )


def _remove(cgroup: AnyCgroup) -> None:
    while not cgroup.remove():
        cgroup.kill()
        time.sleep(0.005)
