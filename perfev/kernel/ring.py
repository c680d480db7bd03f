"""An event's ring and AUX area."""

from __future__ import annotations

import errno
import mmap
import os
import select
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from perfev._native import ffi, lib
from perfev._util.text import printable, size_text
from perfev.errors import EventError, StateError

if TYPE_CHECKING:
    from typing_extensions import Self

    from perfev.records import Record, Sample
    from perfev.records.recording import Recording

PAGE_SIZE = mmap.PAGESIZE
MAX_SIZE = 1 << 40

# A PerfFd makes its rings, so this module does not import that one.
PerfFd: TypeAlias = Any


def rounded_size(size: int) -> int:
    """The least power of two of pages that holds ``size`` bytes."""
    if not (hasattr(size, "__index__") and 0 <= size <= MAX_SIZE):
        raise EventError(f"the size of a ring is a number of bytes up to {size_text(MAX_SIZE)}, not {size!r}")
    if not size:
        return 0
    return max(PAGE_SIZE, 1 << (int(size) - 1).bit_length())


class _Mapped:
    """Memory that the kernel shares with a descriptor. The descriptor's lock keeps other threads from closing it."""

    def __init__(self, fd: PerfFd, size: int, overwrite: bool) -> None:
        self._area = ffi.gc(ffi.new("struct pe_area *"), lib.pe_area_close)
        self.fd = fd
        self.size = rounded_size(size)
        self.overwrite = overwrite
        self._is_read_only = overwrite  # how it is mapped, whatever a caller does to the attribute

    @property
    def closed(self) -> bool:
        with self.fd._lock:
            return not lib.pe_area_is_open(self._area)

    def _checked(self, result: int) -> int:
        if result == -errno.EBADF:
            raise StateError(f"the ring of {self.fd.name} is closed, or belongs to the process that forked this one")
        return result

    def _require_mode(self, *, overwrite: bool) -> None:
        if overwrite != self._is_read_only:
            raise StateError("snapshot() is for overwrite=True, and the other ways to read are for overwrite=False")

    def _take(self) -> tuple[int, bytes]:
        self._require_mode(overwrite=False)
        position = ffi.new("uint64_t *")
        with self.fd._lock:
            size = -errno.ENOBUFS
            while size == -errno.ENOBUFS:
                # The kernel goes on writing, so there is room for more than is unread now.
                out = bytearray(2 * self._checked(lib.pe_area_unread(self._area)))
                size = self._checked(lib.pe_area_take(self._area, ffi.from_buffer(out), len(out), position))
        return position[0], bytes(memoryview(out)[:size])

    def close(self) -> None:
        """Unmap it. The descriptor stays open."""
        with self.fd._lock:
            lib.pe_area_close(self._area)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a mapping cannot be copied or pickled")

    def __repr__(self) -> str:
        state = "closed" if self.closed else size_text(self.size)
        return f"<{type(self).__name__} of {printable(self.fd.name)}: {state}>"


class AuxArea(_Mapped):
    """The second buffer of a PMU such as Intel PT or Arm SPE, which the hardware fills with a trace.

    It comes from :meth:`Ring.mmap_aux`::

        aux = ring.mmap_aux(4 << 20)
        offset, data = aux.read()
    """

    def __init__(self, ring: Ring, size: int, overwrite: bool) -> None:
        super().__init__(ring.fd, size, overwrite)
        result = lib.pe_map_aux(self.fd.fileno(), ring._area, self.size, not overwrite, self._area)
        self.fd._check("mmap AUX", self._checked(result), size_text(self.size))

    @property
    def data(self) -> bytes:
        """A copy of the whole area as it lies in memory. Byte ``n`` of the trace is at ``n % size``."""
        out = bytearray(self._area.size)
        with self.fd._lock:
            self._checked(lib.pe_area_dump(self._area, ffi.from_buffer(out)))
        return bytes(out)

    def read(self) -> tuple[int, bytes]:
        """The new bytes and their offset in the trace, as (offset, bytes). The kernel may then reuse their room."""
        return self._take()

    def snapshot(self) -> tuple[int, bytes]:
        """The newest bytes of an overwritten area, as (offset, bytes).

        Disable the event first, because the hardware writes ahead of the head that the kernel has published.
        """
        self._require_mode(overwrite=True)
        out, position = bytearray(self._area.size), ffi.new("uint64_t *")
        with self.fd._lock:
            size = self._checked(lib.pe_aux_snapshot(self._area, ffi.from_buffer(out), position))
        return position[0], bytes(out[:size])


