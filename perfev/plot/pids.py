"""A plot of the samples whose pid may be wrong."""

from typing import Any

import numpy as np

from perfev import pebs
from perfev.errors import EventError
from perfev.plot.figures import check_limit, new_axes
from perfev.records.recording import Recording


def attribution(recording: Recording, *, limit: int = 20, ax: Any = None) -> Any:
    """Plot the samples of the busiest processes, with the part that may be another task's. Return the Axes.

    :param recording: as for :func:`perfev.pebs.inspect`, with the field ``tid``.
    :param limit: how many processes to show, up to 100.
    :param ax: the matplotlib Axes to draw on. By default it makes a new figure.

    >>> perfev.plot.attribution(perfev.load("perf.data")).figure.savefig("pids.png")
    """
    check_limit(limit)
    suspect = pebs.inspect(recording).suspect
    samples = recording.samples
    if "pid" not in samples:
        raise EventError("these samples have no pid; add 'tid' to the Sampler's fields")
    has_pid = samples.valid("pid")
    if not has_pid.any():
        raise EventError("there is no sample to plot")
    pids, processes, totals = np.unique(samples["pid"][has_pid], return_inverse=True, return_counts=True)
    doubted = np.bincount(processes[suspect[has_pid]], minlength=len(pids))
    trusted = totals - doubted
    shown = np.argsort(-totals, kind="stable")[:limit]

    ax = ax or new_axes(1, 1.4 + 0.3 * len(shown))[0]
    rows = np.arange(len(shown))
    ax.barh(rows, trusted[shown], height=0.7, color="C0", label="right")
    ax.barh(rows, doubted[shown], height=0.7, left=trusted[shown], color="C3", label="may be wrong")
    ax.set_yticks(rows, [f"pid {pid}" for pid in pids[shown]])
    ax.set(xlabel="samples", ylim=(len(shown) - 0.5, -0.5))
    title = f"{doubted.sum():,} of {totals.sum():,} samples may have the wrong pid"
    if len(shown) < len(pids):
        title += f"; {len(shown)} of {len(pids):,} processes"
    ax.set_title(title)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
