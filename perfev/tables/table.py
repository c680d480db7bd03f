"""A table of named columns."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from perfev._util.text import did_you_mean, size_text
from perfev.tables.arrays import Array, Column, Labels, Ragged, Selection, as_selection
from perfev.tables.lazy import LazyColumns
from perfev.tables.printing import Tabular, TextTable

if TYPE_CHECKING:
    from typing_extensions import Self

SHOWN_ROWS = 20


class Table(Tabular):
    """Columns of one length, each a NumPy array, :class:`Ragged` lists or :class:`Labels`.

    Users get the subclass ``perfev.Columns``, whose docstring describes the parameters.
    """

    _note = ""
    """What the reader should know about the whole table. It is shown below the rows."""

    def __init__(
        self,
        columns: Mapping[str, Column | LazyColumns],
        *,
        valid: Mapping[str, Array] | None = None,
        title: str = "",
        formats: Mapping[str, str] | None = None,
    ) -> None:
        self._columns = dict(columns)
        self._valid = {name: np.asarray(mask, bool) for name, mask in (valid or {}).items()}
        self._title = title
        self._formats = dict(formats or {})
        self._length = len(next(iter(columns.values()), ()))
        for name, mask in self._valid.items():
            if mask.ndim != 1:
                raise ValueError(f"the valid mask of {name!r} needs one value for each row, not the shape {mask.shape}")
        for name, column in (*self._columns.items(), *self._valid.items()):
            if len(column) != self._length:
                raise ValueError(f"the column {name!r} has {len(column)} rows where the table has {self._length}")

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in order."""
        return tuple(self._columns)

    def valid(self, name: str) -> Array:
        """Give a mask of the rows that have a value in a column.

        :param name: the name of the column.

        >>> known = samples[samples.valid("phys_addr")]
        """
        self._check_has(name)
        mask = self._mask(name)
        return np.ones(self._length, bool) if mask is None else mask

    def ragged(self, name: str) -> Ragged:
        """Give a column of lists, as ``table[name]`` does, but so that a type checker knows its type.

        :param name: the name of the column.

        >>> depths = samples.ragged("callchain").lengths
        """
        column = self._column(name)
        if not isinstance(column, Ragged):
            raise TypeError(f"the column {name!r} does not hold lists")
        return column

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> Self:
        """Give a table with some columns added or replaced. The others are shared, not copied.

        :param valid: for each new column that has gaps, a mask of the rows that have a value.
        :param columns: the new columns, by name.

        >>> table = table.with_columns(pages=table["bytes"] // 4096)
        """
        all_columns = dict(self._columns)
        for name, column in columns.items():
            all_columns[name] = column if isinstance(column, Ragged | Labels) else np.asarray(column)
        kept_masks = {name: mask for name, mask in self._valid.items() if name not in columns}
        return self._remade(all_columns, kept_masks | dict(valid or {}))

    def to_pandas(self) -> Any:
        """Give a ``pandas.DataFrame`` that shares the memory of the plain columns. Gaps become nulls.

        >>> samples.to_pandas().groupby("tid").size()
        """
        from perfev.tables import dataframes

        return dataframes.to_pandas(self._all_columns(), self._mask)

    def to_arrow(self) -> Any:
        """Give a ``pyarrow.Table``, in which ragged columns are lists. Gaps become nulls.

        >>> samples.to_arrow().group_by("tid").aggregate([("period", "sum")])
        """
        from perfev.tables import dataframes

        return dataframes.to_arrow(self._all_columns(), self._mask)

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
        if isinstance(rows, np.ndarray) and (rows.dtype.kind not in "biu" or rows.ndim != 1):
            raise TypeError("select rows with a flat mask, flat indices or a slice, and one column with its name")
        return self._selected(rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self._row, range(self._length))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._columns)

    def _check_has(self, name: str) -> None:
        if name not in self._columns:
            raise self._missing(name)

    def _missing(self, name: str) -> KeyError:
        hint = did_you_mean(name, self._columns)
        return KeyError(f"no column {name!r}.{hint} There are: {', '.join(self._columns)}")

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise self._missing(name)
        column = self._columns[name]
        if not isinstance(column, LazyColumns):
            return column
        made = column.column(name)
        # From now on the table holds the column itself, unless its maker wants to take part in selections.
        self._columns[name] = column.to_select_from(name)
        return made

    def _prepare(self, *names: str) -> None:
        """Make the lazy columns among those all at once. Names that the table lacks are passed over."""
        by_maker: dict[LazyColumns, list[str]] = {}
        for name in names:
            column = self._columns.get(name)
            if isinstance(column, LazyColumns):
                by_maker.setdefault(column, []).append(name)
        for maker, wanted in by_maker.items():
            maker.prepare(wanted)

    def _all_columns(self) -> dict[str, Column]:
        self._prepare(*self._columns)
        return {name: self._column(name) for name in self._columns}

    def _mask(self, name: str) -> Array | None:
        """Give the mask of a column's valid rows, or None if it is known without looking that all are valid."""
        return self._valid.get(name)

    def _selected(self, rows: slice | Array) -> Self:
        columns: dict[str, Column | LazyColumns] = {}
        lazy_parts: dict[LazyColumns, LazyColumns] = {}
        for name, column in self._columns.items():
            whole = column.to_select_from(name) if isinstance(column, LazyColumns) else column
            if isinstance(whole, LazyColumns):
                if whole not in lazy_parts:
                    lazy_parts[whole] = whole[rows]
                columns[name] = lazy_parts[whole]
            elif isinstance(whole, np.ndarray):
                # A view cannot be resized, so C code can read the column without first making a copy.
                columns[name] = whole[rows].view()
            else:
                columns[name] = whole[rows]
        return self._remade(columns, {name: mask[rows] for name, mask in self._valid.items()})

    def _remade(self, columns: Mapping[str, Column | LazyColumns], valid: Mapping[str, Array]) -> Self:
        """Give a table of the same class and with the same attributes, but with other columns."""
        table = copy.copy(self)
        Table.__init__(table, columns, valid=valid, title=self._title, formats=self._formats)
        return table

    def _value(self, name: str, row: int) -> Any:
        if name in self._valid and not self._valid[name][row]:
            return None
        value = self._column(name)[row]
        return value.item() if isinstance(value, np.generic) else value

    def _row(self, row: int) -> Any:
        return {name: self._value(name, row) for name in self._columns}

    def _cell_text(self, name: str, row: int) -> str:
        value = self._value(name, row)
        if value is None:
            return "-"
        if isinstance(value, np.ndarray):
            unit = "bytes" if value.dtype == np.uint8 else "items"
            return f"[{len(value)} {unit}]"
        if isinstance(value, float):
            return f"{value:.1%}" if self._formats.get(name) == "percent" else f"{value:,.2f}"
        if isinstance(value, int) and not isinstance(value, bool):
            return self._integer_text(name, value)
        return str(value)

    def _integer_text(self, name: str, value: int) -> str:
        style = self._formats.get(name)
        if style == "size":
            return size_text(value)
        if style == "hex":
            return hex(value)
        return str(value)

    def _table(self) -> TextTable:
        # Selecting the first rows spares a lazy column from being made for all of them.
        head = self._selected(slice(SHOWN_ROWS))
        columns = head._all_columns()
        rows = [[head._cell_text(name, row) for name in columns] for row in range(len(head))]
        align = "".join("<" if isinstance(column, Labels) else ">" for column in columns.values())
        footer = ""
        if not rows:
            footer = f"no rows; columns: {', '.join(columns)}"
        elif self._length > SHOWN_ROWS:
            footer = f"... {self._length:,} rows in all"
        footer = "; ".join(filter(None, [footer, self._note]))
        return TextTable(self._title, list(columns), rows, align, footer)
