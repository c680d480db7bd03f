"""Putting the times of a jitdump, which are on CLOCK_MONOTONIC, on the clock of the samples."""

import copy
import time
from array import array

from perfev.jit.code import Code, Order
from perfev.kernel.clock import clock_reference
from perfev.records.metadata import ClockReference

# NTP changes a clock's rate by at most half of this. A larger difference means that the wall clock was set.
_LARGEST_DRIFT = 1e-3


def on_sample_clock(code: Code, clockid: int | None, start: ClockReference | None) -> Code:
    """A copy with converted times, or of unknown order if the clocks cannot be related.

    :param clockid: the clock of the samples; None for the kernel's default.
    :param start: the start of the recording, if that was made on this machine.
    """
    if code.order != Order.BY_TIME or clockid == time.CLOCK_MONOTONIC:
        return code
    converted = copy.copy(code)
    boot_time = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    is_of_this_boot = start is not None and start.wall_time > boot_time
    now = clock_reference(clockid) if is_of_this_boot else None
    monotonic = clock_reference(time.CLOCK_MONOTONIC) if now else None
    if not (start and now and monotonic):
        converted.order = Order.UNKNOWN
        return converted

    # The wall clock runs at the rate of CLOCK_MONOTONIC. The samples' clock can drift from both.
    monotonic_now = monotonic.sample_time + now.wall_time - monotonic.wall_time
    rate = (now.sample_time - start.sample_time) / max(now.wall_time - start.wall_time, 1)
    if abs(rate - 1) > _LARGEST_DRIFT:
        rate = 1
    converted.times = array("Q", (max(now.sample_time + round((at - monotonic_now) * rate), 0) for at in code.times))
    return converted
