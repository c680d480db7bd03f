"""The one decoder: bytes and attrs in, typed records and columns of samples out."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.enums import BranchSampleType, RecordType, SampleType
from perfev.errors import FormatError, warn
from perfev.records import parallel
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS, HEADER_COLUMNS, columns_of, fixed_period
from perfev.records.kinds import Record
from perfev.records.sideband import PREFIX, SidebandCodec
from perfev.tables.arrays import Array, Column, Ragged, allocate, at_any_byte

MAX_EVENTS = lib.PE_NO_EVENT
_FLAG_FIELDS = {"mispred", "predicted", "in_tx", "abort"}


def offsets_of(places: Array) -> Array:
    return (places >> np.uint64(lib.PE_OFFSET_SHIFT)).astype(np.int64)


def events_of(places: Array) -> Array:
    return (places & np.uint64(lib.PE_NO_EVENT)).astype(np.int64)


def words(array: Array) -> Any:
    return ffi.from_buffer("uint64_t[]", array)


def _struct_dtype(name: str, *, without: Collection[str] = ()) -> np.dtype[Any]:
    """A C struct as a NumPy type. Leaving out its last field shortens it."""
    fields = dict(ffi.typeof(f"struct {name}").fields)
    size = min([ffi.sizeof(f"struct {name}"), *(fields[left_out].offset for left_out in without)])
    kept = {n: field for n, field in fields.items() if n not in without and n != "padding"}
    formats = ["?" if n in _FLAG_FIELDS else f"u{ffi.sizeof(field.type)}" for n, field in kept.items()]
    offsets = [field.offset for field in kept.values()]
    return np.dtype({"names": list(kept), "formats": formats, "offsets": offsets, "itemsize": size})


class Decoder:
    """Decodes a run of whole records. ``origin`` is where ``data`` starts in its file, for errors."""

    def __init__(self, data: Array, events: tuple[RecordedEvent, ...], byteorder: ByteOrder, origin: int = 0) -> None:
        if len(events) > MAX_EVENTS:
            raise FormatError(f"{len(events):,} events are more than the limit of {MAX_EVENTS:,}")
        self.data, self.events, self.byteorder, self.origin = data, events, byteorder, origin
        self._codecs: dict[int, SidebandCodec] = {}
        owners = sorted({id_: n for n, event in enumerate(events) for id_ in event.ids}.items())
        self._parts = {
            "data": ffi.from_buffer("unsigned char[]", data),
            "layouts": ffi.new("struct pe_layout[]", [_layout(event.attr) for event in events]),
            "ids": ffi.new("uint64_t[]", [id_ for id_, _ in owners]),
            "id_events": ffi.new("uint16_t[]", [number for _, number in owners]),
        }
        sizes = {"size": len(data), "n_layouts": len(events), "n_ids": len(owners), "big_endian": byteorder == "big"}
        self.native = ffi.new("struct pe_decoder *", self._parts | sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.data, self.events, self.byteorder, self.origin)

    def peek(self, offsets: Array, code: str) -> Array:
        """The number of NumPy type ``code`` at each offset, or 0 past the end."""
        numbers = at_any_byte(self.data, np.dtype(PREFIX[self.byteorder] + code))
        found, inside = np.zeros(len(offsets), code), offsets < len(numbers)
        found[inside] = numbers[offsets[inside]]
        return found

    def types(self, places: Array) -> Array:
        return self.peek(offsets_of(places), "u4")

    def total(self, places: Array, at: int) -> int:
        """The sum of the word that is ``at`` bytes into each of those records."""
        numbers = self.peek(offsets_of(places) + at, "u8")
        return (int((numbers >> np.uint64(32)).sum()) << 32) + int(numbers.astype(np.uint32).sum(dtype=np.uint64))

    def announced_lost(self, places: Array) -> int:
        """The sum of the LOST records among those."""
        return self.total(places[self.types(places) == RecordType.LOST], 16)

    def size_of(self, places: Array) -> int:
        return int(lib.pe_gather(self.native, words(places), len(places), ffi.NULL))

    def gather(self, places: Array) -> Array:
        """The bytes of those records, end to end."""
        out = allocate(self.size_of(places), np.uint8)
        lib.pe_gather(self.native, words(places), len(places), ffi.from_buffer(out))
        return out

    def record_at(self, offset: int) -> bytes:
        return self.gather(np.array([offset << lib.PE_OFFSET_SHIFT], np.uint64)).tobytes()

    def parse(self, places: Array) -> Iterator[Record]:
        """Records other than samples, as objects."""
        view = self.data.data
        for offset, event in zip(offsets_of(places).tolist(), events_of(places).tolist(), strict=True):
            if event not in self._codecs:
                attr = self.events[event].attr if event < len(self.events) else Attr()
                self._codecs[event] = SidebandCodec(attr, self.byteorder)
            yield self._codecs[event].parse(view, offset, self.origin)

    def columns(
        self, places: Array, only: Collection[str] | None = None, times: Array | None = None
    ) -> dict[str, Column]:
        """Decode samples. ``times``, from the index, saves decoding that column again."""
        present = set().union(*(columns_of(event.attr) for event in self.events))
        names = [name for name in COLUMNS if name in present and (only is None or name in only)]
        has_times = times is not None and all(SampleType.TIME in event.attr.sample_type for event in self.events)
        count, decoded = len(places), [name for name in names if not (name == "time" and has_times)]
        arrays = {name: allocate(count, dtype) for name, dtype in HEADER_COLUMNS.items()}
        for name in decoded:
            arrays[name] = (
                allocate(count + 1, np.int64) if COLUMNS[name].ragged else allocate(count, COLUMNS[name].dtype)
            )

        def request_from(start: int) -> Any:
            request = ffi.new("struct pe_columns *")
            for name, array in arrays.items():
                pointer = ffi.cast("void *", array.ctypes.data + start * array.itemsize)
                if name in HEADER_COLUMNS:
                    setattr(request, name, pointer)
                else:
                    (request.offsets if COLUMNS[name].ragged else request.scalars)[_number(name)] = pointer
            return request

        def decode(start: int, stop: int) -> int:
            if lib.pe_decode(self.native, words(places[start:stop]), stop - start, request := request_from(start)):
                raise FormatError("a sample is too short for the fields of its event", self.origin + request.bad_offset)
            return int(request.overlong)

        if overlong := sum(parallel.in_shares(decode, count, parallel.LEAST_RECORDS)):
            warn(f"{overlong:,} samples are longer than their event's fields explain; the values may be wrong")
        ragged = {name: self._empty_ragged(name, arrays[name]) for name in decoded if COLUMNS[name].ragged}

        def decode_ragged(start: int, stop: int) -> None:
            values = ffi.new("char *[]", lib.PE_N_RAGGED)
            for name, column in ragged.items():
                values[_number(name)] = ffi.cast("char *", column.values.ctypes.data)
            rows, branch_size = words(places[start:stop]), self._item_type("branch_stack").itemsize
            if lib.pe_decode_ragged(self.native, rows, stop - start, request_from(start), values, branch_size):
                raise FormatError("the records changed while they were being decoded")

        if ragged:
            parallel.in_shares(decode_ragged, count, parallel.LEAST_RECORDS)
        found: dict[str, Any] = {"time": times, **arrays, **ragged}
        return {name: found[name] for name in (*HEADER_COLUMNS, *names)}

    def _empty_ragged(self, name: str, lengths: Array) -> Ragged:
        lengths[0] = 0
        offsets = np.cumsum(lengths, out=lengths)
        return Ragged(offsets, allocate(offsets[-1], self._item_type(name)))

    def patched(self, places: Array, columns: dict[str, Array]) -> "Decoder":
        """A decoder over a copy of the bytes, in which those scalar fields have new values wherever they exist."""
        data = self.data.copy()
        offsets = allocate(len(places), np.uint64)
        for name, values in columns.items():
            if lib.pe_find_scalar(self.native, words(places), len(places), _number(name), words(offsets)):
                raise FormatError("a sample is too short for the fields of its event")
            dtype = np.dtype(PREFIX[self.byteorder] + COLUMNS[name].dtype)
            at_any_byte(data, dtype)[offsets[offsets > 0].astype(np.int64)] = values[offsets > 0]
        return Decoder(data, self.events, self.byteorder, self.origin)

    def _item_type(self, name: str) -> np.dtype[Any]:
        dtype = COLUMNS[name].dtype
        if name == "branch_stack":
            has_counters = any(BranchSampleType.COUNTERS in event.attr.branch_sample_type for event in self.events)
            return _struct_dtype(dtype, without=() if has_counters else ["counters"])
        return _struct_dtype(dtype) if name == "read" else np.dtype(dtype)


def _number(column: str) -> int:
    return int(getattr(lib, f"PE_{column.upper()}"))


def _layout(attr: Attr) -> tuple[int, ...]:
    formats = attr.sample_type, attr.read_format, attr.branch_sample_type
    return (*formats, attr.sample_regs_user, attr.sample_regs_intr, fixed_period(attr), attr.sample_id_all)
