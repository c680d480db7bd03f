"""What each process had mapped, and what each thread was called, at the time of each sample."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from perfev.abi.enums import CpuMode, RecordType
from perfev.analysis.grouping import distinct, groups
from perfev.analysis.ranges import Ranges
from perfev.records.kinds import MISC_BIT_13, Comm, Exit, Fork, Ksymbol, Mmap, Mmap2
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels

UNKNOWN = "unknown"
# These stand where a pid would. The kernel itself uses -1, for a task that is all but gone.
KERNEL, NOBODY = -2, -3

Region: TypeAlias = Mmap | Ksymbol
_Change: TypeAlias = Mmap | Ksymbol | Comm | Fork | Exit
_KINDS = Mmap, Mmap2, Ksymbol, Comm, Fork, Exit
_KSYMBOL_GOES = 1


class Place(NamedTuple):
    """A region, or None where nothing is known to be mapped, as seen from the process ``pid``."""

    pid: int
    region: Region | None


class Located(NamedTuple):
    """Address number ``i`` of a query is ``addresses[codes[i]]``, which lies in ``places[where[codes[i]]]``."""

    codes: Array
    addresses: Array
    where: Array
    places: list[Place]


def _space_changed_by(change: _Change) -> int:
    if isinstance(change, Ksymbol):
        return KERNEL
    if isinstance(change, Mmap):
        if change.cpumode in (CpuMode.GUEST_KERNEL, CpuMode.GUEST_USER):
            return NOBODY
        return KERNEL if change.cpumode == CpuMode.KERNEL or change.pid == -1 else change.pid
    if isinstance(change, Comm):
        return change.pid if change.exec else NOBODY
    return change.pid if isinstance(change, Fork) and change.pid != change.ppid else NOBODY


def _thread_named_by(change: _Change) -> int:
    return change.tid if isinstance(change, Comm | Fork) else NOBODY


def _task_ids(samples: Samples, name: str) -> Array:
    if name not in samples:
        return np.full(len(samples), NOBODY)
    valid = samples.valid(name)
    return samples[name] if valid.all() else np.where(valid, samples[name], NOBODY)


class Timeline:
    """The changes in one recording, and where its samples fall between them.

    A version is the state of one address space or thread: number ``n`` is the state just after change ``n``, and
    the numbers after those are states from before the recording, of ``owners[n]``.
    """

    def __init__(self, recording: Recording) -> None:
        samples = recording.samples
        self.changes: list[_Change] = list(recording.records(Mmap, Ksymbol, Comm, Fork, Exit))
        types: list[RecordType] = [kind.type for kind in _KINDS]
        ranks = recording._index.other_ranks[np.isin(recording._other_types, types)]
        seen = np.repeat(np.arange(len(ranks) + 1, dtype=np.int32), np.diff(ranks, prepend=0, append=len(samples)))
        pids, tids = _task_ids(samples, "pid"), _task_ids(samples, "tid")
        # A moment is the samples of one thread between two changes. There are far fewer moments than samples.
        examples, self._moments = distinct(seen, pids, tids)
        self._seen, self._tids = seen[examples], tids[examples]

        spaces = np.concatenate([pids[examples], np.full(len(examples), KERNEL)])
        versions, self.space_owners = self._versions(list(map(_space_changed_by, self.changes)), spaces)
        self._space_versions = np.append(versions, np.full(len(examples), len(self.space_owners))).astype(np.int32)
        self.space_owners.append(NOBODY)

    def space_versions(self, rows: Array | slice, modes: Array) -> Array:
        """For addresses in those samples and CPU modes, the version of the address space that each belongs to."""
        third = np.full(max(CpuMode) + 3, 2 * len(self._seen), np.int32)
        third[[CpuMode.USER, CpuMode.UNKNOWN, CpuMode.KERNEL]] = 0, 0, len(self._seen)
        versions: Array = self._space_versions[self._moments[rows] + third[modes]]
        return versions

    def thread_versions(self) -> tuple[Array, list[int]]:
        """The version of each sample's thread, and the tid of each version."""
        versions, owners = self._versions(list(map(_thread_named_by, self.changes)), self._tids)
        return versions.astype(np.int32)[self._moments], owners

    def _versions(self, changed: list[int], wanted: Array) -> tuple[Array, list[int]]:
        """The last change to each of ``wanted`` that its moment has seen. ``wanted`` may run twice over the moments."""
        wanted = wanted.astype(np.int64)
        keys = np.sort((np.array([*changed, -(2**31)], np.int64) << 32) + np.arange(len(changed) + 1))
        last = keys[keys.searchsorted((wanted << 32) + np.resize(self._seen, len(wanted))) - 1]
        owners, from_before = np.unique(wanted, return_inverse=True)
        is_changed = (last >> 32 == wanted) & (wanted != NOBODY)
        return np.where(is_changed, last & 0xFFFFFFFF, len(changed) + from_before), changed + owners.tolist()


