"""Vendor event names, through libpfm4 where it is installed."""

import ctypes
import os
import threading
from collections.abc import Iterator
from functools import cache

from perfev._util.text import decode, encode
from perfev.abi.attr import SIZES, Attr
from perfev.errors import EventError
from perfev.events.vendor.cpus import cpu_ids
from perfev.host import Host

_OS_PERF_EVENT = 1
_USER_KERNEL_AND_HYPERVISOR = 0x1 | 0x8 | 0x10
_NOT_FOUND = -4
_MAX_PMU = 2048
_lock = threading.Lock()  # the library does not promise to be thread-safe


class _EncodeRequest(ctypes.Structure):
    _fields_ = (
        ("attr", ctypes.c_void_p),
        ("full_name", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("index", ctypes.c_int),
        ("unused", ctypes.c_int * 3),
    )


class _PmuInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("description", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        ("pmu", ctypes.c_int),
        ("type", ctypes.c_int),
        ("n_events", ctypes.c_int),
        ("first_event", ctypes.c_int),
        ("unused", ctypes.c_int * 3),
        ("is_present", ctypes.c_uint, 1),
    )


class _EventInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("unused_texts", ctypes.c_char_p * 2),
        ("size", ctypes.c_size_t),
        ("code", ctypes.c_uint64),
        ("unused", ctypes.c_int * 6),
    )


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    library.pfm_strerror.restype = ctypes.c_char_p
    return library if library.pfm_initialize() == 0 else None


def is_installed() -> bool:
    return _library() is not None


def speaks_for(host: Host) -> bool:
    """Whether its encodings are those of the host's CPU. It knows only the CPU that it runs on, or is told to be."""
    if host._is_this_machine:
        return True
    ids = cpu_ids(host)
    if os.environ.get("LIBPFM_FORCE_PMU"):
        return not ids
    return bool(ids) and ids == cpu_ids(Host())


def lookup(name: str) -> Attr | None:
    """The encoding of "event.umask" or "event:umask:cmask=1". None if libpfm4 is missing or lacks the event."""
    library = _library()
    if library is None or "\0" in name or " " in name:
        return None
    buffer = ctypes.create_string_buffer(bytes(Attr()), 2 * SIZES[-1])
    request = _EncodeRequest(attr=ctypes.addressof(buffer), size=ctypes.sizeof(_EncodeRequest))
    with _lock:
        status = library.pfm_get_os_event_encoding(
            encode(name), _USER_KERNEL_AND_HYPERVISOR, _OS_PERF_EVENT, ctypes.byref(request)
        )
    if status == _NOT_FOUND:
        return None
    if status:
        raise EventError(f"libpfm4 cannot encode {name!r}: {decode(library.pfm_strerror(status))}")
    found = Attr.from_bytes(buffer.raw)
    # It excludes guests unasked, so only the modes that the name itself can choose are kept.
    modes = {"exclude_user": found.exclude_user, "exclude_kernel": found.exclude_kernel}
    return Attr(type=found.type, config=found.config, config1=found.config1, config2=found.config2, **modes)


def event_names() -> Iterator[str]:
    """The events of this machine's CPU, without their unit masks."""
    library = _library()
    if library is None:
        return
    for number in range(_MAX_PMU):
        pmu = _PmuInfo(size=ctypes.sizeof(_PmuInfo))
        if library.pfm_get_pmu_info(number, ctypes.byref(pmu)) or not pmu.is_present or pmu.name.startswith(b"perf"):
            continue
        index = pmu.first_event
        while index != -1:
            event = _EventInfo(size=ctypes.sizeof(_EventInfo))
            if library.pfm_get_event_info(index, _OS_PERF_EVENT, ctypes.byref(event)) == 0:
                yield decode(event.name).lower()
            index = library.pfm_get_event_next(index)
