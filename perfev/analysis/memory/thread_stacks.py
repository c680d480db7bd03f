"""Which anonymous mappings are the stacks of threads, and whose.

The kernel does not know. But a C library reserves a stack as inaccessible memory, opens all but a guard at its low
end, and then starts the thread. A stack that was there before the recording shows only by its guard, and one that is
used again leaves no record. Those go to the thread without a stack that has the most samples in them.
"""

import bisect
import dataclasses
import math

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.analysis.memory.data_map import end_of, is_inaccessible, is_private_memory
from perfev.analysis.spaces.sideband import Sideband
from perfev.records.grouping import counts, distinct
from perfev.records.kinds import Mmap
from perfev.tables.arrays import Array

_LARGEST_GUARD = 64 << 10
_NOBODY = -1


@dataclasses.dataclass
class Stack:
    start: int
    end: int
    owners: list[int]
    """The threads that ran on it, one after the other."""


class ThreadStacks:
    """The stacks in a sideband. Times are counts of the samples so far."""

    def __init__(self, sideband: Sideband) -> None:
        self.stacks: list[Stack] = []
        self._number_of_record: dict[int, int] = {}
        self._number_at: dict[tuple[int, int], int] = {}
        self._births: dict[int, int] = {}
        self._exits: dict[int, int] = {}

        previous: dict[int, Mmap] = {}
        prepared: dict[int, tuple[Mmap, int]] = {}
        for rank, change in zip(sideband.ranks.tolist(), sideband.changes(), strict=True):
            if change.type == RecordType.EXIT:
                self._exits[change.tid] = rank
            elif change.type == RecordType.FORK and change.tid != change.pid:
                self._births[change.tid] = rank
                if change.parent_tid in prepared:
                    self._add(*prepared.pop(change.parent_tid), [change.tid])
            elif isinstance(change.record, Mmap):
                record, guard = change.record, previous.get(change.tid)
                previous[change.tid] = record
                if not is_private_memory(record) or is_inaccessible(record):
                    continue
                self._notice_again(record)
                if guard is None or not is_inaccessible(guard):
                    continue
                if not record.time and record.addr == end_of(guard) and guard.len <= _LARGEST_GUARD:
                    self._add(record, end_of(record), [])
                # Either record also covers any neighbour that it was merged with, such as the next stack's guard.
                elif guard.addr < record.addr < end_of(guard) <= end_of(record) + _LARGEST_GUARD:
                    prepared[change.tid] = record, min(end_of(record), end_of(guard))

    def number_of(self, mapping: Mmap) -> int | None:
        """Which of ``stacks`` is at the start of that mapping."""
        return self._number_of_record.get(id(mapping))

    def owners(self, numbers: Array, rows: Array, pids: Array, tids: Array) -> Array:
        """For samples in those stacks, the thread whose stack it was then. It is -1 where no thread is known."""
        self._adopt(numbers, pids, tids)
        keys, owners = [], []
        for number, stack in enumerate(self.stacks):
            first, *later = stack.owners or [_NOBODY]
            keys += [number << 32, *(number << 32 | self._birth(tid) for tid in later)]
            owners += [first, *later]
        positions = np.searchsorted(keys, numbers.astype(np.int64) << 32 | rows, "right") - 1
        found: Array = np.array(owners, np.int32)[positions]
        return found

    def _add(self, record: Mmap, end: int, owners: list[int]) -> None:
        self._number_of_record[id(record)] = self._number_at[record.pid, record.addr] = len(self.stacks)
        self.stacks.append(Stack(record.addr, end, owners))

    def _notice_again(self, record: Mmap) -> None:
        """A stack is announced again when something is mapped next to it. Once its thread is gone, it may be too."""
        number = self._number_at.get((record.pid, record.addr))
        if number is not None and not any(tid in self._exits for tid in self.stacks[number].owners):
            self._number_of_record[id(record)] = number

    def _adopt(self, numbers: Array, pids: Array, tids: Array) -> None:
        """Give each thread that lacks a stack the one that it used most, among those that were free all its life."""
        examples, pairs = distinct(numbers, tids)
        busiest_first = examples[np.argsort(-counts(pairs, len(examples)), kind="stable")]
        housed = {tid for stack in self.stacks for tid in stack.owners}
        for number, pid, tid in zip(*(each[busiest_first].tolist() for each in (numbers, pids, tids)), strict=True):
            if tid == pid or tid in housed:
                continue
            owners = self.stacks[number].owners
            at = bisect.bisect(owners, self._birth(tid), key=self._birth)
            follows = at == 0 or self._exit(owners[at - 1]) <= self._birth(tid)
            precedes = at == len(owners) or self._exit(tid) <= self._birth(owners[at])
            if follows and precedes:
                owners.insert(at, tid)
                housed.add(tid)

    def _birth(self, tid: int) -> int:
        return self._births.get(tid, 0)

    def _exit(self, tid: int) -> float:
        return self._exits.get(tid, math.inf)
