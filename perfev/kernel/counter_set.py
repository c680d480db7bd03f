"""Descriptors that C starts, stops and reads as one; see counters.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.kernel.fd import PerfFd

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


def new_counter_set(sources: Sequence[Source], terms: Sequence[Term], n_rows: int) -> Any:
    described = [
        (s.leader.fileno(), s.n_members if s.n_members > 1 else 0, s.is_always_on, s.rdpmc_tid or 0) for s in sources
    ]
    c_sources, c_terms = ffi.new("struct pe_source[]", described), ffi.new("struct pe_term[]", list(terms))
    handle = lib.pe_counters_new(c_sources, len(sources), c_terms, len(terms), n_rows)
    if not handle:
        raise MemoryError
    return ffi.gc(handle, lib.pe_counters_free)
