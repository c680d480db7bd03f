"""The plot of counts over time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from perfev._util.text import did_you_mean, printable
from perfev.errors import EventError
from perfev.live.counting.count import Count
from perfev.live.counting.counts import Counts
from perfev.plot.figures import new_axes
from perfev.tables.arrays import Array

_MAX_PANELS = 24


def counts(
    intervals: Iterable[Counts], events: str | Sequence[str] | None = None, *, axes: Sequence[Any] | None = None
) -> list[Any]:
    """Plot each event's rate over time in a panel of its own, and return the Axes of the panels.

    An interval in which an event was not counted shows as a gap.

    :param intervals: what :meth:`Counters.intervals` gives, or a selection of it.
    :param events: the name or names to plot. By default it plots all events, of which there may be up to 24.
    :param axes: one matplotlib Axes for each event. By default it makes a new figure.

    Example::

        with perfev.Counters("task-clock", "minor-faults", target=perfev.Command(["make"])) as counters:
            panels = perfev.plot.counts(counters.intervals(0.1))
        panels[0].figure.savefig("counts.png")
    """
    readings = [intervals] if isinstance(intervals, Counts) else list(intervals)
    spans = [reading.span for reading in readings if isinstance(reading, Counts) and reading.span]
    if not spans or len(spans) < len(readings):
        raise EventError("plot.counts takes what Counters.intervals() gives, and at least one interval")
    if events is None:
        names = list(readings[0])
    elif isinstance(events, str):
        names = [events]
    else:
        names = list(events)
    for name in names:
        if name not in readings[0]:
            raise EventError(f"no event is named {name!r}.{did_you_mean(name, readings[0])}")
    if not 0 < len(names) <= _MAX_PANELS:
        raise EventError(f"a plot has room for 1 to {_MAX_PANELS} events, not {len(names):,}; choose with events=")
    panels = new_axes(len(names), 0.8 + 1.6 * len(names)) if axes is None else list(axes)
    if len(panels) != len(names):
        raise EventError(f"{len(names)} events need as many Axes, not {len(panels)}")
    starts, ends = np.array(spans).T
    for ax, name in zip(panels, names, strict=True):
        _draw_rates(ax, name, [reading[name] for reading in readings], starts, ends)
    panels[-1].set_xlabel("seconds")
    return panels


def _draw_rates(ax: Any, name: str, own: Sequence[Count], starts: Array, ends: Array) -> None:
    """One event's panel, from its count in each interval."""
    rates = np.array([count.value if count.counted else np.nan for count in own]) / (ends - starts)
    if own[0].unit == "ns":
        unit, rates = "CPUs", rates / 1e9
    else:
        unit = f"{own[0].unit or 'events'}/s"
    # Each interval is a rectangle whose outline returns to 0, so that intervals which the caller left out are gaps too.
    corner_times = np.column_stack([starts, starts, ends, ends])
    corner_rates = np.outer(rates, [0, 1, 1, 0])
    ax.fill_between(corner_times.ravel(), corner_rates.ravel(), linewidth=0, antialiased=False)

    title = printable(name)
    if own[0].user_only:
        title += ", user only"
    if any(count.counted and round(count.coverage, 3) < 1 and count.value != count.raw for count in own):
        title += ", scaled"
    if missed := sum(not count.counted for count in own):
        title += f", not counted in {missed:,} of {len(own):,} intervals"
    # Names and units come from users and from sysfs, so a "$" in them must not start a formula.
    ax.set_title(title, loc="left", size="medium", parse_math=False, usetex=False)
    ax.set_ylabel(printable(unit), parse_math=False, usetex=False)
    ax.set(xlim=(starts.min(), ends.max()), ylim=(0, None))
