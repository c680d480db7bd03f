"""Loading the agent into this process, and introducing it to a Sampler. _native/agent/agent.h describes the agent.

A Sampler listens on a socket. The process sends it a channel, and waits while the Sampler opens events on it.
"""

from __future__ import annotations

import _socket
import os
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every Python that is profiled
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "PERFEV_AGENT"
"""In a Command's environment: the name of the socket, a token and the path of the library, with spaces between."""
ACCEPTED, REFUSED = b"+", b"-"
_PATIENCE_SECONDS = 5

_library: Any = None
_signal_data = 0
_followers: dict[str, str] = {}
"""The Samplers that want the children of a fork too: for the name of each socket, its token."""


class NoAgent(Exception):
    """The agent cannot work in this process. The text says why."""


class Channel:
    """A new channel of the agent's. Its descriptor is closed at the end of a ``with`` block."""

    def __init__(self) -> None:
        self.fd: int = _library.pe_agent_new_file()
        if self.fd < 0:
            raise NoAgent(f"its agent could not start: {os.strerror(-self.fd)}")
        self.signal_data = _signal_data
        self._number = _library.pe_agent_open(self.fd, _oldest_thread(), clock_offset())
        if self._number < 0:
            os.close(self.fd)
            raise NoAgent(f"its agent could not start: {os.strerror(-self._number)}")

    def abandon(self) -> None:
        _library.pe_agent_close(self._number)

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)


def load(path: str) -> None:
    """Raises NoAgent unless the agent is seen to read this interpreter's stacks rightly."""
    global _library, _signal_data
    if _library:
        return
    version = f"{sys.implementation.name} {sys.version.split()[0]}"
    unknown = NoAgent(f"it runs {version}, and perfev reads the frames of CPython 3.10 to 3.14")
    if sys.implementation.name != "cpython":
        raise unknown
    try:
        import ctypes

        library: Any = ctypes.PyDLL(path)
        current_thread = ctypes.cast(ctypes.PyDLL(None).PyGILState_GetThisThreadState, ctypes.c_void_p)
    except (ImportError, OSError, AttributeError) as error:
        raise NoAgent(f"its agent could not be loaded: {error}") from None
    library.pe_agent_describe.restype = ctypes.c_uint64
    library.pe_agent_open.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_int64
    code_type = ctypes.c_void_p(id(type(load.__code__)))
    _signal_data = library.pe_agent_describe(sys.version_info[1], "t" in sys.abiflags, code_type, current_thread)
    if not _signal_data:
        raise unknown
    if errno := library.pe_agent_reading_error():
        raise NoAgent(f"its agent needs the system call process_vm_readv: {os.strerror(errno)}")
    if not _reads_rightly(library):
        raise NoAgent(f"the frames of this build of {version} do not read as they should")
    _library = library
    os.register_at_fork(after_in_child=_join_after_fork)


def _reads_rightly(library: Any) -> bool:
    import ctypes

    frames = sys._getframe(), sys._getframe(1), sys._getframe(2)
    words = ctypes.c_uint64 * len(frames)
    codes, count = words(*(id(frame.f_code) for frame in frames)), ctypes.c_size_t(len(frames))
    return bool(library.pe_agent_reads(codes, words(frames[0].f_lineno, *(f.f_lineno for f in frames[1:])), count))


def _oldest_thread() -> int:
    import ctypes

    python = ctypes.PyDLL(None)
    for function in python.PyInterpreterState_Main, python.PyInterpreterState_ThreadHead, python.PyThreadState_Next:
        function.restype = ctypes.c_void_p
    thread: int = python.PyInterpreterState_ThreadHead(ctypes.c_void_p(python.PyInterpreterState_Main()))
    while older := python.PyThreadState_Next(ctypes.c_void_p(thread)):
        thread = older
    return thread


def clock_offset() -> int:
    """By how many nanoseconds a time namespace has put this process's monotonic clock ahead of the samples'."""
    try:
        with open("/proc/self/timens_offsets", "rb") as file:
            _, seconds, nanoseconds = file.readline().split()
    except (OSError, ValueError):
        return 0
    return int(seconds) * 10**9 + int(nanoseconds)


def interpreter_path() -> bytes:
    """The file that has the interpreter's code, as the kernel names it."""
    address = id(type(load.__code__))
    try:
        with open("/proc/self/maps", "rb") as file:
            for line in file:
                fields = line.rstrip(b"\n").split(None, 5)
                start, end = (int(number, 16) for number in fields[0].split(b"-"))
                if start <= address < end:
                    return b"".join(fields[5:])
    except OSError:
        pass
    return b""


def tidy() -> None:
    """Free the channels of the Samplers that have closed."""
    if _library:
        _library.pe_agent_tidy()


def follow_forks(name: str, token: str) -> None:
    _followers[name] = token


def stop_following_forks(name: str) -> None:
    _followers.pop(name, None)


def join_from_environment() -> None:
    """Nothing that goes wrong here may reach the program. The Sampler is told, or sees that nobody has called."""
    if VARIABLE not in os.environ:
        return
    name, token, path = os.environ[VARIABLE].split(" ", 2)
    try:
        load(path)
    except Exception as problem:
        _call(name, [token.encode(), os.fsencode(str(problem))])
        return
    follow_forks(name, token)
    _join(name, token)


def _join_after_fork() -> None:
    for name, token in list(_followers.items()):
        _join(name, token)


def _join(name: str, token: str) -> None:
    try:
        with Channel() as channel:
            fields = [token.encode(), b"", b"%d" % os.getpid(), b"%d" % channel.signal_data, interpreter_path()]
            if _call(name, fields, channel.fd) != ACCEPTED:
                channel.abandon()
    except Exception as problem:
        _call(name, [token.encode(), os.fsencode(str(problem))])


def _call(name: str, fields: list[bytes], fd: int | None = None) -> bytes:
    """The fields are the token and the problem, and if there is none, the pid, `sig_data` and the interpreter."""
    rights = [] if fd is None else [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))]
    try:
        # This is the class that gevent leaves alone.
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect("\0" + name)
            connection.sendmsg([b"\0".join(fields)], rights, _socket.MSG_NOSIGNAL)
            return connection.recv(1)
        finally:
            connection.close()
    except OSError:
        return REFUSED
