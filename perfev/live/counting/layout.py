"""How counts are made from cells. A cell is what one descriptor reads for one event: raw, enabled and running."""

import struct
from typing import NamedTuple

from perfev._util.lazy import cached_property, copy_of_attributes
from perfev.live.counting.count import Count, Scope

CELL = struct.Struct("3Q")
FAILED = (0, 1, 0)
"""How C gives the cell of a pinned event that has lost its counter."""


class Part(NamedTuple):
    """A share of a count that is scaled on its own: that of one thread with its offspring, or of one CPU."""

    cells: tuple[int, ...]
    """Several on a hybrid CPU, one for each core type, and empty on a CPU that lacks the event."""
    clock_cell: int
    """The cell whose enabled time applies."""
    can_multiplex: bool
    thread: int | None
    cpu: int | None
    package: int | None

    def read(self, cells: bytes) -> tuple[int, int, int] | None:
        """Its raw, enabled and running, or None if it has failed."""
        values = [CELL.unpack_from(cells, CELL.size * cell) for cell in self.cells]
        if FAILED in values:
            return None
        enabled = CELL.unpack_from(cells, CELL.size * self.clock_cell)[1]
        return sum(value[0] for value in values), enabled, sum(value[2] for value in values)


class Row(NamedTuple):
    """How one event's count is made."""

    parts: tuple[Part, ...]
    scale: float
    unit: str
    user_only: bool
    scope: Scope


class Layout:
    """The rows of one Counters, between two resets. The token tells it from any other, even after pickling."""

    def __init__(self, rows: dict[str, Row], token: bytes, resets: int = 0) -> None:
        self.rows, self.token, self.resets = rows, token, resets

    __getstate__ = copy_of_attributes

    @cached_property
    def plain_rows(self) -> dict[str, tuple[Count, bytes]]:
        """The rows whose count C can make by adding cells, each as a Count to copy and the cells' numbers."""
        plain = {}
        for name, row in self.rows.items():
            if row.scale == 1 and all(part.cells == (part.clock_cell,) for part in row.parts):
                numbers = struct.pack(f"{len(row.parts)}I", *(part.clock_cell for part in row.parts))
                plain[name] = Count(name, 0, 0, 0, row.unit, row.user_only, row.scope, 0), numbers
        return plain

    def count(self, name: str, cells: bytes) -> Count:
        row = self.rows[name]
        raw = enabled = running = 0
        estimate: int | float = 0
        unseen_time = 0  # that of the parts that never got a counter
        has_failed = False
        for part in row.parts:
            values = part.read(cells)
            part_raw, part_enabled, part_running = values or FAILED
            has_failed = has_failed or values is None
            raw += part_raw
            enabled += part_enabled
            running += part_running

            # A software event misses nothing, even where its running time falls short.
            is_whole = part_running >= part_enabled or (not part.can_multiplex and (part_running or part_raw))
            if is_whole:
                estimate += part_raw
            elif part_running:
                estimate += part_raw * part_enabled / part_running
            else:
                unseen_time += part_enabled

        has_never_run = unseen_time > 0 and unseen_time == enabled
        if has_failed or has_never_run:
            return Count(name, raw, enabled, running, row.unit, row.user_only, row.scope, None)
        # A thread or CPU that never got a counter is taken to be like the others, and not to be 0.
        if unseen_time and any(part.can_multiplex for part in row.parts):
            estimate = estimate * enabled / (enabled - unseen_time)
        if row.scale != 1:
            estimate *= row.scale
        return Count(name, raw, enabled, running, row.unit, row.user_only, row.scope, estimate)
