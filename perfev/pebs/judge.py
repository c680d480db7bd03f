"""Judging the events of a Sampler, and changing them until they pass."""

import dataclasses
import errno
from collections.abc import Callable, Iterable
from typing import TypedDict

from typing_extensions import Unpack

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.event import Encoding, Event, EventLike, Group
from perfev.errors import EventError, UnsupportedError
from perfev.events import traits
from perfev.events.resolve import resolve_all
from perfev.host import Host, Pmu, tasks
from perfev.live.plan.sampling import DEFAULT_PRECISE_PERIOD, Flags, SamplingOptions, for_sampling
from perfev.pebs.machine import Answer, Machine, max_precise
from perfev.pebs.rules import Finding, findings
from perfev.pebs.verdict import Blocker, Verdict
from perfev.targets import Cgroup, Cpus, Target

_S = SampleType
_EXACT_IP = 2
_REATTRIBUTE = "record with track=['switch'] and use pebs.reattribute()"


class _Keywords(TypedDict, total=False):
    period: int | None
    frequency: int | None
    fields: Flags | None
    branches: Flags | None
    clock: int | str | None
    registers: str | Iterable[str] | None
    stack_size: int | None
    overwrite: bool


def check(
    *events: EventLike, target: Target | None = None, host: Host | None = None, **keywords: Unpack[_Keywords]
) -> Verdict:
    """Whether ``Sampler(*events, target=target, **keywords)`` gets large PEBS, and if not, why.

    The keywords are those of Sampler that end up in attrs: period, frequency, fields, branches, clock, registers,
    stack_size and overwrite.
    """
    if not (target is None or isinstance(target, Target)):
        raise TypeError(f"target is a Process, Thread, Command, Cpus or Cgroup, not {type(target).__name__}")
    host = host or Host()
    machine, options = Machine(host), _options(keywords)
    judged = [
        (event, encoding, _as_opened(event, encoding, host))
        for group in for_sampling(resolve_all(events, host), options, host)
        for event in group.events
        for encoding in event.encodings
        if _is_on(target, encoding)
    ]
    precise = [each for each in judged if each[1].attr.precise_ip and _is_core_event(each[1], host)]

    found: dict[Blocker, bool] = {}  # whether each is certain
    has_pebs = machine.has_pebs()
    if not has_pebs.value:
        found[Blocker("pmu", has_pebs.reason)] = has_pebs.value is False
    if not precise:
        found[Blocker("precise_ip", "none of these is a precise event of the CPU's own PMU, as cycles:pp is")] = True
    for event, encoding, attr in precise:
        for finding in findings(attr, _pmu(encoding, host), machine, options.period or DEFAULT_PRECISE_PERIOD):
            if finding.is_certain or has_pebs.value is not False:
                found[Blocker(finding.field, finding.reason, event.name)] = finding.is_certain
    blockers = tuple(blocker for blocker, is_certain in found.items() if is_certain)
    doubts = tuple(blocker for blocker, is_certain in found.items() if not is_certain)

    precise_names = list(dict.fromkeys(event.name for event, _, _ in precise))
    samplers = [event.name for event, e, attr in judged if attr.sample_period and not traits.is_mem_loads_aux(e)]
    notes = []
    if precise and (others := [name for name in dict.fromkeys(samplers) if name not in precise_names]):
        notes.append(f"not sampled through PEBS, and no obstacle to it: {', '.join(others)}")
    blocked = {blocker.event for blocker in blockers}
    if blocked and None not in blocked and (spoiled := [name for name in precise_names if name not in blocked]):
        notes.append(f"a CPU has one buffer for all precise events, so this also costs it for {', '.join(spoiled)}")
    safety = _attribution(machine, target, is_large=False if blockers else None if doubts else True)
    return Verdict(blockers, doubts, *safety, tuple(attr for _, _, attr in judged), tuple(notes))


