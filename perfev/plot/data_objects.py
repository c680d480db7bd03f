"""Plots of what samples of data addresses touched: objects, and contended cache lines."""

from typing import TYPE_CHECKING, Any

import numpy as np

from perfev import mem
from perfev._util.text import shortened
from perfev.errors import EventError
from perfev.plot.figures import check_limit, new_axes
from perfev.records.columns import Columns
from perfev.records.recording import Recording

if TYPE_CHECKING:
    from perfev.analysis.memory.contended import Contention

_MOST_THREADS = 32
_LONGEST_NAME = 44
_KINDS = "buffer", "static", "heap", "stack", "anonymous", "file", "kernel", "unknown"
# Names come from users and from recordings, so a "$" in them must not start a formula.
_PLAIN_TEXT = {"parse_math": False, "usetex": False}


def objects(table: Recording | Columns, /, *, limit: int = 20, ax: Any = None) -> Any:
    """Plot the costliest objects, by latency if there is any and otherwise by samples. Return the Axes.

    :param table: a recording, or rows of what :func:`perfev.mem.by_object` or ``huge_page_gains`` gives.
    :param limit: how many objects to show, up to 100.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    Example::

        perfev.plot.objects(mem.by_object(recording, {"weights": weights})).figure.savefig("objects.png")
    """
    check_limit(limit)
    if isinstance(table, Recording):
        table = mem.by_object(table)
    if not (isinstance(table, Columns) and all(name in table for name in ("object", "kind", "samples"))):
        raise TypeError("plot.objects takes a Recording, or the table of mem.by_object()")
    if not len(table):
        raise EventError("there is no object to plot; minor-faults and mem.loads() give addresses")
    measure = "latency" if "latency" in table else "samples"
    shown = table[np.argsort(-table[measure].astype(float), kind="stable")[:limit]]
    ax = ax or new_axes(1, 1.4 + 0.3 * len(shown))[0]
    for colour, kind in enumerate(_KINDS):
        if len(rows := np.flatnonzero(shown["kind"] == kind)):
            ax.barh(rows, shown[measure][rows], height=0.7, color=f"C{colour}", label=kind)
    ax.set_yticks(range(len(shown)), _bar_names(shown), **_PLAIN_TEXT)
    ax.set(xlabel="total latency in cycles" if measure == "latency" else "samples", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(table):
        ax.set_title(f"the first {len(shown)} of {len(table):,} rows")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _bar_names(table: Columns) -> list[str]:
    """The object, with what else tells its row from the others: the event, the keys of ``by``, and the process."""
    keys = [name for name in table.columns[: table.columns.index("samples")] if name not in ("object", "kind")]
    names = []
    for number, row in enumerate(table):
        name = row["object"].rpartition("/")[2] if row["kind"] == "file" else row["object"]
        if row["kind"] == "anonymous":
            name += f" at {row['address']:#x}"
        parts = [name, *(table._cell_text(key, number) for key in keys)]
        if row["pid"] is not None and len(set(table["pid"][table.valid("pid")])) > 1:
            parts.append(f"pid {row['pid']}")
        names.append(", ".join(shortened(part, _LONGEST_NAME) for part in parts))
    return names


def contention(lines: "Recording | Contention", /, *, ax: Any = None) -> Any:
    """Plot which thread loads and stores at which offset of one cache line, and return the Axes.

    Marks above each other are true sharing. Marks that each have a column to themselves are false sharing.

    :param lines: a recording, or rows of what :func:`perfev.mem.contention` gives. The first line is plotted.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    Example::

        perfev.plot.contention(mem.contention(recording)[1:]).figure.savefig("second-line.png")
    """
    if isinstance(lines, Recording):
        lines = mem.contention(lines)
    if not hasattr(lines, "accesses"):
        raise TypeError("plot.contention takes a Recording, or the table of mem.contention()")
    if not len(lines):
        raise EventError("there is no contended line to plot")
    line, accesses = lines[0], lines[:1].accesses
    tids, threads = np.unique(accesses["tid"], return_inverse=True)
    shape = len(tids), lines.line_size
    cells = np.ravel_multi_index((threads, accesses["offset"]), shape)
    grids = {name: np.bincount(cells, accesses[name], np.prod(shape)).reshape(shape) for name in ("loads", "stores")}
    shown = np.sort(np.argsort(-(grids["loads"] + grids["stores"]).sum(axis=1), kind="stable")[:_MOST_THREADS])

    ax = ax or new_axes(1, 1.6 + 0.45 * len(shown))[0]
    largest = max(grid.max() for grid in grids.values())
    for (name, grid), marker, colour, shift in zip(grids.items(), "os", ("C0", "C3"), (-0.18, 0.18), strict=True):
        rows, offsets = np.nonzero(grid[shown])
        sizes = 15 + 120 * grid[shown][rows, offsets] / largest
        ax.scatter(offsets, rows + shift, sizes, colour, marker=marker, label=name)
    ax.set_yticks(range(len(shown)), [f"thread {tid}" for tid in tids[shown]])
    ax.set_xticks(range(0, lines.line_size + 1, lines.line_size // 8))
    ax.set(xlabel="offset in the line", xlim=(-2, lines.line_size), ylim=(len(shown) - 0.5, -0.5))
    title = f"{shortened(line['object'], _LONGEST_NAME)}, line at {line['address']:#x}; sharing: {line['sharing']}"
    if len(shown) < len(tids):
        title += f"; {len(shown)} of {len(tids):,} threads"
    ax.set_title(title, **_PLAIN_TEXT)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
