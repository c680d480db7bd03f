"""The one decoder. It owns the bytes of some records, from a ring or from a file, and decodes any of them on demand."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.enums import BranchSampleType, SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import FormatError
from perfev.records import parallel
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS, HEADER_COLUMNS, SCALAR_TYPES, fixed_period
from perfev.records.layouts import event_tables
from perfev.records.places import WIDE, native_places, pointer_to, wide_places
from perfev.records.places import events_of as events_of
from perfev.records.places import offsets_of as offsets_of
from perfev.records.sideband import PREFIX
from perfev.tables.arrays import Array, Column, Ragged, allocate, at_any_byte

if TYPE_CHECKING:
    from perfev.records.kinds import Record

MAX_EVENTS = lib.PE_NO_EVENT
_BRANCH_FLAGS = {"mispred", "predicted", "in_tx", "abort"}
_LOST_COUNT_AT = 16  # in a LOST record


class Decoder:
    """Decodes the records in some bytes, which nothing may change. Its methods take the records as arrays of places.

    :param data: the bytes of whole records, end to end.
    :param file_offset: where ``data`` starts in its file, so that an error can say where the damage is.
    """

    def __init__(
        self, data: Array, events: tuple[RecordedEvent, ...], byteorder: ByteOrder, file_offset: int = 0
    ) -> None:
        if len(events) > MAX_EVENTS:
            raise FormatError(f"{len(events):,} events are more than the limit of {MAX_EVENTS:,}")
        self.events = events
        self.byteorder = byteorder
        self.file_offset = file_offset
        self._event_tables = event_tables(events)
        self._point_at(data)

    def _point_at(self, data: Array) -> None:
        self.data = data
        # The struct holds bare pointers, so the objects that they point into are kept beside it.
        self._buffer = ffi.from_buffer("unsigned char[]", data)
        fields = {"data": self._buffer, "size": len(self._buffer), "big_endian": self.byteorder == "big"}
        self.native = ffi.new("struct pe_decoder *", self._event_tables | fields)

    def over(self, data: Array) -> Decoder:
        """Give a decoder for other bytes of the same events."""
        other = object.__new__(Decoder)
        vars(other).update(vars(self))
        other._point_at(data)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.data, self.events, self.byteorder, self.file_offset)

    @property
    def has_period_field(self) -> bool:
        """Whether any sample carries its period. If none does, the column comes from the attrs."""
        return any(SampleType.PERIOD in event.attr.sample_type for event in self.events)

    def peek(self, offsets: Array, code: str) -> Array:
        """Read a number with the NumPy type ``code`` at each offset. One that is past the end reads as 0."""
        numbers = at_any_byte(self.data, np.dtype(PREFIX[self.byteorder] + code))
        is_inside = offsets < len(numbers)
        found = np.zeros(len(offsets), code)
        found[is_inside] = numbers[offsets[is_inside]]
        return found

    def types(self, places: Array) -> Array:
        """Give the ``RecordType`` of each record, as a number."""
        return self.peek(offsets_of(places), "u4")

    def total(self, places: Array, position: int) -> int:
        """Add up the word that each record has at that position."""
        numbers = self.peek(offsets_of(places) + position, "u8")
        # The halves are added apart, since the sum may not fit in 64 bits.
        high = int((numbers >> np.uint64(32)).sum())
        low = int(numbers.astype(np.uint32).sum(dtype=np.uint64))
        return (high << 32) + low

    def announced_lost(self, places: Array) -> int:
        """Add up the counts of the LOST records among those."""
        return self.total(places[self.types(places) == RecordType.LOST], _LOST_COUNT_AT)

    def size_of(self, places: Array) -> int:
        """Give the number of bytes in all of those records."""
        return int(lib.pe_gather(self.native, native_places(places), ffi.NULL, 0, ffi.NULL))

    def gather(self, places: Array) -> Array:
        """Copy those records, end to end."""
        out = allocate(self.size_of(places), np.uint8)
        self.gather_into(places, out)
        return out

    def gather_into(self, places: Array, out: Array) -> int:
        """Copy those records to the start of an array of bytes, as far as they fit, and give the size of them all."""
        room = ffi.from_buffer(out, require_writable=True)
        return int(lib.pe_gather(self.native, native_places(places), room, len(room), ffi.NULL))

    def excerpt(self, places: Array) -> tuple[Decoder, Array]:
        """Give a decoder for a copy of only those records, and their places in it."""
        data = allocate(self.size_of(places), np.uint8)
        starts = allocate(len(places), WIDE)
        lib.pe_gather(self.native, native_places(places), ffi.from_buffer(data), len(data), pointer_to(starts, WIDE))
        return self.over(data), wide_places(starts, events_of(places))

    def record_at(self, offset: int) -> bytes:
        """Copy the one record that starts there."""
        return self.gather(np.array([offset << lib.PE_OFFSET_SHIFT], WIDE)).tobytes()

    def parse(self, places: Array) -> Iterator[Record]:
        """Make an object of each record. None of them may be a sample of a known event."""
        from perfev.records.parsing import RecordParser

        parsers: dict[int, RecordParser] = {}
        view = self.data.data
        for offset, event in zip(offsets_of(places).tolist(), events_of(places).tolist(), strict=True):
            if event not in parsers:
                attr = self.events[event].attr if event < len(self.events) else Attr()
                parsers[event] = RecordParser(attr, self.byteorder)
            yield parsers[event].parse(view, offset, self.file_offset)

    def columns(self, places: Array, names: Collection[str]) -> dict[str, Column]:
        """Decode some columns of those samples. All the scalar columns take one pass over the bytes together."""
        columns: dict[str, Column] = {}
        arrays: dict[str, Array] = {}
        offsets: dict[str, Array] = {}
        for name in names:
            if name == "event":
                columns[name] = self._event_column(places)
            elif name == "period" and not self.has_period_field:
                columns[name] = self._fixed_periods(places)
            elif name in SCALAR_TYPES:
                columns[name] = arrays[name] = allocate(len(places), SCALAR_TYPES[name])
            else:
                # The first pass puts the lengths here, and their running sum then takes their place.
                offsets[name] = allocate(len(places) + 1, np.int64)
                offsets[name][0] = 0
                arrays[name] = offsets[name][1:]
        if arrays:
            self._fill(places, arrays)
        for name, lengths in offsets.items():
            columns[name] = self._ragged_column(places, name, np.cumsum(lengths, out=lengths))
        return columns

    def patched(self, places: Array, columns: Mapping[str, Array]) -> Decoder:
        """Give a decoder for a copy of the bytes, with new values in those scalar fields of the samples."""
        data = self.data.copy()
        offsets = allocate(len(places), WIDE)
        for name, values in columns.items():
            _check(lib.pe_find_scalar(self.native, native_places(places), _number(name), pointer_to(offsets, WIDE)))
            has_field = offsets > 0
            fields = at_any_byte(data, np.dtype(PREFIX[self.byteorder] + SCALAR_TYPES[name]))
            fields[offsets[has_field].astype(np.int64)] = values[has_field]
        return self.over(data)

    def _event_column(self, places: Array) -> Array:
        if len(self.events) == 1:
            return np.zeros(len(places), np.int32).view()  # the kernel gives pages of zeros without using memory
        return events_of(places).view()

    def _fixed_periods(self, places: Array) -> Array:
        periods = np.array([fixed_period(event.attr) for event in self.events], np.uint64)
        column = allocate(len(places), np.uint64)
        column[:] = periods if len(periods) == 1 else periods[events_of(places)]
        return column

    def _fill(self, places: Array, arrays: Mapping[str, Array]) -> None:
        """Fill in each scalar column, and the lengths of each ragged one."""

        def fill_rows(start: int, stop: int) -> None:
            request = ffi.new("struct pe_columns *")
            for name, array in arrays.items():
                pointer = pointer_to(array[start:stop], array.dtype)
                if name in HEADER_COLUMNS:
                    setattr(request, name, pointer)
                elif name in SCALAR_TYPES:
                    request.scalars[_number(name)] = pointer
                else:
                    request.lengths[_number(name)] = pointer
            _check(lib.pe_decode(self.native, native_places(places[start:stop]), request))

        parallel.in_shares(fill_rows, len(places), parallel.LEAST_RECORDS)

    def _ragged_column(self, places: Array, name: str, offsets: Array) -> Ragged:
        values = allocate(offsets[-1], self._item_type(name))

        def fill_rows(start: int, stop: int) -> None:
            rows = native_places(places[start:stop])
            starts = pointer_to(offsets[start:], np.dtype(np.int64))
            out = ffi.from_buffer(values.view(np.uint8))
            _check(lib.pe_decode_ragged(self.native, rows, _number(name), starts, out, values.itemsize))

        parallel.in_shares(fill_rows, len(places), parallel.LEAST_RECORDS)
        return Ragged(offsets, values)

    def _item_type(self, name: str) -> np.dtype[Any]:
        if name == "read":
            return struct_dtype("pe_read_value")
        if name != "branch_stack":
            return np.dtype(COLUMNS[name].dtype)
        if any(BranchSampleType.COUNTERS in event.attr.branch_sample_type for event in self.events):
            return struct_dtype("pe_branch")
        return struct_dtype("pe_branch", up_to="counters")


def _check(result: int) -> None:
    # Every sample was checked when it was indexed, so only a change to the bytes can make it fail later.
    if result != lib.PE_OK:
        raise FormatError("the bytes of the records have changed since they were read")


def _number(column: str) -> int:
    """Give the number by which ``decode.h`` knows a column."""
    return int(getattr(lib, f"PE_{column.upper()}"))


def struct_dtype(name: str, *, up_to: str | None = None) -> np.dtype[Any]:
    """Describe a C struct to NumPy: all of it, or what comes before the field ``up_to``."""
    struct = ffi.typeof(f"struct {name}")
    size = ffi.offsetof(struct, up_to) if up_to else ffi.sizeof(struct)
    names, formats, offsets = [], [], []
    for field_name, field in struct.fields:
        if field.offset < size and field_name != "padding":
            names.append(field_name)
            formats.append("?" if field_name in _BRANCH_FLAGS else f"u{ffi.sizeof(field.type)}")
            offsets.append(field.offset)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
