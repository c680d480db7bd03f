"""The functions of a Go program, from the table that its run time needs for tracebacks and that stripping leaves.

The table starts with a magic number that tells its layout, two zero bytes, the size of the smallest instruction and
the size of a pointer. Words follow, of which the first is the number of functions. A list then has a pair for each
function, of its start and the place of its description, and ends with the end of the last function.
"""

import contextlib
import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from perfev._util.lazy import cached_property
from perfev.binary.elf import Elf, ElfError, Section, SectionType

MAX_FUNCTIONS = 5_000_000
_MOST_GUESSES = 16
_HEADER_SIZE = 8
_TABLE_SECTIONS = ".gopclntab", ".data.rel.ro.gopclntab"
# A C linker merges the table of a position-independent program into this section.
_MERGED_SECTION = ".data.rel.ro"
_MODULE_SECTIONS = ".go.module", ".noptrdata"
_MARKS_OF_GO = ".go.buildinfo", ".note.go.buildid", *_TABLE_SECTIONS
# The run time describes the program in words. The first points to the table, and these are about the code.
_MODULE_END_WORD, _MODULE_TEXT_WORD = 21, 22


class _Layout(NamedTuple):
    """Which words of the header hold the offsets of the names and of the list. Go 1.2 has no such words."""

    names_word: int | None
    list_word: int | None
    text_word: int | None
    """Where it is set, the list has 32-bit offsets from the start of the code, and not addresses."""


_LAYOUTS = {
    0xFFFFFFFB: _Layout(None, None, None),  # Go 1.2
    0xFFFFFFFA: _Layout(2, 6, None),  # Go 1.16
    0xFFFFFFF0: _Layout(3, 7, 2),  # Go 1.18
    0xFFFFFFF1: _Layout(3, 7, 2),  # Go 1.20
}


class GoFunctions(NamedTuple):
    """Function ``n`` reaches from ``bounds[n]`` to the next. Its name is at ``name_offsets[n]`` in ``strings``."""

    bounds: tuple[int, ...]
    name_offsets: list[int]
    strings: bytes


def is_go(elf: Elf) -> bool:
    return any(section.name in _MARKS_OF_GO for section in elf.sections)


def go_sections(elf: Elf) -> list[Section]:
    """The sections that :func:`go_functions` may read, other than relocations."""
    names = *_TABLE_SECTIONS, _MERGED_SECTION, *_MODULE_SECTIONS
    return [section for section in elf.sections if section.name in names] if is_go(elf) else []


