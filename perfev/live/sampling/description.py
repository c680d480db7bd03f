"""What a recording says about the events that a Sampler has opened."""

import contextlib
import dataclasses
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.errors import SystemCallError
from perfev.host import Host
from perfev.kernel.fd import PerfFd
from perfev.live.attach.opener import Opened
from perfev.live.plan import call_graphs, sideband
from perfev.live.plan.groups import Member, PlannedGroup
from perfev.records.event import RecordedEvent
from perfev.records.metadata import ClockReference, EventGroup, Metadata
from perfev.records.trace_format import TraceFormat, parse_trace_format


class OpenedMember(NamedTuple):
    member: Member
    fds: list[PerfFd]
    """Its descriptor at each site."""


class Description:
    """The sideband's dummies are no events of the recording. Their records pass for those of the first event."""

    def __init__(self, sampling: list[Opened], tracking: list[Opened], host: Host) -> None:
        self._host = host
        by_group: dict[PlannedGroup, list[Opened]] = {}
        for each in sampling:
            by_group.setdefault(each.group, []).append(each)
        self.members: list[OpenedMember] = []
        self._groups: list[EventGroup] = []
        for group, sites in by_group.items():
            if len(group.members) > 1:
                self._groups.append(EventGroup("{anon_group}", len(self.members), len(group.members)))
            for position, member in enumerate(group.members):
                self.members.append(OpenedMember(member, [each.fds[position] for each in sites]))

        dummies = {each.group: each.group.members[0].attr for each in tracking}.values()
        bits = {bit: True for bit in sideband.ALL_BITS if any(getattr(attr, bit) for attr in dummies)}
        self.tracking_attr: Attr | None = next(iter(dummies)).replace(**bits) if dummies else None
        """An attr with the trailer of the sideband records, and the bits of all that are asked for."""

        self._tracing_data: bytes | None = None
        formats = self._read_trace_formats()
        events: list[RecordedEvent] = []
        for member, fds in self.members:
            attr = call_graphs.as_stored(member, fds[0].attr)
            if member.event.probe:
                attr = attr.replace(config1=0)  # it points into this process
            if not events:
                attr = attr.replace(**bits)
                fds = fds + [each.fds[0] for each in tracking]
            ids = tuple(fd.id() for fd in fds)
            events.append(RecordedEvent(member.event.name, attr, ids, formats.get(member.event.name)))
        self.events = tuple(events)

    def metadata(self, clock: ClockReference | None) -> Metadata:
        from perfev.live.sampling.metadata import describe

        return dataclasses.replace(
            describe(self._host),
            event_names=tuple(event.name for event in self.events),
            groups=tuple(self._groups),
            clock=clock,
            tracing_data=self._tracing_data,
        )

    def _read_trace_formats(self) -> dict[str, TraceFormat]:
        """The format of each tracepoint, by the event's name."""
        members = [member for member, _ in self.members if member.attr.type == EventType.TRACEPOINT]
        if not members:
            return {}
        from perfev.perfdata import tracing_data

        formats = {}
        with contextlib.suppress(SystemCallError):  # an Attr can name a tracepoint by number with no tracefs at hand
            tracefs = self._host._tracefs
            has_unnamed = any(member.event.tracepoint is None for member in members)
            by_id = {tracefs.id(*name): ":".join(name) for name in tracefs.all()} if has_unnamed else {}
            for member in members:
                if full_name := member.event.tracepoint or by_id.get(member.attr.config):
                    system, _, name = full_name.partition(":")
                    formats[member.event.name] = parse_trace_format(system, tracefs.format(system, name))
            headers = tracefs.header("header_page"), tracefs.header("header_event")
            self._tracing_data = tracing_data.build(formats.values(), *headers)
        return formats
