"""perf's records for reading what hardware buffers: AUXTRACE_INFO for the PMU, TIME_CONV and THREAD_MAP."""

import struct
import sys
from typing import Any

from perfev._native import ffi
from perfev._util.text import encode
from perfev.abi.record_enums import RecordType
from perfev.host import Pmu, files
from perfev.records.sideband import frame

# perf's numbers for the kinds of trace.
_INTEL_PT, _INTEL_BTS, _ARM_SPE = 1, 2, 4
# How a recording of Intel PT says which task ran: not at all, or by the switch records of tasks or of whole CPUs.
_NO_SWITCHES, _TASK_SWITCHES, _CPU_WIDE_SWITCHES = 0, 2, 3
_MOST_LISTED_THREADS = 2048  # a record has at most 64 KiB


def time_conversion_record(conversion: Any) -> bytes:
    """From a ring's ``pe_time_conversion``. It is all zeros where the kernel does not trust the timestamp counter."""
    return frame(RecordType.TIME_CONV, bytes(ffi.buffer(conversion)), sys.byteorder)


def thread_map_record(threads: list[int]) -> bytes:
    """The threads on which events were opened, without their names. -1 stands for all."""
    entries = [struct.pack("=q16x", thread) for thread in threads[:_MOST_LISTED_THREADS]]
    return frame(RecordType.THREAD_MAP, _words(len(entries)) + b"".join(entries), sys.byteorder)


def info_record(
    pmu: Pmu, conversion: Any, filter: str | None, *, is_snapshot: bool, is_per_cpu: bool, is_cpu_wide: bool
) -> bytes | None:
    """None for a PMU whose record perfev does not know."""
    times = [conversion.time_shift, conversion.time_mult, conversion.time_zero, conversion.cap_user_time_zero]
    if pmu.name == "intel_bts":
        return _info(_INTEL_BTS, _words(pmu.type, *times, is_snapshot))
    if pmu.name.startswith("arm_spe"):
        return _info(_ARM_SPE, _words(pmu.type, is_per_cpu))
    if pmu.name != "intel_pt":
        return None

    switches = _NO_SWITCHES
    if is_per_cpu:
        switches = _CPU_WIDE_SWITCHES if is_cpu_wide else _TASK_SWITCHES
    numerator, _, denominator = (files.read_text(f"{pmu.path}/tsc_art_ratio") or "0:0").partition(":")
    text = encode(filter or "")
    settings = _words(
        *(pmu.type, *times, _mask(pmu, "tsc"), _mask(pmu, "noretcomp"), switches, is_snapshot, is_per_cpu),
        *(_mask(pmu, "mtc"), _mask(pmu, "mtc_period"), int(numerator), int(denominator), _mask(pmu, "cyc")),
        *(files.read_int(f"{pmu.path}/max_nonturbo_ratio"), len(text)),
    )
    if text:
        settings += text + bytes(8 - len(text) % 8)
    return _info(_INTEL_PT, settings + _words(int(pmu.caps.get("event_trace", "0"))))


def _info(kind: int, settings: bytes) -> bytes:
    return frame(RecordType.AUXTRACE_INFO, struct.pack("I4x", kind) + settings, sys.byteorder)


def _words(*values: int | None) -> bytes:
    return struct.pack(f"{len(values)}Q", *(value or 0 for value in values))


def _mask(pmu: Pmu, term: str) -> int:
    """The bits of ``config`` that hold a term."""
    return sum(1 << bit for bit in pmu.term(term).bits) if term in pmu.term_names else 0
