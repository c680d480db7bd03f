"""A Sampler's rings, and which of them each event writes to."""

import errno
import sys
from collections.abc import Iterator
from typing import NamedTuple

from perfev._native import lib
from perfev.abi.attr import Attr
from perfev.abi.record_enums import RecordType
from perfev.errors import ResourceError, SystemCallError
from perfev.host import Host
from perfev.kernel.fd import PerfFd, perf_event_open
from perfev.kernel.ring import PAGE_SIZE, Ring, rounded_size
from perfev.kernel.sink import Sink, Trace, drain_tid
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import Opened, Site
from perfev.live.plan.groups import Purpose
from perfev.records.sideband import SidebandCodec

DEFAULT_RING_SIZE = 2 << 20
DEFAULT_AUX_SIZE = 4 << 20
_SIDEBAND_RING_SIZE = 256 << 10
_WATERMARK = 128 << 10
# For samples of 64 KiB each. Waking the drain thread costs the target an interrupt.
_LARGE_RING_SIZE = 8 << 20
_LARGE_WATERMARK = 512 << 10
_MOST_FOR_BURSTS, _TOTAL_FOR_BURSTS = 64 << 20, 256 << 20


class _Sizes(NamedTuple):
    ring: int
    aux: int
    sideband: int
    """Of a ring that gets no samples."""


class _Traced(NamedTuple):
    """An AUX area, in the ring of the first of the events that write to it."""

    ring: Ring
    site: Site
    writers: list[PerfFd]


