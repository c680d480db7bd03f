"""What ``wall=True`` asks of the events."""

import time

from perfev.abi.attr import is_clock
from perfev.abi.enums import SampleType
from perfev.abi.event import Group
from perfev.errors import EventError
from perfev.live.plan.groups import PlannedGroup
from perfev.live.plan.options import UNWOUND_LIVE, SamplingOptions
from perfev.records.event import WALL_CLOCK
from perfev.targets import Targets, is_cpu_wide

_S = SampleType
# _native/wall.c writes samples with just these fields, and a call chain.
_FIELDS = _S.IDENTIFIER | _S.IP | _S.TID | _S.TIME | _S.CPU | _S.PERIOD
_FOR_STACKS = _S.CALLCHAIN | _S.REGS_USER | _S.STACK_USER


def for_wall_time(asked: list[Group], options: SamplingOptions, target: Targets) -> tuple[list[Group], SamplingOptions]:
    """The one clock under its new name, and the options that it is opened with."""
    events = [event for group in asked for event in group.events]
    if len(events) != 1 or not is_clock(events[0].attrs[0]):
        names = ", ".join(event.name for event in events)
        raise EventError(f"wall=True adds up time, so its one event is cpu-clock or task-clock, and not {names}")
    if options.call_graph not in UNWOUND_LIVE:
        raise EventError('wall=True needs call_graph="python" or "unwind", since it reads stacks as the program runs')
    if is_cpu_wide(target):
        raise EventError("wall=True follows threads, so its target is a Process, a Thread or a Command")
    if options.fields is not None:
        raise EventError("wall=True cannot go with fields=: a waiting thread has only ip, tid, time, cpu and period")
    clock = time.CLOCK_MONOTONIC if options.clock is None else options.clock
    return [Group((events[0]._with(name=WALL_CLOCK),))], options._replace(fields=_FIELDS, clock=clock)


def check(groups: list[PlannedGroup]) -> None:
    """An event's own terms beat the options."""
    member = groups[0].members[0]
    if not member.is_unwound or member.attr.sample_type != _FIELDS | _FOR_STACKS:
        raise EventError("wall=True cannot go with an event that has fields or a call graph of its own")
    if member.attr.clockid != time.CLOCK_MONOTONIC:
        raise EventError('wall=True needs clock="monotonic", which is its default')
