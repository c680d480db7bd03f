"""The events that Regions and measure count."""

from collections.abc import Sequence

from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import EventType, Hardware
from perfev.abi.event import EventLike, Group
from perfev.errors import AccessError, UnsupportedError
from perfev.events.resolve import resolve_all
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.targets import Thread

_SOFTWARE_DEFAULTS = "task-clock", "page-faults"
_HARDWARE_DEFAULTS = "instructions", "cycles"
_CYCLES = Hardware.CPU_CYCLES, Hardware.REF_CPU_CYCLES, Hardware.BUS_CYCLES
_WITHOUT_PMU = 0xFFFF_FFFF  # on a hybrid CPU, the upper half of a generic event's config names the core type


def asked_or_default(events: Sequence[EventLike], host: Host) -> list[Group]:
    """Those events, or without any the default ones that open here."""
    if events:
        return resolve_all(events, host)
    hardware = [name for name in _HARDWARE_DEFAULTS if host.core_pmus and _opens(name, host)]
    return resolve_all([*_SOFTWARE_DEFAULTS, *hardware], host)


def for_quick_reads(groups: list[Group]) -> list[Group]:
    """The same events, with the lone software events in one group, which one system call reads.

    They never wait for a counter, so the group changes no count. A hardware event stays alone, as rdpmc needs it.
    """
    joining = [group.events[0] for group in groups if _can_join(group)]
    others = [group for group in groups if not _can_join(group)]
    return [Group(tuple(joining)), *others] if joining else others


def is_time(attr: Attr) -> bool:
    """Whether it counts nanoseconds or cycles, and so depends on the machine's speed."""
    return is_clock(attr) or (attr.type == EventType.HARDWARE and attr.config & _WITHOUT_PMU in _CYCLES)


def _can_join(group: Group) -> bool:
    attr, *more = group.attrs
    return not more and attr.type == EventType.SOFTWARE and not attr.pinned and not attr.exclusive


def _opens(name: str, host: Host) -> bool:
    try:
        Counters(name, target=Thread(), host=host).close()
    except (AccessError, UnsupportedError):
        return False
    return True
