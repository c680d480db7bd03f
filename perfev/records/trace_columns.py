"""Tracepoint payloads as typed columns."""

import numpy as np

from perfev._util.text import decode
from perfev.abi.attr import ByteOrder
from perfev.records.columns import Columns
from perfev.records.samples import Samples
from perfev.records.sideband import PREFIX
from perfev.records.trace_format import TraceField, TraceFormat
from perfev.tables.arrays import Array, Column, Labels, Ragged, at_any_byte, spans


def trace_columns(samples: Samples, trace_format: TraceFormat, byteorder: ByteOrder) -> Columns:
    """Make a table of the samples' columns and the tracepoint's fields.

    Where a field has the name of one of the samples' columns, that column gets "sample_" before its name.
    """
    field_names = {field.name for field in trace_format.fields}
    columns: dict[str, Column] = {}
    valid: dict[str, Array] = {}
    for name, column in samples._all_columns().items():
        if name != "raw":
            new_name = f"sample_{name}" if name in field_names else name
            columns[new_name] = column
            valid[new_name] = samples.valid(name)
    raw = samples.ragged("raw")
    for field in trace_format.fields:
        columns[field.name], valid[field.name] = _field_column(raw, field, PREFIX[byteorder])
    pointers = {field.name: "hex" for field in trace_format.fields if "*" in field.c_type}
    return Columns(columns, valid=valid, title=trace_format.full_name, formats=pointers)


def _field_column(raw: Ragged, field: TraceField, prefix: str) -> tuple[Column, Array]:
    """Give one field of all the payloads, and a mask of those that are long enough to hold it."""
    sign = "i" if field.signed else "u"
    dtype = np.dtype(f"{prefix}{sign}{field.item_size}")
    if field.kind == "number":
        return _numbers(raw, field.offset, dtype)

    starts, sizes, valid = _extents(raw, field, prefix)
    if field.kind == "text":
        return _texts(raw.values.tobytes(), starts, sizes), valid
    offsets, positions = spans(starts, sizes)
    values = raw.values[positions].view(dtype).astype(dtype.newbyteorder("="), copy=False)
    return Ragged(offsets // field.item_size, values), valid


def _numbers(raw: Ragged, offset: int, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    valid = raw.lengths >= offset + dtype.itemsize
    values = np.zeros(len(raw), dtype.newbyteorder("="))
    values[valid] = at_any_byte(raw.values, dtype)[raw.offsets[:-1][valid] + offset]
    return values, valid


def _extents(raw: Ragged, field: TraceField, prefix: str) -> tuple[Array, Array, Array]:
    """Give where the field's data starts in ``raw.values`` for each row, its size, and whether it is all there."""
    starts = np.full(len(raw), field.offset)
    sizes = np.full(len(raw), field.size)
    valid = np.ones(len(raw), bool)
    if field.location != "fixed":
        word, valid = _numbers(raw, field.offset, np.dtype(prefix + "u4"))
        sizes, starts = np.divmod(word.astype(np.int64), 1 << 16)
        if field.location == "rel_loc":
            starts += field.offset + 4
    elif field.size == 0:
        sizes = raw.lengths - field.offset
    valid &= (sizes >= 0) & (starts + sizes <= raw.lengths)
    sizes = np.where(valid, sizes - sizes % field.item_size, 0)
    return starts + raw.offsets[:-1], sizes, valid


def _texts(data: bytes, starts: Array, sizes: Array) -> Labels:
    codes: dict[bytes, int] = {}
    bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    rows = np.fromiter((codes.setdefault(data[start:end], len(codes)) for start, end in bounds), np.int32, len(starts))
    return Labels(rows, [decode(text) for text in codes])
