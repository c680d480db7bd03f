"""The names in programs, libraries and the vDSO."""

import itertools
import sys
from typing import NamedTuple

import numpy as np

from perfev.analysis.symbols.functions import Functions, functions_of, symbol_table, with_go_functions
from perfev.analysis.symbols.machine import is_this_host, is_this_kernel
from perfev.analysis.symbols.source import Names
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.elf import Elf, ElfError, Segment, SegmentType
from perfev.binary.finders import VDSO, Wanted
from perfev.binary.search import Search, Unusable
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array

_PAGE_SIZES = 4 << 10, 16 << 10, 64 << 10
_NOWHERE = np.uint64(2**64 - 1)


class Binary(NamedTuple):
    """The symbols of one file, and the segments that say where its code is."""

    segments: list[Segment]
    table: SymbolTable

    def addresses(self, offsets: Array) -> Array:
        """Offsets in the file as the addresses that its symbols use. One outside the code gets 2**64 - 1."""
        addresses = np.full(len(offsets), _NOWHERE)
        for segment in self.segments:
            # An offset before the segment wraps around, and so is too large.
            into_segment = offsets - np.uint64(segment.offset)
            inside = into_segment < np.uint64(segment.size)
            addresses[inside] = into_segment[inside] + np.uint64(segment.address)
        return addresses

    def names(self, offsets: Array) -> Names:
        return Names(self.table.names(self.addresses(offsets)))


def wanted_file(mapping: Mmap, build_id: bytes | None, metadata: Metadata) -> Wanted:
    """What a recording knows about the file of a mapping."""
    wanted = Wanted.of(mapping, build_id)._replace(is_from_this_host=is_this_host(metadata))
    if wanted.path == VDSO:
        # One kernel has a vDSO for 32-bit processes and another for 64-bit ones.
        has_own_width = (mapping.addr >= 2**32) == (sys.maxsize >= 2**32)
        return wanted._replace(is_own_vdso=has_own_width and is_this_kernel(metadata))
    return wanted


def load_binary(wanted: Wanted, search: Search, *, demangled: bool) -> Binary:
    """Raises Unusable unless the very file that was mapped is found, or a debug file with its build id."""
    try:
        elf = search.binary(wanted)
    except Unusable:
        if alone := _from_debug_file_alone(wanted, search, demangled=demangled):
            return alone
        raise
    try:
        with elf:
            debug = _RichestDebugFile(elf.symbols_size)
            _close(search.debug_file(wanted, elf, debug.consider))
            parts = with_go_functions(debug.functions + functions_of(elf), elf)
            return Binary(elf.code_segments, symbol_table(parts, demangled=demangled))
    except ElfError as error:
        raise Unusable.damaged(error) from None


class _RichestDebugFile:
    """Keeps the functions of the candidate that has the most symbols.

    They are read as part of the test, so that the search goes on past a damaged file. It also goes on past a copy of
    the program, which may have been stripped in part.
    """

    def __init__(self, size_to_beat: int) -> None:
        self._size_to_beat = size_to_beat
        self.functions: list[Functions] = []
        self.segments: list[Segment] = []

    def consider(self, elf: Elf) -> bool:
        if elf.symbols_size <= self._size_to_beat:
            return False
        self.functions, self.segments = functions_of(elf), elf.segments_of_type(SegmentType.LOAD)
        self._size_to_beat = elf.symbols_size
        return elf.is_debug_file


def _close(elf: Elf | None) -> None:
    if elf is not None:
        elf.file.close()


def _from_debug_file_alone(wanted: Wanted, search: Search, *, demangled: bool) -> Binary | None:
    debug = _RichestDebugFile(0)
    _close(search.lone_debug_file(wanted, debug.consider))
    if not debug.functions:
        return None
    segment = _mapped_segment(debug.segments, wanted)
    if segment is None:
        raise Unusable("only its debug file was found, which does not show what part of it was mapped")
    return Binary([segment], symbol_table(debug.functions, demangled=demangled))


def _mapped_segment(segments: list[Segment], wanted: Wanted) -> Segment | None:
    """A debug file has the addresses of the segments, but not their offsets in the file that runs.

    The loader maps a segment whole, in whole pages. So a mapping is of the segment that has its size, or else of the
    first one if it starts the file: that is mapped with room for all the others.
    """
    size = wanted.addresses.stop - wanted.addresses.start
    starts = set()
    for segment, page in itertools.product(segments, _PAGE_SIZES):
        start = segment.address - segment.address % page
        end = segment.address + segment.memory_size
        if segment.is_code and end + -end % page - start == size and wanted.addresses.start % page == 0:
            starts.add(start)
    if not starts and wanted.offset == 0 and segments and segments[0].is_code:
        starts.add(segments[0].address)
    if len(starts) != 1:
        return None
    return segments[0]._replace(offset=wanted.offset, address=starts.pop(), size=size)
