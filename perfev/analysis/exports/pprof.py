"""pprof's format: a Profile message of protocol buffers, gzipped."""

import gzip
from collections.abc import Iterator

import numpy as np

from perfev._util.text import printable
from perfev.analysis.exports.profiles import (
    NANOSECONDS,
    Function,
    Profile,
    all_profiles,
    chosen_samples,
    functions_of,
    is_clock,
    used_frames,
)
from perfev.analysis.exports.protobuf import message, packed, varint
from perfev.analysis.members import member_names
from perfev.analysis.symbolized import INLINE, Symbolized
from perfev.errors import EventError, Message, Remedy
from perfev.perfdata.destination import Destination, writing
from perfev.records.grouping import groups
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

# In this format every sample has a value for every event, so a file grows as the events times the samples.
MAX_EVENTS = 256
_PAGE = 4096

# The numbers of the fields, by the names that they have in profile.proto.
_PROFILE = {
    "sample_type": 1,
    "sample": 2,
    "mapping": 3,
    "location": 4,
    "function": 5,
    "string_table": 6,
    "time_nanos": 9,
    "duration_nanos": 10,
    "period_type": 11,
    "period": 12,
    "default_sample_type": 14,
}
_VALUE_TYPE = {"type": 1, "unit": 2}
_SAMPLE = {"location_id": 1, "value": 2, "label": 3}
_LABEL = {"key": 1, "str": 2}
_MAPPING = {
    "id": 1,
    "memory_start": 2,
    "memory_limit": 3,
    "file_offset": 4,
    "filename": 5,
    "build_id": 6,
    "has_functions": 7,
    "has_filenames": 8,
    "has_line_numbers": 9,
    "has_inline_frames": 10,
}
_LOCATION = {"id": 1, "mapping_id": 2, "address": 3, "line": 4}
_LINE = {"function_id": 1, "line": 2}
_FUNCTION = {"id": 1, "name": 2, "filename": 4}


class _Strings(dict[str, int]):
    """The string table. Looking a string up adds it, and gives the number by which messages refer to it."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def write_pprof(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    """Write a profile for ``go tool pprof``, with addresses, and with each thread's name as the tag ``comm``.

    Each event has two sample types: its name for the weights, and its name with "_samples" for the counts.
    Samples that were symbolized with ``lines=True`` bring their files, lines and inlined calls.

    :param samples: symbolized samples, or a Recording.
    :param path: a path or a binary file object.
    :param event: only the event with this name. Without it, at most 256 events may have samples.
    :param weight: the column to add up.

    >>> perfev.analysis.write_pprof(recording, "profile.pb.gz")
    """
    chosen = chosen_samples(samples, event)
    if event is None:
        _check_event_count(chosen)
    functions, function_of_frame = functions_of(chosen, by_file=True)
    profiles = all_profiles(chosen, np.arange(len(chosen.frames)), event, weight)

    strings = _Strings({"": 0})
    with writing(path) as file, gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packing:
        # A profile without a sample type is invalid, even if it has no samples.
        for profile_fields in _samples(profiles or [Profile("none", "count", [])], _starts_location(chosen), strings):
            packing.write(profile_fields)
        packing.write(b"".join(_locations(chosen, function_of_frame, strings)))
        packing.write(b"".join(_functions(functions, strings)))
        if profiles:
            packing.write(message(_PROFILE, default_sample_type=strings[profiles[0].event]))
            packing.write(_times(chosen) + _period(chosen, strings))
        packing.write(b"".join(message(_PROFILE, string_table=text.encode()) for text in strings))


def _check_event_count(samples: Symbolized) -> None:
    count = np.count_nonzero(np.bincount(samples.event_names.codes, minlength=1)) + len(member_names(samples))
    if count > MAX_EVENTS:
        problem = f"{count:,} events are over the limit of {MAX_EVENTS} for one pprof file; choose one with "
        raise EventError(Message(problem, Remedy.EVENT))


def _starts_location(samples: Symbolized) -> Array:
    """A mask of frames. In pprof, the inlined calls at an address and the function that holds them are one location."""
    starts = np.ones(len(samples.frames), bool)
    starts[1:] = samples.frames["kind"][:-1] != INLINE
    return starts


def _samples(profiles: list[Profile], starts_location: Array, strings: _Strings) -> Iterator[bytes]:
    """For each event, its two sample types and its samples. A location's id is the row of its first frame plus 1."""
    location_ids = [varint(row + 1) if starts else b"" for row, starts in enumerate(starts_location.tolist())]
    labels: dict[str, bytes] = {}
    for position, profile in enumerate(profiles):
        unit = NANOSECONDS if profile.unit == NANOSECONDS else "count"
        fields = [
            message(_PROFILE, sample_type=_value_type(f"{profile.event}_samples", "count", strings)),
            message(_PROFILE, sample_type=_value_type(profile.event, unit, strings)),
        ]
        zeros_before = bytes(2 * position)
        zeros_after = bytes(2 * (len(profiles) - position - 1))
        for stack in profile.stacks:
            if stack.comm not in labels:
                labels[stack.comm] = message(_LABEL, key=strings["comm"], str=strings[stack.comm])
            sample = message(
                _SAMPLE,
                location_id=b"".join([location_ids[row] for row in reversed(stack.entries)]),
                value=zeros_before + packed([stack.samples, stack.weight]) + zeros_after,
                label=labels[stack.comm],
            )
            fields.append(message(_PROFILE, sample=sample))
        yield b"".join(fields)


