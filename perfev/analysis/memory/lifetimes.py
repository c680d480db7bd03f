"""Since when a buffer of this process has been at its address. Earlier samples there were of something else.

The kernel writes no record for munmap. The record for a new mapping also covers the neighbours that it was merged
with. So a record that covers a buffer may be its birth, or only that of a neighbour.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfev._util.lazy import cached_property
from perfev.abi.record_enums import RecordType
from perfev.analysis.memory.data_map import HEAP, DataMap, end_of, is_private_memory
from perfev.analysis.memory.fields import samples_every_fault
from perfev.analysis.memory.page_tables import PAGE
from perfev.analysis.spaces.ranges import Ranges
from perfev.records.grouping import distinct
from perfev.records.kinds import Comm, Mmap
from perfev.tables.arrays import Array, is_one_of

_HEAP_PADDING = 256 << 10  # malloc grows the heap by a little more than it needs


class Stay(NamedTuple):
    """Among the samples ``rows``, the buffer's bytes below ``end`` were at their present address plus ``shift``."""

    rows: slice
    shift: int
    end: int
    is_doubtful: bool = False
    """Whether it may have been there earlier too."""


class _Announcement(NamedTuple):
    rank: int
    record: Mmap
    before: Ranges[Mmap]


class Lifetimes:
    """The mappings of this process since its last exec. Times are counts of the samples so far."""

    def __init__(self, data: DataMap) -> None:
        self._data = data
        self._pid = os.getpid()
        self._start = 0
        self._announcements: list[_Announcement] = []
        # For each process that has inherited this one's memory: when that was copied, and when it was given up.
        self._heirs: dict[int, list[int]] = {}
        regions = Ranges[Mmap]()
        for rank, change in zip(data.sideband.ranks.tolist(), data.sideband.changes(), strict=True):
            record = change.record
            if change.changed_space == self._pid and isinstance(record, Mmap):
                self._announcements.append(_Announcement(rank, record, regions))
                regions = regions.assigned(record.addr, record.len, data.mapping_of(record))
            elif change.changed_space == self._pid:
                self._start, self._announcements, self._heirs, regions = rank, [], {}, Ranges[Mmap]()
            elif change.type == RecordType.FORK and change.parent_pid == self._pid != change.pid:
                self._heirs[change.pid] = [rank, len(data.samples)]
            elif isinstance(record, Comm) and record.exec and change.pid in self._heirs:
                self._heirs[change.pid][1] = min(self._heirs[change.pid][1], rank)
        self._starts = np.array([each.record.addr for each in self._announcements], np.uint64)
        self._sizes = np.array([each.record.len for each in self._announcements], np.uint64)

    def stays(self, allocation: range) -> Iterator[Stay]:
        """Where an allocation was, the latest first. There is more than one stay only after a traced mremap."""
        start, size = allocation.start, len(allocation)
        stop, count = len(self._data.samples), len(self._announcements)
        while size > 0:
            number, is_doubtful = self._birth(range(start, start + size), count, stop)
            birth = self._start if number is None else self._announcements[number].rank
            yield Stay(slice(birth, stop), start - allocation.start, allocation.start + size, is_doubtful)
            if number is None:
                return
            remap = self._data.remaps.get(id(self._announcements[number].record))
            if remap is None:
                return
            start += remap.old_address - remap.record.addr
            size = min(size, remap.old_address + remap.old_size - start)
            stop, count = birth, number

    def are_ours(self, rows: Array, stay: Stay) -> Array:
        """Whether each of those samples is of this process, or of a child that it forked during the stay."""
        pids = self._data.samples["pid"][rows]
        examples, codes = distinct(pids)
        ends = np.zeros(len(examples), np.int64)
        for number, pid in enumerate(pids[examples].tolist()):
            forked, left = self._heirs.get(pid, (-1, 0))
            if pid == self._pid:
                ends[number] = stay.rows.stop
            elif forked >= stay.rows.start:
                ends[number] = left
        mask: Array = rows < ends[codes]
        return mask

    def _birth(self, allocation: range, count: int, stop: int) -> tuple[int | None, bool]:
        """Which of the first ``count`` announcements made it, and whether that is in doubt."""
        into = np.uint64(allocation.start) - self._starts[:count]  # it wraps around for a mapping that starts later
        covers = (into < self._sizes[:count]) & (self._sizes[:count] - into >= len(allocation))
        faults = None
        for number in np.flatnonzero(covers)[::-1].tolist():
            rank, record, before = self._announcements[number]
            if id(record) in self._data.remaps or not _was_there(record, before, allocation):
                return number, False
            if not _was_there(record, before, range(record.addr, end_of(record))):
                continue  # the new part is elsewhere

            # All of it was mapped before. Either its protection has changed, or a part was unmapped and is back.
            earlier, _ = before.find(allocation.start)
            is_same_protection = getattr(earlier, "prot", None) == getattr(record, "prot", None)
            if is_same_protection and record.len < len(allocation) + 2 * PAGE:
                return number, False
            is_at_new_end = is_same_protection and _is_at_growing_end(allocation, record)
            if self._is_fault is None:
                if is_at_new_end:
                    return number, True
                continue
            # Each sign alone has another possible cause: a filled hole, a late first use, or a write after a read.
            faults = faults or self._faults_in(allocation, stop)
            if sum([is_at_new_end, faults.last_on_first_page >= rank, faults.has_repeat_across(rank)]) >= 2:
                return number, False
        return None, False

    @cached_property
    def _is_fault(self) -> Array | None:
        """A mask of this process's faults, if every fault was sampled."""
        samples = self._data.samples
        numbers = [number for number, event in enumerate(samples.events) if samples_every_fault(event.attr)]
        return is_one_of(samples["event"], numbers) & (samples["pid"] == self._pid) if numbers else None

    def _faults_in(self, allocation: range, stop: int) -> "_Faults":
        assert self._is_fault is not None
        first_page = allocation.start - allocation.start % PAGE
        offsets = self._data.samples["addr"][:stop] - np.uint64(first_page)
        rows = np.flatnonzero((offsets < allocation.stop - first_page) & self._is_fault[:stop])
        pages = offsets[rows] // np.uint64(PAGE)
        firsts, codes = distinct(pages)
        lasts = np.zeros(len(firsts), np.intp)
        np.maximum.at(lasts, codes, rows)
        return _Faults(int(rows[pages == 0].max(initial=-1)), rows[firsts], np.maximum.accumulate(lasts))


