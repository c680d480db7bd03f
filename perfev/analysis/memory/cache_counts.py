"""Counts of loads and stores by where they were served, under the rules of ``perf c2c report``.

Those rules read the older bits of ``data_src``, and overlap: some drivers' remote hits count as remote DRAM too.
"""

from collections import Counter
from collections.abc import Iterator

from perfev.analysis.memory.sources import Sources
from perfev.records.data_source import DataSource
from perfev.records.grouping import counts
from perfev.tables.arrays import Array

# The bits of mem_lvl.
_NOT_AVAILABLE, _HIT, _MISS, _L1, _FILL_BUFFER, _L2, _L3, _LOCAL_RAM = (1 << bit for bit in range(8))
_REMOTE_RAM, _REMOTE_CACHE, _IO, _UNCACHED = 0x300, 0xC00, 0x1000, 0x2000
_PLAIN_LOAD_HITS = {
    _UNCACHED: "uncached_loads",
    _IO: "io_loads",
    _FILL_BUFFER: "fill_buffer_hits",
    _L1: "l1_hits",
    _L2: "l2_hits",
    _L3: "llc_hits",
    _LOCAL_RAM: "local_dram",
}

PERF_LABELS = {
    "records": "Total records",
    "locked": "Locked Load/Store Operations",
    "loads": "Load Operations",
    "uncached_loads": "Loads - uncacheable",
    "io_loads": "Loads - IO",
    "missed_loads": "Loads - Miss",
    "loads_without_address": "Loads - no mapping",
    "fill_buffer_hits": "Load Fill Buffer Hit",
    "l1_hits": "Load L1D hit",
    "l2_hits": "Load L2D hit",
    "llc_hits": "Load LLC hit",
    "local_hitm": "Load Local HITM",
    "remote_hitm": "Load Remote HITM",
    "remote_hits": "Load Remote HIT",
    "local_dram": "Load Local DRAM",
    "remote_dram": "Load Remote DRAM",
    "exclusive": "Load MESI State Exclusive",
    "shared": "Load MESI State Shared",
    "llc_misses": "Load LLC Misses",
    "blocked_by_data": "Load access blocked by data",
    "blocked_by_address": "Load access blocked by address",
    "local_peer": "Load HIT Local Peer",
    "remote_peer": "Load HIT Remote Peer",
    "stores": "Store Operations",
    "uncached_stores": "Store - uncacheable",
    "stores_without_address": "Store - no mapping",
    "store_l1_hits": "Store L1D Hit",
    "store_l1_misses": "Store L1D Miss",
    "stores_without_level": "Store No available memory level",
    "unparsed": "Unable to parse data source",
}
"""Each count's name here, and what perf calls it."""


def cache_totals(sources: Sources, has_address: Array) -> dict[str, int]:
    without_address = counts(sources.codes[~has_address], len(sources.sources))
    with_address = counts(sources.codes, len(sources.sources)) - without_address
    totals: Counter[str] = Counter()
    for source, unplaced, placed in zip(sources.sources, without_address.tolist(), with_address.tolist(), strict=True):
        for name in counted_as(source, has_address=False):
            totals[name] += unplaced
        for name in counted_as(source, has_address=True):
            totals[name] += placed
    totals["llc_misses"] = sum(totals[name] for name in ("local_dram", "remote_dram", "remote_hits", "remote_hitm"))
    return {name: totals[name] for name in PERF_LABELS}


def is_load(source: DataSource) -> bool:
    return "load" in (source.op or "")


def is_store(source: DataSource) -> bool:
    return "store" in (source.op or "")


def snoops(source: DataSource) -> list[str]:
    return (source.snoop or "").split(" or ")


def counted_as(source: DataSource, *, has_address: bool = True) -> Iterator[str]:
    """The counts that a sample adds 1 to. A name can come twice."""
    yield "records"
    if source.locked:
        yield "locked"
    for cause in "data", "address":
        if cause in (source.blocked or ""):
            yield f"blocked_by_{cause}"
    if is_load(source):
        yield "loads"
        yield from _of_load(source) if has_address else ["loads_without_address"]
    elif is_store(source):
        yield "stores"
        yield from _of_store(source._part("lvl")) if has_address else ["stores_without_address"]
    else:
        yield "unparsed"


def _of_load(source: DataSource) -> Iterator[str]:
    levels, snooped = source._part("lvl"), snoops(source)
    # A driver that gives hops also calls another core of the same node remote.
    is_remote = source._part("remote") and not source._part("hops")
    if levels & _HIT:
        yield from (name for bit, name in _PLAIN_LOAD_HITS.items() if levels & bit)
        if levels & _L3 and "hitm" in snooped:
            yield "local_hitm"
        if "peer" in snooped:
            yield from ("local_peer" for bit in (_L2, _L3) if levels & bit)
        state = "shared" if "hit" in snooped else "exclusive"
        if levels & _LOCAL_RAM:
            yield state
        if levels & _REMOTE_RAM or is_remote:
            yield from ("remote_dram", state)
    if levels & _REMOTE_CACHE or is_remote:
        if "hit" in snooped:
            yield "remote_hits"
        elif "hitm" in snooped:
            yield "remote_hitm"
        elif "peer" in snooped:
            yield from ("remote_hits", "remote_peer")
    if levels & _MISS:
        yield "missed_loads"


def _of_store(levels: int) -> Iterator[str]:
    if levels & _HIT and levels & _UNCACHED:
        yield "uncached_stores"
    if levels & _HIT and levels & _L1:
        yield "store_l1_hits"
    if levels & _MISS and levels & _L1:
        yield "store_l1_misses"
    if levels & _NOT_AVAILABLE:
        yield "stores_without_level"
