"""One event's descriptor."""

import errno
import os
import threading
import weakref
from typing import TYPE_CHECKING, Protocol

from typing_extensions import Self

from perfev._native import ffi, lib
from perfev._util.text import encode, printable
from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag, ReadFormat
from perfev.abi.reading import Reading, parse_reading
from perfev.errors import EventError, NotCountedError, StateError
from perfev.events.generic import name_of
from perfev.host.files import out_of_descriptors
from perfev.kernel import forks
from perfev.kernel.syscall import Descriptor, open_descriptor

if TYPE_CHECKING:
    from perfev.kernel.ring import Ring

_MAX_READ = 16 << 10  # the kernel refuses a group that would read as more
_WHOLE_GROUP = 1
_ECHILD_ATTEMPTS = 10_000
_MAX_BPF_PROGRAMS = 64


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def descriptor_number(file: int | HasFileno) -> int:
    return file if isinstance(file, int) else file.fileno()


def perf_event_open(
    attr: Attr, pid: int = 0, cpu: int = -1, group: "PerfFd | int | None" = None, flags: int = OpenFlag.FD_CLOEXEC
) -> "PerfFd":
    """The system call, with no policy: the attr goes to the kernel as it is. A refusal is diagnosed."""
    if not isinstance(attr, Attr):
        raise TypeError(f"perf_event_open takes an Attr, not {type(attr).__name__}; see parse_event(text).attrs")
    group_fd = -1 if group is None else descriptor_number(group)
    result = open_descriptor(attr, pid, cpu, group_fd, flags)
    if result == errno.EMFILE:  # even importing the diagnosis would take a descriptor
        raise out_of_descriptors(f"open {name_of(attr)}")
    if isinstance(result, int):
        from perfev.kernel.diagnosis.attempt import Attempt
        from perfev.kernel.diagnosis.opening import explain

        raise explain(Attempt(name_of(attr), attr, pid, cpu, group_fd, flags), result)
    return PerfFd(result, attr)


class PerfFd:
    """An open event, with a method for each ioctl. The child of a fork finds it closed."""

    def __init__(self, fd: Descriptor | int, attr: Attr, name: str | None = None) -> None:
        """It takes over a descriptor that was opened with that attr, such as one received over a socket."""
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
        if self._fd < 0:
            raise StateError(f"cannot use the descriptor of {self.name}: {self._why_closed}")
        return self._fd

    def read(self) -> Reading:
        """The raw count, with whatever else ``attr.read_format`` selects."""
        with self._lock:
            data = self._read_bytes(_MAX_READ if ReadFormat.GROUP in self.attr.read_format else 40)
        if not data:
            raise NotCountedError(f"{self.name} is pinned and could not get a counter; enable() tries again")
        return parse_reading(memoryview(data).cast("Q"), self.attr.read_format)

    def enable(self, group: bool = False) -> None:
        self._ioctl("ENABLE", _WHOLE_GROUP * group)

    def disable(self, group: bool = False) -> None:
        self._ioctl("DISABLE", _WHOLE_GROUP * group)

    def reset(self, group: bool = False) -> None:
        """Zero the count. The two times, and what ended children counted, stay."""
        self._ioctl("RESET", _WHOLE_GROUP * group)

    def refresh(self, overflows: int = 1) -> None:
        """Enable the event until it has overflowed that many more times."""
        if not 0 < overflows < 1 << 31:
            raise EventError(f"refresh takes a number of overflows from 1 up, not {overflows}")
        self._ioctl("REFRESH", overflows)

    def set_period(self, period: int) -> None:
        """Change ``sample_period``, or under ``freq`` the frequency.

        Tasks that already inherited the event keep theirs. A clock's samples go on showing the old period.
        """
        changed = self.attr.replace(sample_period=period)
        self._ioctl("PERIOD", ffi.new("uint64_t *", period))
        self.attr = changed

    def set_output(self, other: "PerfFd | int | None") -> None:
        """Write records to another event's ring, or with None to none."""
        self._ioctl("SET_OUTPUT", -1 if other is None else descriptor_number(other))

    def set_filter(self, filter: str) -> None:
        """Set a tracepoint filter or an address filter."""
        if "\0" in filter:
            raise EventError(f"the filter {filter!r} has a NUL character")
        self._ioctl("SET_FILTER", ffi.new("char[]", encode(filter)), detail=filter)

    def id(self) -> int:
        """The number by which records and reads name this event."""
        found = ffi.new("uint64_t *")
        self._ioctl("ID", found)
        return int(found[0])

    def set_bpf(self, program: int | HasFileno) -> None:
        """Attach a loaded BPF program by its descriptor. If it returns 0, the event is dropped."""
        self._ioctl("SET_BPF", descriptor_number(program))

    def query_bpf(self) -> list[int]:
        """The ids of the BPF programs that are attached to this tracepoint or probe."""
        query = ffi.new("uint32_t[]", 2 + _MAX_BPF_PROGRAMS)
        query[0] = _MAX_BPF_PROGRAMS
        self._ioctl("QUERY_BPF", query)
        return list(query[2 : 2 + query[1]])

    def pause_output(self, paused: bool = True) -> None:
        """Stop or resume writing to the ring. Records that arrive meanwhile count as lost."""
        self._ioctl("PAUSE_OUTPUT", int(paused))

    def modify_attributes(self, attr: Attr) -> None:
        """Move a breakpoint, or change its length, its access or ``disabled``."""
        self._ioctl("MODIFY_ATTRIBUTES", ffi.new("char[]", bytes(attr)))
        self.attr = attr

    def signal_on_overflow(self, signal: int | None, tid: int | None = None) -> None:
        """Send a signal to a thread, by default the caller, at each overflow; or with None no longer."""
        with self._lock:
            self._check("signal", lib.pe_signal_on_overflow(self.fileno(), signal or 0, tid or lib.pe_tid()))

    def mmap(self, size: int, *, overwrite: bool = False) -> "Ring":
        """Map a ring of ``size`` bytes, rounded up to a power of two of pages, for the caller to drain.

        With ``overwrite`` the kernel does not wait for the reader; read it with :meth:`Ring.snapshot`.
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
        self._lock, self._rings = threading.RLock(), None
        if not self.closed:
            self._why_closed = "it belongs to the process that forked this one"
            self.close()

    def _read_bytes(self, size: int, attempts: int = _ECHILD_ATTEMPTS) -> bytes:
        while True:
            try:
                return os.read(self.fileno(), size)
            except OSError as error:
                # ECHILD lasts while a task that is being cloned, or is exiting, has only part of the group.
                attempts -= 1
                if error.errno != errno.ECHILD or not attempts:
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