class _Faults(NamedTuple):
    """The rows of the faults at some addresses."""

    last_on_first_page: int
    firsts: Array
    """The first fault on each page, in order."""
    latest: Array
    """For each of those, the last fault on that page or on any before it in ``firsts``."""

    def has_repeat_across(self, rank: int) -> bool:
        """Whether some page had a fault before that moment, and another after it."""
        earlier = int(self.firsts.searchsorted(rank))
        return earlier > 0 and bool(self.latest[earlier - 1] >= rank)


def _is_at_growing_end(allocation: range, record: Mmap) -> bool:
    """The heap grows upwards. Other mappings are put below the last one."""
    if record.filename == HEAP:
        return end_of(record) - allocation.stop <= _HEAP_PADDING
    return allocation.start - record.addr < PAGE


def _was_there(record: Mmap, before: Ranges[Mmap], addresses: range) -> bool:
    """Whether earlier records had the same thing at all of those addresses."""
    address = addresses.start
    while address < addresses.stop:
        earlier, address = before.find(address)
        if earlier is None or _backing(earlier) != _backing(record):
            return False
    return True


def _backing(mapping: Mmap) -> object:
    if is_private_memory(mapping):
        return None
    if mapping.filename == "[stack]":
        return end_of(mapping)
    return mapping.filename, getattr(mapping, "ino", None), mapping.addr - mapping.pgoff