class Tasks:
    """Address spaces and thread names, carried from one batch to the next."""

    def __init__(self) -> None:
        self._spaces: defaultdict[int, Ranges[Region]] = defaultdict(Ranges)
        self._names = {0: "swapper"}
        self._threads: dict[int, set[int]] = {}
        self._ended: set[tuple[int, int]] = set()

    def __len__(self) -> int:
        return sum(pid >= 0 for pid in self._spaces)

    def advance(self, timeline: Timeline, versions: Array, addresses: Array) -> tuple[Located, Labels]:
        """Replay a batch. Gives the place of each address in that version of its space, and each sample's comm."""
        examples, codes = distinct(versions, addresses)
        located = Located(codes, addresses[examples], np.zeros(len(examples), np.intp), [])
        questions = dict(groups(versions[examples]))
        thread_versions, tids = timeline.thread_versions()
        names = [UNKNOWN] * len(tids)

        def answer(version: int) -> None:
            if (rows := questions.get(version)) is not None:
                self._place(located, rows, timeline.space_owners[version])

        count = len(timeline.changes)
        names[count:] = [self._names.get(tid, UNKNOWN) for tid in tids[count:]]
        for version in range(count, len(timeline.space_owners)):
            answer(version)
        ended_before = set(self._ended)
        for version, change in enumerate(timeline.changes):
            self._apply(change, timeline.space_owners[version])
            names[version] = self._names.get(tids[version], UNKNOWN)
            answer(version)
        # A task is sampled for a little while after its Exit record, so it is kept for one more batch.
        self._forget(list(ended_before & self._ended))
        return located, Labels(thread_versions, names)

    def locate(self, pids: Array, addresses: Array) -> Located:
        """The place of each address in that process, as the last batch left it."""
        examples, codes = distinct(pids, addresses)
        located = Located(codes, addresses[examples], np.zeros(len(examples), np.intp), [])
        for pid, rows in groups(pids[examples]):
            self._place(located, rows, pid)
        return located

    def _place(self, located: Located, rows: Array, pid: int) -> None:
        where, regions = self._spaces.get(pid, Ranges()).find(located.addresses[rows])
        located.where[rows] = where + len(located.places)
        located.places.extend(Place(pid, region) for region in regions)

    def _apply(self, change: _Change, space: int) -> None:
        if isinstance(change, Mmap | Ksymbol):
            goes = isinstance(change, Ksymbol) and change.flags & _KSYMBOL_GOES
            if space != NOBODY:
                self._spaces[space].assign(change.addr, change.len, None if goes else change)
        elif isinstance(change, Exit):
            self._ended.add((change.pid, change.tid))
        else:
            self._ended.discard((change.pid, change.tid))
            self._threads.setdefault(change.pid, {change.pid}).add(change.tid)
            self._names[change.tid] = self._names.get(change.ptid, UNKNOWN) if isinstance(change, Fork) else change.comm
            if space != NOBODY:
                # perf marks the forks that it makes up for running processes, whose own mappings follow.
                parent = change.ppid if isinstance(change, Fork) and not change.misc & MISC_BIT_13 else NOBODY
                self._spaces[space] = self._spaces.get(parent, Ranges()).copy()

    def _forget(self, ended: Sequence[tuple[int, int]]) -> None:
        self._ended.difference_update(ended)
        for pid, tid in ended:
            threads = self._threads.get(pid, {pid})
            threads.discard(tid)
            if not threads:
                self._threads.pop(pid, None)
                self._spaces.pop(pid, None)
        if ended:
            alive = set().union(*self._threads.values())
            for tid in {tid for _, tid in ended} - alive:
                self._names.pop(tid, None)
