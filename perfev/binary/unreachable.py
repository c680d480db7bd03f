"""Taking excerpts of the mapped files that only their running process leads to."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO

from perfev.binary.build_id import build_id_in, build_id_of
from perfev.binary.elf import Elf, ElfError
from perfev.binary.excerpts import Excerpt, excerpt_of
from perfev.binary.files import FileState, open_regular, state_of
from perfev.binary.finders import Folders, Wanted, through_process
from perfev.binary.search import Search, has_identity
from perfev.host import tasks

MAX_TOTAL_SIZE = 256 << 20


def open_mapped(wanted: Wanted, process_folder: str) -> IO[bytes] | None:
    """map_files leads to the very file, but only root may follow it. Any other way needs the inode as proof."""
    if file := open_regular(f"{process_folder}/map_files/{wanted.addresses.start:x}-{wanted.addresses.stop:x}"):
        return file
    for path in through_process(wanted, Folders()):
        if file := open_regular(path):
            if has_identity(file, wanted):
                return file
            file.close()
    return None


class UnreachableFiles:
    """Each file is examined once, however many processes map it."""

    def __init__(self) -> None:
        self.excerpts: list[Excerpt] = []
        self.left_out: list[str] = []
        """The paths for which there was no room."""
        self._examined: set[FileState] = set()

    def examine(self, wanted: Wanted, process_folder: str) -> None:
        """Keep an excerpt of a mapped file, unless its path leads to the same on this machine."""
        file = open_mapped(wanted, process_folder)
        if file is None:
            return
        with file:
            state = FileState.of(os.fstat(file.fileno()))
            if state in self._examined or state == state_of(wanted.path):
                return
            self._examined.add(state)
            with contextlib.suppress(ElfError):  # JIT code is often in a memfd or a deleted file
                self.excerpts.extend(self._excerpts_of(Elf(file), wanted, process_folder))

    def _excerpts_of(self, elf: Elf, wanted: Wanted, process_folder: str) -> Iterator[Excerpt]:
        """Of the file, and of a debug file that its container has."""
        build_id = build_id_in(elf)
        if build_id and any(each.build_id == build_id for each in self.excerpts):
            return
        if build_id and build_id == build_id_of(wanted.path) and elf.size == os.path.getsize(wanted.path):
            return
        if sum(len(each.packed) for each in self.excerpts) > MAX_TOTAL_SIZE:
            self.left_out.append(wanted.path)
            return
        yield excerpt_of(elf, wanted.path, wanted.inode or 0)
        if build_id and tasks.has_other_root(process_folder):
            search = Search(Folders(symfs=f"{process_folder}/root"))
            if debug := search.debug_file(wanted, elf, lambda each: each.symbols_size > elf.symbols_size):
                with debug:
                    yield excerpt_of(debug, wanted.path, 0)
