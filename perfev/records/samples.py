"""Samples as columns."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, overload

import numpy as np
from typing_extensions import Self

from perfev._native import OBJECTS, address_of, ffi, lib
from perfev._util.text import printable
from perfev.abi.registers import register_names
from perfev.errors import EventError
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS, HEADER_COLUMNS, ZERO_IS_UNKNOWN, columns_of
from perfev.records.metadata import Metadata
from perfev.records.sample import SLOTS, Sample
from perfev.tables.arrays import Array, Column, Labels, Selection
from perfev.tables.columns import Columns
from perfev.tables.printing import TextTable

_SLOT_KINDS = {"u8": lib.PE_SLOT_UINT64, "i4": lib.PE_SLOT_INT32, "?": lib.PE_SLOT_BOOL}
_SCALAR_TYPES = HEADER_COLUMNS | {name: spec.dtype for name, spec in COLUMNS.items() if not spec.ragged}


def _as_built_in(name: str, values: Column) -> Array:
    dtype = np.dtype(_SCALAR_TYPES[name])
    with contextlib.suppress(ValueError, TypeError, OverflowError), np.errstate(invalid="ignore"):
        if np.array_equal(typed := np.asarray(values, dtype), np.asarray(values)):
            return typed
    raise EventError(f"the column {name!r} is {dtype}, which cannot hold these values; give them another name")


class Samples(Columns):
    """Samples in time order, as columns. Indexing by a number and iterating give :class:`Sample` objects.

    A column holds 0 where ``valid(name)`` is false: where the sample's event lacks the field, and where the
    kernel did not know a physical address or a page size.
    """

    def __init__(self, columns: Mapping[str, Column], events: tuple[RecordedEvent, ...], metadata: Metadata) -> None:
        super().__init__(columns)
        self.events = events
        self.metadata = metadata
        by_event = [columns_of(event.attr) for event in events]
        has = {name: np.array([name in names for names in by_event], bool) for name in columns if name in COLUMNS}
        self._event_has = {name: flags for name, flags in has.items() if not flags.all()}

    @property
    def event_names(self) -> Labels:
        """The name of each sample's event."""
        return Labels(self["event"], [event.name for event in self.events])

    def registers(self, name: Literal["regs_user", "regs_intr"] = "regs_user") -> Columns:
        """A column for each sampled register, under its name on the recorded architecture."""
        values = self.ragged(name)
        columns: dict[str, Array] = {}
        valid: dict[str, Array] = {}
        for number, event in enumerate(self.events):
            rows = np.flatnonzero((self["event"] == number) & (values.lengths > 0))
            names = register_names(getattr(event.attr, f"sample_{name}"), self.metadata.arch or "unknown")
            for position, register in enumerate(names):
                column = columns.setdefault(register, np.zeros(len(self), np.uint64))
                column[rows] = values.values[values.offsets[rows] + position]
                valid.setdefault(register, np.zeros(len(self), bool))[rows] = True
        return Columns(columns, valid=valid, formats=dict.fromkeys(columns, "hex"))

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> Self:
        """Samples with those columns added or replaced. A built-in column keeps its type, and is never rounded."""
        typed = {name: _as_built_in(name, columns[name]) for name in columns if name in _SCALAR_TYPES}
        samples = super().with_columns(valid=valid, **(columns | typed))
        samples._event_has = {name: flags for name, flags in self._event_has.items() if name not in columns}
        return samples

    @overload
    def __getitem__(self, key: str) -> Any: ...
    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Sample: ...
    @overload
    def __getitem__(self, key: Selection) -> Self: ...
    def __getitem__(self, key: str | int | np.integer[Any] | Selection) -> Any:
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Sample]:
        return self._rows(0, len(self))

    def __getstate__(self) -> dict[str, Any]:
        # Pointers are of no use to a copy.
        return {name: value for name, value in vars(self).items() if name != "_slots"}

    def _rows(self, start: int, stop: int) -> Iterator[Sample]:
        # setdefault, because two threads can get here at once, and a table that is in use must not be replaced.
        address, _ = vars(self).get("_slots") or vars(self).setdefault("_slots", self._make_slots())
        rows: Iterator[Sample] = OBJECTS["Rows"](Sample, self, address, start, stop)
        return rows

    def _row(self, row: int) -> Sample:
        return next(self._rows(row, row + 1))

    def _make_slots(self) -> tuple[int, list[object]]:
        """The address of the table by which C reads a Sample's fields, and what must outlive it."""
        slots = ffi.new("struct pe_slot[]", len(SLOTS))
        alive = [slots]

        def pointer(array: Array, dtype: str) -> Any:
            alive.append(ffi.from_buffer("uint8_t[]", np.ascontiguousarray(array, dtype)))
            return alive[-1]

        for slot, name in zip(slots, SLOTS, strict=True):
            if name in self:
                slot.kind = _SLOT_KINDS[_SCALAR_TYPES[name]]
                slot.zero_is_none = name in ZERO_IS_UNKNOWN
                slot.values = pointer(self[name], _SCALAR_TYPES[name])
                if (sampled := self._sampled(name)) is not None:
                    slot.valid = pointer(sampled, "?")
        return address_of(slots), alive

    def _sampled(self, name: str) -> Array | None:
        return self._event_has[name][self["event"]] if name in self._event_has else self._valid.get(name)

    def _mask(self, name: str) -> Array | None:
        sampled = self._sampled(name)
        if name not in ZERO_IS_UNKNOWN:
            return sampled
        known: Array = self[name] != 0
        return known if sampled is None else known & sampled

    def _value(self, name: str, row: int) -> Any:
        if name in self._event_has and not self._event_has[name][self["event"][row]]:
            return None
        value = super()._value(name, row)
        return None if name in ZERO_IS_UNKNOWN and not value else value

    def _cell_text(self, name: str, row: int) -> str:
        text = self.events[self["event"][row]].name if name == "event" else super()._cell_text(name, row)
        return printable(text)

    def _table(self) -> TextTable:
        return super()._table()._replace(title=f"{len(self):,} samples")
