"""Parquet, a batch at a time."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from perfev._util.extras import require
from perfev.analysis.symbolized import Symbolized
from perfev.errors import EventError
from perfev.perfdata.destination import Destination, writing
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.records.samples import Samples

_ROWS_AT_ONCE = 1 << 17
_LISTS_OF_FRAMES = "stack", "branch_from", "branch_to"


def write_parquet(samples: Recording | Columns | Iterable[Recording | Columns], path: Destination) -> None:
    """Write samples, or any other table, as Parquet. It needs the ``arrow`` extra.

    The ``event`` column holds the event's name. For symbolized samples, ``stack``, ``branch_from`` and ``branch_to``
    hold lists of ``dso``, ``symbol`` and ``offset``. With lines, those and the samples themselves also have ``kind``,
    ``file`` and ``line``.

    :param samples: a Recording or a table, or batches of them, of which only one is in memory at a time.
    :param path: a path or a binary file object.

    >>> perfev.analysis.write_parquet(perfev.stream("perf.data"), "samples.parquet")
    """
    parquet = require("pyarrow.parquet", "arrow", "write_parquet()")
    with writing(path) as file, contextlib.ExitStack() as cleanup:
        writer = None
        for rows in _pieces(samples):
            table = _arrow_table(rows)
            if writer is None:
                writer = cleanup.enter_context(parquet.ParquetWriter(file, table.schema, compression="zstd"))
            if table.schema != writer.schema:
                raise EventError(f"a batch has other columns than the first: {', '.join(table.column_names)}")
            if len(table):
                writer.write_table(table)
        if writer is None:
            raise EventError("there is no batch to write, so the columns are unknown")


def _pieces(samples: Recording | Columns | Iterable[Recording | Columns]) -> Iterator[Columns]:
    """Tables of a bounded size. An empty batch gives one too, since that still tells the columns."""
    batches = [samples] if isinstance(samples, Recording | Columns | str) else samples
    for batch in batches:
        rows = batch.samples if isinstance(batch, Recording) else batch
        if not isinstance(rows, Columns):
            raise TypeError(f"write_parquet() takes recordings or tables, not {type(rows).__name__}")
        for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
            yield rows[start : start + _ROWS_AT_ONCE]


def _arrow_table(rows: Columns) -> Any:
    """Numbers of events and of frames mean nothing outside their batch, so what they stand for is written."""
    import pyarrow

    table = rows.to_arrow()
    if not isinstance(rows, Samples):
        return table
    columns = {name: table[name] for name in table.column_names}
    columns["event"] = Columns({"event": rows.event_names}).to_arrow()["event"]
    if isinstance(rows, Symbolized):
        del columns["frame"]
        frames = Columns({name: rows.frames[name] for name in ("dso", "symbol", "offset")})
        if rows.has_lines:
            source = {name: rows.frames[name] for name in ("kind", "file", "line")}
            frames = frames.with_columns(valid={"line": rows.frames.valid("line")}, **source)
            own = frames[rows["frame"]].to_arrow()
            columns |= {name: own[name] for name in source if name not in columns}
        for name in _LISTS_OF_FRAMES:
            if name in rows:
                lists = rows.ragged(name)
                parts = frames[lists.values].to_arrow()
                values = pyarrow.StructArray.from_arrays([part.chunk(0) for part in parts.columns], parts.column_names)
                columns[name] = pyarrow.LargeListArray.from_arrays(np.ascontiguousarray(lists.offsets), values)
    return pyarrow.table(columns)
