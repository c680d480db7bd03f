"""Plots, with matplotlib from the ``plot`` extra. Each draws on the Axes that it is given, or on a new figure."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from perfev import mem
from perfev._util.extras import require
from perfev._util.text import did_you_mean, printable, size_text
from perfev.errors import EventError
from perfev.live.counting.counts import Counts
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

__all__ = ["addresses", "counts", "latency"]

_WIDTH = 8
_GRID = 2048  # samples that share one of this many cells in each direction would be drawn on top of each other
_MAX_REGIONS = 6
_MIN_GAP = 64 << 20
_MARGIN = 0.06
_PAGE_COLOURS = {0: "0.6", 4 << 10: "C0", 2 << 20: "C1", 1 << 30: "C2"}
_MAX_PANELS = 24


def addresses(recording: Recording | Samples, *, physical: bool = False, ax: Any = None) -> Any:
    """Data address against time, coloured by ``data_page_size`` where that was sampled. It gives the Axes.

    Addresses that are far apart, as heap and stack are, get bands of their own, each with its own scale.
    """
    everything, column = samples_of(recording, "a plot of addresses"), "phys_addr" if physical else "addr"
    for name in column, "time":
        if name not in everything:
            raise EventError(f"these samples have no {name}; add it to the Sampler's fields")
    is_known = everything.valid(column) & everything.valid("time") & (everything[column] != 0)
    if not is_known.any():
        raise EventError(f"none of the {len(everything):,} samples has an address in {column}; minor-faults gives one")
    places, times = everything[column][is_known], everything["time"][is_known]
    sizes = everything["data_page_size"][is_known] if "data_page_size" in everything else np.zeros_like(places)
    seconds = (times - times.min()) / 1e9
    heights, ticks, n_bands = _in_bands(places)
    cells = (seconds / (seconds.max() or 1) * _GRID).astype(np.int64) * (_GRID + 1)
    cells += (heights / n_bands * _GRID).astype(np.int64)

    ax = ax or _new_axes(1, 4.5)[0]
    distinct, totals = np.unique(sizes, return_counts=True)
    for number, (size, total) in enumerate(zip(distinct.tolist(), totals.tolist(), strict=True)):
        rows = np.flatnonzero(sizes == size)
        rows = rows[np.unique(cells[rows], return_index=True)[1]]
        ax.plot(
            seconds[rows],
            heights[rows],
            linestyle="",
            marker="o",
            markersize=2 if total > 500 else 4,
            markeredgewidth=0,
            color=_PAGE_COLOURS.get(size, f"C{3 + number % 7}"),
            label=f"{size_text(size) if size else 'unknown'}: {total:,}",
            rasterized=True,
        )
    for boundary in range(1, n_bands):
        ax.axhline(boundary, color="0.8", linewidth=0.8, linestyle="--")
    ax.set_yticks(list(ticks), [hex(address) for address in ticks.values()], family="monospace", size="small")
    left_out = f"; {len(everything) - len(places):,} without an address are left out" * (not is_known.all())
    ax.set(xlabel="seconds", ylabel=f"{'physical' if physical else 'virtual'} address", ylim=(0, n_bands))
    ax.set_title(f"{len(places):,} samples{left_out}")
    if "data_page_size" in everything:
        ax.legend(title="page size", loc="upper left", bbox_to_anchor=(1, 1), markerscale=2, frameon=False)
    return ax


def latency(recording: Recording | Samples, *, ax: Any = None) -> Any:
    """The latency at each memory level: the median, the 90th and 99th percentiles and the most. It gives the Axes."""
    everything = mem.latency_by_level(recording)
    table = everything[everything["timed"] > 0]
    if not len(table):
        raise EventError("no sample has a latency; sample mem.loads(), which has the weight field")
    ax = ax or _new_axes(1, 1.6 + 0.4 * len(table))[0]
    rows = np.arange(len(table))
    for name, colour in ("p99", "#c6dbef"), ("p90", "#6baed6"), ("median", "#08519c"):
        ax.barh(rows, table[name], height=0.6, color=colour, label=name)
    ax.plot(table["max"], rows, linestyle="", marker="|", markersize=12, color="black", label="max")
    ax.set_yticks(rows, [f"{row['op']}, {row['level']} ({row['timed']:,})" for row in table])
    ax.set(xscale="log", xlabel="latency in cycles", xlim=(1, None), ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    timed, total = int(table["timed"].sum()), int(everything["samples"].sum())
    ax.set_title(f"{timed:,} samples" + f"; {total - timed:,} without a latency are left out" * (timed < total))
    handles, labels = ax.get_legend_handles_labels()
    ax.legend(handles[::-1], labels[::-1], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def counts(
    intervals: Iterable[Counts], events: str | Sequence[str] | None = None, *, axes: Sequence[Any] | None = None
) -> list[Any]:
    """Each event's rate over time, from :meth:`Counters.intervals`. It gives the Axes, one for each event.

    An interval in which an event was not counted is a gap.
    """
    readings = [intervals] if isinstance(intervals, Counts) else list(intervals)
    spans = [reading.span for reading in readings if isinstance(reading, Counts) and reading.span]
    if not spans or len(spans) < len(readings):
        raise EventError("plot.counts takes what Counters.intervals() gives, and at least one interval")
    names = list(readings[0]) if events is None else [events] if isinstance(events, str) else list(events)
    for name in names:
        if name not in readings[0]:
            raise EventError(f"no event is named {name!r}.{did_you_mean(name, readings[0])}")
    if not 0 < len(names) <= _MAX_PANELS:
        raise EventError(f"a plot has room for 1 to {_MAX_PANELS} events, not {len(names):,}; choose with events=")
    panels = _new_axes(len(names), 0.8 + 1.6 * len(names)) if axes is None else list(axes)
    if len(panels) != len(names):
        raise EventError(f"{len(names)} events need as many Axes, not {len(panels)}")
    starts, ends = np.array(spans).T
    for ax, name in zip(panels, names, strict=True):
        own = [reading[name] for reading in readings]
        rates = np.array([count.value if count.counted else np.nan for count in own]) / (ends - starts)
        unit, rates = ("CPUs", rates / 1e9) if own[0].unit == "ns" else (f"{own[0].unit or 'events'}/s", rates)
        # The outline returns to 0 after each interval, so that those which the caller left out are gaps too.
        corners = np.column_stack([starts, starts, ends, ends]), np.outer(rates, [0, 1, 1, 0])
        ax.fill_between(corners[0].ravel(), corners[1].ravel(), linewidth=0, antialiased=False)
        missed = sum(not count.counted for count in own)
        notes = {
            "user only": own[0].user_only,
            "scaled": any(count._is_scaled for count in own),
            f"not counted in {missed:,} of {len(own):,} intervals": missed,
        }
        title = ", ".join([printable(name), *(note for note, applies in notes.items() if applies)])
        ax.set_title(title, loc="left", size="medium", parse_math=False, usetex=False)
        ax.set_ylabel(printable(unit), parse_math=False, usetex=False)
        ax.set(xlim=(starts.min(), ends.max()), ylim=(0, None))
    panels[-1].set_xlabel("seconds")
    return panels


def _new_axes(rows: int, height: float) -> list[Any]:
    pyplot = require("matplotlib.pyplot", "plot", "perfev.plot")
    _, axes = pyplot.subplots(rows, sharex=True, squeeze=False, figsize=(_WIDTH, height), layout="constrained")
    return list(axes[:, 0])


def _in_bands(places: Array) -> tuple[Array, dict[float, int], int]:
    """A height for each address, the address at some heights, and the number of bands, which are each 1 high.

    Differences are taken in integers, because a float cannot tell neighbouring kernel addresses apart.
    """
    ordered = np.unique(places)
    gaps = np.diff(ordered)
    widest = np.argsort(gaps)[::-1][: _MAX_REGIONS - 1]
    # A gap is cut out if it is wider than all the smaller ones together, which would otherwise be squeezed flat.
    rest, n_cuts = int(ordered[-1] - ordered[0]), 0
    for number, gap in enumerate(gaps[widest].tolist(), 1):
        rest -= gap
        n_cuts = number if gap >= max(_MIN_GAP, rest) else n_cuts
    cuts = np.sort(widest[:n_cuts])
    lows, highs = ordered[np.r_[0, cuts + 1]], ordered[np.r_[cuts, -1]]

    def height(of: Array) -> Array:
        band = np.searchsorted(lows, of, side="right") - 1
        extent = (highs - lows)[band]
        inside = np.where(extent > 0, (of - lows[band]) / np.maximum(extent, 1), 0.5)
        margin = _MARGIN * max(len(lows) / 2, 1)
        result: Array = band + margin + (1 - 2 * margin) * inside
        return result

    steps = max(4 // len(lows), 1)
    bands = zip(lows.tolist(), highs.tolist(), strict=True)
    marked = [low + (high - low) * step // steps for low, high in bands for step in range(steps + 1)]
    return height(places), dict(zip(height(np.array(marked, np.uint64)).tolist(), marked, strict=True)), len(lows)
