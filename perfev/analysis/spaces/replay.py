"""Replaying sideband records, to learn the address space and the thread's name that go with each sample."""

from typing import NamedTuple

import numpy as np

from perfev.abi.enums import CpuMode
from perfev.analysis.grouping import distinct
from perfev.analysis.spaces.locate import Space
from perfev.analysis.spaces.ranges import Ranges
from perfev.analysis.spaces.sideband import KERNEL, NOBODY, Change, Region, Sideband
from perfev.analysis.symbolized import UNKNOWN
from perfev.records.kinds import MISC_BIT_13, MISC_CPUMODE, Comm, Exit, Fork, Ksymbol, Mmap
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels

_KSYMBOL_UNREGISTER = 1
_MODE_COUNT = MISC_CPUMODE + 1
_NOTHING_MAPPED = Ranges[Region]()


class History(NamedTuple):
    """What a replay gives.

    A moment is all the samples of one thread between two changes. They share an address space and a name, and there
    are far fewer moments than samples.
    """

    moments: Array
    """The moment of each sample."""
    spaces: list[Space]
    spaces_by_mode: Array
    """A table with a row for each moment and a column for each CpuMode, which holds numbers of ``spaces``."""
    thread_names: Labels
    """The thread's name at each moment."""

    def space_numbers(self, modes: Array | CpuMode, rows: Array | None = None) -> Array:
        """Which of ``spaces`` holds an address of each sample, or of each of ``rows``, in the given CPU mode."""
        moments = self.moments if rows is None else self.moments.take(rows)
        cells = np.multiply(moments, self.spaces_by_mode.shape[1], dtype=np.intp)
        cells += modes
        numbers: Array = self.spaces_by_mode.take(cells)
        return numbers

    @property
    def comm(self) -> Labels:
        """The name of each sample's thread."""
        return Labels(self.thread_names.codes.take(self.moments), self.thread_names.names)


class _States(NamedTuple):
    """The states of processes, or of threads, that some moment needs. Each has a number."""

    numbers: Array
    """For each question, the state that answers it."""
    owners: list[int]
    """The pid or tid of each state."""
    after_change: dict[int, int]
    """For a change, the state that it leads to, if that is needed. All other states are from before the batch."""


