"""Finding the DWARF of a program or library: in the file itself or in its debug file, and in a ``dwz`` file."""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from perfev._util.text import decode, size_text
from perfev.binary.build_id import build_id_in
from perfev.binary.elf import Elf, ElfError, Section, SectionType
from perfev.binary.finders import DEBUG_FINDERS, Candidate, Wanted
from perfev.binary.libdw import Dwarf
from perfev.binary.lines import Lines
from perfev.binary.search import Search, Unusable

MAX_DEBUG_SIZE = 8 << 30
_SHF_COMPRESSED = 0x800
_SIZE_IN_COMPRESSION_HEADER = {32: "4xI", 64: "8xQ"}
_BEFORE_SUP_NAME = 3  # a version, and whether this is the shared file itself


class _SharedLink(NamedTuple):
    """The name of a ``dwz`` file, and the bytes by which it is known."""

    name: str
    identity: bytes


def load_lines(wanted: Wanted, search: Search, *, demangled: bool) -> Lines:
    """The lines of a file that was mapped. Raises Unusable, which says why there are none."""
    try:
        with _file_with_lines(wanted, search) as elf:
            return _lines_in(elf, wanted, search, demangled=demangled)
    except ElfError as error:
        raise Unusable(f"it has no lines, since its debug data cannot be read: {error}") from None


def _file_with_lines(wanted: Wanted, search: Search) -> Elf:
    """The file itself, or else its debug file, which may be all that is left of it."""
    try:
        binary = search.binary(wanted)
    except Unusable:
        debug = search.lone_debug_file(wanted, _has_lines)
    else:
        with contextlib.ExitStack() as closing:
            closing.enter_context(binary)
            if _has_lines(binary):
                closing.pop_all()
                return binary
            debug = search.debug_file(wanted, binary, _has_lines)
    if debug is None:
        raise Unusable("it has no lines; compile it with -g, or install its debug file")
    return debug


def _has_lines(elf: Elf) -> bool:
    # libdw reads from a descriptor, which a file that is only in memory lacks.
    names = {section.name.replace(".zdebug_", ".debug_") for section in _debug_sections(elf)}
    return {".debug_info", ".debug_line"} <= names and hasattr(elf.file, "name")


def _debug_sections(elf: Elf) -> list[Section]:
    return [each for each in elf.sections if each.name.startswith((".debug_", ".zdebug_")) and _has_bytes(each)]


def _has_bytes(section: Section) -> bool:
    return section.type != SectionType.NOBITS and section.size > 0


def _lines_in(elf: Elf, wanted: Wanted, search: Search, *, demangled: bool) -> Lines:
    path = os.path.realpath(f"/proc/self/fd/{elf.file.fileno()}")
    link = _shared_link(elf)
    if link is None:
        return Lines(_dwarf_of(elf), path, demangled=demangled)
    shared = search.first(_shared_candidates(link, path, wanted, search), lambda each: _is_shared_file(each, link))
    if shared is None:
        raise Unusable(f"it has no lines, since {link.name}, which has part of its debug data, is missing")
    with shared:
        return Lines(_dwarf_of(elf, _dwarf_of(shared)), path, demangled=demangled)


def _dwarf_of(elf: Elf, shared: Dwarf | None = None) -> Dwarf:
    size = sum(_plain_size(elf, section) for section in _debug_sections(elf))
    if size > MAX_DEBUG_SIZE:
        raise ElfError(f"its {size_text(size)} are over the limit of {size_text(MAX_DEBUG_SIZE)}")
    return Dwarf(elf.file, shared)


def _plain_size(elf: Elf, section: Section) -> int:
    """How much memory libdw will take for a section. A compressed one starts with a header that says so."""
    if section.flags & _SHF_COMPRESSED:
        header = struct.Struct(elf.prefix + _SIZE_IN_COMPRESSION_HEADER[elf.bits])
    elif section.name.startswith(".zdebug_"):
        header = struct.Struct(">4xQ")
    else:
        return section.size
    size: int = header.unpack(elf.read(section.offset, header.size))[0]
    return size


def _shared_link(elf: Elf) -> _SharedLink | None:
    """``.gnu_debugaltlink`` has a name and a build id. DWARF 5's own form, ``.debug_sup``, has a checksum instead."""
    data = elf.contents(elf.section(".gnu_debugaltlink")) or elf.contents(elf.section(".debug_sup"))[_BEFORE_SUP_NAME:]
    name, _, identity = data.partition(b"\0")
    return _SharedLink(decode(name), identity) if data else None


def _is_shared_file(elf: Elf, link: _SharedLink) -> bool:
    is_named = build_id_in(elf) == link.identity or _shared_link(elf) == link._replace(name="")
    return is_named and hasattr(elf.file, "name")


def _shared_candidates(link: _SharedLink, debug_path: str, wanted: Wanted, search: Search) -> Iterator[Candidate]:
    """Where the link says, then by build id, and then in the .dwz folder of each folder of debug files."""
    folders = search.folders
    if os.path.isabs(link.name):
        yield folders.rooted(link.name)
    yield os.path.join(os.path.dirname(debug_path), link.name)
    for finder in DEBUG_FINDERS:
        yield from finder(wanted._replace(build_id=link.identity, debug_name=link.name), folders)
    _, _, below_dwz = link.name.rpartition(".dwz/")
    for root in folders.debug_roots:
        yield f"{root}/.dwz/{below_dwz}"
