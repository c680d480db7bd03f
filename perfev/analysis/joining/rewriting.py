"""Changing the pids, times and ids in a copy of a recording's records."""

import dataclasses
import struct
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import EventError
from perfev.records.decoder import Decoder
from perfev.records.event import RecordedEvent
from perfev.records.kinds import Mmap2
from perfev.records.places import events_of, offsets_of
from perfev.records.sideband import HEADER_SIZE, MISC_AT, MISC_BIT_14, PREFIX, SIZE_AT
from perfev.tables.arrays import Array, at_any_byte

_T = RecordType
# Where the bodies of records have each kind of number, from the start of the record.
_PAIR = 8, 12
_TASKS_AT = dict.fromkeys([_T.MMAP, _T.MMAP2, _T.COMM, _T.READ, _T.ITRACE_START, _T.NAMESPACES], _PAIR)
_IN_BODIES: dict[str, Mapping[RecordType, Sequence[int]]] = {
    "task": {**_TASKS_AT, _T.SWITCH_CPU_WIDE: _PAIR, _T.FORK: (8, 12, 16, 20), _T.EXIT: (8, 12, 16, 20)},
    "time": {_T.FORK: (24,), _T.EXIT: (24,), _T.THROTTLE: (8,), _T.UNTHROTTLE: (8,)},
    "id": {_T.LOST: (8,), _T.THROTTLE: (16,), _T.UNTHROTTLE: (16,)},
}
# The words of a trailer in order, each with the kind of its numbers and their positions in the word.
_TRAILER = [
    (SampleType.TID, "task", (0, 4)),
    (SampleType.TIME, "time", (0,)),
    (SampleType.ID, "id", (0,)),
    (SampleType.STREAM_ID, "", ()),
    (SampleType.CPU, "", ()),
    (SampleType.IDENTIFIER, "id", (0,)),
]
_TYPES = {"task": "i4", "time": "u8", "id": "u8"}
_WORD = 8
_LARGEST_RECORD = 0xFFFF
_FILE_IDENTITY_AT = 40  # in an MMAP2 record


class Draft:
    """A copy of some of the kernel's records, which can be changed.

    A kind of number is "task" for pids and tids, "time" or "id".
    """

    def __init__(self, decoder: Decoder, places: Array) -> None:
        self._decoder, self._places = decoder.excerpt(places)
        self.starts = offsets_of(self._places)
        self._events = events_of(self._places)
        self._types = self._decoder.types(self._places)
        self._sizes = self._decoder.peek(self.starts + SIZE_AT, "u2").astype(np.int64)
        self.is_sample: Array = self._types == _T.SAMPLE

    @property
    def data(self) -> Array:
        return self._decoder.data

    def numbers(self, kind: str) -> Array:
        """Every number of that kind."""
        return self._decoder.peek(self._positions(kind), _TYPES[kind])

    def change(self, kind: str, new_numbers: Callable[[Array], Array]) -> None:
        positions = self._positions(kind)
        self._view(_TYPES[kind])[positions] = new_numbers(self._decoder.peek(positions, _TYPES[kind]))

    def _view(self, code: str) -> Array:
        return at_any_byte(self.data, np.dtype(PREFIX[self._decoder.byteorder] + code))

    def _positions(self, kind: str) -> Array:
        found = [np.empty(0, np.int64)]
        for record_type, positions in _IN_BODIES[kind].items():
            rows = (self._types == record_type) & (self._sizes >= max(positions) + np.dtype(_TYPES[kind]).itemsize)
            found += [self.starts[rows] + position for position in positions]
        for number, event in enumerate(self._decoder.events):
            rows = np.flatnonzero(self._events == number)
            samples, others = rows[self.is_sample[rows]], rows[~self.is_sample[rows]]
            found += [self.starts[samples] + position for position in _in_sample(event.attr.sample_type, kind)]
            if event.attr.sample_id_all:
                words = [word for word in _TRAILER if word[0] in event.attr.sample_type]
                others = others[self._sizes[others] >= HEADER_SIZE + _WORD * len(words)]
                trailers = self.starts[others] + self._sizes[others] - _WORD * len(words)
                for position, (_, word_kind, within) in enumerate(words):
                    found += [trailers + _WORD * position + each for each in within if word_kind == kind]
        return np.concatenate(found)

    def stamp_build_ids(self, build_ids: Mapping[str, bytes]) -> None:
        """Put the build id into each mapping of those paths that lacks one, in place of its inode."""
        rows = np.flatnonzero(self._types == _T.MMAP2)
        for start, mapping in zip(self.starts[rows].tolist(), self._decoder.parse(self._places[rows]), strict=True):
            assert isinstance(mapping, Mmap2)
            if not mapping.build_id and (build_id := build_ids.get(mapping.filename)):
                struct.pack_into("B3x20s", self.data.data, start + _FILE_IDENTITY_AT, len(build_id), build_id)
                self._view("u2")[start + MISC_AT] |= MISC_BIT_14

    def add_identifiers(self, ids: Sequence[int]) -> Array:
        """Give the bytes with an IDENTIFIER in each record that lacks it. This ends the changes, and moves ``starts``.

        :param ids: an id for each event.
        """
        lacks = np.array([SampleType.IDENTIFIER not in event.attr.sample_type for event in self._decoder.events])
        rows = lacks[self._events]
        sizes = self._sizes[rows] + _WORD
        if np.any(sizes > _LARGEST_RECORD):
            raise EventError("these samples are too large to be told apart by an id; join the samples instead")
        self._view("u2")[self.starts[rows] + SIZE_AT] = sizes
        positions = self.starts[rows] + np.where(self.is_sample[rows], HEADER_SIZE, self._sizes[rows])
        words = np.array(ids, PREFIX[self._decoder.byteorder] + "u8")[self._events[rows]]
        self.starts = self.starts + _WORD * (np.cumsum(rows) - rows)
        return np.insert(self.data, np.repeat(positions, _WORD), words.view(np.uint8))


def _in_sample(fields: SampleType, kind: str) -> list[int]:
    """Where a sample has numbers of that kind. They are all among its first fields, which are a word each."""
    first_fields = [
        (SampleType.IDENTIFIER, "id", (0,)),
        (SampleType.IP, "", ()),
        *_TRAILER[:2],
        (SampleType.ADDR, "", ()),
        (SampleType.ID, "id", (0,)),
    ]
    words = [word for word in first_fields if word[0] in fields]
    starts = range(HEADER_SIZE, HEADER_SIZE + _WORD * len(words), _WORD)
    return [
        at + each
        for at, (_, its_kind, within) in zip(starts, words, strict=True)
        if its_kind == kind
        for each in within
    ]


def with_identifiers(events: Sequence[RecordedEvent]) -> tuple[RecordedEvent, ...]:
    """The events as :meth:`Draft.add_identifiers` leaves their records. One that has no id gets a new one."""
    unused = max((id_ for event in events for id_ in event.ids), default=0) + 1
    changed = []
    for number, event in enumerate(events):
        if not event.attr.sample_id_all:
            raise EventError(
                f"the records of {event.name} do not say which event they are of; join the samples instead"
            )
        attr = event.attr.replace(sample_type=event.attr.sample_type | SampleType.IDENTIFIER)
        changed.append(dataclasses.replace(event, attr=attr, ids=event.ids or (unused + number,)))
    return tuple(changed)
