"""Adding two readings."""

import os
from collections.abc import Sequence

from perfev._util.text import shortened
from perfev.errors import StateError
from perfev.live.counting.layout import CELL, FAILED, Layout, Part, Row

_Cell = Sequence[int]


def added(ours: Layout, our_cells: bytes, theirs: Layout, their_cells: bytes) -> tuple[Layout, bytes]:
    """The layout and the cells of the sum."""
    if ours.token == theirs.token and ours.resets == theirs.resets and ours.rows == theirs.rows:
        # The intervals of one Counters then add up to just what one reading of the whole time gives.
        sums = map(_sum_of, CELL.iter_unpack(our_cells), CELL.iter_unpack(their_cells))
        return ours, b"".join(CELL.pack(*cell) for cell in sums)

    if odd := ours.rows.keys() ^ theirs.rows.keys():
        raise StateError(f"only counts of the same events can be added; one lacks {shortened(', '.join(sorted(odd)))}")
    cells: list[_Cell] = []
    rows = {}
    for name, row in ours.rows.items():
        other = theirs.rows[name]
        if (row.scale, row.unit, row.scope) != (other.scale, other.unit, other.scope):
            raise StateError(f"these counts of {name} differ in unit or scope; add the values instead")
        parts = _parts_of_both([(row, our_cells), (other, their_cells)], cells)
        rows[name] = row._replace(parts=parts, user_only=row.user_only or other.user_only)
    return Layout(rows, os.urandom(8)), b"".join(CELL.pack(*cell) for cell in cells)


def _sum_of(first: _Cell, second: _Cell) -> _Cell:
    if FAILED in (first, second):
        return FAILED
    return tuple(map(sum, zip(first, second, strict=True)))


def _parts_of_both(sides: list[tuple[Row, bytes]], into: list[_Cell]) -> tuple[Part, ...]:
    """The parts of one event, each with a new cell that is added to ``into``.

    A part that has to be scaled stays apart, so that the value of the sum is the sum of the values. The others merge
    where they are of the same thread or CPU, so that a running total does not grow.
    """
    parts = []
    cell_of_place: dict[object, int] = {}
    for row, cells in sides:
        for part in row.parts:
            _, enabled, running = values = part.read(cells) or FAILED
            place = part.thread, part.cpu, part.package, part.can_multiplex
            is_whole = running >= enabled
            if is_whole and place in cell_of_place:
                into[cell_of_place[place]] = _sum_of(into[cell_of_place[place]], values)
                continue
            if is_whole:
                cell_of_place[place] = len(into)
            parts.append(part._replace(cells=(len(into),), clock_cell=len(into)))
            into.append(values)
    return tuple(parts)
