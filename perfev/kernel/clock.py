"""Relating the clock of samples to wall time."""

import mmap
import struct
import time

from perfev.abi.enums import SampleType
from perfev.errors import SystemCallError
from perfev.kernel.fd import perf_event_open
from perfev.kernel.syscall import DUMMY
from perfev.records.metadata import ClockReference

_ATTEMPTS = 3
_STAMPS_MAPPINGS = DUMMY.replace(mmap_data=True, sample_id_all=True, sample_type=SampleType.TIME)


def clock_reference(clockid: int | None) -> ClockReference | None:
    """This moment on the wall clock and on a sample clock, or None if the kernel will not tell."""
    if clockid is not None:
        return _closest(
            [(time.time_ns(), time.clock_gettime_ns(clockid), time.time_ns()) for _ in range(_ATTEMPTS)], clockid
        )
    # No call reads the default clock, so the kernel is made to write a record, which it stamps.
    try:
        with perf_event_open(_STAMPS_MAPPINGS) as fd, fd.mmap(1) as ring:
            readings = []
            for _ in range(_ATTEMPTS):
                before, mapping, after = time.time_ns(), mmap.mmap(-1, 1), time.time_ns()
                mapping.close()
                if records := ring.read():
                    readings.append((before, struct.unpack("Q", records[-8:])[0], after))
    except SystemCallError:
        return None
    return _closest(readings, None) if readings else None


def _closest(readings: list[tuple[int, int, int]], clockid: int | None) -> ClockReference:
    before, sample_time, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return ClockReference(clockid, (before + after) // 2, sample_time)
