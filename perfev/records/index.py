"""Listing the records in some bytes in time order. The bytes themselves stay in the order of writing."""

from typing import Any, NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import FormatError, warn
from perfev.records import parallel
from perfev.records.decoder import Decoder
from perfev.records.event import RecordedEvent
from perfev.records.framing import Framing, Share, frame
from perfev.records.places import NARROW, WIDE, events_of, native_places, offsets_of, pointer_to, widened
from perfev.tables.arrays import Array, allocate

END_OF_TIME = 2**64 - 1
_TIME = np.dtype(np.uint64)


class Index(NamedTuple):
    """The places of the samples and of the other records, each in time order."""

    sample_places: Array
    other_places: Array
    other_ranks: Array
    """For each of the other records, the number of samples that come before it."""

    def merged(self) -> Array:
        """Give the places of all the records in time order."""
        return np.insert(widened(self.sample_places), self.other_ranks, self.other_places)


class _Timed(NamedTuple):
    """The places of some records, and the time of each."""

    places: Array
    times: Array

    @classmethod
    def empty(cls, count: int, place_type: np.dtype[Any]) -> "_Timed":
        return cls(allocate(count, place_type), allocate(count, _TIME))

    def part(self, rows: slice | Array) -> "_Timed":
        return _Timed(self.places[rows], self.times[rows])

    def native(self) -> Any:
        assert len(self.places) == len(self.times)
        places = native_places(self.places)
        return ffi.new("struct pe_timed *", [places[0], pointer_to(self.times, _TIME)])


def index_of(decoder: Decoder, framing: Framing | None = None, *, checks: bool = True) -> tuple[Index, Array, Array]:
    """Give the index of a decoder's records, the times of the samples, and the times of the others.

    :param framing: the result of ``frame(decoder)``, if the caller has it already.
    :param checks: raise an error for a damaged sample, and warn of doubtful ones. No column is decoded yet, so this
        is what makes sure that every column can be.
    """
    framing = framing or frame(decoder)
    if framing.end < len(decoder.data):
        raise framing.damage or FormatError("the last record is cut short", decoder.file_offset + framing.end)

    samples, others, findings = _scan(decoder, framing.shares, checks)
    if any(found.strays for found in findings):
        samples, others = _with_strays_as_others(samples, others)
    if len(samples.places):
        _check_distinguishable(decoder.events)
        _time_the_untimed(decoder.events, samples, others)
    if checks:
        _report(findings, decoder.file_offset)

    _sort(samples)
    _sort(others)
    ranks = allocate(len(others.places), np.uint64)
    lib.pe_rank(samples.native(), others.native(), pointer_to(ranks, ranks.dtype))
    return Index(samples.places, others.places, ranks.view(np.int64)), samples.times, others.times


def other_places_of(decoder: Decoder, framing: Framing) -> Array:
    """Give the places of the records that are not samples, in the order of writing."""
    return _scan(decoder, framing.shares, checks=False)[1].places


def _scan(decoder: Decoder, shares: tuple[Share, ...], checks: bool) -> tuple[_Timed, _Timed, list[Any]]:
    """List the samples and the others in the order of writing. Also give a ``struct pe_scanned`` for each share."""
    whole = Share(0, shares[-1].end, sum(share.samples for share in shares), sum(share.others for share in shares))
    # A record with no time takes that of the sample before it, which a share lacks unless its first sample has one.
    if not all(SampleType.TIME in event.attr.sample_type for event in decoder.events):
        shares = (whole,)

    if len(decoder.data) < 2**32 and len(decoder.events) <= lib.PE_NARROW_EVENTS:
        samples, others, findings = _scan_shares(decoder, shares, NARROW, checks)
        if not any(found.needs_wide_places for found in findings):
            return samples, others, findings
    samples, others, findings = _scan_shares(decoder, shares, WIDE, checks)
    # The time of a sample of no known event cannot be read, and a share may have started with one.
    if len(shares) > 1 and any(found.strays for found in findings):
        return _scan_shares(decoder, (whole,), WIDE, checks)
    return samples, others, findings