class Rings:
    """One ring for each CPU, or for a lone thread, which all events there share.

    A PMU that traces has a ring and an AUX area of its own on each CPU, which all threads share.
    """

    def __init__(self, host: Host, *, overwrite: bool) -> None:
        self._host, self._overwrite = host, overwrite
        self._default_size, self._watermark = DEFAULT_RING_SIZE, _WATERMARK
        self._is_sideband_apart = False
        self.all: list[Ring] = []
        self.traced_task = -1
        """The task that AUXTRACE records name. perf needs one to find the code that a trace went through."""
        self._owners: list[PerfFd] = []
        self._ring_of: dict[PerfFd, Ring] = {}
        self._traced: dict[tuple[str, int], _Traced] = {}

    def expect_large_samples(self) -> None:
        """A short burst of those fills any ring, so the sideband gets rings of its own."""
        self._default_size, self._watermark = _LARGE_RING_SIZE, _LARGE_WATERMARK
        self._is_sideband_apart = True

    def expect_bursts(self) -> None:
        """Of large samples, from a process that cannot be made to wait until they are drained."""
        share = _TOTAL_FOR_BURSTS >> (len(self._host.online_cpus) - 1).bit_length()
        self._default_size = max(min(share, _MOST_FOR_BURSTS), _LARGE_RING_SIZE)

    def open(self, opened: list[Opened], ring_size: int | None, aux_size: int | None) -> None:
        """Sizes that were left to us shrink to fit the locked-memory budget."""
        sizes = _Sizes(
            rounded_size(ring_size or self._default_size),
            rounded_size(aux_size or DEFAULT_AUX_SIZE),
            _SIDEBAND_RING_SIZE,
        )
        while True:
            try:
                return self._map_all(opened, sizes)
            except ResourceError as error:
                halved = _Sizes(*(max(size // 2, PAGE_SIZE) for size in sizes))
                is_sideband_small = not ring_size and sizes.sideband < halved.ring
                smaller = _Sizes(
                    sizes.ring if ring_size else halved.ring,
                    sizes.aux if aux_size else halved.aux,
                    sizes.sideband if is_sideband_small else halved.sideband,
                )
                if error.errno not in (errno.EPERM, errno.ENOMEM) or smaller == sizes:
                    raise
                self.close()
                sizes = smaller

    @property
    def tracers(self) -> list[PerfFd]:
        """The events that write to AUX areas."""
        return [fd for traced in self._traced.values() for fd in traced.writers]

    def owner_for(self, fd: PerfFd) -> PerfFd:
        """The event whose ring that one is to write to."""
        owner: PerfFd = self._ring_of[fd].fd
        return owner

    def share(self, fd: PerfFd, other: PerfFd) -> None:
        """Make the ring of one event that of another, which was opened later."""
        self._ring_of[fd] = self._ring_of[other]

    def forget(self, fd: PerfFd) -> None:
        self._ring_of.pop(fd, None)

    def size_for(self, fd: PerfFd) -> int:
        return self._ring_of[fd].size

    def connect(self, opened: Opened) -> None:
        """Let a group write to its rings from now on."""
        for fd in opened.fds:
            try:
                if self.owner_for(fd) is not fd:
                    fd.set_output(self.owner_for(fd))
            except SystemCallError as error:
                # Before Linux 5.19, a thread's hardware events could not write to the ring of a software one.
                if error.errno != errno.EINVAL or opened.site.cpu != -1:
                    raise
                self._ring_of[fd] = self._map(fd, self._ring_of[fd].size)

    def drain_into(self, sink: Sink) -> None:
        """The rings that were mapped last have the sideband, which goes first where samples have no times."""
        traced_by_ring = {traced.ring: traced for traced in self._traced.values()}
        for ring in reversed(self.all):
            trace = None
            if ring._aux and not ring._aux.overwrite:
                traced = traced_by_ring[ring]
                trace = Trace(ring._aux, self.traced_task, traced.site.cpu, [fd.fileno() for fd in traced.writers])
            if not ring.overwrite:
                sink.add(ring, ring.fd.fileno(), trace)

    def snapshots(self) -> Iterator[bytes]:
        """The newest records of each ring and AUX area that is overwritten."""
        codec = SidebandCodec(Attr(), sys.byteorder)
        for index, (ring, site, _) in enumerate(self._traced.values()):
            assert ring._aux
            offset, data = ring._aux.snapshot()
            data += bytes(-len(data) % 8)
            fields = len(data), offset, lib.pe_aux_reference(), index, self.traced_task, site.cpu
            yield codec.build(RecordType.AUXTRACE, "QQQIii4x", *fields) + data
        for ring in self.all:
            if ring.overwrite:
                yield ring._snapshot_bytes()

    def close(self) -> None:
        for ring in self.all:
            ring.close()
        for owner in self._owners:
            owner.close()
        self.all, self._owners, self._ring_of, self._traced = [], [], {}, {}

    def _map_all(self, opened: list[Opened], sizes: _Sizes) -> None:
        shared: dict[tuple[int, bool, bool], Ring] = {}
        # The user's events come first, so that a ring is small only if none of them writes to it.
        for each in sorted(opened, key=lambda each: each.group.purpose is not Purpose.EVENTS):
            is_sideband = each.group.purpose is not Purpose.EVENTS
            size = sizes.sideband if is_sideband else sizes.ring
            for member, fd in zip(each.group.members, each.fds, strict=True):
                pmu = self._host.pmus.get(member.encoding.pmu) if member.encoding.pmu else None
                if pmu and pmu.has_aux:
                    self._ring_of[fd] = self._ring_for_trace(pmu.name, fd, each.site, sizes)
                    continue
                place = each.site.cpu, fd.attr.write_backward, is_sideband and self._is_sideband_apart
                if place not in shared:
                    shared[place] = self._map(self._open_owner(each.site, fd.attr, size), size)
                self._ring_of[fd] = shared[place]

    def _ring_for_trace(self, pmu: str, fd: PerfFd, site: Site, sizes: _Sizes) -> Ring:
        if (pmu, site.cpu) not in self._traced:
            ring = self._map(fd, sizes.ring)
            ring.mmap_aux(sizes.aux, overwrite=self._overwrite)
            self._traced[pmu, site.cpu] = _Traced(ring, site, [])
        self._traced[pmu, site.cpu].writers.append(fd)
        return self._traced[pmu, site.cpu].ring

    def _open_owner(self, site: Site, writer: Attr, size: int) -> PerfFd:
        """A CPU's ring belongs to a dummy on the drain thread, which outlives every task of the target."""
        tid = site.pid if site.cpu == -1 else drain_tid()
        # The kernel lets an event write to another's ring only if they have the same clock and direction.
        attr = DUMMY.replace(
            use_clockid=writer.use_clockid,
            clockid=writer.clockid,
            write_backward=writer.write_backward,
            wakeup_watermark=min(self._watermark, size // 4),
        )
        self._owners.append(perf_event_open(attr, tid or 0, site.cpu))
        self._owners[-1]._name = "a ring of the Sampler"
        return self._owners[-1]

    def _map(self, owner: PerfFd, size: int) -> Ring:
        self.all.append(owner.mmap(size, overwrite=owner.attr.write_backward))
        return self.all[-1]
