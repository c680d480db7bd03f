"""An event's ring and AUX area."""

import mmap
import os
import select
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from perfev._native import ffi, lib
from perfev._util.text import printable, size_text
from perfev.errors import EventError, StateError
from perfev.kernel import forks

if TYPE_CHECKING:
    from perfev.kernel.fd import PerfFd
    from perfev.records import Record, Sample
    from perfev.records.recording import Recording

PAGE_SIZE = mmap.PAGESIZE
MAX_SIZE = 1 << 40


def rounded_size(size: int) -> int:
    """The least power of two of pages that holds ``size`` bytes."""
    if not (hasattr(size, "__index__") and 0 <= size <= MAX_SIZE):
        raise EventError(f"the size of a ring is a number of bytes up to {size_text(MAX_SIZE)}, not {size!r}")
    return max(PAGE_SIZE, 1 << (int(size) - 1).bit_length()) if size else 0


class _Mapped:
    """Memory that the kernel shares with a descriptor. The descriptor's lock guards it."""

    def __init__(self, fd: "PerfFd", size: int, overwrite: bool) -> None:
        self._mapping = ffi.gc(ffi.new("struct pe_mapping *"), lib.pe_unmap)
        self.fd, self.size, self.overwrite = fd, rounded_size(size), overwrite
        self._area = ffi.new("struct pe_area *")

    def _map(self, length: int, offset: int) -> Any:
        result = lib.pe_map(self.fd.fileno(), length, offset, not self.overwrite, self._mapping)
        self.fd._check("mmap AUX" if offset else "mmap", result, size_text(self.size))
        forks.register(self)
        return self._mapping.address

    @property
    def closed(self) -> bool:
        return not self._mapping.address

    def _live_area(self, *, overwrite: bool | None = None) -> Any:
        if self.closed:
            raise StateError(f"the ring of {self.fd.name} is closed, or belongs to the process that forked this one")
        if overwrite not in (None, self.overwrite):
            raise StateError("snapshot() is for overwrite=True, and the other ways to read are for overwrite=False")
        return self._area

    def _take(self) -> tuple[int, bytes]:
        with self.fd._lock:
            area, unread = self._live_area(overwrite=False), ffi.new("struct pe_unread *")
            lib.pe_area_peek(area, unread)
            data = b"".join(ffi.buffer(unread.piece[n], unread.piece_size[n]) for n in (0, 1))
            lib.pe_area_release(area, unread)
        return unread.position, data

    def close(self) -> None:
        with self.fd._lock:
            lib.pe_unmap(self._mapping)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a mapping cannot be copied or pickled")

    def __repr__(self) -> str:
        state = "closed" if self.closed else size_text(self.size)
        return f"<{type(self).__name__} of {printable(self.fd.name)}: {state}>"

    def _after_fork(self) -> None:
        lib.pe_unmap(self._mapping)  # only forgets it: the kernel does not give the mapping to a child


class AuxArea(_Mapped):
    """The second buffer of a PMU such as Intel PT or Arm SPE. Both reads give (offset in the stream, bytes)."""

    def __init__(self, ring: "Ring", size: int, overwrite: bool) -> None:
        super().__init__(ring.fd, size, overwrite)
        self._ring = ring  # its control page holds this area's head and tail
        lib.pe_aux_area(self._area, ring._mapping.address, PAGE_SIZE + ring.size, self.size)
        self._area.data = self._map(self.size, PAGE_SIZE + ring.size)

    def read(self) -> tuple[int, bytes]:
        """What is new, which the kernel may then overwrite."""
        return self._take()

    def snapshot(self) -> tuple[int, bytes]:
        """The newest bytes. Disable the event first: hardware writes ahead of the head that it has published."""
        with self.fd._lock:
            area, out, position = self._live_area(overwrite=True), bytearray(self.size), ffi.new("uint64_t *")
            size = lib.pe_aux_snapshot(area, ffi.from_buffer(out), position)
        return position[0], bytes(out[:size])


class Ring(_Mapped):
    """The records of an event, and of those that were sent to it by ``set_output``. From :meth:`PerfFd.mmap`."""

    def __init__(self, fd: "PerfFd", size: int, overwrite: bool) -> None:
        self._aux: AuxArea | None = None
        super().__init__(fd, size, overwrite)
        if overwrite and not fd.attr.write_backward:
            raise EventError("overwrite=True needs write_backward in the attr: only then can whole records be found")
        if fd.attr.write_backward and not overwrite:
            raise EventError("an event with write_backward needs mmap(size, overwrite=True)")
        lib.pe_ring_area(self._area, self._map(PAGE_SIZE + self.size, 0), PAGE_SIZE, self.size)

    def read(self) -> bytes:
        """The whole records that are new, as bytes. The kernel may then reuse their room."""
        return self._take()[1]

    def drain(self, *others: "PerfFd") -> "Recording":
        """What is new, decoded. ``others`` are events that write here with another ``sample_type``."""
        return self._decode(self.read(), others)

    def records(self, *others: "PerfFd") -> "list[Record | Sample]":
        """What is new, as typed records."""
        return list(self.drain(*others).records())

    def snapshot(self, *others: "PerfFd") -> "Recording":
        """The newest whole records of an overwritten ring, oldest first. Nothing is consumed or paused."""
        return self._decode(self._snapshot_bytes(), others)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the kernel signals a wakeup or the task has ended. False after ``timeout`` seconds."""
        poller = select.poll()
        poller.register(self.fd.fileno(), select.POLLIN)
        return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))

    def mmap_aux(self, size: int, *, overwrite: bool = False) -> AuxArea:
        """Map the AUX area, of ``size`` bytes rounded up to a power of two of pages."""
        with self.fd._lock:
            self._live_area()
            if self.overwrite or (self._aux and not self._aux.closed):
                raise StateError("an AUX area needs a ring with overwrite=False that has none yet")
            self._aux = AuxArea(self, size, overwrite)
        return self._aux

    def close(self) -> None:
        """Unmap the ring and its AUX area. The descriptor stays open."""
        aux, self._aux = self._aux, None
        if aux:
            aux.close()
        super().close()

    def _snapshot_bytes(self) -> bytes:
        with self.fd._lock:
            area, scratch, out = self._live_area(overwrite=True), bytearray(self.size), bytearray(self.size)
            size = lib.pe_ring_snapshot(area, ffi.from_buffer(scratch), ffi.from_buffer(out)) if self.size else 0
        return bytes(memoryview(out)[:size])

    def _decode(self, data: bytes, others: "Iterable[PerfFd]") -> "Recording":
        from perfev.records.event import RecordedEvent
        from perfev.records.metadata import Metadata
        from perfev.records.recording import decode_recording

        events = tuple(RecordedEvent(fd.name, fd.attr, (fd.id(),)) for fd in (self.fd, *others))
        return decode_recording([data], events, Metadata(arch=os.uname().machine))
