"""Changing an event until it gets large PEBS."""

import errno

from typing_extensions import Unpack

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.event import Event, EventLike, Group
from perfev.errors import EventError, UnsupportedError
from perfev.events import traits
from perfev.events.resolve import resolve_all
from perfev.host import Host
from perfev.kernel.features import max_precise
from perfev.live.plan.groups import Member, PlannedGroup
from perfev.live.plan.options import SamplingOptions
from perfev.live.plan.plan import make_plan
from perfev.live.plan.sampling import BASIC_FIELDS, DEFAULT_PRECISE_PERIOD
from perfev.mem.events import aux_leader
from perfev.pebs.judge import Keywords, is_core_event, options_from
from perfev.pebs.machine import Machine
from perfev.pebs.rules import Finding, findings
from perfev.pebs.trial import outcome_of
from perfev.pebs.verdict import Blocker
from perfev.targets import THIS_PROCESS

_EXACT_IP = 2


def make_large(
    event: EventLike, host: Host | None = None, **keywords: Unpack[Keywords]
) -> tuple[Event | Group, tuple[Blocker, ...]]:
    """The nearest event or group that gets large PEBS, and a :class:`Blocker` for each thing that had to change.

    What :func:`check` only doubts is given up too. A machine without PEBS is an :class:`UnsupportedError`.

    :param event: one event, or one group.
    :param host: the machine that it is for; by default this one.
    :param keywords: those of :func:`check`. They become part of the event, so give it to Sampler without them.

    Example::

        event, given_up = pebs.make_large("cycles", fields=["ip", "tid", "callchain"])
        sampler = perfev.Sampler(event)
    """
    host = host or Host()
    machine, options = Machine(host), options_from(keywords)
    group, *more = resolve_all([event], host)
    if more:
        raise EventError(f"make_large takes one event or one {{group}}, not {len(more) + 1}")
    if (has_pebs := machine.has_pebs()).value is False:
        raise UnsupportedError(errno.EOPNOTSUPP, f"no form of {group.events[0].name} has large PEBS: {has_pebs.reason}")

    given_up: list[Blocker] = []
    group = _with_a_precise_event(group, host, given_up)
    group = _with_keywords_repaired(group, options, machine, given_up)
    while (changed := _less_refusable(group, host, given_up)) is not None:
        group = changed
    result = group.events[0] if len(group.events) == 1 else group
    return result, tuple(dict.fromkeys(given_up))


def _planned(group: Group, options: SamplingOptions, host: Host) -> tuple[PlannedGroup, ...]:
    return make_plan([group], options, THIS_PROCESS, host).groups


def _with_a_precise_event(group: Group, host: Host, given_up: list[Blocker]) -> Group:
    """The group as it is if it has one, or else with its first hardware event made precise."""
    able = [
        event
        for event in group.events
        if is_core_event(event.encodings[0], host)
        and not (traits.is_mem_loads_aux(event.encodings[0]) or traits.is_slots(event.encodings[0]))
    ]
    if not able:
        raise EventError(f"{group.events[0].name} is not an event of the CPU's own PMU, and only those have PEBS")
    if any(attr.precise_ip for event in able for attr in event.attrs):
        return group
    level = min([_EXACT_IP, *(max_precise(pmu, host) or _EXACT_IP for pmu in host.core_pmus)])
    given_up.append(Blocker("precise_ip", f"only a precise event uses PEBS, so it is now {level}", able[0].name))
    return Group(tuple(event.replace(precise_ip=level) if event is able[0] else event for event in group.events))


def _with_keywords_repaired(group: Group, options: SamplingOptions, machine: Machine, given_up: list[Blocker]) -> Group:
    """The group with the keywords in its attrs, less each setting that stands in the way."""
    period = options.period or DEFAULT_PRECISE_PERIOD
    attrs: dict[tuple[str, str | None], Attr] = {}
    for planned in _planned(group, options, machine.host):
        for position, member in enumerate(planned.members):
            attr = member.attr
            while finding := _first_finding(planned.with_attr(position, attr), member, machine, period):
                given_up.append(Blocker(finding.field, finding.reason, member.event.name))
                attr = attr.replace(**finding.remedy)
            if not attr.sample_type & BASIC_FIELDS:  # or Sampler would add its default fields again
                attr = attr.replace(sample_type=attr.sample_type | SampleType.IP)
            attrs[member.event.name, member.encoding.pmu] = attr

    events = []
    for event in group.events:
        encodings = [
            encoding._with(attr=attrs[event.name, encoding.pmu])
            for encoding in event.encodings
            if (event.name, encoding.pmu) in attrs
        ]
        events.append(event._with(encodings=tuple(encodings)))
    if any(blocker.field == "use_clockid" for blocker in given_up):  # the events of a Sampler share one clock
        events = [event.replace(use_clockid=False, clockid=0) for event in events]
    return Group(tuple(events))


def _first_finding(group: PlannedGroup, member: Member, machine: Machine, period: int) -> Finding | None:
    """The member is judged as it would be opened, which without privilege is in user mode."""
    host = machine.host
    for opened in outcome_of(group, host).group.members:
        if opened.event is member.event and opened.attr.precise_ip and is_core_event(member.encoding, host):
            return next(findings(opened.attr, host.pmus.get(member.encoding.pmu or ""), machine, period), None)
    return None


def _less_refusable(group: Group, host: Host, given_up: list[Blocker]) -> Group | None:
    """None if the kernel accepts the group. Otherwise it is changed in one way that may help, or the refusal raised."""
    outcomes = (outcome_of(planned, host) for planned in _planned(group, SamplingOptions(), host))
    refusal = next((outcome.refusal for outcome in outcomes if outcome.refusal), None)
    if refusal is None:
        return None
    precise = [event for event in group.events if any(attr.precise_ip for attr in event.attrs)]
    has_leader = any(traits.is_mem_loads_aux(encoding) for encoding in group.events[0].encodings)
    if refusal.errno == errno.ENODATA and not has_leader:
        given_up.append(Blocker("open", "mem-loads-aux now leads its group, as this CPU needs", precise[0].name))
        return Group((aux_leader(user_only=precise[0].attrs[0].exclude_kernel, host=host), *group.events))
    for event in precise:
        if any(attr.precise_ip > _EXACT_IP for attr in event.attrs):
            given_up.append(Blocker("precise_ip", "the kernel refuses level 3 for it, so it is now 2", event.name))
            return Group(tuple(each.replace(precise_ip=_EXACT_IP) if each is event else each for each in group.events))
    raise refusal