def make_large(
    event: EventLike, host: Host | None = None, **keywords: Unpack[_Keywords]
) -> tuple[Event | Group, tuple[Blocker, ...]]:
    """The nearest event or group that gets large PEBS, and a :class:`Blocker` for each thing that had to change.

    The keywords are those of :func:`check`. They become part of the event, so give it to Sampler without them. What
    :func:`check` only doubts is given up too. A machine without PEBS is an :class:`UnsupportedError`.
    """
    host = host or Host()
    machine, options = Machine(host), _options(keywords)
    group, *more = resolve_all([event], host)
    if more:
        raise EventError(f"make_large takes one event or one {{group}}, not {len(more) + 1}")
    if (has_pebs := machine.has_pebs()).value is False:
        raise UnsupportedError(errno.EOPNOTSUPP, f"no form of {group.events[0].name} has large PEBS: {has_pebs.reason}")
    group, given_up = _with_a_precise_event(group, host)

    def repaired(event: Event, encoding: Encoding) -> Attr:
        period = options.period or DEFAULT_PRECISE_PERIOD
        while finding := _first_finding(event, encoding, machine, period):
            given_up.append(Blocker(finding.field, finding.reason, event.name))
            encoding = dataclasses.replace(encoding, attr=encoding.attr.replace(**finding.remedy))
        # Without any of these three, Sampler would add its default fields again.
        is_whole_list = encoding.attr.sample_type & (_S.IP | _S.TID | _S.TIME)
        return encoding.attr if is_whole_list else encoding.attr.replace(sample_type=encoding.attr.sample_type | _S.IP)

    events = [_changed(each, repaired) for each in for_sampling([group], options, host)[0].events]
    if any(blocker.field == "use_clockid" for blocker in given_up):  # the events of a Sampler share one clock
        events = [each.replace(use_clockid=False, clockid=0) for each in events]
    return events[0] if len(events) == 1 else Group(tuple(events)), tuple(dict.fromkeys(given_up))


def _options(keywords: _Keywords) -> SamplingOptions:
    known = _Keywords.__annotations__
    if unknown := [name for name in keywords if name not in known]:
        raise TypeError(f"{unknown[0]!r} has no bearing on large PEBS; the keywords are {', '.join(known)}")
    return SamplingOptions(**keywords)


def _pmu(encoding: Encoding, host: Host) -> Pmu | None:
    return host.pmus.get(encoding.pmu or "")


def _is_core_event(encoding: Encoding, host: Host) -> bool:
    pmu = _pmu(encoding, host)
    return pmu.is_core if pmu else encoding.attr.type in traits.HARDWARE_TYPES


def _is_on(target: Target | None, encoding: Encoding) -> bool:
    """Whether the target has a CPU of that core type."""
    if isinstance(target, Cpus) and target.cpus and encoding.cpus and not encoding.shared:
        return not set(target.cpus).isdisjoint(encoding.cpus)
    return True


def _as_opened(event: Event, encoding: Encoding, host: Host) -> Attr:
    """The attr after what a Sampler settles for: the precision that there is, and user mode without privilege."""
    attr, pmu = encoding.attr, _pmu(encoding, host)
    if event.max_precise and pmu and (highest := max_precise(pmu)) is not None:
        attr = attr.replace(precise_ip=min(attr.precise_ip, highest))
    may_fall_back = _is_core_event(encoding, host) and not (
        attr.exclude_kernel or attr.exclude_user or attr.exclude_hv or _S.PHYS_ADDR in attr.sample_type
    )
    if may_fall_back and (host.paranoid or 0) >= 2 and not tasks.capabilities() & {"CAP_PERFMON", "CAP_SYS_ADMIN"}:
        attr = traits.in_user_mode(attr)
    return attr


def _attribution(machine: Machine, target: Target | None, *, is_large: bool | None) -> Answer:
    if is_large is False:
        return Answer(True, "no sample waits in a buffer")
    if not isinstance(target, Cpus | Cgroup):
        return Answer(True, "the buffer of a task's events is emptied when the task is switched out")
    answer = machine.flushes_cpu_wide_events()
    return answer if answer.value else Answer(answer.value if is_large else None, f"{answer.reason}; {_REATTRIBUTE}")


def _first_finding(event: Event, encoding: Encoding, machine: Machine, period: int) -> Finding | None:
    host = machine.host
    if not (encoding.attr.precise_ip and _is_core_event(encoding, host)):
        return None
    return next(findings(_as_opened(event, encoding, host), _pmu(encoding, host), machine, period), None)


def _changed(event: Event, change: Callable[[Event, Encoding], Attr]) -> Event:
    encodings = tuple(dataclasses.replace(encoding, attr=change(event, encoding)) for encoding in event.encodings)
    return dataclasses.replace(event, encodings=encodings)


def _with_a_precise_event(group: Group, host: Host) -> tuple[Group, list[Blocker]]:
    """The group as it is if it has one, or else with its first hardware event made precise."""
    able = [
        event
        for event in group.events
        if _is_core_event(event.encodings[0], host) and not traits.is_mem_loads_aux(event.encodings[0])
    ]
    if not able:
        raise EventError(f"{group.events[0].name} is not an event of the CPU's own PMU, and only those have PEBS")
    if any(attr.precise_ip for event in able for attr in event.attrs):
        return group, []
    level = min([_EXACT_IP, *(max_precise(pmu) or _EXACT_IP for pmu in host.core_pmus)])
    events = tuple(event.replace(precise_ip=level) if event is able[0] else event for event in group.events)
    return Group(events), [Blocker("precise_ip", f"only a precise event uses PEBS, so it is now {level}", able[0].name)]
