"""Where a drain thread puts one Sampler's records. The C side is described in drain.h."""

import errno
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.errors import ResourceError, StateError
from perfev.host.files import out_of_descriptors
from perfev.kernel.ring import AuxArea, Ring


class SinkStatus(NamedTuple):
    """The fields of ``pe_sink_status``."""

    kept_bytes: int = 0
    dropped_samples: int = 0
    dropped_sideband: int = 0
    dropped_aux_bytes: int = 0
    announced_lost: int = 0
    aux_overflows: int = 0
    error: int = 0

    @property
    def dropped(self) -> int:
        return self.dropped_samples + self.dropped_sideband + self.dropped_aux_bytes


class Trace(NamedTuple):
    """An AUX area, with the task and the CPU that it is of, and the descriptors of the events that write to it."""

    area: AuxArea
    tid: int
    cpu: int
    writers: Sequence[int]


def drain_tid() -> int | None:
    """The id of the native thread that drains rings into memory, or None while no Sampler is open.

    No ``Process`` target attaches to it. ``Cpus``, ``Cgroup`` and a ``Counters`` that is older than it do see it, so
    its samples can be left out::

        samples = samples[samples["tid"] != perfev.drain_tid()]
    """
    return lib.pe_drain_tid() or None


def _check(result: int, doing: str) -> None:
    if result == -errno.EBADF:
        raise StateError(f"cannot {doing}: the Sampler is closed")
    if result == -errno.EMFILE:
        raise out_of_descriptors(doing)
    if result:
        raise ResourceError(-result, f"cannot {doing}: {os.strerror(-result)}")


class Sink:
    """Records from some rings, in memory or in a file. Its owner lets one thread call it at a time."""

    def __init__(self, max_bytes: int, *, for_file: bool = False) -> None:
        self._slot = ffi.gc(ffi.new("struct pe_sink **"), lib.pe_sink_free)
        _check(lib.pe_sink_new(max_bytes, for_file, self._slot), "start the drain thread")

    @property
    def closed(self) -> bool:
        return not self._slot[0]

    def add(self, ring: Ring, wakeup_fd: int, trace: Trace | None = None) -> None:
        """Drain that ring, and that AUX area, whenever the descriptor is ready."""
        described = ffi.NULL
        if trace:
            writers = ffi.new("int[]", list(trace.writers))
            fields = trace.area._area, trace.tid, trace.cpu, writers, len(writers)
            described = ffi.new("struct pe_trace *", fields)
        _check(lib.pe_sink_add(self._slot, wakeup_fd, ring._area, described), "watch a ring")

    def write_to(self, fd: int, offset: int) -> None:
        _check(lib.pe_sink_write_to(self._slot, fd, offset), "write the output")

    def set_tracing(self, is_tracing: bool) -> None:
        """Say whether a trace that has filled its AUX area should be resumed."""
        _check(lib.pe_sink_set_tracing(self._slot, is_tracing), "switch the trace")

    def set_traced_task(self, tid: int) -> None:
        _check(lib.pe_sink_set_traced_task(self._slot, tid), "name the traced task")

    def append(self, records: bytes) -> None:
        """Add records that were made in Python. A failure to write them to a file shows in the status."""
        if lib.pe_sink_append(self._slot, records, len(records)) == -errno.ENOMEM:
            raise MemoryError

    def set_helper(self, tid: int) -> None:
        """Name a thread that works for this sink, so that no ``Process`` target attaches to it."""
        _check(lib.pe_sink_set_helper(self._slot, tid), "name the thread that unwinds")

    def shorten_copies(self, events: Any, max_frames: Any, python: Any) -> None:
        """Keep only the filled part of each copy of a stack. The caller keeps the arguments alive."""
        _check(lib.pe_sink_shorten_copies(self._slot, events, max_frames, python), "prepare for unwinding")

    def flush(self) -> SinkStatus:
        return self._status_from(lib.pe_sink_flush)

    def status(self) -> SinkStatus:
        """As :meth:`flush` gives it, but without draining the rings."""
        return self._status_from(lib.pe_sink_status)

    def _status_from(self, call: Any) -> SinkStatus:
        status = ffi.new("struct pe_sink_status *")
        _check(call(self._slot, status), "drain the rings")
        return SinkStatus(*(getattr(status, name) for name in SinkStatus._fields))

    def take(self, into: list[Any], *, frees_room: bool) -> None:
        """Move what is in memory to the end of a list, as a buffer. With ``frees_room``, as much may come again."""
        taken = ffi.new("struct pe_buffer *")
        try:
            _check(lib.pe_sink_take(self._slot, frees_room, taken), "take the records")
        finally:  # Ctrl-C during the call must not lose the records
            memory = ffi.gc(taken.memory, lib.pe_buffer_free)
            if taken.size:
                into.append(ffi.buffer(memory, taken.size))

    def close(self) -> None:
        lib.pe_sink_free(self._slot)
