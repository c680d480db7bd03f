"""The names in programs, libraries and the vDSO."""

import sys
from typing import NamedTuple

import numpy as np

from perfev.analysis.symbols.functions import Functions, functions_of, symbol_table
from perfev.analysis.symbols.machine import is_this_host, is_this_kernel
from perfev.analysis.symbols.source import Names
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.elf import Elf, ElfError, Segment
from perfev.binary.finders import VDSO, Wanted
from perfev.binary.search import Search, Unusable
from perfev.records.kinds import Mmap, Mmap2
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array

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
    wanted = Wanted(
        path=mapping.filename.removesuffix(" (deleted)"),
        build_id=build_id,
        is_from_this_host=is_this_host(metadata),
        pid=mapping.pid,
        addresses=range(mapping.addr, mapping.addr + mapping.len),
    )
    if wanted.path == VDSO:
        # One kernel has a vDSO for 32-bit processes and another for 64-bit ones.
        has_own_width = (mapping.addr >= 2**32) == (sys.maxsize >= 2**32)
        return wanted._replace(is_own_vdso=has_own_width and is_this_kernel(metadata))
    if isinstance(mapping, Mmap2):
        return wanted._replace(inode=mapping.ino, generation=mapping.ino_generation)
    return wanted


def load_binary(wanted: Wanted, search: Search, *, demangled: bool) -> Binary:
    """Raises Unusable unless the very file that was mapped is found."""
    try:
        with search.binary(wanted) as elf:
            parts = functions_of(elf)
            if elf.is_stripped:
                parts = _debug_functions(wanted, elf, search) + parts
            return Binary(elf.code_segments, symbol_table(parts, demangled=demangled))
    except ElfError as error:
        raise Unusable.damaged(error) from None


def _debug_functions(wanted: Wanted, stripped: Elf, search: Search) -> list[Functions]:
    found: list[Functions] = []

    def has_functions(debug: Elf) -> bool:
        # They are read as part of the test, so that the search goes on past a damaged file.
        found[:] = [] if debug.is_stripped else functions_of(debug)
        return bool(found)

    debug = search.debug_file(wanted, stripped, has_functions)
    if debug is None:
        return []
    with debug:
        return found
