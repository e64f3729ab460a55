"""System calls that the standard library lacks."""

import ctypes
import errno
import os
import signal
import socket
import struct
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Final

from treadle.model.errors import TreadleError

_libc: Final = ctypes.CDLL(None, use_errno=True)
_prctl: Final = _libc.prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_fallocate: Final = _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]

_SYSCALLS: Final = {
    "x86_64": {"set_mempolicy": 238, "bpf": 321, "memfd_create": 319},
    "aarch64": {"set_mempolicy": 237, "bpf": 280, "memfd_create": 279},
    "riscv64": {"set_mempolicy": 237, "bpf": 280, "memfd_create": 279},
    "ppc64le": {"set_mempolicy": 261, "bpf": 361, "memfd_create": 360},
}.get(os.uname().machine, {})
_PR_SET_PDEATHSIG: Final = 1
_PR_SET_KEEPCAPS: Final = 8
_PR_SET_CHILD_SUBREAPER: Final = 36
_PR_SET_NO_NEW_PRIVS: Final = 38
_CAPABILITY_VERSION: Final = 0x20080522
_MPOL_DEFAULT: Final = 0
_MPOL_BIND: Final = 2
_MFD_CLOEXEC: Final = 1
_PUNCH_HOLE_AND_KEEP_SIZE: Final = 3
_SIGINFO_BYTES: Final = 128
_POSIX_SPAWN_SETSIGDEF: Final = 0x04
_POSIX_SPAWN_SETSIGMASK: Final = 0x08
_POSIX_SPAWN_SETSID: Final = 0x80
_OPAQUE_BYTES: Final = 1024
"""Room for any C library's spawn attributes or file actions."""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(name: str, *arguments: int | bytes) -> int:
    if name not in _SYSCALLS:
        raise OSError(errno.ENOSYS, f"{name} is not known on {os.uname().machine}")
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return _checked(_libc.syscall(ctypes.c_long(_SYSCALLS[name]), *words))


def _bit_set(bits: Iterable[int]) -> bytes:
    return sum(1 << bit for bit in set(bits)).to_bytes(128, "little")


def adopt_orphans(on: bool = True) -> None:
    """Descendants that lose their parent become this process's children, in place of init's."""
    _checked(_prctl(_PR_SET_CHILD_SUBREAPER, on, 0, 0, 0))


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """0 turns it off, and so does a change of user."""
    _checked(_prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0))


def become_user(uid: int) -> None:
    """For root: take on all three user ids and lose every effective capability, until `become_root`.

    The permitted capabilities stay as the way back. `exec` drops them, and meanwhile they keep the user from tracing
    this process. Changing the effective id alone would not do: a child would inherit root's real id, and FUSE serves
    only processes whose ids all match.
    """
    _checked(_prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0))
    os.setresuid(uid, uid, uid)


def become_root() -> None:
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    sets[0], sets[3] = sets[1], sets[4]  # Each half has the effective, permitted and inheritable sets.
    _checked(_libc.capset(header, sets))
    os.setresuid(0, 0, 0)


def join_namespace(fd: int) -> None:
    _checked(_libc.setns(fd, 0))


def gain_no_privileges() -> None:
    """From now on, setuid bits and files' capabilities have no effect."""
    _checked(_prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))


def bind_memory(numa_nodes: Collection[int]) -> None:
    """With no nodes, go back to the default policy."""
    mask = _bit_set(numa_nodes)
    syscall("set_mempolicy", _MPOL_BIND if numa_nodes else _MPOL_DEFAULT, mask, 8 * len(mask) + 1)


def spawn(path: str, command: list[str], env: Mapping[str, str], takes_terminal: bool = False) -> int:
    """Start a process in a new session, with no signal blocked. It may take its input as its controlling terminal.

    `os.posix_spawn` cannot start a session in a Python that was built for an old C library, as conda's is.
    """
    pid, actions = ctypes.c_int(), None
    arguments, variables = _strings(command), _strings([f"{name}={value}" for name, value in env.items()])
    if takes_terminal:
        actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
        _libc.posix_spawn_file_actions_init(actions)
        _libc.posix_spawn_file_actions_addopen(actions, 0, os.fsencode(os.ttyname(0)), os.O_RDWR, 0)
    error = _libc.posix_spawn(ctypes.byref(pid), os.fsencode(path), actions, _spawn_attributes(), arguments, variables)
    if actions:
        _libc.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error))
    return pid.value


def begin_as_spawned(takes_terminal: bool) -> None:
    """Give a forked process the session and signals that `spawn` would."""
    os.setsid()
    if takes_terminal:
        os.close(os.open(os.ttyname(0), os.O_RDWR))
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@cache
def _spawn_attributes() -> object:
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    _libc.posix_spawnattr_init(attributes)  # With an empty signal mask.
    # Not `sigfillset`, which leaves out two signals that glibc would then have the new program ignore.
    _libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * _OPAQUE_BYTES)
    if _libc.posix_spawnattr_setflags(
        attributes, _POSIX_SPAWN_SETSID | _POSIX_SPAWN_SETSIGDEF | _POSIX_SPAWN_SETSIGMASK
    ):
        raise TreadleError("this node's C library is too old: tasks need glibc 2.26 or later")
    return attributes


def _strings(items: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """A C array that ends with a null pointer."""
    encoded = os.fsencode("\0".join(items)).split(b"\0")
    if len(encoded) != len(items):
        raise ValueError("embedded null byte")
    return (ctypes.c_char_p * (len(items) + 1))(*encoded)


def receive_with_fds(connection: socket.socket, most_bytes: int, most_fds: int) -> tuple[bytes, list[int]]:
    """Like `socket.recv_fds`, which ignores its flags, but the descriptors are close-on-exec."""
    message, ancillary, _, _ = connection.recvmsg(most_bytes, socket.CMSG_LEN(4 * most_fds), socket.MSG_CMSG_CLOEXEC)
    return message, [fd for _, _, data in ancillary for fd in memoryview(data).cast("i")]


def memory_file(name: str) -> int:
    """A Python that was built for an old C library, as conda's is, has no `os.memfd_create` on any machine."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)


def punch_hole(fd: int, offset: int, length: int) -> None:
    _checked(_fallocate(fd, _PUNCH_HOLE_AND_KEEP_SIZE, offset, length))


class SignalQueue:
    """Blocks some signals and delivers them through a descriptor."""

    def __init__(self, signals: Collection[int]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        mask = _bit_set(number - 1 for number in signals)
        self.fd = _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))

    def take(self) -> set[int]:
        try:
            queued = os.read(self.fd, 16 * _SIGINFO_BYTES)
        except BlockingIOError:
            return set()
        return {number for (number,) in struct.iter_unpack(f"I{_SIGINFO_BYTES - 4}x", queued)}


def write_setting(path: str, value: object) -> None:
    """Write a file of /proc or /sys. This is on every launch's path, where `open()` costs several times as much."""
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def read_setting(path: str) -> str:
    """Read a file of /proc or /sys that fits in a few pages."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 16384).decode(errors="replace")
    finally:
        os.close(fd)
