"""Plots of what branches and runs of code cost."""

from typing import TYPE_CHECKING, Any

import numpy as np

from perfev import lbr
from perfev._util.text import printable, shortened
from perfev.errors import EventError
from perfev.plot.figures import check_limit, new_axes
from perfev.records.columns import Columns
from perfev.records.recording import Recording

if TYPE_CHECKING:
    from perfev.analysis.symbolized import Symbolized

_LONGEST_NAME = 40


def mispredictions(recording: "Recording | Symbolized", *, limit: int = 20, ax: Any = None) -> Any:
    """Plot the branches that are most often mispredicted, each with its rate, and return the Axes.

    :param recording: as for :func:`perfev.lbr.mispredictions`.
    :param limit: how many branches to show, up to 100.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    >>> perfev.plot.mispredictions(recording).figure.savefig("mispredictions.png")
    """
    check_limit(limit)
    table = lbr.mispredictions(recording)
    top = table[table["mispredicted"] > 0][:limit]
    if not len(top):
        raise EventError("none of these branches was mispredicted")
    notes = [f"{rate:.0%} of taken" for rate in top["mispredict_rate"].tolist()]
    return _bars(top, "mispredicted", [_place(row) for row in top], notes, ax)


def block_cycles(recording: "Recording | Symbolized", *, limit: int = 20, ax: Any = None) -> Any:
    """Plot the runs of code with the most cycles, each with its mean, and return the Axes.

    :param recording: as for :func:`perfev.lbr.block_cycles`.
    :param limit: how many runs to show, up to 100.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    >>> perfev.plot.block_cycles(recording).figure.savefig("blocks.png")
    """
    check_limit(limit)
    table = lbr.block_cycles(recording)
    top = table[table["cycles"] > 0][:limit]
    if not len(top):
        raise EventError("these samples have no run of code between two taken branches")
    names = [f"{_place(row)} to {_end(row)}" for row in top]
    return _bars(top, "cycles", names, [f"{mean:,.1f} each" for mean in top["mean_cycles"].tolist()], ax)


def _place(row: dict[str, Any]) -> str:
    where = row["srcline"] if row["line"] else f"{row['dso']}+{row['offset']:#x}"
    return f"{shortened(row['symbol'], _LONGEST_NAME)}, {shortened(where, _LONGEST_NAME)}"


def _end(row: dict[str, Any]) -> str:
    if not (row["line"] and row["end_line"]):
        return f"{row['end_offset']:#x}"
    return str(row["end_line"]) if row["end_file"] == row["file"] else shortened(row["end_srcline"], _LONGEST_NAME)


def _bars(table: Columns, column: str, names: list[str], notes: list[str], ax: Any) -> Any:
    ax = ax or new_axes(1, 1.2 + 0.3 * len(table))[0]
    rows = np.arange(len(table))
    ax.bar_label(ax.barh(rows, table[column], height=0.7), notes, padding=3, size="small")
    # Names come from files, so a "$" in them must not start a formula.
    ax.set_yticks(rows, [printable(name) for name in names], size="small", parse_math=False, usetex=False)
    ax.set(xlabel=column, xlim=(0, 1.3 * table[column].max()), ylim=(len(table) - 0.5, -0.5))
    ax.set_title(table._title, size="medium", loc="right")
    return ax
