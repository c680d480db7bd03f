"""Samples of data addresses: restricting them, summing them up, and filling in their page sizes."""

import os
import time
from typing import Any, TypeVar

import numpy as np

from perfev.abi.enums import CpuMode
from perfev.analysis.grouping import distinct, groups, sums
from perfev.analysis.page_tables import PAGE, Pages, PageTables, nodes_of, span_of
from perfev.analysis.spaces import UNKNOWN, Tasks, Timeline
from perfev.analysis.symbolizer import check_is_recording
from perfev.analysis.symbols.files import is_this_host
from perfev.analysis.totals import totals
from perfev.errors import AccessError, EventError, StateError, TargetError, warn
from perfev.host import tasks
from perfev.records.kinds import Comm, Mmap
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels
from perfev.tables.columns import Columns

_Data = TypeVar("_Data", bound=Samples | Recording)
_WIDEST_GAP = 1024 * PAGE  # reading across it costs less than starting another read
_CLOCK_SLACK = 10**9


def within(samples: _Data, obj_or_range: Any, pid: int | None = None) -> _Data:
    """Those samples, or a recording of them, whose ``addr`` is in an array or other buffer, or in a ``range``.

    :param pid: whose addresses they are. By default an object is this process's, and a range is any process's.
    """
    table = _samples_with(samples, "within", "addr" if pid is None else "addr pid")
    start, end = span_of(obj_or_range)
    keep = table.valid("addr") & (table["addr"] >= np.uint64(start)) & (table["addr"] < np.uint64(end))
    if pid is not None or ("pid" in table and not isinstance(obj_or_range, range)):
        keep &= table["pid"] == (os.getpid() if pid is None else pid)
    return samples.select(keep) if isinstance(samples, Recording) else table[keep]  # type: ignore[return-value]


