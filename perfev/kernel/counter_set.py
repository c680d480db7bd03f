"""Descriptors that C starts, stops and reads as one; see counters.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.errors import SystemCallError
from perfev.kernel.fd import PerfFd
from perfev.kernel.ring import Ring

CELL_SIZE = 24


class Source(NamedTuple):
    leader: PerfFd
    n_members: int
    is_always_on: bool
    rdpmc_tid: int | None
    """The thread that it counts, if that thread may read it without a system call."""


class Term(NamedTuple):
    cell: int
    row: int
    adds_count: bool
    adds_enabled: bool


def new_counter_set(sources: Sequence[Source], terms: Sequence[Term], n_rows: int) -> tuple[Any, list[Ring]]:
    """The C object, and the control pages that it reads until it is finished."""
    pages: list[Ring] = []

    def page_of(source: Source) -> Any:
        try:
            pages.append(source.leader.mmap(0))
        except SystemCallError:
            return ffi.NULL  # read(2) gives the same numbers
        return pages[-1]._address

    described = [
        (
            s.leader.fileno(),
            s.n_members if s.n_members > 1 else 0,
            s.is_always_on,
            s.rdpmc_tid or 0,
            page_of(s) if s.rdpmc_tid else ffi.NULL,
        )
        for s in sources
    ]
    c_sources, c_terms = ffi.new("struct pe_source[]", described), ffi.new("struct pe_term[]", list(terms))
    handle = lib.pe_counters_new(c_sources, len(sources), c_terms, len(terms), n_rows)
    if not handle:
        raise MemoryError
    return ffi.gc(handle, lib.pe_counters_free), pages
