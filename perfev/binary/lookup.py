"""Finding a function by its name, in all the places that names of addresses come from. It is for probes."""

import re
import struct
from collections.abc import Iterator

from perfev._util.lazy import cached_property
from perfev._util.text import decode, encode
from perfev.binary.demangling import demangle
from perfev.binary.elf import Elf, SectionType
from perfev.binary.finders import Folders, Wanted
from perfev.binary.go import go_functions
from perfev.binary.search import Search
from perfev.binary.symbols import Symbol, SymbolSection, SymbolType, string_at, symbol_section

# What GCC and LLVM add to the name of a copy of a function. A ".cold" piece is no copy: it is jumped to, not called.
_COPY_SUFFIX = r"(?:\.(?:constprop|isra|part|lto_priv|clone|llvm|__uniq|specialized|argelim|argprom|\d+))+"
_ANY_SUFFIX = re.compile(rf"(?:{_COPY_SUFFIX})?(?:\.cold[.\d]*)?(?:@.*)?$")
_DT_NEEDED = 1


class FunctionIndex:
    """The functions of an open file, with those of its debug file, its MiniDebugInfo and its table of Go functions.

    ``root`` is the folder that the file's own paths start from, if that is not this process's root.
    """

    def __init__(self, elf: Elf, path: str, root: str | None = None) -> None:
        self._elf = elf
        self._wanted = Wanted(path)
        self._search = Search(Folders(symfs=root))
        self.exported = symbol_section(elf, SectionType.DYNSYM)

    @cached_property
    def full_tables(self) -> list[SymbolSection]:
        """The tables that can have private functions. A stripped file without a debug file has none."""
        tables = [symbol_section(self._elf, SectionType.SYMTAB)]
        if embedded := self._elf.mini_debug_info():
            tables.append(symbol_section(embedded, SectionType.SYMTAB))
        own_size = self._elf.symbols_size
        if debug := self._search.debug_file(self._wanted, self._elf, lambda elf: elf.symbols_size > own_size):
            with debug:
                tables.append(symbol_section(debug, SectionType.SYMTAB))
        return [table for table in tables if table]

    @property
    def rejected_debug_files(self) -> dict[str, str]:
        return self._search.rejected

    def named(self, name: str) -> list[Symbol]:
        """The functions of that name, exported ones first and each address once. "name@VERSION" picks a version."""
        plain, _, version = name.partition("@")
        found = self._matching(re.escape(plain) + r"(?:@[^\0]*)?")
        if version:
            found = [symbol for symbol in found if symbol.version == version.lstrip("@")]
        return _each_address_once(found or self._go_functions.get(name, []))

    def copies_of(self, name: str) -> list[Symbol]:
        """The compiler's copies of a function, such as "work.constprop.0"."""
        return _each_address_once(self._matching(re.escape(name) + _COPY_SUFFIX))

    def mangled_forms(self, name: str) -> list[str]:
        """The symbols that are shown by that name once they are demangled. Overloads give several."""
        words = re.findall(r"\w+", name.partition("<")[0])
        # A name is mangled as its length and its letters, but for an operator and the common names of std.
        clue = "" if not words or "operator" in words else f"{len(words[-1])}{words[-1]}"
        if not clue and "operator" not in words:
            return []
        mangled = {_ANY_SUFFIX.sub("", known) for known in self.names() if known[:2] in ("_Z", "_R") and clue in known}
        return sorted(known for known in mangled if demangle(known) == name)

    def names(self) -> Iterator[str]:
        for table in self._tables:
            yield from table.function_names()
        yield from self._go_functions

    @property
    def _tables(self) -> list[SymbolSection]:
        return [self.exported, *self.full_tables] if self.exported else self.full_tables

    def _matching(self, pattern: str) -> list[Symbol]:
        if pattern.startswith("(") or "\0" in pattern:  # the name is empty, or is none that a table can hold
            return []
        symbols = [symbol for table in self._tables for symbol in table.matching(encode(pattern))]
        return [symbol for symbol in symbols if symbol.type in tuple(SymbolType)]

    @cached_property
    def _go_functions(self) -> dict[str, list[Symbol]]:
        functions: dict[str, list[Symbol]] = {}
        if table := go_functions(self._elf):
            for start, end, offset in zip(table.bounds, table.bounds[1:], table.name_offsets, strict=False):
                name = decode(string_at(table.strings, offset))
                functions.setdefault(name, []).append(Symbol(start, end - start, SymbolType.FUNC, 0, False, name))
        return functions


def needed_libraries(elf: Elf) -> list[str]:
    """The names of the libraries that the dynamic loader loads with the file."""
    section = elf.section_of_type(SectionType.DYNAMIC)
    if section is None:
        return []
    entry = struct.Struct(elf.prefix + ("QQ" if elf.bits == 64 else "II"))
    data, strings = elf.contents(section), elf.contents(elf.linked_section(section))
    entries = entry.iter_unpack(data[: len(data) - len(data) % entry.size])
    return [decode(string_at(strings, value)) for tag, value in entries if tag == _DT_NEEDED]


def _each_address_once(symbols: list[Symbol]) -> list[Symbol]:
    """Of the versions at one address, the current one stands for all."""
    by_address: dict[int, Symbol] = {}
    for symbol in sorted(symbols, key=lambda symbol: symbol.is_hidden):
        by_address.setdefault(symbol.value, symbol)
    return list(by_address.values())
