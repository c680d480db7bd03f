"""An ELF symbol table, and finding a symbol in it by name."""

import contextlib
import re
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
_VERSYM_GLOBAL = 1
_VERSYM_HIDDEN = 0x8000


class SymbolType(IntEnum):
    """The low four bits of ``st_info``, for the types that can be code or a variable."""

    NOTYPE = 0
    OBJECT = 1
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
    name: str
    version: str = ""
    is_exported: bool = False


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
        self._is_dynamic = section.type == SectionType.DYNSYM
        self._versions = self._version_definitions = b""
        if self._is_dynamic:
            self._versions = elf.contents(elf.section_of_type(SectionType.GNU_VERSYM))
            self._version_definitions = elf.contents(elf.section_of_type(SectionType.GNU_VERDEF))

    def named(self, name: bytes) -> list[Symbol]:
        """The symbols with that name that the file defines."""
        return self.matching(re.escape(name)) if name and b"\0" not in name else []

    def matching(self, pattern: bytes) -> list[Symbol]:
        """The symbols that the file defines, and whose whole name matches a regular expression."""
        entries = self._entries_matching(pattern)
        return [self._symbol(number, entry) for number, entry in entries if entry["section"] != _SHN_UNDEF]

    def imports(self, name: bytes) -> bool:
        """Whether the file uses a symbol of that name that another file must define."""
        return any(entry["section"] == _SHN_UNDEF for _, entry in self._entries_matching(re.escape(name)))

    def function_names(self) -> Iterator[str]:
        """The names of the functions that the file defines."""
        name, info, section = (list(self._fields).index(field) for field in ("name", "info", "section"))
        for entry in self._layout.iter_unpack(self.entries):
            if entry[section] != _SHN_UNDEF and entry[info] & 0xF in (SymbolType.FUNC, SymbolType.GNU_IFUNC):
                yield decode(string_at(self.strings, entry[name]))

    def function_spans(self) -> Iterator[tuple[int, int]]:
        """The address and the size of each function that the file defines."""
        value, size, info, section = (list(self._fields).index(field) for field in ("value", "size", "info", "section"))
        for entry in self._layout.iter_unpack(self.entries):
            if entry[section] != _SHN_UNDEF and entry[info] & 0xF in (SymbolType.FUNC, SymbolType.GNU_IFUNC):
                yield entry[value], entry[size]

    def section_numbers(self) -> set[int]:
        """The sections that have a symbol of any kind."""
        section = list(self._fields).index("section")
        return {entry[section] for entry in self._layout.iter_unpack(self.entries)}

    def _entries_matching(self, pattern: bytes) -> Iterator[tuple[int, dict[str, int]]]:
        """Decoding every name is slow in a large library.

        So this finds where the name is among the strings, and then looks only at the field of each entry that points
        there. The linker lets a name share the end of a longer one, so a match need not follow a NUL.
        """
        offsets = {found.start() for found in re.finditer(pattern + b"\0", self.strings)} - {0}
        if not offsets:
            return
        name_field = struct.Struct(f"{self._prefix}I{self._layout.size - 4}x")
        for number in [number for number, (at,) in enumerate(name_field.iter_unpack(self.entries)) if at in offsets]:
            values = self._layout.unpack_from(self.entries, number * self._layout.size)
            yield number, dict(zip(self._fields, values, strict=True))

    def _symbol(self, number: int, entry: dict[str, int]) -> Symbol:
        # The full table spells a version as "name@@CURRENT" or "name@OLD". The dynamic one has 16 bits for each.
        name, _, version = decode(string_at(self.strings, entry["name"])).partition("@")
        is_hidden = bool(version) and not version.startswith("@")
        if len(self._versions) >= 2 * (number + 1):
            (bits,) = struct.unpack_from(self._prefix + "H", self._versions, 2 * number)
            is_hidden = bool(bits & _VERSYM_HIDDEN)
            version = self._version_name(bits & ~_VERSYM_HIDDEN)
        fields = entry["value"], entry["size"], entry["info"] & 0xF, entry["other"]
        return Symbol(*fields, is_hidden, name, version.lstrip("@"), is_exported=self._is_dynamic)

    def _version_name(self, wanted: int) -> str:
        """Each definition has its number, and the distances to the offset of its name and to the next definition."""
        position = 0
        with contextlib.suppress(struct.error):
            while wanted > _VERSYM_GLOBAL:
                number, to_name, to_next = struct.unpack_from(
                    self._prefix + "4xH6xII", self._version_definitions, position
                )
                if number == wanted:
                    (offset,) = struct.unpack_from(self._prefix + "I", self._version_definitions, position + to_name)
                    return decode(string_at(self.strings, offset))
                if not to_next:
                    break
                position += to_next
        return ""


def symbol_section(elf: Elf, kind: SectionType) -> SymbolSection | None:
    """The file's SYMTAB or DYNSYM, if it has one."""
    section = elf.section_of_type(kind)
    return None if section is None else SymbolSection(elf, section)
