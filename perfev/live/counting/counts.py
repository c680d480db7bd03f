"""What Counters.read() gives."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from perfev._native import OBJECTS
from perfev._util.extras import require
from perfev._util.text import did_you_mean
from perfev.errors import StateError
from perfev.live.counting.count import Count
from perfev.live.counting.layout import CELL, FAILED, Layout, Part
from perfev.live.session import find_name
from perfev.tables.printing import Tabular, TextTable

_SHOWN = 60

if TYPE_CHECKING:

    class _CountsBase:
        _layout: Layout
        _cells: bytes
        span: tuple[float, float] | None

        def __init__(self, layout: Layout, plain_rows: object, cells: bytes, span: object, /) -> None: ...
        def __getitem__(self, name: str, /) -> Count: ...

else:
    _CountsBase = OBJECTS["CountsBase"]  # it has the fields, and looks up the counts that need no scaling


class Counts(_CountsBase, Tabular, Mapping[str, Count]):
    """The counts at one moment: each event's name, as it was written, to its :class:`Count`.

    Two readings of one Counters subtract. Any two of the same events add, so ``sum()`` works.

    Example::

        before = counters.read()
        work()
        print((counters.read() - before)["task-clock"].value)
    """

    __slots__ = ()

    @classmethod
    def _of(cls, layout: Layout, cells: bytes, span: tuple[float, float] | None = None) -> "Counts":
        return cls(layout, layout.plain_rows, cells, span)

    def _count(self, name: str) -> Count:
        known = find_name(name, self._layout.rows)
        if known is None:
            raise KeyError(f"no event is named {name!r}.{did_you_mean(str(name), self)}")
        return self._layout.count(known, self._cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.rows)

    def __len__(self) -> int:
        return len(self._layout.rows)

    def __sub__(self, earlier: "Counts") -> "Counts":
        if not isinstance(earlier, Counts):
            return NotImplemented
        ours, theirs = self._layout, earlier._layout
        if ours.token == theirs.token and ours.resets != theirs.resets:
            raise StateError("readings with a reset() between them cannot be subtracted")
        if ours.token != theirs.token or ours.rows != theirs.rows:
            raise StateError("only readings of the same Counters can be subtracted; subtract the values instead")
        cells = []
        for now, then in zip(CELL.iter_unpack(self._cells), CELL.iter_unpack(earlier._cells), strict=True):
            if FAILED in (now, then):
                cells.append(CELL.pack(*FAILED))
            elif now[0] < then[0]:
                raise StateError("a count went down: subtract the earlier reading from the later")
            else:  # the times of a read without a system call are estimates, which can be a little ahead
                cells.append(CELL.pack(*(max(later - first, 0) for later, first in zip(now, then, strict=True))))
        return Counts._of(ours, b"".join(cells))

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        from perfev.live.counting.sums import added

        span = None
        if self.span and other.span and self.span[1] == other.span[0]:
            span = self.span[0], other.span[1]
        return Counts._of(*added(self._layout, self._cells, other._layout, other._cells), span)

    def __radd__(self, zero: int) -> "Counts":
        """``sum()`` starts from 0."""
        return self if isinstance(zero, int) and zero == 0 else NotImplemented

    def by_cpu(self) -> "dict[int, Counts]":
        """The counts of each CPU, for ``Cpus`` and ``Cgroup``. A shared event is under the CPU that reads it."""
        return self._split("cpu", "cpu: a task is counted wherever it runs; use the Cpus or Cgroup target")

    def by_package(self) -> "dict[int, Counts]":
        """The counts of each package, for ``Cpus``, ``Cgroup`` and shared events."""
        return self._split("package", "package: it takes Cpus, Cgroup or a shared event, and a known topology")

    def by_origin(self) -> "dict[int, Counts]":
        """The counts of each thread that was there at the opening, by its id, with all that it created later."""
        return self._split("thread", "origin: it takes a Process, Thread or Command, and events that follow tasks")

    def _split(self, field: str, why_not: str) -> "dict[int, Counts]":
        """If some events can be split by that field of their parts, the others are left out."""
        layout = self._layout
        parts_by_key: dict[int, dict[str, list[Part]]] = {}
        for name, row in layout.rows.items():
            if all(getattr(part, field) is not None for part in row.parts):
                for part in row.parts:
                    parts_by_key.setdefault(getattr(part, field), {}).setdefault(name, []).append(part)
        if not parts_by_key:
            raise StateError(f"these counts cannot be split by {why_not}")

        split = {}
        for key, parts in sorted(parts_by_key.items()):
            rows = {name: layout.rows[name]._replace(parts=tuple(parts[name])) for name in parts}
            split[key] = Counts._of(Layout(rows, layout.token, layout.resets), self._cells, self.span)
        return split

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each event's name to the fields of its :class:`Count`, for JSON. The value of one not counted is None.

        Example::

            json.dumps(counters.read().to_dict())
        """
        fields = "raw", "unit", "enabled", "running", "coverage", "user_only"
        return {
            name: {
                "value": count._value,
                **{field: getattr(count, field) for field in fields},
                "scope": count.scope.value,
            }
            for name, count in self.items()
        }

    def to_pandas(self) -> Any:
        """A ``pandas.DataFrame`` with a row for each event. The value of one that was not counted is null."""
        pandas = require("pandas", "pandas", "to_pandas()")
        return pandas.DataFrame(list(self.to_dict().values()), index=pandas.Index(list(self), name="event"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Counts._of, (self._layout, self._cells, self.span)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _table(self) -> TextTable:
        counts = [self[name] for name in list(self)[:_SHOWN]]
        rows = [[count.name, count._value_text(), count.unit, count._notes()] for count in counts]
        footer = f"... {len(self):,} events in all" if len(self) > _SHOWN else ""
        return TextTable("", ["event", "value", "", ""], rows, "<><<", footer)
