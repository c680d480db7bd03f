"""Putting tables end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from perfev.errors import EventError
from perfev.tables.arrays import Array, Column, Labels, Ragged, running_total
from perfev.tables.table import Table


def joined_columns(tables: Sequence[Table], names: Sequence[str]) -> tuple[dict[str, Column], dict[str, Array]]:
    """Those columns of all the tables, and the masks of the ones with gaps. A table that lacks a column has gaps."""
    columns: dict[str, Column] = {}
    valid: dict[str, Array] = {}
    for table in tables:
        table._prepare(*names)
    for name in names:
        example = next(table[name] for table in tables if name in table)
        pieces = [table[name] if name in table else _gaps(example, len(table)) for table in tables]
        columns[name] = _joined(name, pieces)
        masks = [table.valid(name) if name in table else np.zeros(len(table), bool) for table in tables]
        if not all(mask.all() for mask in masks):
            valid[name] = np.concatenate(masks)
    return columns, valid


def column_names(tables: Sequence[Table]) -> list[str]:
    """The names of the columns that any of the tables has."""
    return list(dict.fromkeys(name for table in tables for name in table.columns))


def _gaps(example: Column, count: int) -> Column:
    if isinstance(example, Labels):
        return Labels(np.zeros(count, np.int32), [""])
    if isinstance(example, Ragged):
        return Ragged(np.zeros(count + 1, np.int64), example.values[:0])
    return np.zeros(count, example.dtype)


def _joined(name: str, pieces: list[Any]) -> Column:
    if all(isinstance(piece, Labels) for piece in pieces):
        firsts = running_total(np.array([len(piece.names) for piece in pieces])).tolist()
        codes = np.concatenate([piece.codes + first for piece, first in zip(pieces, firsts, strict=False)])
        return Labels(codes, [text for piece in pieces for text in piece.names])
    if all(isinstance(piece, Ragged) for piece in pieces):
        lengths = np.concatenate([piece.lengths for piece in pieces])
        return Ragged(running_total(lengths), _joined_arrays(name, [piece.values for piece in pieces]))
    return _joined_arrays(name, pieces)


def _joined_arrays(name: str, pieces: list[Any]) -> Array:
    """NumPy would make floats of a mix of int64 and uint64, and so round them."""
    types = {str(piece.dtype) if isinstance(piece, np.ndarray) else type(piece).__name__ for piece in pieces}
    if len(types) > 1:
        raise EventError(f"the column {name!r} cannot be joined, since it is {' and '.join(sorted(types))}")
    return np.concatenate(pieces, dtype=pieces[0].dtype)
