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
    """This moment on the wall clock and on a sample clock, or None if the kernel will not tell.

    No call reads the default sample clock, and in a time namespace clock_gettime has an offset that samples lack.
    So this makes the kernel write a record, and takes the time that it has stamped on that.
    """
    if clockid == time.CLOCK_REALTIME:
        now = time.time_ns()
        return ClockReference(clockid, now, now)
    attr = _STAMPS_MAPPINGS if clockid is None else _STAMPS_MAPPINGS.replace(use_clockid=True, clockid=clockid)
    references: dict[int, ClockReference] = {}  # by how long each took to make
    try:
        with perf_event_open(attr) as fd, fd.mmap(1) as ring:
            for _ in range(_ATTEMPTS):
                before = time.time_ns()
                mapping = mmap.mmap(-1, 1)
                after = time.time_ns()
                mapping.close()
                if records := ring.read():
                    (stamp,) = struct.unpack("Q", records[-8:])
                    references[after - before] = ClockReference(clockid, (before + after) // 2, stamp)
    except SystemCallError:
        return None
    return references[min(references)] if references else None
