"""Columns to pandas and Arrow."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from perfev._util.extras import require
from perfev._util.text import valid_utf8
from perfev.tables.arrays import Array, Column, Labels, Ragged

Masks = Callable[[str], Array | None]


def _gaps(mask: Array | None) -> Array | None:
    return None if mask is None or mask.all() else ~mask


def _as_utf8(labels: Labels) -> Labels:
    return Labels(labels.codes, map(valid_utf8, labels.names))


def to_pandas(columns: Mapping[str, Column], masks: Masks) -> Any:
    pandas = require("pandas", "pandas", "to_pandas()")

    def convert(column: Column, gaps: Array | None) -> Any:
        if isinstance(column, Labels):
            labels = _as_utf8(column)
            codes = labels.codes if gaps is None else np.where(gaps, -1, labels.codes)
            return pandas.Categorical.from_codes(codes, labels.names)
        if isinstance(column, Ragged):
            column = np.fromiter(column, object, len(column))
        if gaps is None:
            return column
        nullable = {"i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray", "b": "BooleanArray"}
        if column.dtype.kind in nullable:
            return getattr(pandas.arrays, nullable[column.dtype.kind])(column, gaps)
        return np.where(gaps, np.array(None), column)

    return pandas.DataFrame({name: convert(c, _gaps(masks(name))) for name, c in columns.items()}, copy=False)


def to_arrow(columns: Mapping[str, Column], masks: Masks) -> Any:
    arrow = require("pyarrow", "arrow", "Arrow output")

    def flat(values: Array, gaps: Array | None = None) -> Any:
        if values.dtype.names:
            return arrow.StructArray.from_arrays(
                [flat(values[name]) for name in values.dtype.names], values.dtype.names
            )
        values = np.ascontiguousarray(values)
        if gaps is None or values.dtype.kind not in "iuf":
            return arrow.array(values, mask=gaps)
        buffers = [arrow.py_buffer(np.packbits(~gaps, bitorder="little")), arrow.py_buffer(values)]
        return arrow.Array.from_buffers(arrow.from_numpy_dtype(values.dtype), len(values), buffers)

    def convert(column: Column, gaps: Array | None) -> Any:
        if isinstance(column, Labels):
            labels = _as_utf8(column)
            return arrow.DictionaryArray.from_arrays(
                flat(labels.codes, gaps), arrow.array(labels.names, arrow.string())
            )
        if isinstance(column, Ragged):
            mask = None if gaps is None else arrow.array(gaps)
            return arrow.LargeListArray.from_arrays(flat(column.offsets), flat(column.values), mask=mask)
        return flat(column, gaps)

    return arrow.table({valid_utf8(name): convert(c, _gaps(masks(name))) for name, c in columns.items()})
