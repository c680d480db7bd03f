"""A Sampler's rings, and the switches that connect its events to them."""

import errno
import sys
from collections.abc import Iterator
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import RecordType
from perfev.errors import ResourceError, SystemCallError
from perfev.host import Host
from perfev.kernel.fd import PerfFd, perf_event_open
from perfev.kernel.ring import PAGE_SIZE, Ring, rounded_size
from perfev.kernel.sink import drain_tid
from perfev.kernel.switch import Switch
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import Opened
from perfev.records.sideband import SidebandCodec

DEFAULT_RING_SIZE = 2 << 20
DEFAULT_AUX_SIZE = 4 << 20
_WATERMARK = 128 << 10
_SIDEBAND_RING_SIZE = 256 << 10  # where the samples are in a ring that is overwritten


class Placed(NamedTuple):
    ring: Ring
    tid: int
    cpu: int


class Switches(NamedTuple):
    on: Switch
    off: Switch


class Rings:
    """One ring for each CPU, or for a lone thread, which all events there share. An AUX event has its own."""

    def __init__(self, host: Host, *, overwrite: bool) -> None:
        self._host, self._overwrite = host, overwrite
        self.placed: list[Placed] = []
        self._owners: list[PerfFd] = []
        self._shared: dict[tuple[int, bool], Ring] = {}
        self._own: set[PerfFd] = set()

    def open(self, opened: list[Opened], ring_size: int | None, aux_size: int | None) -> None:
        """Sizes that were left to us shrink to fit the locked-memory budget."""
        sizes = [rounded_size(ring_size or DEFAULT_RING_SIZE), rounded_size(aux_size or DEFAULT_AUX_SIZE)]
        while True:
            try:
                return self._map_all(opened, *sizes)
            except ResourceError as error:
                smaller = [
                    size if given else max(size // 2, PAGE_SIZE)
                    for size, given in zip(sizes, (ring_size, aux_size), strict=True)
                ]
                if error.errno not in (errno.EPERM, errno.ENOMEM) or smaller == sizes:
                    raise
                self.close()
                sizes = smaller

    def switches(self, opened: list[Opened]) -> Switches:
        """An event that is always on is started by giving it a ring: without one, it writes and loses nothing."""
        on, off = [], []
        for each in opened:
            if each.site.is_always_on and not self._own.intersection(each.fds):
                on += [(fd, "SET_OUTPUT", self._ring_for(each, fd).fd.fileno()) for fd in each.fds]
                off += [(fd, "SET_OUTPUT", -1) for fd in each.fds]
            else:
                for fd in each.fds:
                    self._connect(each, fd)
                on += [] if each.site.from_exec else [(each.fds[0], "ENABLE", 0)]
                off += [(each.fds[0], "DISABLE", 0)]
                if each.site.inherit and not each.site.from_exec:
                    each.fds[0].disable()
        return Switches(Switch(on), Switch(off))

    def snapshots(self) -> Iterator[bytes]:
        """The newest records of each ring and AUX area that is overwritten."""
        codec = SidebandCodec(Attr(), sys.byteorder)
        areas = [placed for placed in self.placed if placed.ring._aux and placed.ring._aux.overwrite]
        for index, (ring, tid, cpu) in enumerate(areas):
            assert ring._aux
            offset, data = ring._aux.snapshot()
            data += bytes(-len(data) % 8)
            yield codec.build(RecordType.AUXTRACE, "QQQIii4x", len(data), offset, 0, index, tid, cpu) + data
        yield from (placed.ring._snapshot_bytes() for placed in self.placed if placed.ring.overwrite)

    @property
    def aux_fds(self) -> list[PerfFd]:
        return [placed.ring.fd for placed in self.placed if placed.ring._aux]

    def close(self) -> None:
        for placed in self.placed:
            placed.ring.close()
        for owner in self._owners:
            owner.close()
        self.placed, self._owners, self._shared, self._own = [], [], {}, set()

    def _map_all(self, opened: list[Opened], ring_size: int, aux_size: int) -> None:
        self._ring_size = ring_size
        for each in opened:
            for member, fd in zip(each.unit.members, each.fds, strict=True):
                pmu = self._host.pmus.get(member.encoding.pmu) if member.encoding.pmu else None
                if pmu and pmu.has_aux:
                    self._map_own(each, fd).mmap_aux(aux_size, overwrite=self._overwrite)
                elif (place := (each.site.cpu, fd.attr.write_backward)) not in self._shared:
                    is_sideband_only = self._overwrite and not fd.attr.write_backward
                    self._shared[place] = self._map_shared(
                        each, fd.attr, _SIDEBAND_RING_SIZE if is_sideband_only else ring_size
                    )

    def _map_shared(self, opened: Opened, writer: Attr, size: int) -> Ring:
        """The owner is a dummy on the drain thread, which outlives every task of the target."""
        tid, cpu = (opened.site.pid, -1) if opened.site.cpu == -1 else (drain_tid() or 0, opened.site.cpu)
        alike = {name: getattr(writer, name) for name in ("use_clockid", "clockid", "write_backward")}
        self._owners.append(
            perf_event_open(DUMMY.replace(**alike, wakeup_watermark=min(_WATERMARK, size // 4)), tid, cpu)
        )
        self._owners[-1]._name = "a ring of the Sampler"
        self.placed.append(Placed(self._owners[-1].mmap(size, overwrite=writer.write_backward), -1, cpu))
        return self.placed[-1].ring

    def _map_own(self, opened: Opened, fd: PerfFd) -> Ring:
        ring = fd.mmap(self._ring_size, overwrite=fd.attr.write_backward)
        self.placed.append(Placed(ring, opened.site.origin or -1, opened.site.cpu))
        self._own.add(fd)
        return ring

    def _ring_for(self, opened: Opened, fd: PerfFd) -> Ring:
        return self._shared[opened.site.cpu, fd.attr.write_backward]

    def _connect(self, opened: Opened, fd: PerfFd) -> None:
        if fd in self._own:
            return
        try:
            fd.set_output(self._ring_for(opened, fd).fd)
        except SystemCallError as error:
            # Before Linux 5.19, a thread's hardware events could not write to the ring of a software one.
            if error.errno != errno.EINVAL or opened.site.cpu != -1:
                raise
            self._map_own(opened, fd)
