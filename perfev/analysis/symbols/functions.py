"""The functions of an ELF file as a table by address. NumPy reads each symbol section whole."""

from typing import NamedTuple

import numpy as np

from perfev._util.text import decode
from perfev.analysis.symbols.plt import stubs_of
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.demangling import demangle
from perfev.binary.elf import Elf, Machine, SectionType
from perfev.binary.go import go_functions
from perfev.binary.symbols import ENTRY_FIELDS, Binding, SymbolSection, SymbolType, string_at, symbol_section
from perfev.tables.arrays import Array

_LAST_ADDRESS = np.uint64(2**64 - 1)
# Names that start so are the assembler's own marks, such as "$x" and ".L1".
_MARK_INITIALS = ord("$"), ord(".")


class Functions(NamedTuple):
    """A row for each function. Its name is at ``name_offsets`` in ``strings``."""

    starts: Array
    ends: Array
    bindings: Array
    name_offsets: Array
    strings: bytes


def functions_of(elf: Elf) -> list[Functions]:
    """All that the file itself knows: both symbol tables, its compressed one, and the stubs of its PLT."""
    parts = [_from_table(elf, SectionType.DYNSYM), _from_table(elf, SectionType.SYMTAB)]
    if embedded := elf.mini_debug_info():
        parts.append(_from_table(embedded, SectionType.SYMTAB))
    parts.append(_from_stubs(elf))
    return [part for part in parts if part is not None]


def with_go_functions(parts: list[Functions], elf: Elf) -> list[Functions]:
    """Add the table of a Go program, unless the symbols already have its functions."""
    if any(b"runtime.main\0" in part.strings for part in parts if len(part.starts)):
        return parts
    table = go_functions(elf)
    if table is None:
        return parts
    bounds = np.array(table.bounds, np.uint64)
    bindings = np.full(len(table.name_offsets), Binding.GLOBAL)
    return [*parts, Functions(bounds[:-1], bounds[1:], bindings, np.array(table.name_offsets, np.int64), table.strings)]


def symbol_table(parts: list[Functions], *, demangled: bool) -> SymbolTable:
    """One table of all those functions."""
    starts = np.concatenate([part.starts for part in parts])
    ends = np.concatenate([part.ends for part in parts])
    bindings = np.concatenate([part.bindings for part in parts])
    name_offsets = np.concatenate([part.name_offsets for part in parts])
    part_numbers = np.repeat(np.arange(len(parts)), [len(part.starts) for part in parts])

    def name_of(row: int) -> str:
        name = decode(string_at(parts[part_numbers[row]].strings, int(name_offsets[row])))
        return demangle(name) if demangled else name

    def choose_name(aliases: list[int]) -> str:
        if len(aliases) == 1:
            return name_of(aliases[0])
        _, name = min(((int(bindings[row]), name_of(row)) for row in aliases), key=_alias_rank)
        return name

    return SymbolTable(starts, ends, choose_name)


def _alias_rank(alias: tuple[int, str]) -> tuple[bool, bool, int, int]:
    """perf prefers a strong symbol, then a global one, then few leading underscores, and then a long name."""
    binding, name = alias
    underscores = len(name) - len(name.lstrip("_"))
    return binding == Binding.WEAK, binding == Binding.LOCAL, underscores, -len(name)


def entries_of(elf: Elf, table: SymbolSection) -> Array:
    """The entries of a symbol section, as an array of records."""
    entry_type = np.dtype([(name, elf.prefix + code) for name, code in ENTRY_FIELDS[elf.bits].items()])
    return np.frombuffer(table.entries, entry_type)


def _from_table(elf: Elf, kind: SectionType) -> Functions | None:
    table = symbol_section(elf, kind)
    if table is None:
        return None
    entries = entries_of(elf, table)

    # For each symbol, the end of its section, or 0 if that is not a section of code.
    ends = [(section.address + section.size) % 2**64 if section.is_code else 0 for section in elf.sections]
    section_ends = np.array([*ends, 0], np.uint64).take(entries["section"], mode="clip")
    initials = np.frombuffer(table.strings + b"\0", np.uint8).take(entries["name"], mode="clip")
    kinds = entries["info"] & 0xF
    is_function = (kinds == SymbolType.FUNC) | (kinds == SymbolType.GNU_IFUNC)
    is_label = (kinds == SymbolType.NOTYPE) & ~np.isin(initials, _MARK_INITIALS, kind="table")
    keep = (is_function | is_label) & (section_ends > 0) & (initials != 0)
    entries = entries[keep]

    starts = entries["value"].astype(np.uint64)
    if elf.machine == Machine.ARM:
        starts &= ~np.uint64(1)  # this bit marks Thumb code, and is not part of the address
    sized_ends = starts + entries["size"].astype(np.uint64)
    # Only the full table shows where the next function starts.
    if kind == SectionType.SYMTAB and len(starts):
        sized_ends = _with_sizes_filled(starts, sized_ends, section_ends[keep])
    real = sized_ends > starts
    return Functions(starts[real], sized_ends[real], entries["info"][real] >> 4, entries["name"][real], table.strings)


def _with_sizes_filled(starts: Array, ends: Array, section_ends: Array) -> Array:
    """Functions in assembly often have no size. Let each reach to the next symbol, unless it lies within another."""
    order = np.argsort(starts)
    following = starts[order].searchsorted(starts, "right")
    is_uncovered = np.maximum.accumulate(ends[order])[following - 1] <= starts
    next_starts = np.append(starts[order], _LAST_ADDRESS)[following]
    return np.where(is_uncovered, np.minimum(next_starts, section_ends), ends)


def _from_stubs(elf: Elf) -> Functions:
    stubs = stubs_of(elf)
    names = [stub.callee + b"@plt\0" for stub in stubs]
    return Functions(
        starts=np.array([stub.start % 2**64 for stub in stubs], np.uint64),
        ends=np.array([stub.end % 2**64 for stub in stubs], np.uint64),
        bindings=np.full(len(stubs), Binding.GLOBAL),
        name_offsets=np.cumsum([0, *map(len, names)])[:-1],
        strings=b"".join(names),
    )