def _scan_shares(
    decoder: Decoder, shares: tuple[Share, ...], place_type: np.dtype[Any], checks: bool
) -> tuple[_Timed, _Timed, list[Any]]:
    sample_counts = [share.samples for share in shares]
    other_counts = [share.others for share in shares]
    samples = _Timed.empty(sum(sample_counts), place_type)
    others = _Timed.empty(sum(other_counts), WIDE)
    other_parts = _split(others, other_counts)

    def scan(share: Share, own_samples: _Timed, own_others: _Timed) -> Any:
        return lib.pe_scan(decoder.native, share.start, own_samples.native(), own_others.native(), checks)

    findings = parallel.in_threads(scan, shares, _split(samples, sample_counts), other_parts)
    if any(found.needs_wide_places for found in findings):
        return samples, others, findings

    # A tool's record gets the newest time before it, which may be in a share that another thread scanned.
    newest_before = findings[0].newest_time
    for part, found in zip(other_parts[1:], findings[1:], strict=True):
        is_by_tool = decoder.types(part.places) >= RecordType.HEADER_ATTR
        part.times[is_by_tool] = np.maximum(part.times[is_by_tool], np.uint64(newest_before))
        newest_before = max(newest_before, found.newest_time)
    return samples, others, findings


def _split(records: _Timed, counts: list[int]) -> list[_Timed]:
    parts, start = [], 0
    for count in counts:
        parts.append(records.part(slice(start, start + count)))
        start += count
    return parts


def _report(findings: list[Any], file_offset: int) -> None:
    if strays := sum(found.strays for found in findings):
        warn(f"{strays:,} samples belong to no known event; they are kept as Unknown records")
    for found in findings:
        if found.too_short:
            raise FormatError("a sample is too short for the fields of its event", file_offset + found.first_too_short)
    if overlong := sum(found.overlong for found in findings):
        warn(f"{overlong:,} samples are longer than their event's fields explain; the values may be wrong")


def _with_strays_as_others(samples: _Timed, others: _Timed) -> tuple[_Timed, _Timed]:
    """Move the samples of no known event to the other records, since nothing says which fields they have."""
    is_stray = events_of(samples.places) == lib.PE_NO_EVENT
    strays = samples.part(is_stray)
    rows = np.searchsorted(others.places, strays.places)
    others = _Timed(np.insert(others.places, rows, strays.places), np.insert(others.times, rows, strays.times))
    return samples.part(~is_stray), others


def _time_the_untimed(events: tuple[RecordedEvent, ...], samples: _Timed, others: _Timed) -> None:
    """Give times to the sideband records of events that lack ``sample_id_all``, as all did before Linux 2.6.38.

    A mapping must come before every sample that was written after it. So it gets the newest time that precedes it
    in the file, or the earliest that follows it if that is earlier still.
    """
    is_untimed = np.zeros(lib.PE_NO_EVENT + 1, bool)
    for number, event in enumerate(events):
        is_untimed[number] = SampleType.TIME in event.attr.sample_type and not event.attr.sample_id_all
    rows = is_untimed[events_of(others.places)]
    if not rows.any():
        return
    samples_before = np.searchsorted(offsets_of(samples.places), offsets_of(others.places[rows]))
    earliest_to_come = np.minimum.accumulate(np.append(samples.times, np.uint64(END_OF_TIME))[::-1])[::-1]
    newest_so_far = np.maximum.accumulate(np.append(np.uint64(0), samples.times))
    others.times[rows] = np.minimum(earliest_to_come, newest_so_far)[samples_before]


def _sort(records: _Timed) -> None:
    def sort_rows(start: int, stop: int) -> None:
        if lib.pe_sort(records.part(slice(start, stop)).native()) != 0:
            raise MemoryError

    count = len(records.times)
    shares = parallel.in_shares(sort_rows, count, parallel.LEAST_RECORDS)
    if len(shares) > 1:
        # This moves only the records that overlap in time with another thread's share, which are usually few.
        sort_rows(0, count)


def _check_distinguishable(events: tuple[RecordedEvent, ...]) -> None:
    """Only its id says which fields a sample has. So with several events, all must have the id in one position."""
    positions = {_id_position(event.attr.sample_type) for event in events}
    if len(events) > 1 and (len(positions) > 1 or None in positions):
        raise FormatError(f"the samples of {len(events)} events cannot be told apart: not all have an id in one place")


def _id_position(sample_type: SampleType) -> int | None:
    """Give the number of words before a sample's id, or None if it has no id."""
    if SampleType.IDENTIFIER in sample_type:
        return 0
    if SampleType.ID in sample_type:
        return (sample_type & (SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.ADDR)).bit_count()
    return None
