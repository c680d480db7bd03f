"""perf_event_open itself, with errors as numbers."""

import sys

from perfev._native import ffi, lib
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType, OpenFlag, Software

# An event that counts nothing, and that any user who may use perf at all can open.
DUMMY = Attr(type=EventType.SOFTWARE, config=Software.DUMMY, exclude_kernel=True, exclude_hv=True)


def open_descriptor(attr: Attr, pid: int, cpu: int, group_fd: int, flags: int) -> int:
    """A descriptor, or a negative errno."""
    return int(lib.pe_open(ffi.new("char[]", bytes(attr)), pid, cpu, group_fd, flags))


def kernel_attr_size() -> int:
    """The size of the running kernel's attr, which it tells whoever gives it one that is too large."""
    too_large = ffi.new("char[]", bytes(DUMMY.replace(size=1024))[:-1] + b"\1")
    lib.pe_open(too_large, 0, -1, -1, OpenFlag.FD_CLOEXEC)
    return int.from_bytes(ffi.buffer(too_large)[4:8], sys.byteorder)
