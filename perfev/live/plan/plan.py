"""The one function that decides what Counters and Sampler open, and what pebs.check judges."""

import errno
from collections.abc import Iterable
from typing import NamedTuple

from perfev.abi.event import Event, EventLike, Group
from perfev.errors import TargetError
from perfev.events.resolve import resolve_all
from perfev.host import Host
from perfev.live.plan import counting, rules, spe, top_down
from perfev.live.plan.groups import Member, PlannedGroup, Purpose, split_by_pmu
from perfev.live.plan.options import SamplingOptions
from perfev.targets import Targets, check_targets


class Plan(NamedTuple):
    events: tuple[Event, ...]
    """The user's events, in the order in which they were given."""
    groups: tuple[PlannedGroup, ...]
    warnings: tuple[str, ...]

    @property
    def members(self) -> list[Member]:
        return [member for group in self.groups if group.purpose is Purpose.EVENTS for member in group.members]


def make_plan(events: Iterable[EventLike], options: SamplingOptions | None, target: Targets, host: Host) -> Plan:
    """The groups to open for sampling with those options, or with None for counting.

    Where the kernel refuses one of them, fallbacks.py has the next group to try.
    """
    check_targets(target)
    if options is not None:
        from perfev.live.plan import drivers, python_frames, sampling, sideband, wall  # counting needs none of them

        events = drivers.with_ibs_once(events)
    asked = [Group(tuple(map(_on_online_pmus, group.events))) for group in resolve_all(events, host)]
    asked, warnings = spe.with_one_event(asked, host)
    if options and options.wall:
        asked, options = wall.for_wall_time(asked, options, target)
    user_events = tuple(event for group in asked for event in group.events)
    for event in user_events:
        rules.check(event, target, is_sampling=options is not None)
    rules.check_together(user_events)
    groups = [planned for group in asked for planned in split_by_pmu(group)]
    groups = top_down.with_slots_leaders(groups, host)

    if options is None:
        groups = counting.for_counting(groups, target, host)
    else:
        groups = sampling.for_sampling(groups, options, target, host)
        if options.call_graph == "python":
            groups, slowed = python_frames.within_limits(groups)
            groups = [python_frames.with_standby(group) for group in groups]
            warnings += slowed
        if options.wall:
            wall.check(groups)
        rules.check_fields(groups)
        groups += sideband.groups_for(groups, options, target)
    warnings += rules.warnings_about(groups, is_sampling=options is not None)
    return Plan(user_events, tuple(groups), tuple(warnings))


def _on_online_pmus(event: Event) -> Event:
    """A core type whose CPUs are all offline keeps its PMU in sysfs, and the kernel answers an open with ENOMEM."""
    online = tuple(encoding for encoding in event.encodings if encoding.shared or encoding.cpus != ())
    if not online:
        raise TargetError(errno.ENODEV, f"cannot open {event.name}: every CPU of {event.encodings[0].pmu} is offline")
    return event._with(encodings=online)