def _value_type(name: str, unit: str, strings: _Strings) -> bytes:
    return message(_VALUE_TYPE, type=strings[name], unit=strings[unit])


def _locations(samples: Symbolized, function_of_frame: Array, strings: _Strings) -> Iterator[bytes]:
    """A mapping for each image, and a location for each address.

    Processes share frames, though each may have a file at another address. The addresses here are those of one of
    them. pprof gets back to the offset in the file by way of the mapping, which spans the pages that have frames.
    """
    used = used_frames(samples)
    used = used[_starts_location(samples)[used]]
    paths = samples.frames["path"]
    functions = function_of_frame.tolist()
    lines = samples.frames["line"].tolist()
    is_inline = (samples.frames["kind"] == INLINE).tolist()
    images = [(number, used[rows]) for number, rows in groups(samples._image_numbers[used])]
    images.sort(key=lambda image: _mapping_rank(paths[image[1][0]]))
    for mapping_id, (number, rows) in enumerate(images, start=1):
        bias, build_id = samples._placements[number]
        offsets = samples.frames["offset"][rows].tolist()
        first = min(offsets) // _PAGE * _PAGE
        size = (max(offsets) // _PAGE + 1) * _PAGE - first
        start = (first + bias) % 2**64
        has_lines = bool(samples.frames["line"][rows].any())
        mapping = message(
            _MAPPING,
            id=mapping_id,
            memory_start=start,
            memory_limit=min(start + size, 2**64 - 1),
            file_offset=first,
            filename=strings[printable(paths[rows[0]])],
            build_id=strings[build_id.hex() if build_id else ""],
            has_functions=True,
            has_filenames=has_lines,
            has_line_numbers=has_lines,
            has_inline_frames=has_lines,
        )
        yield message(_PROFILE, mapping=mapping)
        for innermost, offset in zip(rows.tolist(), offsets, strict=True):
            location = message(_LOCATION, id=innermost + 1, mapping_id=mapping_id, address=(offset + bias) % 2**64)
            for row in range(innermost, is_inline.index(False, innermost) + 1):
                location += message(_LOCATION, line=message(_LINE, function_id=functions[row] + 1, line=lines[row]))
            yield message(_PROFILE, location=location)


def _mapping_rank(path: str) -> tuple[bool, bool, str]:
    """pprof takes the first mapping for the program, so libraries come after it, and what has no file comes last."""
    return not path.startswith("/"), ".so" in path, path


def _functions(functions: list[Function], strings: _Strings) -> Iterator[bytes]:
    # They get no system_name, because pprof would demangle and shorten that once more.
    for function_id, function in enumerate(functions, start=1):
        fields = message(_FUNCTION, id=function_id, name=strings[function.name], filename=strings[function.file])
        yield message(_PROFILE, function=fields)


def _times(samples: Symbolized) -> bytes:
    """The span from the first sample to the last, and its start if the recording relates its clock to wall time."""
    if "time" not in samples or not samples.valid("time").any():
        return b""
    times = samples["time"][samples.valid("time")]
    first = int(times.min())
    fields = message(_PROFILE, duration_nanos=int(times.max()) - first)
    if clock := samples.metadata.clock:
        fields += message(_PROFILE, time_nanos=max(clock.wall_time + first - clock.sample_time, 0))
    return fields


def _period(samples: Symbolized, strings: _Strings) -> bytes:
    """The format has one period, which is the mean one of the first event."""
    events = samples.event_names
    rows = np.flatnonzero(events.codes == events.codes.min())
    if "period" not in samples or not samples.valid("period")[rows].all():
        return b""
    event = samples.events[samples["event"][rows[0]]]
    unit = NANOSECONDS if is_clock(event.attr) else "count"
    period = round(float(samples["period"][rows].mean()))
    return message(_PROFILE, period_type=_value_type(printable(event.name), unit, strings), period=period)
