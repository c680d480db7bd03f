"""The program or library that a profile is for, and which mappings of a recording are of it."""

import errno
import os
from typing import NamedTuple

import numpy as np

from perfev._util.text import did_you_mean, printable
from perfev.analysis.spaces.locate import Located, Place
from perfev.analysis.symbols.binaries import Binary, wanted_file
from perfev.analysis.symbols.functions import functions_of, symbol_table
from perfev.analysis.symbols.images import Images, Kind, bias_of
from perfev.binary.build_id import build_id_in, same_build
from perfev.binary.elf import Elf, ElfError, Section, SectionType
from perfev.binary.files import open_elf, open_regular
from perfev.binary.finders import DELETED, Wanted
from perfev.binary.search import has_identity
from perfev.binary.symbols import symbol_section
from perfev.errors import Error, EventError, FormatError, warn
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array
from perfev.targets import Path

OUTSIDE = np.uint64(2**64 - 1)
"""It stands for an offset or an address that is not in the program. ``Binary.addresses`` gives the same."""
_MOST_NAMED = 3


class Contents(NamedTuple):
    """What is needed of the file itself."""

    build_id: bytes | None
    binary: Binary
    stubs: list[Section]
    """The sections of stubs that llvm-profgen does not take for code of the program."""


class _MappedFile(NamedTuple):
    """What tells one file of a recording from another."""

    path: str
    build_id: bytes | None
    inode: int | None

    def __str__(self) -> str:
        mark = f"build id {self.build_id.hex()}" if self.build_id else f"inode {self.inode}"
        return f"{printable(self.path)} ({mark})"


class Program:
    """It is recognized by its build id. Where the recording has none, or the file is not at hand, its name has to do.

    :param path: the file, which need not be where it ran.
    :param needs_file: whether it is an error if there is none at that path.
    """

    def __init__(self, path: Path, *, needs_file: bool) -> None:
        self.path = os.fsdecode(path)
        self.contents = _read(self.path) if needs_file or os.path.exists(self.path) else None
        self._whole_paths = {os.path.abspath(self.path), os.path.realpath(self.path)}
        self._images = Images()
        self._mapped: dict[_MappedFile, Wanted] = {}
        self._own: set[_MappedFile] = set()

    def notice(self, metadata: Metadata, mappings: list[Mmap]) -> None:
        """Learn from the mappings of a batch."""
        self._images.notice(metadata, mappings)
        for mapping in mappings:
            file = self._file_at(Place(mapping.pid, mapping))
            if file and file not in self._mapped:
                self._mapped[file] = wanted_file(mapping, file.build_id, metadata)
        self._own |= {file for file in self._mapped if self._has_build_id(file)}

        by_name = [file for file in self._namesakes() if not (file.build_id and self.contents)]
        by_name = [file for file in by_name if file.path in self._whole_paths] or by_name
        chosen_before = [file for file in self._own if not self._has_build_id(file) and file not in by_name]
        if len(rivals := chosen_before + by_name) > 1:
            raise EventError(
                f"{printable(self.path)} could be any of {len(rivals):,} files in the recording: {_listed(rivals)}. "
                "Give the whole path, or the file itself if build ids were recorded"
            )
        if by_name and by_name[0] not in self._own:
            self._own.add(by_name[0])
            self._check_identity(self._mapped[by_name[0]])

    def offsets(self, located: Located) -> Array:
        """Where each address of a query is in the file, or OUTSIDE."""
        is_own = np.array([self._file_at(place) in self._own for place in located.places], bool)
        biases = np.array([bias_of(self._images.at(place), place) for place in located.places], np.uint64)
        offsets = np.where(is_own[located.place_numbers], located.addresses - biases[located.place_numbers], OUTSIDE)
        of_query: Array = offsets[located.locations]
        return of_query

    def why_absent(self) -> Error:
        """The error for a recording that has no branch in the program."""
        name = printable(self.path)
        if self._own:
            return EventError(f"{name} was mapped, but none of the recorded branches is in it")
        if not self._mapped:
            return EventError(f"this recording has no mappings in which to find {name}; it needs 'mmap' in track=")
        if self.contents and (others := self._namesakes()):
            own = self.contents.build_id.hex() if self.contents.build_id else "none"
            return EventError(f"{name} is not the build that ran: its build id is {own}, unlike {_listed(others)}")
        hint = did_you_mean(os.path.basename(self.path), {os.path.basename(file.path) for file in self._mapped})
        missing = "" if self.contents else "there is no such file, and "
        return EventError(f"{name}: {missing}no process of the recording had it mapped.{hint}")

    def _file_at(self, place: Place) -> _MappedFile | None:
        image = self._images.at(place)
        if image.kind != Kind.FILE or not isinstance(place.region, Mmap) or place.region.pid == -1:
            return None
        inode = None if image.build_id else getattr(place.region, "ino", None)
        return _MappedFile(image.path.removesuffix(DELETED), image.build_id, inode)

    def _has_build_id(self, file: _MappedFile) -> bool:
        return bool(file.build_id and self.contents and same_build(file.build_id, self.contents.build_id))

    def _namesakes(self) -> list[_MappedFile]:
        names = {os.path.basename(path) for path in self._whole_paths}
        return [file for file in self._mapped if os.path.basename(file.path) in names]

    def _check_identity(self, wanted: Wanted) -> None:
        file = open_regular(self.path) if wanted.inode and self.contents else None
        if file is None:
            return
        with file:
            if not has_identity(file, wanted):
                warn(
                    f"no build id was recorded for {printable(wanted.path)}, and {printable(self.path)} is not the "
                    "very file that was mapped; the profile is right only if it is a copy"
                )


def _read(path: str) -> Contents:
    name = printable(path)
    if not os.path.exists(path):
        raise FileNotFoundError(errno.ENOENT, "this format needs the program or library itself", path)
    try:
        elf = open_elf(path)
        if elf is None:
            raise FormatError(f"{name} is not a program or library that can be read")
        with elf:
            return _contents_of(elf, name)
    except ElfError as error:
        raise FormatError(f"{name} is not a sound ELF file: {error}") from None


def _contents_of(elf: Elf, name: str) -> Contents:
    if elf.is_debug_file or not elf.code_segments:
        raise FormatError(f"{name} has no code to run; give the program or library, not a debug file or an object file")
    binary = Binary(elf.code_segments, symbol_table(functions_of(elf), demangled=False))
    return Contents(build_id_in(elf), binary, _stubs_of(elf))


def _stubs_of(elf: Elf) -> list[Section]:
    """It passes over .plt, and over others like it unless they have a symbol, as they do with --emit-relocs."""
    symbols = symbol_section(elf, SectionType.SYMTAB)
    with_symbols = symbols.section_numbers() if symbols else set()
    return [
        section
        for number, section in enumerate(elf.sections)
        if section.name == ".plt" or (section.name.startswith((".plt", ".iplt")) and number not in with_symbols)
    ]


def _listed(files: list[_MappedFile]) -> str:
    more = ", ..." if len(files) > _MOST_NAMED else ""
    return ", ".join(map(str, files[:_MOST_NAMED])) + more
