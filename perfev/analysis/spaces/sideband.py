"""The sideband records that change an address space or a thread's name, as columns."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from perfev.abi.record_enums import CpuMode, RecordType
from perfev.binary.finders import ANONYMOUS
from perfev.records.kinds import MISC_BIT_13, MISC_CPUMODE, Comm, Ksymbol, Mmap, Mmap2
from perfev.records.places import offsets_of
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

# These stand where a pid would. -1 is taken: the kernel uses it for a task that is all but gone.
KERNEL = -2
NOBODY = -3

Region: TypeAlias = Mmap | Ksymbol

_TYPES = RecordType.MMAP, RecordType.MMAP2, RecordType.KSYMBOL, RecordType.COMM, RecordType.FORK, RecordType.EXIT
# Where the fields are in a record. All but KSYMBOL start with a pid. MMAP and COMM go on with a tid. FORK and EXIT
# go on with ppid, tid, ptid and a time.
_MISC_AT = 4
_SIZE_AT = 6
_FIRST_ID_AT = 8
_TASK_RECORD_SIZE = 32


class CopiedText(Mmap2):
    """The mapping of a program, where anonymous memory has since taken its place."""

    __slots__ = ()


class EarlierCode(Mmap):
    """JIT code whose address was given to other code later. ``filename`` is the name of its function."""

    __slots__ = ()


class PythonCode(Mmap):
    """The words that stand for Python frames in a call chain."""

    __slots__ = ()


def is_anonymous(mapping: Mmap) -> bool:
    return mapping.filename.startswith(ANONYMOUS)


class Change(NamedTuple):
    """One row of a Sideband."""

    type: int
    pid: int
    tid: int
    parent_pid: int
    parent_tid: int
    changed_space: int
    record: Region | Comm | None


class Sideband(NamedTuple):
    """A row for each change, in time order."""

    ranks: Array
    """How many samples come before the change."""
    places: Array
    types: Array
    pids: Array
    tids: Array
    parent_pids: Array
    """For a FORK, the process whose mappings are inherited. Otherwise NOBODY."""
    parent_tids: Array
    """For a FORK, the thread whose name is inherited."""
    changed_spaces: Array
    """Whose address space it changes: a process, KERNEL or NOBODY."""
    named_threads: Array
    """The thread that it gives a name to, or NOBODY."""
    records: list[Region | Comm | None]
    """The whole record, for the types that have text. It is None for FORK and EXIT."""

    @property
    def mappings(self) -> list[Mmap]:
        return [record for record in self.records if isinstance(record, Mmap)]

    def changes(self) -> Iterator[Change]:
        columns = self.types, self.pids, self.tids, self.parent_pids, self.parent_tids, self.changed_spaces
        return map(Change._make, zip(*(column.tolist() for column in columns), self.records, strict=True))


def sideband_of(recording: Recording) -> Sideband:
    """The numbers are read straight from the bytes, which is much quicker than making an object of each record."""
    decoder = recording._decoder
    rows = np.flatnonzero(np.isin(recording._other_types, _TYPES, kind="table"))
    types = recording._other_types[rows]
    places = recording._index.other_places[rows]
    offsets = offsets_of(places)
    misc = decoder.peek(offsets + _MISC_AT, "u2")
    pids, second, third, fourth = (
        decoder.peek(offsets + _FIRST_ID_AT + 4 * field, "i4").astype(np.int64) for field in range(4)
    )
    is_fork = types == RecordType.FORK
    is_task = is_fork | (types == RecordType.EXIT)
    tids = np.where(is_task, third, second)

    # A FORK or EXIT that is too short is parsed too, so that the parser reports the damage.
    parsed = np.flatnonzero(~is_task | (decoder.peek(offsets + _SIZE_AT, "u2") < _TASK_RECORD_SIZE))
    records: list[Region | Comm | None] = [None] * len(rows)
    for row, record in zip(parsed.tolist(), decoder.parse(places[parsed]), strict=True):
        if isinstance(record, Mmap | Ksymbol | Comm):
            records[row] = record

    # perf makes up a FORK for each process that is already running, and sets this bit on it. Such a process
    # inherits nothing, because records of its own mappings follow.
    inherits = is_fork & (misc & MISC_BIT_13 == 0)
    return Sideband(
        ranks=recording._index.other_ranks[rows],
        places=places,
        types=types,
        pids=pids,
        tids=tids,
        parent_pids=np.where(inherits, second, NOBODY),
        parent_tids=fourth,
        changed_spaces=_changed_spaces(types, misc, pids, parent_pids=second),
        named_threads=np.where(is_fork | (types == RecordType.COMM), tids, NOBODY),
        records=records,
    )


def _changed_spaces(types: Array, misc: Array, pids: Array, parent_pids: Array) -> Array:
    modes = misc & MISC_CPUMODE
    is_of_guest = (modes == CpuMode.GUEST_KERNEL) | (modes == CpuMode.GUEST_USER)
    is_mapping = ((types == RecordType.MMAP) | (types == RecordType.MMAP2)) & ~is_of_guest
    is_exec = (types == RecordType.COMM) & (misc & MISC_BIT_13 != 0)
    # A new thread is announced by a FORK too, but it shares the address space of its process.
    is_new_process = (types == RecordType.FORK) & (pids != parent_pids)

    spaces = np.where(is_mapping | is_exec | is_new_process, pids, NOBODY)
    spaces[is_mapping & ((modes == CpuMode.KERNEL) | (pids == -1))] = KERNEL
    spaces[types == RecordType.KSYMBOL] = KERNEL
    return spaces
