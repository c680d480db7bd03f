"""Handing columns to pandas and Arrow.

Both read the arrays in compiled code that trusts their shapes, and a user can make or change any of them. So each
column is checked here, at the last moment.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from perfev._util.extras import require
from perfev._util.text import valid_utf8
from perfev.tables.arrays import Array, Column, Labels, Ragged

Masks = Callable[[str], Array | None]
_NULLABLE_ARRAYS = {"i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray", "b": "BooleanArray"}


def to_pandas(columns: Mapping[str, Column], masks: Masks) -> Any:
    """Make a ``DataFrame``. ``masks(name)`` gives a column's valid rows, or None if all are."""
    pandas = require("pandas", "pandas", "to_pandas()")
    converted = {}
    for name, column in columns.items():
        converted[name] = _pandas_column(pandas, _checked(name, column), _gaps(name, column, masks(name)))
    return pandas.DataFrame(converted, copy=False)


def to_arrow(columns: Mapping[str, Column], masks: Masks) -> Any:
    """Make a ``pyarrow.Table``. ``masks(name)`` gives a column's valid rows, or None if all are."""
    arrow = require("pyarrow", "arrow", "Arrow output")
    converted = {}
    for name, column in columns.items():
        converted[valid_utf8(name)] = _arrow_column(arrow, _checked(name, column), _gaps(name, column, masks(name)))
    return arrow.table(converted)


def _gaps(name: str, column: Column, valid: Array | None) -> Array | None:
    """Give a mask of the rows that have no value, or None if there is no such row."""
    if valid is None:
        return None
    if valid.shape != (len(column),):
        raise ValueError(f"the column {name!r} has {len(column)} rows, but its valid mask has the shape {valid.shape}")
    return None if valid.all() else np.logical_not(valid)


def _flat(name: str, values: Array) -> Array:
    """Give an array as one dimension in this machine's byte order."""
    values = np.asarray(values)
    if values.ndim != 1:
        raise ValueError(f"the column {name!r} needs one value for each row, not the shape {values.shape}")
    if values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="))


def _checked(name: str, column: Column) -> Column:
    if isinstance(column, Labels):
        return Labels(_flat(name, column.codes), map(valid_utf8, column.names))
    if not isinstance(column, Ragged):
        return _flat(name, column)
    # The offsets are copied, so that they cannot change after they are checked.
    offsets = _flat(name, column.offsets).astype(np.int64, casting="same_kind")
    if offsets[0] < 0 or offsets[-1] > len(column.values) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the offsets of {name!r} must not fall, and must lie within its {len(column.values)} values")
    if column.values.ndim > 1:
        return Ragged(offsets, column.values)  # pandas can hold such rows, and Arrow refuses them itself
    return Ragged(offsets, _flat(name, column.values))


def _pandas_column(pandas: Any, column: Column, gaps: Array | None) -> Any:
    if isinstance(column, Labels):
        codes = column.codes if gaps is None else np.where(gaps, -1, column.codes)
        return pandas.Categorical.from_codes(codes, column.names)
    if isinstance(column, Ragged):
        column = np.fromiter(column, object, len(column))
    if gaps is None:
        return column
    if column.dtype.kind in _NULLABLE_ARRAYS:
        return getattr(pandas.arrays, _NULLABLE_ARRAYS[column.dtype.kind])(column, gaps)
    return np.where(gaps, np.array(None), column)


def _arrow_column(arrow: Any, column: Column, gaps: Array | None) -> Any:
    if isinstance(column, Labels):
        names = arrow.array(column.names, arrow.string())
        # Arrow checks the codes once. They are copied, so that they cannot change after that.
        return arrow.DictionaryArray.from_arrays(_arrow_array(arrow, column.codes.copy(), gaps), names)
    if isinstance(column, Ragged):
        offsets, values = _arrow_array(arrow, column.offsets), _arrow_array(arrow, column.values)
        return arrow.LargeListArray.from_arrays(offsets, values, mask=None if gaps is None else arrow.array(gaps))
    return _arrow_array(arrow, column, gaps)


def _arrow_array(arrow: Any, values: Array, gaps: Array | None = None) -> Any:
    if fields := values.dtype.names:
        return arrow.StructArray.from_arrays([_arrow_array(arrow, values[field]) for field in fields], fields)
    values = np.ascontiguousarray(values)
    if gaps is None or values.dtype.kind not in "iuf":
        return arrow.array(values, mask=gaps)
    # Given a mask, arrow.array would copy the numbers. An array that is made from its buffers shares them.
    buffers = [arrow.py_buffer(np.packbits(~gaps, bitorder="little")), arrow.py_buffer(values)]
    return arrow.Array.from_buffers(arrow.from_numpy_dtype(values.dtype), len(values), buffers)
