"""From an address in an ELF file to its source line, and to the inlined calls that it is in.

The work is done when an address first needs it: a unit's functions are listed when one falls in that unit, and a
function's inlined calls when one falls in that function.
"""

import bisect
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from perfev._util.lazy import cached_property
from perfev.binary.demangling import demangle
from perfev.binary.elf import ElfError
from perfev.binary.libdw import Attribute, Dwarf, Entry, Tag

_BLOCKS = frozenset({Tag.LEXICAL_BLOCK, Tag.TRY_BLOCK, Tag.CATCH_BLOCK})
_NAMESPACES = frozenset({Tag.NAMESPACE, Tag.MODULE})
_ALL_HOLDERS = _NAMESPACES | _BLOCKS | {Tag.SUBPROGRAM, Tag.CLASS, Tag.STRUCTURE, Tag.UNION, Tag.ENUMERATION}
_LAST_LINE = 2**31 - 1


class SourceFrame(NamedTuple):
    """A line in a function. What is not known is None, or 0 for the line."""

    inlined: str | None
    """The name of the function if it was inlined. The outermost frame has none, since it is that of a symbol."""
    file: str | None
    line: int


NO_SOURCE = SourceFrame(None, None, 0)


class Lines:
    """The lines of one file. ``problem`` says why some addresses have come out without lines or inlined calls.

    :param path: the file from which ``dwarf`` was read.
    """

    def __init__(self, dwarf: Dwarf, path: str, *, demangled: bool) -> None:
        self.problem: str | None = None
        self._dwarf = dwarf  # it owns the memory of every Entry
        self._demangled = demangled
        self._units = _ByAddress(_Unit(entry, path) for entry in dwarf.units())

    def frames_at(self, address: int) -> list[SourceFrame]:
        """At least one frame, innermost first. Each but the first has the line on which it calls the one before."""
        unit = self._units.find(address)
        if unit is None:
            return [NO_SOURCE]
        try:
            if unit.tree is None:
                self.problem = f"inlined calls are unknown, since {unit.split_name} is missing or of another build"
            if unit.overlaps_discarded_code(address):
                self.problem = "some lines are unknown, since they are mixed with those of code that was discarded"
                return [NO_SOURCE]
            return unit.frames_at(address, demangled=self._demangled)
        except ElfError as error:
            self.problem = f"some lines are unknown, since its debug data is damaged: {error}"
            return [NO_SOURCE]


