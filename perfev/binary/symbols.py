"""An ELF symbol table, and finding a symbol in it by name."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from perfev._util.text import decode
from perfev.binary.elf import Elf, ElfError, Section, SectionType

# The fields of an entry with their struct codes. The two classes order them differently.
ENTRY_FIELDS = {
    32: {"name": "I", "value": "I", "size": "I", "info": "B", "other": "B", "section": "H"},
    64: {"name": "I", "info": "B", "other": "B", "section": "H", "value": "Q", "size": "Q"},
}
_LONGEST_NAME = 1 << 16
_SHN_UNDEF = 0
_VERSYM_HIDDEN = 0x8000


class SymbolType(IntEnum):
    """The low four bits of ``st_info``, for the types that can be code."""

    NOTYPE = 0
    FUNC = 2
    GNU_IFUNC = 10


class Binding(IntEnum):
    """The high four bits of ``st_info``."""

    LOCAL = 0
    GLOBAL = 1
    WEAK = 2


class Symbol(NamedTuple):
    """An entry of a symbol table. ``is_hidden`` marks an old version, which new programs are not linked against."""

    value: int
    size: int
    type: int
    other: int
    is_hidden: bool


def string_at(strings: bytes, offset: int) -> bytes:
    """The string that starts at that offset of a string table, cut at 64 KiB."""
    end = strings.find(b"\0", offset, offset + _LONGEST_NAME)
    if end < 0:
        end = offset + _LONGEST_NAME
    return strings[offset:end]


class SymbolSection:
    """The bytes of ``.symtab`` or ``.dynsym``: its ``entries``, and the ``strings`` that hold their names."""

    def __init__(self, elf: Elf, section: Section) -> None:
        self._prefix = elf.prefix
        self._fields = ENTRY_FIELDS[elf.bits]
        self._layout = struct.Struct(elf.prefix + "".join(self._fields.values()))
        self.entries = elf.contents(section)
        if len(self.entries) % self._layout.size:
            raise ElfError(f"the section {section.name!r} does not hold a whole number of symbols")
        self.strings = elf.contents(elf.linked_section(section))
        self._versions = b""
        if section.type == SectionType.DYNSYM:
            self._versions = elf.contents(elf.section_of_type(SectionType.GNU_VERSYM))

    def named(self, name: bytes) -> list[Symbol]:
        """The symbols with that name that the file defines.

        Decoding every name is slow in a large library. So this finds where the name is among the strings, and then
        looks only at the field of each entry that points there.
        """
        offsets = set(self._offsets_of(name))
        if not offsets:
            return []
        name_field = struct.Struct(f"{self._prefix}I{self._layout.size - 4}x")
        numbers = [number for number, (at,) in enumerate(name_field.iter_unpack(self.entries)) if at in offsets]
        symbols = []
        for number in numbers:
            values = self._layout.unpack_from(self.entries, number * self._layout.size)
            entry = dict(zip(self._fields, values, strict=True))
            if entry["section"] != _SHN_UNDEF:
                kind = entry["info"] & 0xF
                symbols.append(Symbol(entry["value"], entry["size"], kind, entry["other"], self._is_hidden(number)))
        return symbols

    def function_names(self) -> Iterator[str]:
        """The names of the functions that the file defines."""
        name, info, section = (list(self._fields).index(field) for field in ("name", "info", "section"))
        for entry in self._layout.iter_unpack(self.entries):
            if entry[section] != _SHN_UNDEF and entry[info] & 0xF in (SymbolType.FUNC, SymbolType.GNU_IFUNC):
                yield decode(string_at(self.strings, entry[name]))

    def _offsets_of(self, name: bytes) -> Iterator[int]:
        """The linker lets a name share the end of a longer one, so a match need not follow a NUL."""
        if not name or b"\0" in name:
            return
        offset = self.strings.find(name + b"\0")
        while offset >= 0:
            yield offset
            offset = self.strings.find(name + b"\0", offset + 1)

    def _is_hidden(self, number: int) -> bool:
        """The version section has 16 bits for each dynamic symbol."""
        if len(self._versions) < 2 * (number + 1):
            return False
        (version,) = struct.unpack_from(self._prefix + "H", self._versions, 2 * number)
        return bool(version & _VERSYM_HIDDEN)


def symbol_section(elf: Elf, kind: SectionType) -> SymbolSection | None:
    """The file's SYMTAB or DYNSYM, if it has one."""
    section = elf.section_of_type(kind)
    return None if section is None else SymbolSection(elf, section)
