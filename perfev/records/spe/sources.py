"""The ``data_src`` of a sampled load or store. The words are those that perf makes, so that both report the same.

A record has two accounts of where the data came from. Its events mean the same on every CPU, but only tell of a hit or
a miss at each level. The number in its data source packet says more, but each maker gives it another meaning.
"""

import enum
import functools
from typing import NamedTuple

import numpy as np

from perfev._native import lib
from perfev.records.grouping import distinct, look_up
from perfev.records.spe.events import ACCESS_CLASS
from perfev.records.spe.setup import Core
from perfev.tables.arrays import Array


class Events(enum.IntFlag):
    """The bits of the events packet."""

    EXCEPTION = 1 << 0
    RETIRED = 1 << 1
    L1_ACCESS = 1 << 2
    L1_MISS = 1 << 3
    TLB_ACCESS = 1 << 4
    TLB_WALK = 1 << 5
    NOT_TAKEN = 1 << 6
    MISPREDICTED = 1 << 7
    LLC_ACCESS = 1 << 8
    LLC_MISS = 1 << 9
    REMOTE = 1 << 10
    MISALIGNED = 1 << 11
    L2_ACCESS = 1 << 19
    L2_MISS = 1 << 20
    MODIFIED = 1 << 21
    RECENTLY_FETCHED = 1 << 22
    SNOOPED = 1 << 23


# The parts of perf_mem_data_src, each in its place. A level is both a bit in mem_lvl and a number in mem_lvl_num.
_LOAD, _STORE = 2, 4
_HIT, _MISS = 2 << 5, 4 << 5
_NO_LEVEL = 1 << 5 | 15 << 33
_L1 = 0x8 << 5 | 1 << 33
_LFB = 0x10 << 5 | 12 << 33
_L2 = 0x20 << 5 | 2 << 33
_L3 = 0x40 << 5 | 3 << 33
_RAM = 0x80 << 5 | 13 << 33
_REMOTE_RAM = 0x100 << 5 | 13 << 33
_OTHER_CLUSTER = 0x400 << 5 | 3 << 33
_OTHER_SOCKET = 0x800 << 5 | 11 << 33
_IO = 0x1000 << 5 | 10 << 33
_SNOOP_UNKNOWN, _SNOOP_NONE, _SNOOP_HIT, _SNOOP_MODIFIED = 1 << 19, 2 << 19, 4 << 19, 16 << 19
_TLB_HIT, _TLB_MISS = 0x22 << 26, 0x24 << 26
_REMOTE = 1 << 37
_PEER = 2 << 38


class _Source(NamedTuple):
    """What a data source packet says. Where a part is 0, it is taken from the events."""

    level: int = 0
    snoop: int = 0


_IN_L1 = _Source(_L1 | _HIT, _SNOOP_NONE)
_IN_L2 = _Source(_L2 | _HIT, _SNOOP_NONE)
_IN_L3 = _Source(_L3 | _HIT, _SNOOP_HIT)
_IN_RAM = _Source(_RAM | _HIT, _SNOOP_NONE)
_IN_OTHER_CORE = _Source(_L2 | _HIT | _PEER)
_IN_CLUSTER = _Source(_L3 | _HIT | _PEER)
_IN_OTHER_CHIP = _Source(_NO_LEVEL | _REMOTE | _PEER)
_UNTOLD = _Source(_NO_LEVEL, _SNOOP_UNKNOWN)

_ARM = {0: _IN_L1, 8: _IN_L2, 9: _IN_OTHER_CORE, 10: _IN_CLUSTER, 11: _IN_L3, 12: _IN_CLUSTER}
_ARM |= {13: _IN_OTHER_CHIP, 14: _IN_RAM}
_AMPERE = {0: _IN_OTHER_CORE, 3: _IN_L3, 5: _IN_OTHER_CHIP, 7: _IN_RAM, 8: _IN_L1, 9: _IN_L2}
_HISILICON = {
    0: _IN_OTHER_CORE,
    1: _IN_OTHER_CORE._replace(snoop=_SNOOP_MODIFIED),
    2: _IN_L3,
    3: _IN_L3._replace(snoop=_SNOOP_MODIFIED),
    4: _Source(_OTHER_CLUSTER | _HIT | _PEER),
    5: _Source(_OTHER_CLUSTER | _HIT | _PEER, _SNOOP_MODIFIED),
    6: _Source(_OTHER_SOCKET | _REMOTE | _PEER),
    7: _Source(_OTHER_SOCKET | _REMOTE | _PEER, _SNOOP_MODIFIED),
    8: _IN_RAM,
    9: _Source(_REMOTE_RAM | _HIT | _REMOTE),
    13: _Source(_IO | _HIT, _SNOOP_NONE),
    16: _IN_L2,
    17: _IN_L2._replace(snoop=_SNOOP_MODIFIED),
    18: _IN_L1,
}
_NEOVERSE_PARTS = 0xD0C, 0xD49, 0xD40, 0xD4F, 0xD84  # N1, N2, V1, V2 and V3
_CORTEX_PARTS = 0xD4B, 0xD4D, 0xD81, 0xD89, 0xD87, 0xD44, 0xD4C, 0xD4E, 0xD82, 0xD85  # A78C to A725, and X1 to X925
# By the implementer and the part number in MIDR.
_SOURCES = {(0x41, part): _ARM for part in _NEOVERSE_PARTS + _CORTEX_PARTS}
_SOURCES |= {(0x4E, 0x010): _ARM, (0xC0, 0xAC4): _AMPERE, (0x48, 0xD06): _HISILICON}