class _Scope:
    """An entry that covers code: a unit, a function, or an inlined call."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @cached_property
    def calls(self) -> "_ByAddress[_Scope]":
        """The calls that were inlined directly into this function."""
        return _ByAddress(map(_Scope, _descendants(self.entry, Tag.INLINED_SUBROUTINE, _BLOCKS)))

    @cached_property
    def name(self) -> str:
        # Only the linkage name tells the class and the namespace. C has none, and gcc gives none to local functions.
        name = self.entry.text(Attribute.LINKAGE_NAME, Attribute.MIPS_LINKAGE_NAME, Attribute.NAME)
        if not name:
            raise ElfError("an inlined function has no name")
        return name

    @cached_property
    def readable_name(self) -> str:
        return demangle(self.name)

    @cached_property
    def call_site(self) -> tuple[int | None, int]:
        """The number of the file, and the line."""
        return self.entry.number(Attribute.CALL_FILE), self.entry.number(Attribute.CALL_LINE) or 0


_S = TypeVar("_S", bound=_Scope)


class _ByAddress(Generic[_S]):
    """Finds the scope that covers an address. If several start at the same one, the first is taken."""

    def __init__(self, scopes: Iterable[_S]) -> None:
        self.discarded_end = 0
        """The linker leaves the debug data of the code that it discards, as if that were from address 0 to here."""
        pieces = []
        for scope in scopes:
            for start, end in scope.entry.ranges():
                if start == 0:
                    self.discarded_end = max(self.discarded_end, end)
                elif start < end:
                    pieces.append((start, end, scope))
        pieces.reverse()  # the search goes backwards, and the sort is stable
        self._pieces = sorted(pieces, key=lambda piece: piece[0])
        self._starts = [start for start, _, _ in self._pieces]
        self._reaches = list(itertools.accumulate((end for _, end, _ in self._pieces), max))

    def find(self, address: int) -> _S | None:
        position = bisect.bisect_right(self._starts, address) - 1
        while position >= 0 and self._reaches[position] > address:
            _, end, scope = self._pieces[position]
            if address < end:
                return scope
            position -= 1
        return None


class _Unit(_Scope):
    """What one run of the compiler made. It has a line table of its own."""

    def __init__(self, entry: Entry, debug_path: str) -> None:
        super().__init__(entry)
        self._debug_path = debug_path
        self._paths: dict[bytes, str] = {}

    def overlaps_discarded_code(self, address: int) -> bool:
        """Whether the line table has rows of discarded code there, which cannot be told from the right ones."""
        return address < self._plain_functions.discarded_end

    def frames_at(self, address: int, *, demangled: bool) -> list[SourceFrame]:
        frames = []
        scope = self._plain_functions.find(address) or self._all_functions.find(address)
        name = None
        while scope and (scope := scope.calls.find(address)):
            file_number, line = scope.call_site
            file = None if file_number is None else self.entry.file_name(file_number)
            frames.append(self._frame(name, file, line))
            name = scope.readable_name if demangled else scope.name
        file, line = self.entry.line_at(address) or (None, 0)
        frames.append(self._frame(name, file, line))
        return frames[::-1]

    @cached_property
    def split_name(self) -> str | None:
        """With ``-gsplit-dwarf``, the .dwo file that has all but the line table."""
        return self.entry.text(Attribute.DWO_NAME, Attribute.GNU_DWO_NAME)

    @cached_property
    def tree(self) -> Entry | None:
        """The entry below which the functions are."""
        if self.split_name is None:
            return self.entry
        # These are the paths that libdw opens. It would wait for ever at a FIFO.
        real_path = os.path.realpath(self._debug_path)
        beside = os.path.dirname(real_path)
        paths = os.path.join(beside, self.split_name), os.path.join(beside, self._folder, self.split_name)
        if any(os.path.exists(path) and not os.path.isfile(path) for path in (*paths, f"{real_path}.dwp")):
            return None
        return self.entry.split_unit()

    @cached_property
    def _folder(self) -> str:
        return self.entry.text(Attribute.COMP_DIR) or ""

    @cached_property
    def _plain_functions(self) -> _ByAddress[_Scope]:
        """Nearly all functions are found without looking into types, which are most of a C++ unit."""
        return self._functions(_NAMESPACES)

    @cached_property
    def _all_functions(self) -> _ByAddress[_Scope]:
        """Lambdas, the methods of local classes and nested functions are deeper in the tree."""
        return self._functions(_ALL_HOLDERS)

    def _functions(self, holders: Collection[int]) -> _ByAddress[_Scope]:
        entries = () if self.tree is None else _descendants(self.tree, Tag.SUBPROGRAM, holders)
        return _ByAddress(map(_Scope, entries))

    def _frame(self, inlined: str | None, file: bytes | None, line: int) -> SourceFrame:
        if file is None or not 0 <= line <= _LAST_LINE:
            return SourceFrame(inlined, None, 0)
        if file not in self._paths:
            # libdw has put the compiler's folder before some names already. That shows only if it is relative.
            path = os.fsdecode(file)
            if not path.startswith(self._folder + "/"):
                path = os.path.join(self._folder, path)
            self._paths[file] = os.path.normpath(path)
        return SourceFrame(inlined, self._paths[file], line)


def _descendants(top: Entry, wanted: Tag, holders: Collection[int]) -> Iterator[Entry]:
    """The entries with the wanted tag that are below ``top`` with nothing but holders in between."""
    pending = [top]
    while pending:
        for tag, child in pending.pop().children():
            if tag == wanted:
                yield child
            if tag in holders:
                pending.append(child)
