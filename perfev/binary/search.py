"""Choosing among the finders' candidates. Only the very file that was mapped will do: another gives wrong names."""

import contextlib
import fcntl
import functools
import io
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from perfev.binary.build_id import build_id_in, same_build
from perfev.binary.elf import Elf, ElfError
from perfev.binary.excerpts import Excerpt
from perfev.binary.files import Watch, open_elf
from perfev.binary.finders import BINARY_FINDERS, DEBUG_FINDERS, VDSO, Candidate, Folders, Wanted
from perfev.errors import Message, Remedy

_LOW_HALF = 0xFFFFFFFF
_IOC_READ = 0x4000_0000 if os.uname().machine.startswith("ppc") else 0x8000_0000
_FS_IOC_GETVERSION = _IOC_READ | struct.calcsize("l") << 16 | ord("v") << 8 | 1


class Unusable(Exception):
    """Says why a file cannot be used. ``is_mismatch`` means that a file is there, but would give wrong names."""

    def __init__(self, reason: str, *, is_mismatch: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.is_mismatch = is_mismatch

    @classmethod
    def damaged(cls, error: ElfError) -> "Unusable":
        return cls(f"it is not a sound ELF file: {error}")


class Search:
    """One search for a file and its debug file. ``watch`` collects every path that was tried.

    The caller closes the files that it gets, with a ``with`` block.
    """

    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.watch = Watch()
        self.rejected: dict[str, str] = {}
        """The debug files that were in the right place but did not match, each with the reason."""

    def binary(self, wanted: Wanted) -> Elf:
        """The program or library itself. Raises Unusable, with what is wrong at the recorded path."""
        problem = Unusable("the file is missing or cannot be read")
        is_mapped_file: Callable[[Elf], bool] = functools.partial(self._is_mapped_file, wanted=wanted)
        for finder in BINARY_FINDERS:
            for candidate in finder(wanted, self.folders):
                # An excerpt is proposed only for the file that it was made from.
                is_right = _has_code if isinstance(candidate, Excerpt) else is_mapped_file
                try:
                    if elf := self._open_if(candidate, is_right):
                        return elf
                except Unusable as error:
                    if candidate == self.folders.rooted(wanted.path) or isinstance(candidate, Excerpt):
                        problem = error
        raise problem

    def debug_file(self, wanted: Wanted, binary: Elf, is_useful: Callable[[Elf], bool]) -> Elf | None:
        """A file that was split from ``binary``, and that has what ``is_useful`` looks for."""
        build_id = build_id_in(binary)
        link = binary.debug_link

        def doubt(elf: Elf) -> str | None:
            found = build_id_in(elf)
            if build_id and found:
                return None if found == build_id else f"its build id is {found.hex()}, and not {build_id.hex()}"
            if link is not None:
                return None if _crc(elf.file) == link.crc else "its checksum is not the one in .gnu_debuglink"
            if not build_id and self.folders.symfs is not None and _layout(elf) == _layout(binary):
                return None
            return "neither a build id nor a .gnu_debuglink ties the two together"

        def is_right(elf: Elf, candidate: Candidate) -> bool:
            # An excerpt was checked when it was made.
            reason = None if isinstance(candidate, Excerpt) else doubt(elf)
            if reason and isinstance(candidate, str) and elf.is_debug_file:
                self.rejected[candidate] = f"it is not used as the debug file of {wanted.path}: {reason}"
            return reason is None and is_useful(elf)

        wanted = wanted._replace(build_id=build_id, debug_name=link.name if link else None)
        for candidate in self._debug_candidates(wanted):
            if elf := self.first([candidate], functools.partial(is_right, candidate=candidate)):
                self.rejected.clear()
                return elf
        return None

    def lone_debug_file(self, wanted: Wanted, is_useful: Callable[[Elf], bool]) -> Elf | None:
        """A debug file with the recorded build id, for when the file that it was split from is not at hand."""
        build_id = wanted.build_id
        if not build_id:
            return None
        candidates = self._debug_candidates(wanted)
        return self.first(candidates, lambda elf: same_build(build_id, build_id_in(elf)) and is_useful(elf))

    def first(self, candidates: Iterable[Candidate], is_right: Callable[[Elf], bool]) -> Elf | None:
        """The first candidate that is a sound ELF file and passes the test."""
        for candidate in candidates:
            with contextlib.suppress(Unusable):
                if elf := self._open_if(candidate, is_right):
                    return elf
        return None

    def _debug_candidates(self, wanted: Wanted) -> Iterator[Candidate]:
        tried: set[Candidate] = set()
        for finder in DEBUG_FINDERS:
            for candidate in finder(wanted, self.folders):
                if candidate not in tried:
                    tried.add(candidate)
                    yield candidate

    def _open_if(self, candidate: Candidate, is_right: Callable[[Elf], bool]) -> Elf | None:
        try:
            elf = self._open(candidate)
            if elf is None:
                return None
            with contextlib.ExitStack() as closing:
                closing.enter_context(elf)
                if not is_right(elf):
                    return None
                closing.pop_all()
                return elf
        except ElfError as error:
            raise Unusable.damaged(error) from None

    def _open(self, candidate: Candidate) -> Elf | None:
        if isinstance(candidate, bytes):
            return Elf(io.BytesIO(candidate))
        if isinstance(candidate, Excerpt):
            return Elf(candidate.open())
        self.watch.add(candidate)
        return open_elf(candidate)

    def _is_mapped_file(self, elf: Elf, wanted: Wanted) -> bool:
        """Raises Unusable for another file. A debug file of the right build is only passed over."""
        if wanted.build_id:
            found = build_id_in(elf)
            if not same_build(wanted.build_id, found):
                shown = found.hex() if found else "none"
                raise Unusable(f"its build id is {shown}, but {wanted.build_id.hex()} was recorded", is_mismatch=True)
        elif wanted.path != VDSO and self.folders.symfs is None and not has_identity(elf.file, wanted):
            raise Unusable(
                Message(
                    "no build id was recorded, and this is not the file that was mapped; ",
                    Remedy.SYMFS_ROOT,
                    " uses it regardless",
                ),
                is_mismatch=True,
            )
        return _has_code(elf)


def _has_code(elf: Elf) -> bool:
    return bool(elf.code_segments) and not elf.is_debug_file


def _layout(elf: Elf) -> list[tuple[str, int, int]]:
    """A debug file keeps the address and size of each section that is loaded."""
    return sorted((section.name, section.address, section.size) for section in elf.sections if section.address)


def has_identity(file: IO[bytes], wanted: Wanted) -> bool:
    """Without a build id, the inode is the best evidence, and after it the name of the machine."""
    if not wanted.inode:
        return wanted.is_from_this_host
    # overlayfs keeps the number of its layer in the high bits of the inode.
    if os.fstat(file.fileno()).st_ino & _LOW_HALF != wanted.inode & _LOW_HALF:
        return False
    # A new file often gets the inode of the one that it replaces, but with another generation.
    return not wanted.generation or _generation(file) in (None, wanted.generation & _LOW_HALF)


def _generation(file: IO[bytes]) -> int | None:
    """None on a file system that keeps no generations."""
    try:
        answer = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
    except OSError:
        return None
    # The request is declared with a long, but file systems write an int.
    return int.from_bytes(answer[:4], sys.byteorder)


def _crc(file: IO[bytes]) -> int:
    file.seek(0)
    crc = 0
    while block := file.read(1 << 20):
        crc = zlib.crc32(block, crc)
    return crc
