"""perf_event_open itself, with errors as numbers."""

import sys

from perfev._native import ffi, lib
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType, OpenFlag, Software

# An event that counts nothing, and that any user who may use perf at all can open.
DUMMY = Attr(type=EventType.SOFTWARE, config=Software.DUMMY, exclude_kernel=True, exclude_hv=True)


class Descriptor:
    """Owns a descriptor's number. C writes it here and closes it when this is dropped, so Ctrl-C cannot leak it."""

    __slots__ = ("slot",)

    def __init__(self, number: int = -1) -> None:
        self.slot = ffi.gc(ffi.new("int *", number), lib.pe_close)

    def close(self) -> None:
        lib.pe_close(self.slot)


def open_descriptor(
    attr: Attr, pid: int = 0, cpu: int = -1, group_fd: int = -1, flags: int = OpenFlag.FD_CLOEXEC
) -> Descriptor | int:
    """A descriptor, or the errno."""
    descriptor = Descriptor()
    result: int = lib.pe_open(ffi.new("char[]", bytes(attr)), pid, cpu, group_fd, flags, descriptor.slot)
    return -result if result else descriptor


def errno_of(attr: Attr, pid: int = 0, cpu: int = -1, group_fd: int = -1, flags: int = OpenFlag.FD_CLOEXEC) -> int:
    """The errno of opening that, or 0 if it opens. It is closed again."""
    result = open_descriptor(attr, pid, cpu, group_fd, flags)
    return result if isinstance(result, int) else 0


def kernel_attr_size() -> int:
    """The size of the running kernel's attr, which it tells whoever gives it one that is too large."""
    too_large = ffi.new("char[]", bytes(DUMMY.replace(size=1024))[:-1] + b"\1")
    lib.pe_open(too_large, 0, -1, -1, OpenFlag.FD_CLOEXEC, Descriptor().slot)
    return int.from_bytes(ffi.buffer(too_large)[4:8], sys.byteorder)
