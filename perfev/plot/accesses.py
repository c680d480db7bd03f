"""Plots of memory accesses: their addresses, and their latencies."""

from typing import Any, NamedTuple

import numpy as np

from perfev import mem
from perfev._util.text import size_text
from perfev.errors import EventError
from perfev.plot.figures import new_axes
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

# A plot of addresses is divided into this many cells each way. One point is drawn for each cell that has samples,
# because more would lie on top of each other and only take time.
_GRID = 2048
_MAX_BANDS = 6
_MIN_GAP_BETWEEN_BANDS = 64 << 20
_BAND_MARGIN = 0.06
_PAGE_COLOURS = {0: "0.6", 4 << 10: "C0", 2 << 20: "C1", 1 << 30: "C2"}


def addresses(recording: Recording | Samples, *, physical: bool = False, ax: Any = None) -> Any:
    """Plot each sample's data address against its time, and return the Axes.

    Points are coloured by ``data_page_size`` if that was sampled. Addresses that are far apart, as the heap and
    the stack are, get bands of their own, each with its own scale.

    :param recording: a recording, or some of its samples, with the fields ``time`` and ``addr``.
    :param physical: plot ``phys_addr`` in place of ``addr``.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    Example::

        with perfev.Sampler("minor-faults", fields=["time", "addr"]) as sampler:
            work()
        perfev.plot.addresses(sampler.recording).figure.savefig("addresses.png")
    """
    samples = samples_of(recording, "a plot of addresses")
    column = "phys_addr" if physical else "addr"
    for name in column, "time":
        if name not in samples:
            raise EventError(f"these samples have no {name}; add it to the Sampler's fields")
    is_known = samples.valid(column) & samples.valid("time") & (samples[column] != 0)
    if not is_known.any():
        raise EventError(f"none of the {len(samples):,} samples has an address in {column}; minor-faults gives one")
    places, times = samples[column][is_known], samples["time"][is_known]
    sizes = samples["data_page_size"][is_known] if "data_page_size" in samples else np.zeros_like(places)
    seconds = (times - times.min()) / 1e9
    bands = _Bands.around(places)
    heights = bands.heights(places)
    cells = (seconds / (seconds.max() or 1) * _GRID).astype(np.int64) * (_GRID + 1)
    cells += (heights / bands.number * _GRID).astype(np.int64)

    ax = ax or new_axes(1, 4.5)[0]
    distinct, totals = np.unique(sizes, return_counts=True)
    for number, (size, total) in enumerate(zip(distinct.tolist(), totals.tolist(), strict=True)):
        rows = np.flatnonzero(sizes == size)
        _, first_in_each_cell = np.unique(cells[rows], return_index=True)
        rows = rows[first_in_each_cell]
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
    for boundary in range(1, bands.number):
        ax.axhline(boundary, color="0.8", linewidth=0.8, linestyle="--")
    ticks = bands.ticks()
    ax.set_yticks(list(ticks), [hex(address) for address in ticks.values()], family="monospace", size="small")
    ax.set(xlabel="seconds", ylabel="physical address" if physical else "virtual address", ylim=(0, bands.number))
    title = f"{len(places):,} samples"
    if len(places) < len(samples):
        title += f"; {len(samples) - len(places):,} without an address are left out"
    ax.set_title(title)
    if "data_page_size" in samples:
        ax.legend(title="page size", loc="upper left", bbox_to_anchor=(1, 1), markerscale=2, frameon=False)
    return ax


def latency(recording: Recording | Samples, *, ax: Any = None) -> Any:
    """Plot the median, the 90th and 99th percentiles and the highest latency of each memory level; return the Axes.

    :param recording: a recording, or some of its samples, with the fields ``data_src`` and ``weight``.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    Example::

        with perfev.Sampler(perfev.mem.loads()) as sampler:
            work()
        perfev.plot.latency(sampler.recording).figure.savefig("latency.png")
    """
    levels = mem.latency_by_level(recording)
    table = levels[levels["timed"] > 0]
    if not len(table):
        raise EventError("no sample has a latency; sample mem.loads(), which has the weight field")
    ax = ax or new_axes(1, 1.6 + 0.4 * len(table))[0]
    rows = np.arange(len(table))
    for name, colour in ("p99", "#c6dbef"), ("p90", "#6baed6"), ("median", "#08519c"):
        ax.barh(rows, table[name], height=0.6, color=colour, label=name)
    ax.plot(table["max"], rows, linestyle="", marker="|", markersize=12, color="black", label="max")
    ax.set_yticks(rows, [f"{row['op']}, {row['level']} ({row['timed']:,})" for row in table])
    ax.set(xscale="log", xlabel="latency in cycles", xlim=(1, None), ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    timed, total = int(table["timed"].sum()), int(levels["samples"].sum())
    title = f"{timed:,} samples"
    if timed < total:
        title += f"; {total - timed:,} without a latency are left out"
    ax.set_title(title)
    handles, labels = ax.get_legend_handles_labels()
    ax.legend(handles[::-1], labels[::-1], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


class _Bands(NamedTuple):
    """The ranges of addresses that a plot shows, each 1 high, with the wide gaps between them left out.

    Differences are taken in integers, because a float cannot tell neighbouring kernel addresses apart.
    """

    lows: Array
    highs: Array

    @classmethod
    def around(cls, places: Array) -> "_Bands":
        ordered = np.unique(places)
        gaps = np.diff(ordered)
        widest = np.argsort(gaps)[::-1][: _MAX_BANDS - 1]
        # A gap is cut out if it is wider than all the smaller ones together, which would otherwise be squeezed flat.
        rest = int(ordered[-1] - ordered[0])
        n_cuts = 0
        for number, gap in enumerate(gaps[widest].tolist(), start=1):
            rest -= gap
            if gap >= max(_MIN_GAP_BETWEEN_BANDS, rest):
                n_cuts = number
        cuts = np.sort(widest[:n_cuts])
        return cls(lows=ordered[np.r_[0, cuts + 1]], highs=ordered[np.r_[cuts, -1]])

    @property
    def number(self) -> int:
        return len(self.lows)

    def heights(self, places: Array) -> Array:
        """Where each address goes on the vertical axis. A band of one address has it in the middle."""
        band = np.searchsorted(self.lows, places, side="right") - 1
        extent = (self.highs - self.lows)[band]
        inside = np.where(extent > 0, (places - self.lows[band]) / np.maximum(extent, 1), 0.5)
        margin = _BAND_MARGIN * max(self.number / 2, 1)
        heights: Array = band + margin + (1 - 2 * margin) * inside
        return heights

    def ticks(self) -> dict[float, int]:
        """The addresses to label, by their heights: both ends of each band, and some between if there is room."""
        steps = max(4 // self.number, 1)
        marked = []
        for low, high in zip(self.lows.tolist(), self.highs.tolist(), strict=True):
            marked += [low + (high - low) * step // steps for step in range(steps + 1)]
        return dict(zip(self.heights(np.array(marked, np.uint64)).tolist(), marked, strict=True))
