"""The figures that follow from counts: CPUs used, instructions per cycle, miss rates, GHz, watts and rates."""

import functools
from collections.abc import Mapping, Sequence

from perfev.abi.attr import Attr
from perfev.abi.event import Event
from perfev.events import generic
from perfev.frontends.means import Derived, Mean
from perfev.host import Host
from perfev.metrics.shares import whole_of

_CLOCKS = "task-clock", "cpu-clock"


def derive(events: Sequence[Event], means: Mapping[str, Mean], seconds: float) -> dict[str, Derived]:
    """The figure of each event that has one, by the event's name. ``seconds`` is the elapsed time."""
    counted = []
    values: dict[object, dict[str, float]] = {}  # by what the counts cover, and then by generic name
    clock = None
    for event in events:
        mean = means.get(event.name)
        if mean is None or mean.value is None:
            continue
        kind = _generic_name(event)
        comparable = values.setdefault(_what_it_covers(event, mean), {})
        if mean.value:
            comparable[kind] = mean.value
        if clock is None and kind in _CLOCKS:
            clock = mean.value
        counted.append((event, kind, mean, mean.value, comparable))

    figures = {}
    for event, kind, mean, value, comparable in counted:
        whole = whole_of(kind)
        if kind in _CLOCKS and seconds:
            figures[event.name] = Derived(value / 1e9 / seconds, "CPUs used")
        elif kind == "instructions" and "cycles" in comparable:
            figures[event.name] = Derived(value / comparable["cycles"], "instructions per cycle")
        elif whole is not None and whole in comparable:
            figures[event.name] = Derived(100 * value / comparable[whole], f"% of {whole}")
        elif kind == "cycles" and clock and _covers_what_a_clock_does(event, mean):
            figures[event.name] = Derived(value / clock, "GHz")
        elif mean.unit == "Joules" and seconds:
            figures[event.name] = Derived(value / seconds, "W")
        elif clock and not mean.unit and not event.encodings[0].shared:
            figures[event.name] = Derived(value * 1e9 / clock, "/s")
    return figures


def _generic_name(event: Event) -> str:
    """The usual name of a generic event, however the user spelled or renamed it."""
    return generic.name_of(Attr(type=event.attrs[0].type, config=event.attrs[0].config))


def _what_it_covers(event: Event, mean: Mean) -> object:
    """Two counts make a ratio only if this is equal for both: user-mode instructions over all cycles are no IPC."""
    attr = event.attrs[0]
    pmus = tuple(encoding.pmu for encoding in event.encodings)
    return mean.user_only, attr.exclude_user, attr.exclude_host, attr.exclude_guest, attr.exclude_idle, pmus


def _covers_what_a_clock_does(event: Event, mean: Mean) -> bool:
    """The kernel's clocks run in both user and kernel mode, and on every type of core."""
    if mean.user_only or event.attrs[0].exclude_user:
        return False
    return len(event.encodings) >= _core_types()


@functools.cache
def _core_types() -> int:
    """It is cached because finding them reads a file of every PMU, which is too slow for each interval and CPU."""
    return len(Host().core_pmus)
