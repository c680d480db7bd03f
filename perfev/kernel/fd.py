"""One event's descriptor."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from typing import TYPE_CHECKING, Protocol

from perfev._native import ffi, lib
from perfev._util.text import encode, printable
from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag, ReadFormat
from perfev.errors import EventError, NotCountedError, StateError, warn
from perfev.events.generic import name_of
from perfev.events.traits import may_be_buffered
from perfev.host import Host
from perfev.host.files import out_of_descriptors
from perfev.kernel import forks
from perfev.kernel.syscall import Descriptor, open_descriptor

if TYPE_CHECKING:
    from typing_extensions import Self

    from perfev.abi.reading import Reading
    from perfev.kernel.ring import Ring

_MAX_GROUP_READ = 16 << 10  # the kernel refuses a group that would read as more
_MAX_SINGLE_READ = 40
_IOC_FLAG_GROUP = 1
_ECHILD_ATTEMPTS = 10_000
_MAX_BPF_PROGRAMS = 64


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def descriptor_number(file: int | HasFileno) -> int:
    return file if isinstance(file, int) else file.fileno()


def perf_event_open(
    attr: Attr, pid: int = 0, cpu: int = -1, group: PerfFd | int | None = None, flags: int = OpenFlag.FD_CLOEXEC
) -> PerfFd:
    """Make the system call. The attr goes to the kernel as it is, and a refusal is raised with its cause.

    :param attr: what to measure.
    :param pid: a thread's id, 0 for the calling thread, or -1 for everything on ``cpu``.
    :param cpu: a CPU, or -1 for whichever the thread runs on.
    :param group: the leader of the group to join.
    :param flags: :class:`OpenFlag` bits.

    ::

        with perfev.perf_event_open(perfev.parse_event("task-clock:u").attrs[0]) as fd:
            work()
            print(fd.read().value)
    """
    if not isinstance(attr, Attr):
        raise TypeError(f"perf_event_open takes an Attr, not {type(attr).__name__}; see parse_event(text).attrs")
    group_fd = -1 if group is None else descriptor_number(group)
    result = open_descriptor(attr, pid, cpu, group_fd, flags)
    if result == errno.EMFILE:  # even importing the diagnosis would take a descriptor
        raise out_of_descriptors(f"open {name_of(attr)}")
    if isinstance(result, int):
        from perfev.kernel.diagnosis.attempt import Attempt
        from perfev.kernel.diagnosis.opening import explain

        raise explain(Attempt(name_of(attr), attr, Host(), pid, cpu, group_fd, flags), result)
    return PerfFd(result, attr)


class PerfFd:
    """An open event, with a method for each ioctl. The child of a fork finds it closed.

    It usually comes from :func:`perf_event_open`.

    :param fd: a descriptor to take over, such as one that was received over a socket.
    :param attr: the attr that it was opened with.
    :param name: what messages call it.

    ::

        fd.enable()
        work()
        fd.disable()
        print(fd.read().value)
    """

    def __init__(self, fd: Descriptor | int, attr: Attr, name: str | None = None) -> None:
        self._descriptor = Descriptor(fd) if isinstance(fd, int) else fd
        self._lock = threading.RLock()  # keeps close() from freeing the number for reuse during a call
        self._why_closed = "it is closed"
        self._rings: weakref.WeakSet[Ring] | None = None
        self._name = name
        self.attr = attr
        forks.register(self)

    @property
    def name(self) -> str:
        return self._name or name_of(self.attr)

    @property
    def _fd(self) -> int:
        return int(self._descriptor.slot[0])

    @property
    def closed(self) -> bool:
        return self._fd < 0

    def fileno(self) -> int:
        """The descriptor's number."""
        if self._fd < 0:
            raise StateError(f"cannot use the descriptor of {self.name}: {self._why_closed}")
        return self._fd

    def read(self) -> Reading:
        """The raw count, with whatever else ``attr.read_format`` selects."""
        from perfev.abi.reading import parse_reading  # Counters read in C, and start faster without this

        with self._lock:
            data = self._read_bytes(_MAX_GROUP_READ if ReadFormat.GROUP in self.attr.read_format else _MAX_SINGLE_READ)
        if not data:
            raise NotCountedError(f"{self.name} is pinned and could not get a counter; enable() tries again")
        return parse_reading(memoryview(data).cast("Q"), self.attr.read_format)

    def enable(self, group: bool = False) -> None:
        """Start counting.

        :param group: do so for every event of its group.
        """
        self._ioctl("ENABLE", _IOC_FLAG_GROUP if group else 0)

    def disable(self, group: bool = False) -> None:
        """Stop counting.

        :param group: do so for every event of its group.
        """
        self._ioctl("DISABLE", _IOC_FLAG_GROUP if group else 0)

    def reset(self, group: bool = False) -> None:
        """Zero the count. The kernel keeps the two times, and what children that have ended counted.

        :param group: do so for every event of its group.
        """
        self._ioctl("RESET", _IOC_FLAG_GROUP if group else 0)

    def refresh(self, overflows: int = 1) -> None:
        """Enable the event for a limited time.

        :param overflows: the number of overflows after which the kernel disables it again.
        """
        if not 0 < overflows < 1 << 31:
            raise EventError(f"refresh takes a number of overflows from 1 up, not {overflows}")
        self._ioctl("REFRESH", overflows)
        self._warn_if_buffered("the limit of refresh()")

    def set_period(self, period: int) -> None:
        """Change how often it samples.

        Tasks that have already inherited the event keep their period. A clock's samples go on showing the old one.

        :param period: the new ``sample_period``, or with ``freq`` the new frequency.
        """
        changed = self.attr.replace(sample_period=period)
        self._ioctl("PERIOD", ffi.new("uint64_t *", period))
        self.attr = changed

    def set_output(self, other: PerfFd | int | None) -> None:
        """Write this event's records to another event's ring.

        :param other: the event that has the ring, or None to write them nowhere.
        """
        self._ioctl("SET_OUTPUT", -1 if other is None else descriptor_number(other))

    def set_filter(self, filter: str) -> None:
        """Set a tracepoint filter or an address filter.

        :param filter: in the kernel's syntax, such as ``"prev_pid == 1"``.
        """
        if "\0" in filter:
            raise EventError(f"the filter {filter!r} has a NUL character")
        self._ioctl("SET_FILTER", ffi.new("char[]", encode(filter)), detail=filter)

    def id(self) -> int:
        """The number by which records and reads name this event."""
        found = ffi.new("uint64_t *")
        self._ioctl("ID", found)
        return int(found[0])

    def set_bpf(self, program: int | HasFileno) -> None:
        """Attach a BPF program. Where the program returns 0, the kernel drops the event.

        :param program: the descriptor of a loaded program, or an object with ``fileno()``.
        """
        self._ioctl("SET_BPF", descriptor_number(program))
        self._warn_if_buffered("the BPF program")

    def query_bpf(self) -> list[int]:
        """The ids of the BPF programs that are attached to this tracepoint or probe."""
        # The struct has the room for ids, the number of ids that the kernel wrote, and the ids.
        query = ffi.new("uint32_t[]", 2 + _MAX_BPF_PROGRAMS)
        query[0] = _MAX_BPF_PROGRAMS
        self._ioctl("QUERY_BPF", query)
        return list(query[2 : 2 + query[1]])

    def pause_output(self, paused: bool = True) -> None:
        """Stop writing to the ring. Records that arrive meanwhile count as lost.

        :param paused: False resumes writing.
        """
        self._ioctl("PAUSE_OUTPUT", int(paused))

    def modify_attributes(self, attr: Attr) -> None:
        """Change a breakpoint.

        :param attr: its attr with another ``bp_addr``, ``bp_len``, ``bp_type`` or ``disabled``.
        """
        self._ioctl("MODIFY_ATTRIBUTES", ffi.new("char[]", bytes(attr)))
        self.attr = attr

    def signal_on_overflow(self, signal: int | None, tid: int | None = None) -> None:
        """Have the kernel send a signal at each overflow.

        :param signal: the signal's number, or None to stop sending it.
        :param tid: the thread that gets it. The default is the caller.
        """
        with self._lock:
            self._check("signal", lib.pe_signal_on_overflow(self.fileno(), signal or 0, tid or lib.pe_tid()))
        if signal:
            self._warn_if_buffered("the signal")

    def mmap(self, size: int, *, overwrite: bool = False) -> Ring:
        """Map a :class:`Ring`, which the caller drains.

        :param size: its bytes, which are rounded up to a power of two of pages.
        :param overwrite: let the kernel write over the oldest records; read them with :meth:`Ring.snapshot`.
        """
        from perfev.kernel.ring import Ring

        with self._lock:
            ring = Ring(self, size, overwrite)
            if self._rings is None:
                self._rings = weakref.WeakSet()
            self._rings.add(ring)
        return ring

    def close(self) -> None:
        """Close the descriptor and its rings. Closing again does nothing."""
        with self._lock:
            for ring in list(self._rings or ()):
                ring.close()
            self._descriptor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a PerfFd cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<PerfFd {'closed' if self.closed else self._fd}: {printable(self.name)}>"

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        if not self.closed:
            self._why_closed = "it belongs to the process that forked this one"
            self.close()

    def _warn_if_buffered(self, what: str) -> None:
        """The Intel driver writes all but the last record of a full PEBS buffer past the kernel's overflow handling."""
        if may_be_buffered(self.attr):
            warn(
                f"{self.name} can use large PEBS on an Intel CPU, and then most of its samples bypass {what}. "
                "With wakeup_events=1 in its attr, or a frequency, each sample takes an interrupt of its own"
            )

    def _read_bytes(self, size: int) -> bytes:
        attempts_left = _ECHILD_ATTEMPTS
        while True:
            try:
                return os.read(self.fileno(), size)
            except OSError as error:
                # ECHILD lasts while a task that is being cloned, or is exiting, has only part of the group.
                attempts_left -= 1
                if error.errno != errno.ECHILD or not attempts_left:
                    self._check("read", -(error.errno or errno.EIO))
                os.sched_yield()

    def _ioctl(self, request: str, argument: object, detail: str = "") -> None:
        with self._lock:
            result = lib.pe_ioctl(self.fileno(), getattr(lib, f"PE_IOC_{request}"), ffi.cast("intptr_t", argument))
        self._check(request, result, detail)

    def _check(self, call: str, result: int, detail: str = "") -> None:
        if result < 0:
            from perfev.kernel.diagnosis.calls import explain_call

            raise explain_call(self.name, call, -result, detail)
