"""A table of named columns."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, overload

import numpy as np
from typing_extensions import Self

from perfev._util.text import did_you_mean, size_text
from perfev.abi.enums import CpuMode
from perfev.tables import dataframes
from perfev.tables.arrays import Array, Column, Labels, Ragged, Selection, as_selection
from perfev.tables.printing import Tabular, TextTable

SHOWN_ROWS = 20
_HEX_SUFFIXES = ("ip", "addr", "address", "data_src")


class Columns(Tabular):
    """Columns of one length: NumPy arrays, :class:`Ragged` lists or :class:`Labels`.

    ``table[name]`` is a column, ``table[mask]``, ``table[indices]`` and ``table[slice]`` are tables, and
    ``table[i]`` and iteration give rows as dicts. ``valid`` has a mask for each column that has gaps, and
    ``formats`` says how to show a column: "hex", "size" or "percent".
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        *,
        valid: Mapping[str, Array] | None = None,
        title: str = "",
        formats: Mapping[str, str] | None = None,
    ) -> None:
        self._columns = dict(columns)
        self._valid = dict(valid or {})
        self._title = title
        self._formats = dict(formats or {})
        self._length = len(next(iter(columns.values()), ()))
        for name, column in (*self._columns.items(), *self._valid.items()):
            if len(column) != self._length:
                raise ValueError(f"the column {name!r} has {len(column)} rows where the table has {self._length}")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def valid(self, name: str) -> Array:
        """True for each row that has a value in that column."""
        self._column(name)
        mask = self._mask(name)
        return np.ones(self._length, bool) if mask is None else mask

    def ragged(self, name: str) -> Ragged:
        """``table[name]`` for a column of lists, for type checkers."""
        column = self._column(name)
        if not isinstance(column, Ragged):
            raise TypeError(f"the column {name!r} does not hold lists")
        return column

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> Self:
        """A table with those columns added or replaced. The others are shared, not copied."""
        kept = {name: mask for name, mask in self._valid.items() if name not in columns}
        new = {name: c if isinstance(c, Ragged | Labels) else np.asarray(c) for name, c in columns.items()}
        return self._remade(self._columns | new, kept | dict(valid or {}))

    def to_pandas(self) -> Any:
        """A ``pandas.DataFrame`` that shares the plain columns' memory. Gaps are null."""
        return dataframes.to_pandas(self._columns, self._mask)

    def to_arrow(self) -> Any:
        """A ``pyarrow.Table``, with ragged columns as lists. Gaps are null."""
        return dataframes.to_arrow(self._columns, self._mask)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    @overload
    def __getitem__(self, key: str) -> Any: ...
    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, key: Selection) -> Self: ...
    def __getitem__(self, key: str | int | np.integer[Any] | Selection) -> Any:
        if isinstance(key, str):
            return self._column(key)
        if isinstance(key, int | np.integer):
            return self._row(range(self._length)[key])
        rows = as_selection(key)
        if isinstance(rows, np.ndarray) and rows.dtype.kind not in "biu":
            raise TypeError("select rows with a mask, indices or a slice, and one column with its name")
        columns = {name: column[rows] for name, column in self._columns.items()}
        return self._remade(columns, {name: mask[rows] for name, mask in self._valid.items()})

    def __iter__(self) -> Iterator[Any]:
        return map(self._row, range(self._length))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._columns)

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise KeyError(
                f"no column {name!r}.{did_you_mean(name, self._columns)} There are: {', '.join(self._columns)}"
            )
        return self._columns[name]

    def _mask(self, name: str) -> Array | None:
        """None where it is known without looking that every row is valid."""
        return self._valid.get(name)

    def _remade(self, columns: Mapping[str, Column], valid: Mapping[str, Array]) -> Self:
        table = copy.copy(self)
        Columns.__init__(table, columns, valid=valid, title=self._title, formats=self._formats)
        return table

    def _value(self, name: str, row: int) -> Any:
        if name in self._valid and not self._valid[name][row]:
            return None
        value = self._columns[name][row]
        return value.item() if isinstance(value, np.generic) else value

    def _row(self, row: int) -> Any:
        return {name: self._value(name, row) for name in self._columns}

    def _cell_text(self, name: str, row: int) -> str:
        value = self._value(name, row)
        style = self._formats.get(name) or ("size" if name.endswith("page_size") else "")
        if value is None:
            return "-"
        if isinstance(value, np.ndarray):
            return f"[{len(value)} {'bytes' if value.dtype == np.uint8 else 'items'}]"
        if isinstance(value, float):
            return f"{value:.1%}" if style == "percent" else f"{value:,.2f}"
        if isinstance(value, bool) or not isinstance(value, int):
            return str(value)
        if name == "cpumode":
            return CpuMode(value).name.lower()
        if style == "size":
            return size_text(value)
        return (
            hex(value) if style == "hex" or f"_{name}".endswith(tuple(f"_{s}" for s in _HEX_SUFFIXES)) else str(value)
        )

    def _table(self) -> TextTable:
        names = list(self._columns)
        rows = [[self._cell_text(name, row) for name in names] for row in range(min(self._length, SHOWN_ROWS))]
        align = "".join("<" if isinstance(self._columns[name], Labels) else ">" for name in names)
        footer = f"... {self._length:,} rows in all" if self._length > SHOWN_ROWS else ""
        return TextTable(self._title, names, rows, align, footer if rows else f"no rows; columns: {', '.join(names)}")
