"""The two records that say how to read the packets: AUXTRACE_INFO for the CPUs, and TIME_CONV for the clock."""

import struct
from typing import NamedTuple

import numpy as np

from perfev.abi.attr import ByteOrder
from perfev.records.sideband import HEADER_SIZE, PREFIX
from perfev.tables.arrays import Array

TRACE_KIND = 4
"""perf's number for Arm SPE in an AUXTRACE_INFO record."""
_FIRST_VERSION_WORDS = 2
_ALL_BITS = 2**64 - 1


class Core(NamedTuple):
    """What the meaning of a CPU's packets depends on."""

    midr: int = 0
    """The register that names the CPU's maker and model."""
    known_events: int = 0
    """The bits of the events packet that the CPU is known to implement."""


class TraceInfo(NamedTuple):
    pmu_type: int
    cores: dict[int, Core]
    """By the number of the CPU. The first version of the record has none."""


def trace_info(record: bytes, byteorder: ByteOrder) -> TraceInfo | None:
    """Parse an AUXTRACE_INFO record, or give None if it is not that of Arm SPE."""
    words = _words(record, byteorder)[1:]
    if int.from_bytes(record[HEADER_SIZE : HEADER_SIZE + 4], byteorder) != TRACE_KIND or not words:
        return None
    if len(words) <= _FIRST_VERSION_WORDS:
        return TraceInfo(words[0], {})

    _version, at, pmu_type = words[:3]
    cores = {}
    while at + 3 < len(words):
        _magic, cpu, count = words[at : at + 3]
        # Later versions of perf have added values at the end.
        midr, _pmu_type, _least_period, known_events = [*words[at + 3 : at + 3 + count], 0, 0, 0, 0][:4]
        cores[cpu] = Core(midr, known_events)
        at += 3 + count
    return TraceInfo(pmu_type, cores)


class Clock(NamedTuple):
    """How the kernel turns the count of the system's timer into the time of a sample."""

    shift: int
    multiplier: int
    zero: int
    start: int = 0
    mask: int = _ALL_BITS
    """A timer of fewer than 64 bits wraps round. Only its distance from ``start`` counts, within this mask."""

    def times(self, counts: Array) -> Array:
        shift, multiplier, zero, start, mask = map(np.uint64, self)
        counts = start + ((counts - start) & mask)
        # The two parts are scaled apart, since the whole product would not fit in 64 bits.
        high, low = counts >> shift, counts & np.uint64((1 << self.shift) - 1)
        times: Array = zero + high * multiplier + (low * multiplier >> shift)
        return times


def clock_in(record: bytes, byteorder: ByteOrder) -> Clock | None:
    """Parse a TIME_CONV record, or give None if it says that there is no conversion."""
    words = _words(record, byteorder)
    if len(words) < 3 or words[0] >= 64 or words[1] == 0:
        return None
    # Since Linux 5.10, the fifth word is followed by two flags of a byte each.
    is_short_at = HEADER_SIZE + 5 * 8 + 1
    is_short = any(record[is_short_at : is_short_at + 1])
    return Clock(*words[: 5 if is_short else 3])


def _words(record: bytes, byteorder: ByteOrder) -> tuple[int, ...]:
    return struct.unpack_from(f"{PREFIX[byteorder]}{(len(record) - HEADER_SIZE) // 8}Q", record, HEADER_SIZE)
