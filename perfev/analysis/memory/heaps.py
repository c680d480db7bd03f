"""Where each process's heap starts.

The kernel announces the heap again each time that it grows, but the first time it calls it anonymous memory.
"""

from perfev.analysis.memory.data_map import HEAP, end_of, is_private_memory
from perfev.analysis.spaces.sideband import Sideband
from perfev.records.kinds import Comm, Mmap

_WIDEST_GAP = 1 << 30  # the kernel leaves a random gap of up to this size between a program and its heap


def heap_starts(sideband: Sideband) -> set[tuple[int, int]]:
    """The pid and the first address of each heap."""
    starts = set()
    # For each process that has no heap since its exec, the file of its program and where that ends so far.
    programs: dict[int, tuple[str, int] | None] = {}
    for record in sideband.records:
        if isinstance(record, Comm) and record.exec:
            programs[record.pid] = None
        if not isinstance(record, Mmap):
            continue
        if record.filename == HEAP:
            starts.add((record.pid, record.addr))
        if record.pid not in programs or record.filename.startswith("["):
            continue
        path, end = programs[record.pid] or (record.filename, 0)
        if record.filename == path or record.addr == end:
            programs[record.pid] = path, max(end, end_of(record))
        elif 0 < record.addr - end <= _WIDEST_GAP:
            # Unless it is asked to, the kernel puts nothing else so close above a program.
            del programs[record.pid]
            if is_private_memory(record):
                starts.add((record.pid, record.addr))
    return starts
