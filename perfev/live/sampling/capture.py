"""The engine of a Sampler: events, rings and a sink, and the count of what did not arrive."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from perfev._util.lazy import cached_property
from perfev._util.text import size_text
from perfev.abi.attr import Attr, is_software
from perfev.abi.enums import EventType, ReadFormat, SampleType, Software
from perfev.abi.event import Group
from perfev.errors import NotCountedError, SystemCallError, warn
from perfev.host import Host
from perfev.kernel.clock import clock_reference
from perfev.kernel.fd import PerfFd
from perfev.kernel.sink import Sink, SinkStatus
from perfev.live.attach.attachment import Deployment
from perfev.live.attach.opener import dummy_unit
from perfev.live.plan.groups import Member, Unit, units_of
from perfev.live.plan.sideband import sideband_attr, tracking_bits
from perfev.live.sampling.rings import Rings
from perfev.live.sampling.synthesis import starting_state
from perfev.live.session import Engine
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import EventGroup, Metadata
from perfev.records.trace_format import TraceFormat, parse_trace_format
from perfev.targets import Path, Target

if TYPE_CHECKING:
    from perfev.live.sampling.output import OutputFile

_NEEDS_A_MAPPED_PAGE = SampleType.PHYS_ADDR | SampleType.DATA_PAGE_SIZE


class Capture(Engine):
    """Its caller holds ``lock``."""

    events: tuple[RecordedEvent, ...]

    def __init__(self, target: Target, host: Host, max_bytes: int, *, overwrite: bool) -> None:
        super().__init__("Sampler", Deployment(target, host, for_rings=True))
        self.max_bytes, self.overwrite = max_bytes, overwrite
        self.rings = Rings(host, overwrite=overwrite)
        self.held: list[Any] = []
        """Buffers of records that have left the sink."""
        self.final_snapshot: list[bytes] = []
        self.output: OutputFile | None = None
        self._sink: Sink | None = None
        self._sideband: Unit | None = None
        self._status, self._loss = SinkStatus(), Loss()
        self._has_warned_of_max_bytes = False

    def open(
        self, groups: list[Group], track: str | Iterable[str] | None, ring_size: int | None, aux_size: int | None
    ) -> None:
        deployment = self.deployment
        self._units = units = units_of(groups, deployment.target, sampling=True)
        self.members = [member for unit in units for member in unit.members]
        for member in self.members:
            self._prepare(member)
        first = self.members[0].attr
        if bits := tracking_bits(track, [member.attr for member in self.members]):
            self._sideband = dummy_unit("the sideband records", sideband_attr(bits, first))

        self._clockid = first.clockid if first.use_clockid else None
        self._clock = clock_reference(self._clockid)
        self._sink = Sink(self.max_bytes)  # first, so that the drain thread inherits no event of ours
        deployment.open([*units, self._sideband] if self._sideband else units)
        self.rings.open(deployment.opened, ring_size, aux_size)
        self._sampling = [each for each in deployment.opened if each.unit is not self._sideband]
        self._tracking = [each for each in deployment.opened if each.unit is self._sideband]
        self._sample_switches, self._sideband_switches = (
            self.rings.switches(self._sampling),
            self.rings.switches(self._tracking),
        )
        for placed in self.rings.placed:
            if not placed.ring.overwrite:
                self._sink.add(*placed)
        self._describe_events()
        self.is_loss_exact = all(ReadFormat.LOST in attr.read_format for attr in self.attrs)
        self._buffered = [fd for each in self._sampling for fd in each.fds if fd.attr.precise_ip]

    def write_to(self, path: Path) -> None:
        from perfev.live.sampling.output import OutputFile

        assert self._sink
        self.output = OutputFile(path, self.events, self.metadata)
        self.output.connect(self._sink)

    def start(self) -> None:
        self.check_open()
        if self.is_running:
            return
        assert self._sink
        # The sideband goes first, so that no change falls between it and the description of the present.
        now = clock_reference(self._clockid) if self.has_started else None
        self._sideband_switches.on.throw()
        if self._sideband:
            with_kernel = not all(member.attr.exclude_kernel for member in self.members)
            tracking = self._sideband.members[0].attr
            self._sink.append(
                starting_state(self.deployment, tracking, with_kernel=with_kernel, time=now.sample_time if now else 0)
            )
        if self.has_started and self.deployment.launcher:
            for fd in self.rings.aux_fds:
                fd.enable()
        self.is_running = self.has_started = True
        self._empty_hardware_buffers()  # what an event that is always on took while stopped now goes nowhere
        self._sample_switches.on.throw()
        self.deployment.begin()
        if self.output:
            self.output.is_worth_keeping = True

    def stop(self) -> None:
        if self.is_running:
            self._empty_hardware_buffers()
            self._sample_switches.off.throw()
            self._sideband_switches.off.throw()
            self.is_running = False
        self.flush()

    def flush(self) -> None:
        if self._sink and not (self.is_closed or self._sink.closed):
            if self.is_running:
                self._empty_hardware_buffers()
            self._status = self._sink.flush()

    def collect(self, *, frees_room: bool) -> None:
        """Move all that has arrived to ``held``."""
        if self._sink and not (self.is_closed or self._sink.closed):
            self.flush()
            self._sink.take(self.held, frees_room=frees_room)

    def snapshot(self) -> list[bytes]:
        if self.is_closed:
            return self.final_snapshot
        paused = self.rings.aux_fds if self.is_running else []
        for fd in paused:
            fd.disable()
        try:
            return list(self.rings.snapshots())
        finally:
            for fd in paused:
                fd.enable()

    def loss(self) -> Loss:
        """The total as of the last flush. Without PERF_FORMAT_LOST, it is what LOST records have said."""
        if not self.is_closed:
            status, exact = self._status, self.is_loss_exact
            in_rings = [
                sum(_lost(fd) for each in part for fd in each.fds) if exact else 0
                for part in (self._sampling, self._tracking)
            ]
            samples = status.dropped_samples + (in_rings[0] if exact else status.announced_lost)
            self._loss = Loss(samples, status.dropped_sideband + in_rings[1], status.dropped_aux_bytes, exact)
        return self._loss

    @property
    def signs_of_loss(self) -> int:
        """Grows with each loss but the last, and is much cheaper to get than :meth:`loss`."""
        return self._status.dropped + self._status.announced_lost

    def warn_of_max_bytes(self) -> None:
        if self._status.dropped and not self.output and not self._has_warned_of_max_bytes:
            self._has_warned_of_max_bytes = True
            warn(
                f"the recording has reached max_bytes, {size_text(self.max_bytes)}; the rest counts as lost. "
                "Raise max_bytes, stream to a file with output=, or take batches() as they come"
            )

    @cached_property
    def metadata(self) -> Metadata:
        from perfev.live.sampling.metadata import describe

        groups, first = [], 0
        for unit in self._units:
            size = sum(member in self._descriptors for member in unit.members)
            groups += [EventGroup("{anon_group}", first, size)] if size > 1 else []
            first += size
        return dataclasses.replace(
            describe(self.deployment.host),
            event_names=tuple(event.name for event in self.events),
            groups=tuple(groups),
            clock=self._clock,
            tracing_data=self._tracing_data,
        )

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return tuple(fds[0].attr for fds in self._descriptors.values())

    def _prepare(self, member: Member) -> None:
        attr, pmu = member.attr, self.deployment.host.pmus.get(member.encoding.pmu) if member.encoding.pmu else None
        if is_software(attr, Software.PAGE_FAULTS) and attr.sample_type & _NEEDS_A_MAPPED_PAGE:
            warn(
                f"{member.event.name} fires before the page is mapped, so phys_addr and data_page_size are unknown "
                "for a first touch; minor-faults fires afterwards, and has them"
            )
        if pmu and pmu.has_aux:  # it is the AUX area that is overwritten, and its records need to say whose they are
            member.attr = attr.replace(
                write_backward=False, sample_type=attr.sample_type | SampleType.TID | SampleType.CPU
            )

    def _describe_events(self) -> None:
        found: dict[Member, list[PerfFd]] = {member: [] for member in self.members}
        for each in self._sampling:
            for member, fd in zip(each.unit.members, each.fds, strict=True):
                found[member].append(fd)
        self._descriptors = {member: fds for member, fds in found.items() if fds}
        formats = self._trace_formats()
        events: list[RecordedEvent] = []
        for member, fds in self._descriptors.items():
            attr = fds[0].attr.replace(config1=0) if member.event.probe else fds[0].attr
            if not events and self._sideband:  # the sideband records pass for the first event's
                tracking = self._sideband.members[0].attr.to_dict()
                attr = attr.replace(
                    **{name: True for name, value in tracking.items() if value is True and "exclude" not in name}
                )
                fds = fds + [each.fds[0] for each in self._tracking]
            events.append(RecordedEvent(member.event.name, attr, tuple(fd.id() for fd in fds), formats.get(member)))
        self.events = tuple(events)

    def _trace_formats(self) -> dict[Member, TraceFormat]:
        self._tracing_data = None
        members = [member for member in self.members if member.attr.type == EventType.TRACEPOINT]
        if not members:
            return {}
        from perfev.perfdata import tracing_data

        formats = {}
        with contextlib.suppress(SystemCallError):  # an Attr can name a tracepoint by number with no tracefs at hand
            tracefs = self.deployment.host._tracefs
            unnamed = any(member.event.tracepoint is None for member in members)
            by_id = {tracefs.id(*name): ":".join(name) for name in tracefs.all()} if unnamed else {}
            for member in members:
                if full_name := member.event.tracepoint or by_id.get(member.attr.config):
                    system, _, name = full_name.partition(":")
                    formats[member] = parse_trace_format(system, tracefs.format(system, name))
            self._tracing_data = tracing_data.build(
                formats.values(), tracefs.header("header_page"), tracefs.header("header_event")
            )
        return formats

    def _empty_hardware_buffers(self) -> None:
        """Reading a precise event makes the kernel move its PEBS buffer to the ring."""
        for fd in self._buffered:
            with contextlib.suppress(NotCountedError):
                fd.read()

    def _finish(self) -> None:
        self.stop()
        if not self.output:
            self.collect(frees_room=False)
        self.final_snapshot = self.snapshot() if self.overwrite else []
        loss = self.loss()
        if self._sink and self.output and self.output.is_worth_keeping:
            self._sink.close()
            self.output.finish(self._status, loss, has_aux=bool(self.rings.aux_fds))
        self.deployment.check_probes()
        self.warn_of_max_bytes()

    def _release(self) -> None:
        if self._sink:
            self._sink.close()
        with contextlib.ExitStack() as resources:
            resources.callback(super()._release)
            resources.callback(self.rings.close)
            if self.output:
                self.output.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        if self.output:
            self.output.close_in_child()


def _lost(fd: PerfFd) -> int:
    try:
        reading = fd.read()
    except NotCountedError:
        warn(f"{fd.name} is pinned and lost its counter, so it has stopped sampling")
        return 0
    id_ = fd.id() if reading.members else None
    return next((member for member in reading.members if member.id == id_), reading).lost or 0
