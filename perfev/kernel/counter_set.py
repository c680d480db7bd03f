"""Descriptors that C starts, stops and reads as one. counters.h describes the C side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.kernel.fd import PerfFd


class Source(NamedTuple):
    """One group, which is read through its leader."""

    leader: PerfFd
    n_members: int
    is_always_on: bool
    rdpmc_tid: int | None
    """The thread that it counts, if that thread may read it without a system call."""


class Term(NamedTuple):
    """What one cell adds to one row of ``read_into``."""

    cell: int
    row: int
    adds_count: bool
    adds_enabled: bool


def new_counter_set(sources: Sequence[Source], terms: Sequence[Term], n_rows: int) -> Any:
    described = []
    for source in sources:
        group_size = source.n_members if source.n_members > 1 else 0
        described.append((source.leader.fileno(), group_size, source.is_always_on, source.rdpmc_tid or 0))
    c_sources = ffi.new("struct pe_source[]", described)
    c_terms = ffi.new("struct pe_term[]", list(terms))
    handle = lib.pe_counters_new(c_sources, len(c_sources), c_terms, len(c_terms), n_rows)
    if not handle:
        raise MemoryError
    return ffi.gc(handle, lib.pe_counters_free)
