"""Filling in the page sizes that the kernel did not sample, from the page tables."""

import os
import time

import numpy as np

from perfev.analysis.memory.fields import samples_with
from perfev.analysis.memory.page_tables import PAGE, PageTables
from perfev.analysis.memory.pages import Pages, read_pages
from perfev.analysis.symbolizer import check_is_recording
from perfev.analysis.symbols.machine import is_this_host
from perfev.errors import AccessError, StateError, TargetError, warn
from perfev.host import tasks
from perfev.records.grouping import groups
from perfev.records.kinds import Comm
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

_WIDEST_GAP = 1024 * PAGE  # reading across a gap of this size costs less than starting another read
_CLOCK_SLACK_NS = 10**9
_SHOWN_PIDS = 5


def fill_page_sizes(recording: Recording, *snapshots: Pages) -> Recording:
    """Give a recording in which samples without a ``data_page_size`` have the size that their page has now.

    That need not be its size at the sample's time. Pages that are gone stay unknown, and a process that cannot be
    read gives a warning.

    :param recording: one with the fields ``addr`` and ``tid``.
    :param snapshots: results of :func:`pages` to use instead, taken while the processes still ran.

    >>> print(perfev.analysis.by_page_size(perfev.analysis.fill_page_sizes(recording)))
    """
    check_is_recording(recording, "fill_page_sizes")
    samples = samples_with(recording, "fill_page_sizes", ["addr", "pid"])
    if not (snapshots or is_this_host(recording.metadata)):
        raise StateError("this recording is from another machine, whose pages cannot be read here")
    sizes = samples["data_page_size"].copy() if "data_page_size" in samples else np.zeros(len(samples), np.uint64)
    wanted = np.flatnonzero((sizes == 0) & samples.valid("addr") & (samples["addr"] != 0))
    last_exec = {record.pid: record.time or 0 for record in recording.records(Comm) if record.exec}

    unread = []
    for pid, positions in groups(samples["pid"][wanted]):
        rows = wanted[positions]
        if "time" in samples:
            # The addresses of a program that the process ran before its last exec mean nothing now.
            rows = rows[samples["time"][rows] >= np.uint64(last_exec.get(pid, 0))]
        if snapshots:
            tables = [snapshot for snapshot in snapshots if snapshot.pid == pid]
        else:
            try:
                tables = _pages_now(recording, pid, rows)
            except (TargetError, AccessError):
                unread.append(str(pid))
                continue
        sizes[rows] = _sizes_at(samples["addr"][rows], tables)

    if unread:
        shown = unread if len(unread) <= _SHOWN_PIDS else [*unread[:_SHOWN_PIDS], "..."]
        warn(f"page sizes stay unknown for processes that have ended or may not be read: {', '.join(shown)}")
    return recording.with_columns(data_page_size=sizes)


def _sizes_at(addresses: Array, tables: list[Pages]) -> Array:
    """The size of the page that each address is in, or 0 if none of the tables has it."""
    if not any(len(table) for table in tables):
        return np.zeros(len(addresses), np.uint64)
    starts = np.concatenate([table["address"] for table in tables])
    sizes = np.concatenate([table["page_size"] for table in tables])
    order = np.argsort(starts)
    nearest = order[starts[order].searchsorted(addresses, "right") - 1]
    # For an address below all pages, the difference wraps around, and so is too large.
    is_inside = addresses - starts[nearest] < sizes[nearest]
    return np.where(is_inside, sizes[nearest], np.uint64(0))


def _pages_now(recording: Recording, pid: int, rows: Array) -> list[Pages]:
    """The pages under those samples of one process."""
    if len(rows) and _started_after(recording, pid, rows[-1]):
        raise TargetError(f"{pid} is the number of another process now")
    addresses = np.unique(recording.samples["addr"][rows] & ~np.uint64(PAGE - 1))
    runs = np.split(addresses, np.flatnonzero(np.diff(addresses) > _WIDEST_GAP) + 1)
    with PageTables(pid) as tables:
        return [read_pages(tables, int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _started_after(recording: Recording, pid: int, row: int) -> bool:
    """Whether the process that has this pid now is known to be younger than that sample."""
    state = tasks.state(pid)
    if not (state and recording.metadata.clock and "time" in recording.samples):
        return False
    booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    started = booted + state.start_time * 10**9 // os.sysconf("SC_CLK_TCK")
    sampled = int(recording.wall_time(recording.samples["time"][row]).astype(np.int64))
    return started > sampled + _CLOCK_SLACK_NS