class Tasks:
    """The address space of each process and the name of each thread, carried from one batch to the next."""

    def __init__(self) -> None:
        self._regions: dict[int, Ranges[Region]] = {}
        self._names = {0: "swapper"}
        self._threads: dict[int, set[int]] = {}
        self._ended: set[tuple[int, int]] = set()

    @property
    def process_count(self) -> int:
        return sum(pid >= 0 for pid in self._regions)

    def space(self, pid: int) -> Space:
        """The address space of a process, or of KERNEL, as the last replay left it."""
        return Space(pid, self._regions.get(pid, _NOTHING_MAPPED))

    def replay(self, sideband: Sideband, samples: Samples) -> History:
        """Apply the changes of a batch, and keep the states that its samples saw."""
        lengths = np.diff(sideband.ranks, prepend=0, append=len(samples))
        changes_seen = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        pids = _task_ids(samples, "pid")
        tids = _task_ids(samples, "tid")
        examples, moments = distinct(changes_seen, pids, tids)
        changes_seen = changes_seen[examples]

        # Each moment needs two address spaces: that of its process, and the kernel's.
        owners = np.concatenate([pids[examples], np.full(len(examples), KERNEL)])
        space_states = _needed_states(sideband.pids, owners, np.tile(changes_seen, 2))
        name_states = _needed_states(sideband.tids, tids[examples], changes_seen)

        spaces = [self.space(pid) for pid in space_states.owners]
        names = [self._name(tid) for tid in name_states.owners]
        ended_before = set(self._ended)
        for number, (change, pid) in enumerate(zip(sideband.changes, sideband.pids.tolist(), strict=True)):
            self._apply(change, pid)
            if (state := space_states.after_change.get(number)) is not None:
                spaces[state] = self.space(pid)
            if (state := name_states.after_change.get(number)) is not None:
                names[state] = self._name(name_states.owners[state])
        # A task is still sampled for a little while after its Exit record, so it is kept for one more batch.
        self._forget(ended_before & self._ended)

        # Nothing is known of the addresses of a guest or a hypervisor, so those modes get an empty space.
        by_mode = np.full((len(examples), _MODE_COUNT), len(spaces), np.int32)
        spaces.append(self.space(NOBODY))
        of_process, of_kernel = np.split(space_states.numbers, 2)
        by_mode[:, CpuMode.USER] = of_process
        by_mode[:, CpuMode.UNKNOWN] = of_process
        by_mode[:, CpuMode.KERNEL] = of_kernel
        return History(moments, spaces, by_mode, Labels(name_states.numbers, names))

    def _name(self, tid: int) -> str:
        return self._names.get(tid, UNKNOWN)

    def _apply(self, change: Change, changed_pid: int) -> None:
        if changed_pid != NOBODY:
            self._regions[changed_pid] = self._regions_after(change, changed_pid)
        if isinstance(change, Exit):
            self._ended.add((change.pid, change.tid))
        elif isinstance(change, Comm | Fork):
            self._ended.discard((change.pid, change.tid))
            self._threads.setdefault(change.pid, {change.pid}).add(change.tid)
            self._names[change.tid] = change.comm if isinstance(change, Comm) else self._name(change.ptid)

    def _regions_after(self, change: Change, pid: int) -> Ranges[Region]:
        if isinstance(change, Ksymbol) and change.flags & _KSYMBOL_UNREGISTER:
            return self.space(pid).regions.assigned(change.addr, change.len, None)
        if isinstance(change, Mmap | Ksymbol):
            return self.space(pid).regions.assigned(change.addr, change.len, change)
        # perf makes up a Fork for each process that is already running, and sets this bit on it. Such a process
        # inherits nothing, because records of its own mappings follow.
        if isinstance(change, Fork) and not change.misc & MISC_BIT_13:
            return self.space(change.ppid).regions
        return _NOTHING_MAPPED

    def _forget(self, ended: set[tuple[int, int]]) -> None:
        """Drop those threads, and each process that has no thread left."""
        if not ended:
            return
        self._ended -= ended
        for pid, tid in ended:
            threads = self._threads.get(pid, {pid})
            threads.discard(tid)
            if not threads:
                self._threads.pop(pid, None)
                self._regions.pop(pid, None)
        # A thread of another process may have been given the same tid since.
        alive = set().union(*self._threads.values())
        for tid in {tid for _, tid in ended} - alive:
            self._names.pop(tid, None)


def _task_ids(samples: Samples, name: str) -> Array:
    """The column "pid" or "tid", with NOBODY where a sample lacks it."""
    if name not in samples:
        return np.full(len(samples), NOBODY, np.int32)
    ids: Array = samples[name]
    valid = samples.valid(name)
    return ids if valid.all() else np.where(valid, ids, NOBODY)


def _needed_states(changed: Array, owners: Array, changes_seen: Array) -> _States:
    """For each of ``owners``, find the last change to it among the first ``changes_seen``.

    ``changed`` has the owner that each change applies to.
    """
    # One number holds an owner and a position, so that one sorted list can be searched for both. The list starts
    # with a number below all others, so that every search finds something before it.
    keys = np.sort(np.append((changed << 32) + np.arange(len(changed)), np.iinfo(np.int64).min))
    owners = owners.astype(np.int64)
    position = keys.searchsorted((owners << 32) + changes_seen) - 1
    is_changed = (position > 0) & (keys[position] >> 32 == owners) & (owners != NOBODY)
    last_changes = np.where(is_changed, keys[position] & 0xFFFFFFFF, -1)

    examples, numbers = distinct(owners, last_changes)
    after_change = {change: state for state, change in enumerate(last_changes[examples].tolist()) if change >= 0}
    return _States(numbers, owners[examples].tolist(), after_change)
