"""Judging whether the events of a Sampler get large PEBS."""

from collections.abc import Iterator
from typing import TypedDict

from typing_extensions import Unpack

from perfev.abi.event import Encoding, EventLike
from perfev.events import traits
from perfev.host import Host
from perfev.live.plan.groups import Member, PlannedGroup
from perfev.live.plan.options import Flags, Names, SamplingOptions
from perfev.live.plan.plan import make_plan
from perfev.live.plan.sampling import DEFAULT_PRECISE_PERIOD
from perfev.pebs.machine import Answer, Machine
from perfev.pebs.rules import findings
from perfev.pebs.trial import Outcome, outcome_of
from perfev.pebs.verdict import Blocker, Verdict, split_by_certainty
from perfev.targets import THIS_PROCESS, Cpus, Targets, is_cpu_wide

NOT_PRECISE = Blocker("precise_ip", "none of these is a precise event of the CPU's own PMU, as cycles:pp is")
_REATTRIBUTE = "record with track=['switch'] and use pebs.reattribute()"
_AVOID_THE_BUFFER = "with a frequency or wakeup_events=1 no sample waits"


class Keywords(TypedDict, total=False):
    period: int | None
    frequency: int | None
    fields: Flags | None
    branches: Flags | None
    clock: int | str | None
    registers: Names | None
    stack_size: int | None
    overwrite: bool
    call_graph: str | None


def check(
    *events: EventLike, target: Targets | None = None, host: Host | None = None, **keywords: Unpack[Keywords]
) -> Verdict:
    """Whether ``Sampler(*events, target=target, **keywords)`` gets large PEBS, and if not, why.

    It judges what that Sampler would open. On this machine it opens the precise events for a moment, without starting
    them, to see what the kernel accepts.

    :param events: as for :class:`perfev.Sampler`.
    :param target: as for a Sampler. It decides whether pid and tid can be trusted.
    :param host: the machine to judge; by default this one.
    :param keywords: those of Sampler that end up in attrs: period, frequency, fields, branches, clock, registers,
        stack_size and overwrite.

    Example::

        print(pebs.check("cycles:pp", fields=["ip", "tid", "data_page_size"]))
    """
    host = host or Host()
    target = THIS_PROCESS if target is None else target
    machine, options = Machine(host), options_from(keywords)
    has_pebs = machine.has_pebs()
    groups = [group for group in make_plan(events, options, target, host).groups if _is_on(target, group)]
    outcomes = [outcome_of(group, host) for group in groups]
    members = [member for outcome in outcomes for member in outcome.group.members]
    precise = [member for member in members if member.attr.precise_ip and is_core_event(member.encoding, host)]

    is_certain: dict[Blocker, bool] = {}
    if not has_pebs.value:
        is_certain[Blocker("pmu", has_pebs.reason)] = has_pebs.value is False
    if not precise:
        is_certain[NOT_PRECISE] = True
    for member in precise:
        pmu = host.pmus.get(member.encoding.pmu or "")
        for finding in findings(member.attr, pmu, machine, options.period or DEFAULT_PRECISE_PERIOD):
            if finding.is_certain or has_pebs.value is not False:
                is_certain[Blocker(finding.field, finding.reason, member.event.name)] = finding.is_certain
    if not any(blocker.field in ("pmu", "precise_ip") and is_certain[blocker] for blocker in is_certain):
        is_certain |= dict.fromkeys(_refusals(outcomes), True)

    blockers, doubts = split_by_certainty(is_certain)
    attribution = attribution_of(machine, is_cpu_wide(target), blockers, doubts)
    attrs = tuple(member.attr for member in members)
    return Verdict(blockers, doubts, *attribution, attrs, tuple(_notes(members, precise, blockers)))


def options_from(keywords: Keywords) -> SamplingOptions:
    known = Keywords.__annotations__
    if unknown := [name for name in keywords if name not in known]:
        raise TypeError(f"{unknown[0]!r} has no bearing on large PEBS; the keywords are {', '.join(known)}")
    return SamplingOptions(**keywords)


def is_core_event(encoding: Encoding, host: Host) -> bool:
    pmu = host.pmus.get(encoding.pmu or "")
    return pmu.is_core if pmu else encoding.attr.type in traits.HARDWARE_TYPES


def _is_on(target: Targets, group: PlannedGroup) -> bool:
    """Whether the target has a CPU of that group's core type."""
    return not (isinstance(target, Cpus) and target.cpus) or bool(group.cpus_among(target.cpus))


def _refusals(outcomes: list[Outcome]) -> Iterator[Blocker]:
    for group, refusal in outcomes:
        if refusal:
            name = next(member.event.name for member in group.members if member.attr.precise_ip)
            yield Blocker("open", str(refusal.strerror), name)


def _notes(members: list[Member], precise: list[Member], blockers: tuple[Blocker, ...]) -> Iterator[str]:
    precise_names = dict.fromkeys(member.event.name for member in precise)
    others = dict.fromkeys(
        member.event.name
        for member in members
        if member.attr.sample_period
        and member.event.name not in precise_names
        and not traits.is_mem_loads_aux(member.encoding)
    )
    if precise and others:
        yield f"not sampled through PEBS, and no obstacle to it: {', '.join(others)}"
    blocked = {blocker.event for blocker in blockers}
    spoiled = [name for name in precise_names if name not in blocked]
    if blocked and None not in blocked and spoiled:
        yield f"a CPU has one buffer for all precise events, so this also costs it for {', '.join(spoiled)}"


def attribution_of(
    machine: Machine, is_on_cpus: bool | None, blockers: tuple[Blocker, ...], doubts: tuple[Blocker, ...]
) -> Answer:
    """Whether each sample gets the pid and tid of the task that caused it. A recording may not say ``is_on_cpus``."""
    if blockers:
        return Answer(True, "no sample waits in a buffer")
    if is_on_cpus is False:
        return Answer(True, "the buffer of a task's events is emptied when the task is switched out")
    answer = machine.flushes_cpu_wide_events()
    if answer.value:
        return answer
    if is_on_cpus is None:
        return Answer(None, f"nothing shows whether these events were CPU-wide, and {answer.reason}")
    advice = _REATTRIBUTE if machine.has_sound_pebs_times() else _AVOID_THE_BUFFER
    return Answer(None if doubts else answer.value, f"{answer.reason}; {advice}")