class Ring(_Mapped):
    """The records of an event, and of those that were sent to it by ``set_output``.

    It comes from :meth:`PerfFd.mmap`::

        with fd.mmap(1 << 20) as ring:
            work()
            samples = ring.drain().samples
    """

    def __init__(self, fd: PerfFd, size: int, overwrite: bool) -> None:
        self._aux: AuxArea | None = None
        super().__init__(fd, size, overwrite)
        if overwrite and not fd.attr.write_backward:
            raise EventError("overwrite=True needs write_backward in the attr: only then can whole records be found")
        if fd.attr.write_backward and not overwrite:
            raise EventError("an event with write_backward needs mmap(size, overwrite=True)")
        result = lib.pe_map_ring(fd.fileno(), PAGE_SIZE, self.size, not overwrite, self._area)
        fd._check("mmap", result, size_text(self.size))

    def read(self) -> bytes:
        """The whole records that are new, as bytes. The kernel may then reuse their room."""
        return self._take()[1]

    def drain(self, *others: PerfFd) -> Recording:
        """The new records, as a :class:`Recording`.

        :param others: the events that write to this ring with another ``sample_type``.
        """
        return self._decode(self.read(), others)

    def records(self, *others: PerfFd) -> list[Record | Sample]:
        """The new records, as objects.

        :param others: as for :meth:`drain`.
        """
        return list(self.drain(*others).records())

    def snapshot(self, *others: PerfFd) -> Recording:
        """The newest whole records of an overwritten ring, oldest first. Nothing is consumed or paused.

        :param others: as for :meth:`drain`.
        """
        return self._decode(self._snapshot_bytes(), others)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the kernel signals a wakeup or the task has ended.

        :param timeout: the seconds after which it gives up and returns False.
        """
        poller = select.poll()
        poller.register(self.fd.fileno(), select.POLLIN)
        return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))

    def mmap_aux(self, size: int, *, overwrite: bool = False) -> AuxArea:
        """Map the AUX area of this ring's event.

        :param size: its bytes, which are rounded up to a power of two of pages.
        :param overwrite: let the hardware write over the oldest bytes; read them with :meth:`AuxArea.snapshot`.
        """
        with self.fd._lock:
            if self._is_read_only or (self._aux and not self._aux.closed):
                raise StateError("an AUX area needs a ring with overwrite=False that has none yet")
            self._aux = AuxArea(self, size, overwrite)
            return self._aux

    def close(self) -> None:
        """Unmap the ring and its AUX area. The descriptor stays open."""
        with self.fd._lock:
            aux, self._aux = self._aux, None
            if aux:
                aux.close()
            super().close()

    def _snapshot_bytes(self) -> bytes:
        self._require_mode(overwrite=True)
        # The size comes from C, since a caller can change the attribute.
        scratch, out = bytearray(self._area.size), bytearray(self._area.size)
        with self.fd._lock:
            size = self._checked(lib.pe_ring_snapshot(self._area, ffi.from_buffer(scratch), ffi.from_buffer(out)))
        return bytes(memoryview(out)[:size])

    def _time_conversion(self) -> Any:
        """The kernel's ``pe_time_conversion`` at this moment."""
        conversion = ffi.new("struct pe_time_conversion *")
        with self.fd._lock:
            self._checked(lib.pe_ring_time_conversion(self._area, conversion))
        return conversion

    def _decode(self, data: bytes, others: Iterable[PerfFd]) -> Recording:
        from perfev.records.event import RecordedEvent
        from perfev.records.metadata import Metadata
        from perfev.records.recording import decode_recording

        events = tuple(RecordedEvent(fd.name, fd.attr, (fd.id(),)) for fd in (self.fd, *others))
        return decode_recording([data], events, Metadata(arch=os.uname().machine))
