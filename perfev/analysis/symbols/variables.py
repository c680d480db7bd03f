"""The static variables of a program or library."""

from typing import NamedTuple

import numpy as np

from perfev.analysis.symbols.functions import Functions, entries_of, symbol_table
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.elf import Elf, ElfError, SectionType, Segment, SegmentType
from perfev.binary.finders import Wanted
from perfev.binary.search import Search, Unusable
from perfev.binary.symbols import SymbolType, symbol_section


class Variables(NamedTuple):
    """The variables of one file, and all of its segments that are loaded."""

    segments: list[Segment]
    table: SymbolTable | None


def load_variables(wanted: Wanted, search: Search, *, demangled: bool) -> Variables:
    """Raises Unusable unless the very file that was mapped is found."""
    try:
        with search.binary(wanted) as elf:
            parts = _variables_of(elf)
            if debug := search.debug_file(wanted, elf, lambda other: other.symbols_size > elf.symbols_size):
                with debug:
                    parts += _variables_of(debug)
            table = symbol_table(parts, demangled=demangled) if parts else None
            return Variables(elf.segments_of_type(SegmentType.LOAD), table)
    except ElfError as error:
        raise Unusable.damaged(error) from None


def _variables_of(elf: Elf) -> list[Functions]:
    parts = []
    for kind in SectionType.DYNSYM, SectionType.SYMTAB:
        table = symbol_section(elf, kind)
        if table is None:
            continue
        entries = entries_of(elf, table)
        # Symbols that are undefined, absolute or only for the linker are in no section that has an address.
        is_loaded = np.array([*(section.address != 0 for section in elf.sections), False])
        is_variable = (entries["info"] & 0xF == SymbolType.OBJECT) & (entries["size"] > 0) & (entries["name"] > 0)
        entries = entries[is_variable & is_loaded.take(entries["section"], mode="clip")]
        starts = entries["value"].astype(np.uint64)
        # A program's copy of a library's variable has a version after its name, as in "stdout@GLIBC_2.2.5".
        strings = table.strings.replace(b"@", b"\0")
        parts.append(Functions(starts, starts + entries["size"], entries["info"] >> 4, entries["name"], strings))
    return parts
