"""Opening files that somebody else named, and noticing when they change."""

import io
import os
import stat
from typing import IO, NamedTuple

from perfev.binary.elf import Elf


class FileState(NamedTuple):
    """What changes when a file is replaced or written to."""

    device: int
    inode: int
    size: int
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileState":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


def state_of(path: str) -> FileState | None:
    """None if there is no regular file at that path."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # ValueError is for a path with a NUL in it
        return None
    return FileState.of(status) if stat.S_ISREG(status.st_mode) else None


def open_regular(path: str) -> IO[bytes] | None:
    """Open a regular file that has something in it, or give None.

    Merely opening a FIFO or a device can block or have effects, so the kind of file is checked first. Some files of
    /proc also block, and claim to be regular. They claim to be empty too, which keeps them out.
    """
    state = state_of(path)
    if state is None or state.size == 0:
        return None
    # With map, no Python runs between the opening and the object that owns the descriptor, so Ctrl-C cannot leak it.
    descriptors = map(os.open, [path], [os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY])
    try:
        file = next(map(io.FileIO, descriptors))
    except OSError:
        return None
    file.name = path
    return io.BufferedReader(file)


def open_elf(path: str) -> Elf | None:
    """None if :func:`open_regular` gives no file. Raises ElfError if the file is not ELF."""
    file = open_regular(path)
    if file is None:
        return None
    try:
        return Elf(file)
    except BaseException:
        file.close()
        raise


class Watch:
    """The paths that a result depends on, including those at which nothing was found."""

    def __init__(self) -> None:
        self._states: dict[str, FileState | None] = {}

    def add(self, path: str) -> None:
        """Call this before reading the file, so that a change during the reading is noticed."""
        self._states[path] = state_of(path)

    def has_changed(self) -> bool:
        """Whether any of the files has appeared, gone or changed since it was added."""
        return any(state_of(path) != state for path, state in self._states.items())
