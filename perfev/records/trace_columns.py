"""Tracepoint payloads as typed columns."""

import numpy as np

from perfev._util.text import decode
from perfev.abi.attr import ByteOrder
from perfev.records.samples import Samples
from perfev.records.sideband import PREFIX
from perfev.records.trace_format import TraceField, TraceFormat
from perfev.tables.arrays import Array, Column, Labels, Ragged, at_any_byte, spans
from perfev.tables.columns import Columns


def trace_columns(samples: Samples, trace_format: TraceFormat, byteorder: ByteOrder) -> Columns:
    """The samples' columns and the tracepoint's fields. A column whose name a field takes gets "sample_" before it."""
    raw = samples.ragged("raw")
    names = {field.name for field in trace_format.fields}
    renamed = {name: f"sample_{name}" if name in names else name for name in samples.columns if name != "raw"}
    columns: dict[str, Column] = {new: samples[old] for old, new in renamed.items()}
    valid = {new: samples.valid(old) for old, new in renamed.items()}
    for field in trace_format.fields:
        columns[field.name], valid[field.name] = _field_column(raw, field, PREFIX[byteorder])
    pointers = {field.name: "hex" for field in trace_format.fields if "*" in field.c_type}
    return Columns(columns, valid=valid, title=trace_format.full_name, formats=pointers)


def _numbers(raw: Ragged, offset: int, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    valid = raw.lengths >= offset + dtype.itemsize
    values = np.zeros(len(raw), dtype.newbyteorder("="))
    values[valid] = at_any_byte(raw.values, dtype)[raw.offsets[:-1][valid] + offset]
    return values, valid


def _field_column(raw: Ragged, field: TraceField, prefix: str) -> tuple[Column, Array]:
    dtype = np.dtype(f"{prefix}{'i' if field.signed else 'u'}{field.item_size}")
    if field.kind == "number":
        return _numbers(raw, field.offset, dtype)

    starts, sizes = np.full(len(raw), field.offset), np.full(len(raw), field.size)
    valid = np.ones(len(raw), bool)
    if field.location != "fixed":
        word, valid = _numbers(raw, field.offset, np.dtype(prefix + "u4"))
        sizes, starts = np.divmod(word.astype(np.int64), 1 << 16)
        starts += field.offset + 4 if field.location == "rel_loc" else 0
    elif field.size == 0:
        sizes = raw.lengths - field.offset
    valid &= (sizes >= 0) & (starts + sizes <= raw.lengths)
    sizes = np.where(valid, sizes - sizes % field.item_size, 0)
    starts += raw.offsets[:-1]

    if field.kind == "text":
        data = raw.values.tobytes()
        codes: dict[bytes, int] = {}
        bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        rows = np.fromiter((codes.setdefault(data[a:b], len(codes)) for a, b in bounds), np.int32, len(raw))
        return Labels(rows, [decode(text) for text in codes]), valid
    offsets, positions = spans(starts, sizes)
    values = raw.values[positions].view(dtype).astype(dtype.newbyteorder("="), copy=False)
    return Ragged(offsets // field.item_size, values), valid