def go_functions(elf: Elf) -> GoFunctions | None:
    """None if the file has no table. Raises ElfError if its table is damaged or of an unknown layout."""
    if not is_go(elf):
        return None
    reader = _Reader(elf)
    for name in _TABLE_SECTIONS:
        section = elf.section(name)
        if section and section.size and section.type != SectionType.NOBITS:
            return reader.table(reader.relocated(section), section.address)

    section = elf.section(_MERGED_SECTION)
    if section is None:
        return None
    data = reader.relocated(section)
    magics = b"|".join(re.escape(struct.pack(elf.prefix + "I", magic)) for magic in _LAYOUTS)
    headers = re.finditer(b"(?:%b)\0\0[\1\2\4]%c" % (magics, elf.bits // 8), data)
    for _, header in zip(range(_MOST_GUESSES), headers, strict=False):
        with contextlib.suppress(ElfError):
            return reader.table(data[header.start() :], section.address + header.start())
    return None


class _Reader:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._word_code = "Q" if elf.bits == 64 else "I"
        self._word = struct.Struct(elf.prefix + self._word_code)

    def relocated(self, section: Section) -> bytes:
        """In a position-independent file, some linkers leave a pointer zero and put its value in a relocation."""
        data = self._elf.contents(section)
        if not section.is_writable:
            return data
        patched = bytearray(data)
        for address, value in self._pointers:
            if 0 <= address - section.address <= len(data) - self._word.size:
                self._word.pack_into(patched, address - section.address, value)
        return bytes(patched)

    def table(self, data: bytes, address: int) -> GoFunctions:
        try:
            return self._table(data, address)
        except (struct.error, OverflowError):
            raise ElfError("its table of Go functions is cut short") from None

    def _table(self, data: bytes, address: int) -> GoFunctions:
        prefix = self._elf.prefix
        magic, pointer_size = struct.unpack_from(prefix + "I3xB", data)
        if magic not in _LAYOUTS or pointer_size != self._word.size:
            raise ElfError(f"its table of Go functions has the unknown layout {magic:#x}")
        layout = _LAYOUTS[magic]
        header = struct.unpack_from(f"{prefix}8{self._word_code}", data, _HEADER_SIZE)
        count = header[0]
        if count > MAX_FUNCTIONS:
            raise ElfError(f"its {count:,} Go functions are over the limit of {MAX_FUNCTIONS:,}")

        if layout.names_word is None or layout.list_word is None:
            names_at, descriptions_at, list_at = 0, 0, _HEADER_SIZE + self._word.size
        else:
            names_at = header[layout.names_word]
            descriptions_at = list_at = header[layout.list_word]
        code = self._word_code if layout.text_word is None else "I"
        pairs = struct.unpack_from(f"{prefix}{2 * count + 1}{code}", data, list_at)
        bounds = pairs[::2]

        # A description repeats the function's start, and goes on with the offset of its name.
        description = struct.Struct(f"{prefix}{code}I")
        described = [description.unpack_from(data, descriptions_at + offset) for offset in pairs[1::2]]
        name_offsets = [names_at + name for _, name in described]
        is_sound = (
            tuple(start for start, _ in described) == bounds[:-1]
            and all(start <= end for start, end in pairwise(bounds))
            and max(name_offsets, default=0) < len(data)
        )
        if not is_sound:
            raise ElfError("its table of Go functions contradicts itself")

        if layout.text_word is not None:
            text = header[layout.text_word] or self._text_of_module(address, bounds[-1])
            bounds = tuple(text + offset for offset in bounds)
        if None in (self._elf.code_offset(bounds[0]), self._elf.code_offset(bounds[-1] - 1)) or bounds[-1] >= 2**64:
            raise ElfError("its table of Go functions is not about its code")
        return GoFunctions(bounds, name_offsets, data)

    def _text_of_module(self, table_address: int, code_size: int) -> int:
        """From Go 1.26 the header no longer says where the code starts. With a C linker, that is not at .text."""
        module = struct.Struct(f"{self._elf.prefix}{_MODULE_TEXT_WORD + 1}{self._word_code}")
        for words in self._modules(self._word.pack(table_address), module):
            if words[_MODULE_END_WORD] - words[_MODULE_TEXT_WORD] == code_size:
                return int(words[_MODULE_TEXT_WORD])
        raise ElfError("it does not say where its Go code starts")

    def _modules(self, first_word: bytes, module: struct.Struct) -> Iterator[tuple[int, ...]]:
        for section in filter(None, map(self._elf.section, _MODULE_SECTIONS)):
            data = self.relocated(section)
            for _, found in zip(range(_MOST_GUESSES), re.finditer(re.escape(first_word), data), strict=False):
                if found.start() + module.size <= len(data):
                    yield module.unpack_from(data, found.start())

    @cached_property
    def _pointers(self) -> list[tuple[int, int]]:
        """The place and the value of each relocation that names no symbol, and so only adds the load address."""
        elf = self._elf
        entry = struct.Struct(f"{elf.prefix}3{self._word_code}")
        symbol_shift = 32 if elf.bits == 64 else 8
        data = elf.contents(elf.section(".rela.dyn") or elf.section(".rela"))
        entries = entry.iter_unpack(data[: len(data) - len(data) % entry.size])
        return [(address, value) for address, info, value in entries if info and not info >> symbol_shift]
