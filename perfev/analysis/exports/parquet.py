"""Parquet, a batch at a time."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from perfev._util.extras import require
from perfev.analysis.symbolized import Symbolized
from perfev.errors import EventError
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.columns import Columns

_ROWS_AT_ONCE = 1 << 17
_LISTS_OF_FRAMES = "stack", "branch_from", "branch_to"


def write_parquet(samples: Recording | Columns | Iterable[Recording | Columns], path: Destination) -> None:
    """Write samples or any table, or batches of them, of which only one is in memory at a time.

    ``event`` holds the event's name. Of symbolized samples, ``stack``, ``branch_from`` and ``branch_to`` hold lists
    of ``dso``, ``symbol`` and ``offset``.
    """
    parquet = require("pyarrow.parquet", "arrow", "write_parquet()")
    with writing(path) as file, contextlib.ExitStack() as cleanup:
        writer = None
        for batch in [samples] if isinstance(samples, Recording | Columns | str) else samples:
            rows = batch.samples if isinstance(batch, Recording) else batch
            if not isinstance(rows, Columns):
                raise TypeError(f"write_parquet() takes recordings or tables, not {type(rows).__name__}")
            for start in range(0, len(rows) or 1, _ROWS_AT_ONCE):
                table = _arrow_table(rows[start : start + _ROWS_AT_ONCE])
                writer = writer or cleanup.enter_context(parquet.ParquetWriter(file, table.schema, compression="zstd"))
                if table.schema != writer.schema:
                    raise EventError(f"a batch has other columns than the first: {', '.join(table.column_names)}")
                if len(table):
                    writer.write_table(table)
        if writer is None:
            raise EventError("there is no batch to write, so the columns are unknown")


def _arrow_table(rows: Columns) -> Any:
    import pyarrow

    if not isinstance(rows, Samples):
        return rows.to_arrow()
    table = rows.to_arrow()
    replaced = {"event": Columns({"event": rows.event_names}).to_arrow()["event"]}
    if isinstance(rows, Symbolized):
        # Numbers of frames mean nothing outside their batch.
        frames = Columns({name: rows.frames[name] for name in ("dso", "symbol", "offset")})
        replaced["frame"] = None
        for name in filter(rows.__contains__, _LISTS_OF_FRAMES):
            lists = rows.ragged(name)
            parts = frames[lists.values].to_arrow()
            values = pyarrow.StructArray.from_arrays([part.chunk(0) for part in parts.columns], parts.column_names)
            replaced[name] = pyarrow.LargeListArray.from_arrays(np.ascontiguousarray(lists.offsets), values)
    columns = {name: replaced.get(name, table[name]) for name in table.column_names}
    return pyarrow.table({name: column for name, column in columns.items() if column is not None})
