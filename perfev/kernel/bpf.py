"""The bpf system call: maps, programs, and links from a program to an event. Each lasts as long as its descriptor."""

import errno
import os
import struct
from enum import IntEnum

from perfev._native import address_of, ffi, lib
from perfev._util.text import decode
from perfev.errors import AccessError, SystemCallError, UnsupportedError
from perfev.host.files import out_of_descriptors
from perfev.kernel import forks
from perfev.kernel.fd import HasFileno
from perfev.kernel.syscall import Descriptor

_MAP_CREATE, _MAP_UPDATE_ELEM, _PROG_LOAD, _BTF_LOAD, _LINK_CREATE = 0, 2, 5, 18, 28
_MAPPABLE = 1 << 10
_ATTACH_TO_PERF_EVENT = 41
_LOG_SIZE = 1 << 16
_ONLY_REASONS = 4  # a level of the log at which the verifier does not list each instruction
_STATISTICS = "processed ", "verification time", "stack depth", "subprog "
_FUNCTION_TYPE = 4  # its number in _types_of_functions
# The kernel lets a program read a process's memory only under a licence that goes with its own.
_LICENCE = b"Dual MIT/GPL"


class MapType(IntEnum):
    ARRAY = 2
    LRU_HASH = 9
    RINGBUF = 27


class ProgramType(IntEnum):
    KPROBE = 2
    """It serves uprobes too."""
    TRACEPOINT = 5
    PERF_EVENT = 7


class BpfFd:
    """The child of a fork finds it closed."""

    def __init__(self, doing: str, command: int, request: bytes) -> None:
        self._descriptor = Descriptor()
        forks.register(self)
        _check(lib.pe_bpf(command, request, len(request), self._descriptor.slot), doing)

    def fileno(self) -> int:
        number: int = self._descriptor.slot[0]
        return number

    def close(self) -> None:
        self._descriptor.close()

    def _after_fork(self) -> None:
        self.close()


def _check(result: int, doing: str) -> None:
    code = -result
    if code == errno.EMFILE:
        raise out_of_descriptors(doing)
    if code == errno.EPERM:
        raise AccessError._because(code, "that takes root, or CAP_BPF and CAP_PERFMON", doing=doing)
    if code == errno.ENOSYS:
        raise UnsupportedError._because(code, "this kernel has no bpf system call", doing=doing)
    if code:
        raise SystemCallError._because(code, os.strerror(code), doing=doing)


def new_map(kind: MapType, key_size: int, value_size: int, entries: int, *, is_mappable: bool = False) -> BpfFd:
    flags = _MAPPABLE if is_mappable else 0
    request = struct.pack("7I16s", kind, key_size, value_size, entries, flags, 0, 0, b"perfev")
    return BpfFd("use BPF", _MAP_CREATE, request)


def update(map_: BpfFd, key: bytes, value: bytes) -> None:
    buffers = ffi.new("char[]", key), ffi.new("char[]", value)
    request = struct.pack("IQQ", map_.fileno(), *map(address_of, buffers))
    _check(lib.pe_bpf(_MAP_UPDATE_ELEM, request, len(request), ffi.NULL), "fill a BPF map")


def link(program: BpfFd, event: HasFileno, cookie: int) -> BpfFd:
    """Attach it as :meth:`PerfFd.set_bpf` does, but with a number that the program can ask for."""
    request = struct.pack("4IQ", program.fileno(), event.fileno(), _ATTACH_TO_PERF_EVENT, 0, cookie)
    return BpfFd("attach a BPF program", _LINK_CREATE, request)


def load(kind: ProgramType, instructions: bytes, function_starts: list[int]) -> BpfFd:
    """If the verifier refuses, the error has its reason."""
    types = _types_of_functions()
    functions = b"".join(struct.pack("II", start, _FUNCTION_TYPE) for start in function_starts)
    code, licence, table = (ffi.new("char[]", each) for each in (instructions, _LICENCE, functions))
    log = ffi.new("char[]", _LOG_SIZE)
    request = struct.pack("IIQQ", kind, len(instructions) // 8, address_of(code), address_of(licence))
    request += struct.pack("IIQ8x16s8x", _ONLY_REASONS, _LOG_SIZE, address_of(log), b"perfev")
    request += struct.pack("IIQI", types.fileno(), 8, address_of(table), len(function_starts))
    try:
        return BpfFd("load a BPF program", _PROG_LOAD, request)
    except SystemCallError as error:
        reasons = [line for line in decode(ffi.string(log)).splitlines() if not line.startswith(_STATISTICS)]
        if not reasons:
            raise
        cause = f'this kernel\'s verifier says "{reasons[0]}"'
        raise UnsupportedError._because(error.errno or 0, cause, doing="load a BPF program") from None
    finally:
        types.close()


def _types_of_functions() -> BpfFd:
    """The kernel wants a type in BTF for each function that is called back. All get ``long f(long n, void *p)``."""
    integer, pointer, function, prototype = (kind << 24 for kind in (1, 2, 12, 13))
    names = b"\0long\0f\0n\0p\0"
    long, f, n, p = (names.index(b"\0%s\0" % name) + 1 for name in (b"long", b"f", b"n", b"p"))
    # Each has a name, a kind, and a size or the number of another type. They are numbered from 1.
    types = struct.pack("4I", long, integer, 8, 64)
    types += struct.pack("3I", 0, pointer, 0)
    types += struct.pack("7I", 0, prototype | 2, 1, n, 1, p, 2)
    types += struct.pack("3I", f, function, 3)
    header = struct.pack("HBB5I", 0xEB9F, 1, 0, 24, 0, len(types), len(types), len(names))
    data = ffi.new("char[]", header + types + names)
    return BpfFd("load a BPF program", _BTF_LOAD, struct.pack("QQI", address_of(data), 0, len(data) - 1))