def by_page_size(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Totals as from :func:`top` for each ``data_page_size``; with ``addr``, its distinct ``pages`` and ``bytes``."""
    table = _samples_with(samples, "by_page_size", "data_page_size")
    summary, rows = totals(table, ["data_page_size"], weight)
    if "addr" not in table:
        return summary
    once, _ = distinct(rows, _page_addresses(table), *(table[name] for name in _process_key(table)))
    count = np.bincount(rows[once], minlength=len(summary)).astype(np.uint64)
    valid = dict.fromkeys(["pages", "bytes"], summary.valid("data_page_size"))
    return summary.with_columns(pages=count, bytes=count * summary["data_page_size"], valid=valid)


def by_page(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Totals as from :func:`top` for each page, by its ``address``. A page of unknown size is taken as a base page."""
    table = _samples_with(samples, "by_page", "addr")
    table = table.with_columns(address=_page_addresses(table), valid={"address": table.valid("addr")})
    return totals(
        table, [*_process_key(table), "address", *["data_page_size"] * ("data_page_size" in table)], weight
    ).table


def by_node(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Totals as from :func:`top` for each NUMA ``node``, by ``phys_addr`` and the recorded machine's memory map."""
    table = _samples_with(samples, "by_node", "phys_addr")
    metadata = table.metadata
    if len(metadata.numa_nodes) == 1:
        nodes = np.where(table.valid("phys_addr"), metadata.numa_nodes[0].node, -1)
    elif metadata.memory_topology:
        nodes = nodes_of(table["phys_addr"], metadata.memory_topology)
    else:
        raise StateError("this recording does not say which physical memory is on which NUMA node")
    return totals(table.with_columns(node=nodes, valid={"node": nodes >= 0}), ["node"], weight).table


def by_mapping(recording: Recording, *, weight: str = "period") -> Columns:
    """Totals as from :func:`top` for each ``mapping`` that then held ``addr``, with its ``address`` and ``bytes``.

    Record with ``track="mmap,mmap_data,comm,task"``, or ``perf record -d``. With page sizes, ``huge_samples`` counts
    the samples on pages above the base size.
    """
    check_is_recording(recording, "by_mapping")
    table = _samples_with(recording, "by_mapping", "addr pid")
    timeline = Timeline(recording)
    # Whatever mode the CPU was in, the address is looked for among the process's own mappings.
    versions = timeline.space_versions(slice(None), np.full(len(table), CpuMode.USER, np.uint8))
    located, _ = Tasks().advance(timeline, versions, table["addr"] & ~np.uint64(4095))
    regions = [region if isinstance(region, Mmap) else None for _, region in located.places]
    where = located.where[located.codes]
    starts, sizes = (np.array([getattr(r, name, 0) for r in regions], np.uint64)[where] for name in ("addr", "len"))
    if len(table) and not any(isinstance(c, Mmap) and not c.executable for c in timeline.changes) and not sizes.all():
        warn("this recording has no data mappings; add 'mmap_data' to track=, or -d to perf record")
    names = Labels(where, [region.filename if region else UNKNOWN for region in regions])
    table = table.with_columns(mapping=names, address=starts, valid={"address": sizes > 0})
    summary, rows = totals(table, ["pid", "mapping", "address"], weight)
    largest = np.zeros(len(summary), np.uint64)
    np.maximum.at(largest, rows, sizes)  # a heap is announced again each time it grows
    summary = summary.with_columns(bytes=largest, valid={"bytes": largest > 0})
    if "data_page_size" not in table:
        return summary
    base = table["data_page_size"][table.valid("data_page_size")].min(
        initial=PAGE if is_this_host(table.metadata) else 1 << 16
    )
    return summary.with_columns(huge_samples=sums(rows, table["data_page_size"] > base, len(summary)))


def fill_page_sizes(recording: Recording, *snapshots: Pages) -> Recording:
    """A recording in which samples without a ``data_page_size`` have the size that their page has now.

    That need not be its size at the sample's time. Pages that are gone stay unknown, and a process that cannot be
    read gives a warning.

    :param snapshots: results of :func:`pages` to use instead, taken while the processes still ran.
    """
    check_is_recording(recording, "fill_page_sizes")
    table = _samples_with(recording, "fill_page_sizes", "addr pid")
    if not (snapshots or is_this_host(recording.metadata)):
        raise StateError("this recording is from another machine, whose pages cannot be read here")
    sizes = table["data_page_size"].copy() if "data_page_size" in table else np.zeros(len(table), np.uint64)
    wanted = np.flatnonzero((sizes == 0) & table.valid("addr") & (table["addr"] != 0))
    last_exec = {record.pid: record.time or 0 for record in recording.records(Comm) if record.exec}
    unread = []
    for pid, found in groups(table["pid"][wanted]):
        rows = wanted[found]
        if "time" in table:  # an earlier program's addresses mean nothing now
            rows = rows[table["time"][rows] >= np.uint64(last_exec.get(pid, 0))]
        try:
            own = [each for each in snapshots if each.pid == pid] if snapshots else _pages_now(recording, pid, rows)
        except (TargetError, AccessError):
            unread.append(pid)
            continue
        if own and len(starts := np.concatenate([each["address"] for each in own])):
            order = np.argsort(starts)
            starts, their_sizes = starts[order], np.concatenate([each["page_size"] for each in own])[order]
            at = starts.searchsorted(table["addr"][rows], "right") - 1
            sizes[rows] = their_sizes[at] * (table["addr"][rows] - starts[at] < their_sizes[at])
    if unread:
        which = ", ".join(map(str, unread[:5])) + ", ..." * (len(unread) > 5)
        warn(f"page sizes stay unknown for processes that have ended or may not be read: {which}")
    return recording.with_columns(data_page_size=sizes)


def _pages_now(recording: Recording, pid: int, rows: Array) -> list[Pages]:
    samples, state = recording.samples, tasks.state(pid)
    if state and len(rows) and recording.metadata.clock and "time" in samples:
        booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        started = booted + state.start_time * 10**9 // os.sysconf("SC_CLK_TCK")
        if started > int(recording.wall_time(samples["time"][rows[-1]]).astype(np.int64)) + _CLOCK_SLACK:
            raise TargetError(f"{pid} is the number of another process now")
    addresses = np.unique(samples["addr"][rows] & ~np.uint64(PAGE - 1))
    runs = np.split(addresses, np.flatnonzero(np.diff(addresses) > _WIDEST_GAP) + 1)
    with PageTables(pid) as tables:
        return [tables.read(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _samples_with(data: Samples | Recording, function: str, fields: str) -> Samples:
    samples = samples_of(data, f"{function}()")
    for name in fields.split():
        if name not in samples:
            hint = ", or use fill_page_sizes()" if name == "data_page_size" else ""
            raise EventError(
                f"{function}() needs the column {name!r}: add {name.replace('pid', 'tid')!r} to fields={hint}"
            )
    return samples


def _process_key(samples: Samples) -> list[str]:
    return ["pid"] if "pid" in samples else []


def _page_addresses(samples: Samples) -> Array:
    sizes = samples["data_page_size"] if "data_page_size" in samples else np.uint64(0)
    addresses: Array = samples["addr"] - samples["addr"] % np.where(sizes == 0, np.uint64(PAGE), sizes)
    return addresses
