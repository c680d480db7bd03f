"""The one decoder: bytes and attrs in, an index of records and columns of samples out."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.enums import BranchSampleType, RecordType, SampleType
from perfev.errors import FormatError, warn
from perfev.records.arrays import Array, Column, Ragged, allocate, at_any_byte
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS, HEADER_COLUMNS, columns_of, fixed_period
from perfev.records.kinds import Record
from perfev.records.parallel import in_shares
from perfev.records.sideband import PREFIX, SidebandCodec

MAX_EVENTS = lib.PE_NO_EVENT
_LEAST_SHARE = 100_000  # samples that are worth a thread
_FLAG_FIELDS = {"mispred", "predicted", "in_tx", "abort"}


class Index(NamedTuple):
    """Records in time order, as the places that decode.h describes."""

    sample_places: Array
    other_places: Array
    other_ranks: Array
    """How many samples come before each of the other records."""

    def merged(self) -> Array:
        return np.insert(self.sample_places, self.other_ranks, self.other_places)


def offsets_of(places: Array) -> Array:
    return (places >> np.uint64(lib.PE_OFFSET_SHIFT)).astype(np.int64)


def events_of(places: Array) -> Array:
    return (places & np.uint64(lib.PE_NO_EVENT)).astype(np.int64)


def _words(array: Array) -> Any:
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
        self._c = ffi.new("struct pe_decoder *", self._parts | sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.data, self.events, self.byteorder, self.origin)

    def _walk(
        self, function: Callable[..., int], n_arrays: int, capacity: int
    ) -> tuple[list[Array], int, FormatError | None]:
        """The arrays that a C walk fills, the end of the last whole record, and the damage that stopped it, if any."""
        cursor = ffi.new("struct pe_cursor *")
        arrays = [allocate(capacity, np.uint64) for _ in range(n_arrays)]
        while (status := function(self._c, cursor, *map(_words, arrays), len(arrays[0]))) == lib.PE_FULL:
            arrays = [np.concatenate([array, np.empty_like(array)]) for array in arrays]
        damage = None
        if status == lib.PE_BAD_SIZE:
            damage = FormatError("a record is too small to hold its own header", self.origin + cursor.offset)
        return [array[: cursor.count] for array in arrays], cursor.offset, damage

    def tool_records(self) -> tuple[Array, int, FormatError | None]:
        """The offsets of the records that tools write, the end of the last whole record, and any damage there."""
        (offsets,), end, damage = self._walk(lib.pe_find_tool_records, 1, 1024)
        return offsets.astype(np.int64), end, damage

    def index(self, *, quiet: bool = False) -> tuple[Index, Array, Array]:
        """Every record in time order, with the times of the samples and of the others."""
        smallest = min((8 + 8 * event.attr.sample_type.bit_count() for event in self.events), default=64)
        (places, times), end, damage = self._walk(lib.pe_scan, 2, len(self.data) // max(smallest, 16) * 9 // 8 + 1024)
        if end < len(self.data):
            raise damage or FormatError("the last record is cut short", self.origin + end)
        n_samples = lib.pe_count_samples(_words(places), len(places))
        if n_samples:
            _check_distinguishable(self.events)
            self._time_the_untimed(places, times)
        sizes = [n_samples] * 2 + [len(places) - n_samples] * 3
        arrays = sample_places, sample_times, other_places, other_times, ranks = [allocate(n, np.uint64) for n in sizes]
        pointers = list(map(_words, arrays))
        if lib.pe_merge(_words(places), _words(times), len(places), ffi.new("struct pe_order *", pointers)):
            raise MemoryError
        if not quiet and (strays := np.count_nonzero(self.types(other_places) == RecordType.SAMPLE)):
            warn(f"{strays:,} samples belong to no known event; they are kept as Unknown records")
        return Index(sample_places, other_places, ranks.view(np.int64)), sample_times, other_times

    def _time_the_untimed(self, places: Array, times: Array) -> None:
        """Before Linux 2.6.38 only samples had times. A mapping must still come before each sample written after it."""
        untimed = [
            n for n, e in enumerate(self.events) if SampleType.TIME in e.attr.sample_type and not e.attr.sample_id_all
        ]
        if untimed:
            is_other = (places & np.uint64(lib.PE_NOT_SAMPLE)).astype(bool)
            earliest_to_come = np.minimum.accumulate(np.where(is_other, times.max(), times)[::-1])[::-1]
            newest_so_far = np.maximum.accumulate(np.where(is_other, np.uint64(0), times))
            rows = is_other & np.isin(events_of(places), untimed)
            times[rows] = np.minimum(earliest_to_come, newest_so_far)[rows]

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
        words = self.peek(offsets_of(places) + at, "u8")
        return (int((words >> np.uint64(32)).sum()) << 32) + int(words.astype(np.uint32).sum(dtype=np.uint64))

    def announced_lost(self, places: Array) -> int:
        """The sum of the LOST records among those."""
        return self.total(places[self.types(places) == RecordType.LOST], 16)

    def size_of(self, places: Array) -> int:
        return int(lib.pe_gather(self._c, _words(places), len(places), ffi.NULL))

    def gather(self, places: Array) -> Array:
        """The bytes of those records, end to end."""
        out = allocate(self.size_of(places), np.uint8)
        lib.pe_gather(self._c, _words(places), len(places), ffi.from_buffer(out))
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
        """Decode samples. ``times``, from :meth:`index`, saves decoding that column again."""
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
            if lib.pe_decode(self._c, _words(places[start:stop]), stop - start, request := request_from(start)):
                raise FormatError("a sample is too short for the fields of its event", self.origin + request.bad_offset)
            return int(request.overlong)

        if overlong := sum(in_shares(decode, count, _LEAST_SHARE)):
            warn(f"{overlong:,} samples are longer than their event's fields explain; the values may be wrong")
        ragged = {name: self._empty_ragged(name, arrays[name]) for name in decoded if COLUMNS[name].ragged}

        def decode_ragged(start: int, stop: int) -> None:
            values = ffi.new("char *[]", lib.PE_N_RAGGED)
            for name, column in ragged.items():
                values[_number(name)] = ffi.cast("char *", column.values.ctypes.data)
            rows, branch_size = _words(places[start:stop]), self._item_type("branch_stack").itemsize
            if lib.pe_decode_ragged(self._c, rows, stop - start, request_from(start), values, branch_size):
                raise FormatError("the records changed while they were being decoded")

        if ragged:
            in_shares(decode_ragged, count, _LEAST_SHARE)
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
            if lib.pe_find_scalar(self._c, _words(places), len(places), _number(name), _words(offsets)):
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


def _number(column: str) -> int:
    return int(getattr(lib, f"PE_{column.upper()}"))


def _layout(attr: Attr) -> tuple[int, ...]:
    formats = attr.sample_type, attr.read_format, attr.branch_sample_type
    return (*formats, attr.sample_regs_user, attr.sample_regs_intr, fixed_period(attr), attr.sample_id_all)
