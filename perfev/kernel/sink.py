"""Where the drain thread puts one Sampler's records."""

import errno
import os
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.errors import ResourceError
from perfev.host.files import out_of_descriptors
from perfev.kernel.ring import Ring


class SinkStatus(NamedTuple):
    """See ``pe_sink_status``."""

    kept_bytes: int = 0
    dropped_samples: int = 0
    dropped_sideband: int = 0
    dropped_aux_bytes: int = 0
    announced_lost: int = 0
    error: int = 0

    @property
    def dropped(self) -> int:
        return self.dropped_samples + self.dropped_sideband + self.dropped_aux_bytes


def drain_tid() -> int | None:
    """The id of the native thread that drains rings, or None while no Sampler is open.

    No ``Process`` target attaches to it, but ``Cpus``, ``Cgroup`` and a ``Counters`` that is older see it.
    """
    return lib.pe_drain_tid() or None


def _check(result: int, doing: str) -> None:
    if result == -errno.EMFILE:
        raise out_of_descriptors(doing)
    if result:
        raise ResourceError(-result, f"cannot {doing}: {os.strerror(-result)}")


class Sink:
    """Its owner keeps its calls apart. A ring that is closed is no longer drained."""

    def __init__(self, max_bytes: int) -> None:
        self._handle = ffi.gc(ffi.new("struct pe_sink **"), lib.pe_sink_free)
        self._n_aux_areas = 0
        _check(lib.pe_sink_new(max_bytes, self._handle), "start the drain thread")

    @property
    def closed(self) -> bool:
        return not self._handle[0]

    def add(self, ring: Ring, tid: int, cpu: int) -> None:
        tap = ffi.new("struct pe_tap *", {"fd": ring.fd.fileno(), "ring": ring._live_area()[0], "tid": tid, "cpu": cpu})
        tap.mapping = ring._mapping.address
        if ring._aux and not ring._aux.overwrite:
            tap.aux, tap.aux_index = ring._aux._live_area()[0], self._n_aux_areas
            self._n_aux_areas += 1
        _check(lib.pe_sink_add(self._handle[0], tap), "watch a ring")

    def write_to(self, fd: int, offset: int) -> None:
        _check(lib.pe_sink_write_to(self._handle[0], fd, offset), "write the output")

    def append(self, records: bytes) -> None:
        """A failure to write to a file shows in the status."""
        if lib.pe_sink_append(self._handle[0], records, len(records)) == -errno.ENOMEM:
            raise MemoryError

    def flush(self) -> SinkStatus:
        status = ffi.new("struct pe_sink_status *")
        lib.pe_sink_flush(self._handle[0], status)
        return SinkStatus(*(getattr(status, name) for name in SinkStatus._fields))

    def take(self, into: list[Any], *, frees_room: bool) -> None:
        """Move what is in memory to the end of a list, as a buffer. ``frees_room`` lets as much come again."""
        taken = ffi.new("struct pe_buffer *")
        try:
            lib.pe_sink_take(self._handle[0], frees_room, taken)
        finally:  # Ctrl-C during the call must not lose the records
            memory = ffi.gc(taken.memory, lib.pe_buffer_free)
            if taken.size:
                into.append(ffi.buffer(memory, taken.size))

    def close(self) -> None:
        lib.pe_sink_free(self._handle)
