"""GNU build ids: the hash that the linker puts in a note, and that tells one build of a file from another."""

import itertools
import struct
from collections.abc import Iterator

from perfev.binary.elf import Elf, ElfError, Section, SectionType, Segment, SegmentType
from perfev.binary.files import open_elf, state_of

_NT_GNU_BUILD_ID = 3
_NOTE_HEADER_SIZE = 12
_RECORDED_SIZE = 20
# Real files have a few small notes. These limits keep a hostile one from taking long.
_MAX_NOTE_AREAS = 32
_MAX_NOTE_BYTES = 1 << 16


def build_id_in_notes(notes: bytes, prefix: str = "=", alignment: int = 4) -> bytes | None:
    """The build id in a run of ELF notes, such as /sys/kernel/notes. ``prefix`` is the byte order."""

    def aligned(offset: int) -> int:
        return offset + -offset % alignment

    position = 0
    while position + _NOTE_HEADER_SIZE <= len(notes):
        name_size, size, kind = struct.unpack_from(prefix + "III", notes, position)
        name_start = position + _NOTE_HEADER_SIZE
        start = aligned(name_start + name_size)
        if kind == _NT_GNU_BUILD_ID and notes[name_start : name_start + name_size] == b"GNU\0":
            return notes[start : start + size] or None
        position = aligned(start + size)
    return None


def build_id_in(elf: Elf) -> bytes | None:
    """The build id of an open file, or None if it has none."""
    for area in itertools.islice(_note_areas(elf), _MAX_NOTE_AREAS):
        if area.offset + area.size > elf.size:
            continue
        notes = elf.read(area.offset, min(area.size, _MAX_NOTE_BYTES))
        if found := build_id_in_notes(notes, elf.prefix, 8 if area.alignment == 8 else 4):
            return found
    return None


def _note_areas(elf: Elf) -> Iterator[Segment | Section]:
    """Segments come first: the kernel reads those, and it saves reading the section headers.

    A debug file may keep the program headers of the file that it was split from, so only its sections are right.
    """
    yield from elf.segments_of_type(SegmentType.NOTE)
    yield from (section for section in elf.sections if section.type == SectionType.NOTE)


def build_id_of(path: str, inode: int | None = None) -> bytes | None:
    """The build id of a file. None if it has none, cannot be read, or does not have that inode."""
    state = state_of(path)
    if state is None or inode not in (None, state.inode):
        return None
    try:
        elf = open_elf(path)
        if elf is None:
            return None
        with elf:
            return build_id_in(elf)
    except ElfError:
        return None


def same_build(recorded: bytes, found: bytes | None) -> bool:
    """Compare ids as perf stores them: it keeps at most 20 bytes, and old versions pad a shorter id with zeros."""
    if found is None:
        return False
    return recorded.ljust(_RECORDED_SIZE, b"\0") == found[:_RECORDED_SIZE].ljust(_RECORDED_SIZE, b"\0")
