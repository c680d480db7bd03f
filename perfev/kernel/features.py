"""What the running kernel and its PMUs can do, found by opening events that never run."""

import errno
from functools import cache

from perfev.abi.attr import Attr
from perfev.abi.enums import EventType, Hardware
from perfev.host import Host, Pmu
from perfev.kernel.syscall import DUMMY, errno_of

_CYCLES = DUMMY.replace(type=EventType.HARDWARE, config=Hardware.CPU_CYCLES, disabled=True)


@cache
def kernel_has(attr: Attr) -> bool:
    """Whether the kernel knows every bit of that attr."""
    return errno_of(attr) not in (errno.EINVAL, errno.E2BIG)


def can_remove_on_exec() -> bool:
    return kernel_has(DUMMY.replace(remove_on_exec=True))


def bare_refusal(attr: Attr, exclude_guest: bool) -> int:
    """The errno for that event alone, counted in the caller's user mode with no other setting; 0 if it opens."""
    code = {"type": attr.type, "config": attr.config, "config1": attr.config1, "config2": attr.config2}
    return errno_of(DUMMY.replace(**code, disabled=True, exclude_guest=exclude_guest))


def max_precise(pmu: Pmu, host: Host) -> int | None:
    """The highest ``precise_ip`` of a PMU, or None if that is unknown.

    The x86 driver says 0 until the first hardware event since boot has made it set up its PEBS buffers. So on this
    machine, a 0 is believed only after such an event has been opened.
    """
    text = pmu.caps.get("max_precise", "")
    if text == "0" and host._is_this_machine:
        if errno_of(_CYCLES) in (errno.EACCES, errno.EPERM):
            return None
        text = pmu.caps.get("max_precise", "")
    return int(text) if text.isdecimal() else None