# From the core outwards: each cache, and its events for an access and for a miss.
_CACHES = [
    (_L1, Events.L1_ACCESS, Events.L1_MISS),
    (_L2, Events.L2_ACCESS, Events.L2_MISS),
    (_L3, Events.LLC_ACCESS, Events.LLC_MISS),
]
_EVENTS_THAT_MATTER = int(
    sum(access | miss for _, access, miss in _CACHES)
    | (Events.TLB_ACCESS | Events.TLB_WALK | Events.REMOTE | Events.MODIFIED | Events.RECENTLY_FETCHED | Events.SNOOPED)
)
# A key packs all that decides a word: the events, and above them the source and the operation.
_SOURCE_AT, _OPERATION_AT = 24, 29
_UNLISTED_SOURCE, _NO_SOURCE = 30, 31


def data_src_of(records: Array, core: Core) -> Array:
    """Give the word of each ``pe_spe_record``. It is 0 for an operation that is no load or store."""
    has = records["has"]
    sources = np.where(has & lib.PE_SPE_HAS_SOURCE, np.minimum(records["source"], _UNLISTED_SOURCE), _NO_SOURCE)
    operations = _LOAD << (records["operation"] & 1)
    keys = records["events"].astype(np.uint32) & _EVENTS_THAT_MATTER
    keys |= sources.astype(np.uint32) << _SOURCE_AT | operations.astype(np.uint32) << _OPERATION_AT
    keys *= records["operation_class"] == ACCESS_CLASS

    # There are few distinct keys, and only those go through Python.
    examples, codes = distinct(keys)
    words = np.array([_word(key, core) if key else 0 for key in keys[examples].tolist()], np.uint64)
    return look_up(words, codes)


@functools.lru_cache(1 << 12)
def _word(key: int, core: Core) -> int:
    operation, events = key >> _OPERATION_AT, key & _EVENTS_THAT_MATTER
    level, snoop = _source(key >> _SOURCE_AT & _NO_SOURCE, operation, core)
    if not level:
        level = _level_of_load(events) if operation == _LOAD else _level_of_store(events)
    word = operation | level | (snoop or _snoop(events, core))
    if events & Events.REMOTE:
        word |= _REMOTE
    if events & Events.TLB_WALK:
        word |= _TLB_MISS
    elif events & Events.TLB_ACCESS:
        word |= _TLB_HIT
    return word


def _source(number: int, operation: int, core: Core) -> _Source:
    sources = _SOURCES.get((core.midr >> 24 & 0xFF, core.midr >> 4 & 0xFFF))
    if sources is None:
        return _Source()
    if sources is _AMPERE and number not in (*sources, _NO_SOURCE):
        return _Source()
    # On these CPUs, a store's record does not say where its line was.
    return _UNTOLD if operation == _STORE else sources.get(number, _Source())


def _level_of_load(events: int) -> int:
    """Give the nearest level that had the data, or else the furthest that lacked it."""
    hits = [level for level, access, miss in _CACHES if events & access and not events & miss]
    if events & Events.RECENTLY_FETCHED and _L1 not in hits:
        return _LFB | _HIT
    if hits:
        return hits[0] | _HIT
    misses = [level for level, _, miss in _CACHES if events & miss]
    return misses[-1] | _MISS if misses else _NO_LEVEL


def _level_of_store(events: int) -> int:
    """Give the furthest level that it reached."""
    for level, access, miss in reversed(_CACHES):
        if events & miss:
            return level | _MISS
        if events & access:
            return level | _HIT
    return _NO_LEVEL


def _snoop(events: int, core: Core) -> int:
    if events & Events.SNOOPED:
        return _SNOOP_MODIFIED if events & Events.MODIFIED else _SNOOP_HIT
    return _SNOOP_NONE if core.known_events & Events.SNOOPED else _SNOOP_UNKNOWN
