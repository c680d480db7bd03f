"""The sideband records that change an address space or a thread's name, as columns."""

from typing import NamedTuple, TypeAlias

import numpy as np

from perfev.abi.enums import CpuMode
from perfev.records.kinds import Comm, Exit, Fork, Ksymbol, Mmap, Mmap2
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

# These stand where a pid would. -1 is taken: the kernel uses it for a task that is all but gone.
KERNEL = -2
NOBODY = -3

Region: TypeAlias = Mmap | Ksymbol
Change: TypeAlias = Mmap | Ksymbol | Comm | Fork | Exit


class Sideband(NamedTuple):
    """A row for each change, in time order."""

    changes: list[Change]
    ranks: Array
    """How many samples come before the change."""
    pids: Array
    """Whose address space it changes: a process, KERNEL or NOBODY."""
    tids: Array
    """The thread that it gives a name to, or NOBODY."""

    @property
    def mappings(self) -> list[Mmap]:
        return [change for change in self.changes if isinstance(change, Mmap)]


def sideband_of(recording: Recording) -> Sideband:
    changes: list[Change] = list(recording.records(Mmap, Ksymbol, Comm, Fork, Exit))
    types = [kind.type for kind in (Mmap, Mmap2, Ksymbol, Comm, Fork, Exit)]
    ranks = recording._index.other_ranks[np.isin(recording._other_types, types)]
    pids = [_space_changed_by(change) for change in changes]
    tids = [change.tid if isinstance(change, Comm | Fork) else NOBODY for change in changes]
    return Sideband(changes, ranks, np.array(pids, np.int64), np.array(tids, np.int64))


def _space_changed_by(change: Change) -> int:
    if isinstance(change, Ksymbol):
        return KERNEL
    if isinstance(change, Mmap):
        if change.cpumode in (CpuMode.GUEST_KERNEL, CpuMode.GUEST_USER):
            return NOBODY
        if change.cpumode == CpuMode.KERNEL or change.pid == -1:
            return KERNEL
        return change.pid
    if isinstance(change, Comm) and change.exec:
        return change.pid
    # A new thread is announced by a Fork too, but it shares the address space of its process.
    if isinstance(change, Fork) and change.pid != change.ppid:
        return change.pid
    return NOBODY
