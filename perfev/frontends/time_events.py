"""perf's tool events: ``duration_time``, ``user_time`` and ``system_time``. No PMU counts them; the front end does."""

import resource
from collections.abc import Sequence
from typing import NamedTuple

from perfev.errors import EventError
from perfev.events import syntax
from perfev.events.resolve import resolve_all
from perfev.host import Host

DURATION, USER, SYSTEM = "duration_time", "user_time", "system_time"
KINDS = DURATION, USER, SYSTEM


class TimeEvent(NamedTuple):
    """``name`` is as the user wrote it, ``kind`` is one of KINDS, and ``position`` is its row among all events."""

    name: str
    kind: str
    position: int


class CpuTimes(NamedTuple):
    """Nanoseconds in user mode and in the kernel."""

    user: int
    system: int

    def since(self, earlier: "CpuTimes") -> "CpuTimes":
        return CpuTimes(self.user - earlier.user, self.system - earlier.system)


def resource_usage(*whose: int) -> CpuTimes:
    """The sum of what getrusage() gives for each of ``whose``, such as RUSAGE_SELF and RUSAGE_CHILDREN."""
    usages = [resource.getrusage(who) for who in whose]
    user = sum(round(usage.ru_utime * 1e6) for usage in usages)
    system = sum(round(usage.ru_stime * 1e6) for usage in usages)
    return CpuTimes(user * 1000, system * 1000)


def nanoseconds_of(event: TimeEvent, seconds: float, cpu_times: CpuTimes | None) -> int | None:
    """The event's value for a run that took ``seconds``, or None if its CPU times could not be read."""
    if event.kind == DURATION:
        return round(seconds * 1e9)
    if cpu_times is None:
        return None
    return cpu_times.user if event.kind == USER else cpu_times.system


def split_off(asked: Sequence[str], host: Host) -> tuple[list[str], list[TimeEvent]]:
    """The event strings without their time events, and those time events. As in perf, one may stand in a group."""
    others: list[str] = []
    found: list[TimeEvent] = []
    for item in (item for text in asked for item in syntax.parse(text)):
        members = item.members if isinstance(item, syntax.GroupText) else [item]
        kept: list[str] = []
        for member in members:
            kind = _kind_of(member)
            if kind is None:
                kept.append(member.written)
            elif any(event.name == member.written for event in found):
                raise EventError(f"{member.written} is given twice")
            else:
                position = _count_events([*others, *kept], host) + len(found)
                found.append(TimeEvent(member.written, kind, position))
        if kept and isinstance(item, syntax.GroupText):
            modifiers = f":{item.modifiers}" if item.modifiers else ""
            others.append("{" + ",".join(kept) + "}" + modifiers)
        else:
            others += kept
    return (others, found) if found else (list(asked), [])


def _kind_of(event: syntax.EventText) -> str | None:
    """perf ignores modifiers here, and itself prints "duration_time:u" for a user without privilege."""
    name, _, modifiers = event.head.partition(":")
    kind = syntax.key(name).replace("-", "_")
    if kind in KINDS and event.terms is None and set(modifiers) <= set("ukhHG"):
        return kind
    return None


def _count_events(texts: Sequence[str], host: Host) -> int:
    """A wildcard stands for several events, so the strings have to be resolved."""
    return sum(len(group.events) for group in resolve_all(texts, host)) if texts else 0
