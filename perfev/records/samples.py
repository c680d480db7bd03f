"""Samples as a table of columns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from perfev._native import OBJECTS, address_of, ffi, lib
from perfev._util.text import counted, printable
from perfev.abi.registers import register_names
from perfev.errors import EventError
from perfev.records.columns import Columns
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS, SCALAR_TYPES, ZERO_IS_UNKNOWN, columns_of
from perfev.records.metadata import Metadata
from perfev.records.sample import SLOTS, Sample
from perfev.tables.arrays import Array, Column, Labels, Selection
from perfev.tables.lazy import LazyColumns
from perfev.tables.printing import TextTable

if TYPE_CHECKING:
    from typing_extensions import Self

_SLOT_KINDS = {"u8": lib.PE_SLOT_UINT64, "i4": lib.PE_SLOT_INT32, "?": lib.PE_SLOT_BOOL}


class Samples(Columns):
    """Samples in time order, as columns. Indexing by a number and iterating give :class:`Sample` objects.

    A column is decoded when it is first used. It holds 0 wherever ``valid(name)`` is false: where the sample's event
    lacks the field, and where the kernel did not know a physical address or a page size.

    >>> samples = perfev.load("perf.data").samples
    >>> samples[samples["cpu"] == 0]["ip"]
    """

    def __init__(
        self, columns: Mapping[str, Column | LazyColumns], events: tuple[RecordedEvent, ...], metadata: Metadata
    ) -> None:
        super().__init__(columns)
        self.events = events
        self.metadata = metadata
        # For each column that only some of the events have, this is a mask of those events.
        self._event_has: dict[str, Array] = {}
        columns_by_event = [columns_of(event.attr) for event in events]
        for name in columns.keys() & COLUMNS.keys():
            has_column = [name in names for names in columns_by_event]
            if not all(has_column):
                self._event_has[name] = np.array(has_column)

    @property
    def event_names(self) -> Labels:
        """The name of each sample's event."""
        return Labels(self["event"], [event.name for event in self.events])

    def registers(self, name: Literal["regs_user", "regs_intr"] = "regs_user") -> Columns:
        """Give a table with a column for each sampled register, under its name on the recorded architecture.

        :param name: the column to take them from.

        >>> stack_pointers = samples.registers()["sp"]
        """
        values = self.ragged(name)
        has_registers = values.lengths > 0
        columns: dict[str, Array] = {}
        valid: dict[str, Array] = {}
        for number, event in enumerate(self.events):
            rows = np.flatnonzero((self["event"] == number) & has_registers)
            names = register_names(getattr(event.attr, f"sample_{name}"), self.metadata.arch or "unknown")
            for position, register in enumerate(names):
                if register not in columns:
                    columns[register] = np.zeros(len(self), np.uint64)
                    valid[register] = np.zeros(len(self), bool)
                columns[register][rows] = values.values[values.offsets[rows] + position]
                valid[register][rows] = True
        return Columns(columns, valid=valid, formats=dict.fromkeys(columns, "hex"))

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> Self:
        """Give samples with some columns added or replaced. The others are shared, not copied.

        A built-in column such as ``ip`` keeps its type. Values that the type cannot hold are refused, never rounded.

        :param valid: for each new column that has gaps, a mask of the rows that have a value.
        :param columns: the new columns, by name.

        >>> samples = samples.with_columns(page=samples["addr"] >> 12)
        """
        built_in = {name: _as_built_in(name, columns[name]) for name in columns if name in SCALAR_TYPES}
        samples = super().with_columns(valid=valid, **(columns | built_in))
        samples._event_has = {name: mask for name, mask in self._event_has.items() if name not in columns}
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
        # The slots point at this table's columns, so neither a pickle nor a copy can use them.
        state = dict(vars(self))
        state.pop("_slots", None)
        return state

    def _rows(self, start: int, stop: int) -> Iterator[Sample]:
        slots = vars(self).get("_slots") or vars(self).setdefault("_slots", OBJECTS["Slots"]())
        rows: Iterator[Sample] = OBJECTS["Rows"](Sample, self, slots, start, stop)
        return rows

    def _row(self, row: int) -> Sample:
        return next(self._rows(row, row + 1))

    def _describe_slot(self, slot: int) -> tuple[int, int, int, int, object]:
        """Tell C where a column is, when a Sample first reads it. ``row.h`` explains the result."""
        name = SLOTS[slot]
        if name not in self:
            return lib.PE_SLOT_ABSENT, 0, 0, 0, None
        kind = lib.PE_SLOT_UINT64_OR_NONE if name in ZERO_IS_UNKNOWN else _SLOT_KINDS[SCALAR_TYPES[name]]
        values = self._fixed_buffer(name, self[name], SCALAR_TYPES[name])
        sampled = self._sampled(name)
        valid = ffi.NULL if sampled is None else self._fixed_buffer(name, np.array(sampled), "?")
        return kind, len(self), address_of(values), address_of(valid), (values, valid)

    def _fixed_buffer(self, name: str, column: Array, dtype: str) -> Any:
        """Give a column's memory in a form that stays in place, whatever is done to the array later."""
        array = np.require(column, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
        if array is column and array.flags.owndata:
            array = array.copy()  # resize() could move its memory, which it cannot do to a view's
        array = array.view()
        if array.shape != (len(self),):
            raise ValueError(f"the column {name!r} has been given the shape {array.shape}, for {len(self):,} rows")
        return ffi.from_buffer(array)

    def _sampled(self, name: str) -> Array | None:
        """Give a mask of the rows for which the field was sampled, or None if it was for all."""
        if name in self._event_has:
            mask: Array = self._event_has[name][self["event"]]
            return mask
        return self._valid.get(name)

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
        if name in ZERO_IS_UNKNOWN and not value:
            return None
        return value

    def _cell_text(self, name: str, row: int) -> str:
        if name == "event":
            return printable(self.events[self["event"][row]].name)
        return printable(super()._cell_text(name, row))

    def _table(self) -> TextTable:
        return super()._table()._replace(title=counted(len(self), "sample"))


def _as_built_in(name: str, values: Column) -> Array:
    """Copy new values for a built-in column into its type. C reads them, so they must not be the caller's array."""
    dtype = np.dtype(SCALAR_TYPES[name])
    typed = None
    with contextlib.suppress(ValueError, TypeError, OverflowError), np.errstate(invalid="ignore"):
        typed = np.array(values, dtype)
    if typed is None or not np.array_equal(typed, np.asarray(values)):
        raise EventError(f"the column {name!r} is {dtype}, which cannot hold these values; give them another name")
    if typed.ndim != 1:
        raise EventError(f"the column {name!r} needs one number for each sample, not the shape {typed.shape}")
    return typed.view()
