"""The records in a run of bytes, in time order."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.enums import RecordType, SampleType
from perfev.errors import FormatError, warn
from perfev.records import parallel
from perfev.records.decoder import Decoder, events_of, words
from perfev.records.event import RecordedEvent
from perfev.records.framing import Framing, Share, frame
from perfev.tables.arrays import Array, allocate

END_OF_TIME = 2**64 - 1
_TIMES_TO_SPLIT_BY = 1024


class Index(NamedTuple):
    """Records in time order, as the places that decode.h describes."""

    sample_places: Array
    other_places: Array
    other_ranks: Array
    """How many samples come before each of the other records."""

    def merged(self) -> Array:
        return np.insert(self.sample_places, self.other_ranks, self.other_places)


class _Timed(NamedTuple):
    places: Array
    times: Array

    @classmethod
    def empty(cls, count: int) -> "_Timed":
        return cls(allocate(count, np.uint64), allocate(count, np.uint64))

    def part(self, rows: slice | Array) -> "_Timed":
        return _Timed(self.places[rows], self.times[rows])

    def native(self) -> Any:
        return ffi.new("struct pe_timed *", [words(self.places), words(self.times), len(self.places)])


def index_of(decoder: Decoder, framing: Framing | None = None, *, quiet: bool = False) -> tuple[Index, Array, Array]:
    """The index, with the times of the samples and of the others. ``framing`` saves walking the records again."""
    framing = framing or frame(decoder)
    if framing.end < len(decoder.data):
        raise framing.damage or FormatError("the last record is cut short", decoder.origin + framing.end)
    samples, others, strays = _scan(decoder, framing.shares)
    if strays:
        samples, others = _without_strays(samples, others)
    if len(samples.places):
        _check_distinguishable(decoder.events)
        _time_the_untimed(decoder.events, samples, others)
    if strays and not quiet:
        warn(f"{strays:,} samples belong to no known event; they are kept as Unknown records")
    samples, others = _sorted(samples), _sorted(others)
    ranks = allocate(len(others.places), np.uint64)
    lib.pe_rank(samples.native(), others.native(), words(ranks))
    return Index(samples.places, others.places, ranks.view(np.int64)), samples.times, others.times


def _scan(decoder: Decoder, shares: tuple[Share, ...]) -> tuple[_Timed, _Timed, int]:
    """Both lists as they were written, and how many of the samples have no known event."""
    whole = Share(0, shares[-1].end, sum(share.samples for share in shares), sum(share.others for share in shares))
    samples, others = _Timed.empty(whole.samples), _Timed.empty(whole.others)

    def scan(share: Share, own_samples: _Timed, own_others: _Timed) -> Any:
        return lib.pe_scan(decoder.native, share.start, own_samples.native(), own_others.native())

    # A record with no time takes it from the sample before, so a share can stand alone only if its first has one.
    if len(shares) > 1 and all(SampleType.TIME in event.attr.sample_type for event in decoder.events):
        other_parts = _split(others, [share.others for share in shares])
        results = parallel.in_threads(scan, shares, _split(samples, [share.samples for share in shares]), other_parts)
        if not any(result.strays for result in results):
            newest_times = itertools.accumulate((result.newest_time for result in results), max)
            for part, newest_before in zip(other_parts[1:], newest_times, strict=False):
                by_tools = decoder.types(part.places) >= RecordType.HEADER_ATTR
                part.times[by_tools] = np.maximum(part.times[by_tools], np.uint64(newest_before))
            return samples, others, 0
    return samples, others, scan(whole, samples, others).strays


def _split(records: _Timed, counts: list[int]) -> list[_Timed]:
    return [records.part(slice(*bounds)) for bounds in itertools.pairwise(itertools.accumulate(counts, initial=0))]


def _without_strays(samples: _Timed, others: _Timed) -> tuple[_Timed, _Timed]:
    is_stray = events_of(samples.places) == lib.PE_NO_EVENT
    strays = samples.part(is_stray)
    rows = np.searchsorted(others.places, strays.places)
    others = _Timed(np.insert(others.places, rows, strays.places), np.insert(others.times, rows, strays.times))
    return samples.part(~is_stray), others


def _time_the_untimed(events: tuple[RecordedEvent, ...], samples: _Timed, others: _Timed) -> None:
    """Before Linux 2.6.38 only samples had times. A mapping must still come before each sample written after it."""
    untimed = [n for n, e in enumerate(events) if SampleType.TIME in e.attr.sample_type and not e.attr.sample_id_all]
    if untimed:
        rows = np.isin(events_of(others.places), untimed)
        written_before = np.searchsorted(samples.places, others.places[rows])
        earliest_to_come = np.minimum.accumulate(np.append(samples.times, np.uint64(END_OF_TIME))[::-1])[::-1]
        newest_so_far = np.maximum.accumulate(np.append(np.uint64(0), samples.times))
        others.times[rows] = np.minimum(earliest_to_come, newest_so_far)[written_before]


def _sorted(records: _Timed) -> _Timed:
    """Each thread merges one stretch of time."""
    count = len(records.times)
    ordered, firsts = _Timed.empty(count), [0]
    if (shares := parallel.share_count(count, parallel.LEAST_RECORDS)) > 1:
        typical = np.sort(records.times[:: count // _TIMES_TO_SPLIT_BY + 1])
        firsts = sorted({0, *typical[np.arange(1, shares) * len(typical) // shares].tolist()})

    def merge(first: int, last: int) -> None:
        if lib.pe_merge(records.native(), first, last, ordered.native()):
            raise MemoryError

    parallel.in_threads(merge, firsts, [*(first - 1 for first in firsts[1:]), END_OF_TIME])
    return ordered


def _check_distinguishable(events: tuple[RecordedEvent, ...]) -> None:
    """Several events need an id in their samples, and in one place, since the id says what the other fields are."""

    def id_position(sample_type: SampleType) -> int | None:
        before = sample_type & (SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.ADDR)
        return (
            0 if SampleType.IDENTIFIER in sample_type else before.bit_count() if SampleType.ID in sample_type else None
        )

    positions = {id_position(event.attr.sample_type) for event in events}
    if len(events) > 1 and (len(positions) > 1 or None in positions):
        raise FormatError(f"the samples of {len(events)} events cannot be told apart: not all have an id in one place")
