"""What ``call_graph="python"`` asks of the events, and the twins that send a signal with each sample."""

import os
import time

from perfev.abi.attr import is_clock
from perfev.abi.enums import SampleType
from perfev.errors import EventError
from perfev.events import traits
from perfev.live.plan.groups import Member, PlannedGroup

MAX_FREQUENCY = 10_000
_LEAST_CLOCK_PERIOD = 10**9 // MAX_FREQUENCY
_SIGRETURN = {"x86_64": 15, "aarch64": 139}


def clock_for(asked: int | None) -> int:
    """A sample and its Python stack are matched by time, so the handler has to be able to read the clock."""
    if asked not in (None, time.CLOCK_MONOTONIC):
        raise EventError('call_graph="python" needs clock="monotonic", which is its default')
    return time.CLOCK_MONOTONIC


def within_limits(groups: list[PlannedGroup]) -> tuple[list[PlannedGroup], list[str]]:
    """The groups at rates that a signal handler can serve, and a warning for each rate that was changed."""
    limited, warnings = [], []
    for group in groups:
        members = [_within_limits(member) for member in group.members]
        limited.append(group.with_members(members))
        for asked, member in zip(group.members, members, strict=True):
            if member != asked:
                warnings.append(
                    f"{member.event.name} is sampled {MAX_FREQUENCY:,} times a second, "
                    "since that is the most at which Python frames are read"
                )
    return limited, warnings


def _within_limits(member: Member) -> Member:
    attr = member.attr
    if SampleType.READ in attr.sample_type:
        raise EventError(f'call_graph="python" cannot go with the field read, or with :S, as {member.event.name} has')
    if attr.freq and attr.sample_freq > MAX_FREQUENCY:
        return member._replace(attr=attr.replace(sample_freq=MAX_FREQUENCY))
    if not attr.freq and is_clock(attr) and 0 < attr.sample_period < _LEAST_CLOCK_PERIOD:
        return member._replace(attr=attr.replace(sample_period=_LEAST_CLOCK_PERIOD))
    return member


def with_standby(group: PlannedGroup) -> PlannedGroup:
    """Events that are counted one by one stay on, so that none is missed."""
    if any(traits.is_discrete(member.encoding) for member in group.members):
        return group
    return group.with_members(member._replace(stands_by=True) for member in group.members)


def twin_of(group: PlannedGroup, signal_data: int) -> PlannedGroup:
    members = []
    for member in group.members:
        attr = member.attr.replace(remove_on_exec=True)
        if member.is_unwound:
            attr = attr.replace(sigtrap=True, sig_data=signal_data)
        event = member.event._with(filter=_filter_for_twin(member))
        members.append(member._replace(attr=attr, event=event, stands_by=False))
    return group.with_members(members)


def _filter_for_twin(member: Member) -> str | None:
    """A handler returns by a system call. If that were sampled, the handler would be called again, for ever."""
    own = member.event.filter
    if not (member.event.tracepoint or "").startswith("raw_syscalls:"):
        return own
    # On its way out, that call has the number -1.
    others = f"id != {_SIGRETURN[os.uname().machine]} && id != -1"
    return f"({own}) && {others}" if own else others


def may_echo(member: Member) -> bool:
    """Whether the kernel's return from a handler may cause the event."""
    tracepoint = member.event.tracepoint or ""
    if tracepoint.startswith(("syscalls:", "raw_syscalls:")):
        return "sigreturn" in tracepoint
    is_in_kernel = traits.is_traced(member.encoding) and member.encoding.pmu != "uprobe"
    return is_in_kernel or not traits.needs_no_counter(member.encoding)
