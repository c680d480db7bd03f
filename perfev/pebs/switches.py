"""A recording's switch records as columns. A busy machine writes millions, which is too many for an object each."""

import numpy as np

from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import EventError, FormatError
from perfev.records.decoder import events_of, offsets_of
from perfev.records.kinds import MISC_BIT_13
from perfev.records.recording import Recording
from perfev.records.sideband import HEADER_SIZE
from perfev.tables.arrays import Array, is_one_of

_S = SampleType
# ``task`` is the pid and tid that wrote the record, and ``other`` the next or previous ones, if ``is_cpu_wide``.
_SWITCH = np.dtype(
    [("cpu", "i4"), ("time", "u8"), ("out", "?"), ("task", "i4", 2), ("is_cpu_wide", "?"), ("other", "i4", 2)]
)
_WORD, _MISC_AT, _SIZE_AT = 8, 4, 6


def switches_of(recording: Recording) -> Array:
    """By CPU, and then by time. Where a CPU has CPU-wide records, those of single tasks only repeat them."""
    decoder, types = recording._decoder, recording._other_types
    is_switch = is_one_of(types, [RecordType.SWITCH, RecordType.SWITCH_CPU_WIDE])
    places = recording._index.other_places[is_switch]
    starts, is_cpu_wide = offsets_of(places), types[is_switch] == RecordType.SWITCH_CPU_WIDE
    numbers, event = np.unique(events_of(places), return_inverse=True)
    layouts = np.array([_trailer(recording, number) for number in numbers.tolist()], np.int64).reshape(-1, 2)
    cpu_at, trailer_size = layouts[event].T
    bodies = starts + HEADER_SIZE
    trailers = starts + decoder.peek(starts + _SIZE_AT, "u2") - trailer_size
    if (is_short := trailers < bodies + _WORD * is_cpu_wide).any():
        raise FormatError("a switch record is too short", decoder.file_offset + int(starts[is_short][0]))

    switches = np.zeros(len(places), _SWITCH)
    switches["cpu"] = cpus = decoder.peek(trailers + cpu_at, "i4")
    switches["time"] = decoder.peek(trailers + _WORD, "u8")
    switches["out"] = decoder.peek(starts + _MISC_AT, "u2") & MISC_BIT_13
    switches["is_cpu_wide"] = is_cpu_wide
    for half in 0, 1:
        switches["task"][:, half] = decoder.peek(trailers + 4 * half, "i4")
        switches["other"][:, half] = decoder.peek(bodies + 4 * half, "i4")
    is_kept = is_cpu_wide if is_cpu_wide.all() else is_cpu_wide | ~np.isin(cpus, np.unique(cpus[is_cpu_wide]))
    kept = np.flatnonzero(is_kept)
    return switches.take(kept[np.argsort(cpus[kept], kind="stable")])


def _trailer(recording: Recording, event: int) -> tuple[int, int]:
    """Where the CPU is in that event's trailer, which starts with the tid and the time, and the trailer's size."""
    attr = recording.events[event].attr if event < len(recording.events) else None
    if not (attr and attr.sample_id_all and _S.TID | _S.TIME | _S.CPU in attr.sample_type):
        raise EventError("the switch records lack their time, cpu or tid: the first event must sample all three")
    cpu_at = _WORD * (attr.sample_type & (_S.TID | _S.TIME | _S.ID | _S.STREAM_ID)).bit_count()
    return cpu_at, cpu_at + _WORD * (1 + (_S.IDENTIFIER in attr.sample_type))
