"""Replaying sideband records, to learn the address space and the thread's name that go with each sample."""

import dataclasses
from typing import NamedTuple

import numpy as np

from perfev.abi.record_enums import CpuMode, RecordType
from perfev.analysis.spaces.locate import Space
from perfev.analysis.spaces.ranges import Ranges
from perfev.analysis.spaces.sideband import KERNEL, NOBODY, Change, CopiedText, Region, Sideband, is_anonymous
from perfev.analysis.symbolized import UNKNOWN
from perfev.binary.finders import DELETED
from perfev.records.grouping import distinct, look_up, look_up_labels
from perfev.records.kinds import MISC_CPUMODE, Comm, Ksymbol, Mmap2
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels, allocate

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
        if isinstance(modes, CpuMode):
            return look_up(self.spaces_by_mode[:, modes], moments)
        cells = np.multiply(moments, _MODE_COUNT, out=allocate(len(moments), np.int32))
        cells += modes
        return look_up(self.spaces_by_mode.ravel(), cells)

    @property
    def comm(self) -> Labels:
        """The name of each sample's thread."""
        return look_up_labels(self.thread_names, self.moments)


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
        self._programs: dict[int, Mmap2 | None] = {}
        """The code of each process's program. It is None from an exec until the first mapping, which is that code."""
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
        space_states = _needed_states(sideband.changed_spaces, owners, np.tile(changes_seen, 2))
        name_states = _needed_states(sideband.named_threads, tids[examples], changes_seen)

        spaces = [self.space(pid) for pid in space_states.owners]
        names = [self._name(tid) for tid in name_states.owners]
        ended_before = set(self._ended)
        for number, change in enumerate(sideband.changes()):
            self._apply(change)
            if (state := space_states.after_change.get(number)) is not None:
                spaces[state] = self.space(change.changed_space)
            if (state := name_states.after_change.get(number)) is not None:
                names[state] = self._name(change.tid)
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

    def _apply(self, change: Change) -> None:
        if change.changed_space != NOBODY:
            self._regions[change.changed_space] = self._regions_after(change)
        if change.type == RecordType.EXIT:
            self._ended.add((change.pid, change.tid))
        elif change.type == RecordType.FORK:
            self._name_thread(change, self._name(change.parent_tid))
        elif isinstance(change.record, Comm):
            self._name_thread(change, change.record.comm)

    def _name_thread(self, change: Change, name: str) -> None:
        self._ended.discard((change.pid, change.tid))
        self._threads.setdefault(change.pid, {change.pid}).add(change.tid)
        self._names[change.tid] = name

    def _regions_after(self, change: Change) -> Ranges[Region]:
        region = change.record
        if region is None or isinstance(region, Comm):
            # A new process starts with its parent's mappings. An exec has no parent, and so starts with none.
            self._programs.pop(change.pid, None)
            if region is not None or change.parent_pid in self._programs:
                self._programs[change.pid] = self._programs.get(change.parent_pid)
            return self._regions.get(change.parent_pid, _NOTHING_MAPPED)
        regions = self._regions.get(change.changed_space, _NOTHING_MAPPED)
        is_removed = isinstance(region, Ksymbol) and region.flags & _KSYMBOL_UNREGISTER
        regions = regions.assigned(region.addr, region.len, None if is_removed else region)
        if isinstance(region, Mmap2) and change.changed_space in self._programs and region.executable:
            return self._with_copied_text(regions, change.changed_space, region)
        return regions

    def _with_copied_text(self, regions: Ranges[Region], pid: int, new: Mmap2) -> Ranges[Region]:
        """To get huge pages, some programs replace their code by an anonymous copy, which keeps the program's names.

        That is not assumed of a library: the kernel does not report that one was unloaded, so other code may be there.
        """
        program = self._programs[pid]
        if program is None:
            self._programs[pid] = new
            return regions
        start, end = max(new.addr, program.addr), min(new.addr + new.len, program.addr + program.len)
        if (
            start >= end
            or not (is_anonymous(new) or new.filename.endswith(DELETED))
            or new.build_id
            or new.filename == program.filename
        ):
            return regions
        fields = {field.name: getattr(program, field.name) for field in dataclasses.fields(program)}
        return regions.assigned(start, end - start, CopiedText(**fields))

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
                self._programs.pop(pid, None)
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
