"""What Counters.read() gives."""

import enum
import functools
import numbers
import struct
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from perfev._util.extras import require
from perfev._util.text import did_you_mean, printable
from perfev.errors import NotCountedError, StateError
from perfev.live.session import find_name
from perfev.tables.printing import Tabular, TextTable

_CELL = struct.Struct("3Q")  # raw, enabled and running
_FAILED = (0, 1, 0)  # how C gives the cell of a pinned event that has lost its counter
_SHOWN = 60


class Scope(str, enum.Enum):
    """What a count is of."""

    TASK = "task"
    CPU = "cpu"
    CGROUP = "cgroup"
    SHARED = "shared"
    """A package, a core or a device, whatever ran on it."""

    def __str__(self) -> str:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


class Part(NamedTuple):
    """A share of a count that is scaled on its own: that of one thread with its offspring, or of one CPU."""

    cells: tuple[int, ...]
    clock_cell: int
    """The cell whose enabled time applies."""
    can_multiplex: bool
    origin: int | None
    cpu: int | None
    package: int | None


class Row(NamedTuple):
    """How one event's count is made from cells."""

    parts: tuple[Part, ...]
    scale: float
    unit: str
    user_only: bool
    scope: Scope


class Plan(NamedTuple):
    rows: dict[str, Row]
    token: bytes
    """Tells the readings of one Counters from those of another, even after pickling."""
    resets: int = 0


@functools.total_ordering
@dataclass(slots=True, repr=False, eq=False)
class Count:
    """One event's count. ``enabled`` and ``running`` are nanoseconds, summed over threads or CPUs.

    Beside a number, and as a condition, it stands for its ``value``.
    """

    name: str
    raw: int
    enabled: int
    running: int
    unit: str
    user_only: bool
    """Kernel mode is left out, by a modifier or because this user may not measure it."""
    scope: Scope
    _value: int | float | None

    @property
    def counted(self) -> bool:
        return self._value is not None

    @property
    def value(self) -> int | float:
        """Scaled for multiplexing and by the PMU's scale; an ``int`` when neither applies."""
        if self._value is None:
            raise NotCountedError(
                f"{self.name} was enabled but never got a counter: others had them all, its group needs more than "
                "are free (the NMI watchdog takes one), it is pinned and lost one somewhere, or the task never ran "
                "on a CPU that has its PMU"
            )
        return self._value

    @property
    def coverage(self) -> float:
        """The share of the time in which it was really counting."""
        return min(self.running / self.enabled, 1.0) if self.enabled else 1.0

    def __int__(self) -> int:
        return round(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Count):
            return astuple(self) == astuple(other)
        return self.value == other if _is_number(other) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return self.value < other if _is_number(other) else NotImplemented

    def _value_text(self) -> str:
        if self._value is None:
            return "not counted"
        return (
            f"{self._value:,.2f}"
            if self.unit not in ("", "ns") and isinstance(self._value, float)
            else f"{self._value:,.0f}"
        )

    @property
    def _is_scaled(self) -> bool:
        return self.counted and round(self.coverage, 3) < 1 and self._value != self.raw

    def _notes(self) -> str:
        notes = {
            "user only": self.user_only,
            f"counted {self.coverage:.1%} of the time": self._is_scaled,
            "shared": self.scope == Scope.SHARED,
        }
        return ", ".join(note for note, applies in notes.items() if applies)

    def __repr__(self) -> str:
        notes = self._notes()
        return printable(
            f"<Count {self.name}: {self._value_text()}{' ' * bool(self.unit)}{self.unit}{f' ({notes})' * bool(notes)}>"
        )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _count(name: str, row: Row, cells: bytes) -> Count:
    raw = enabled = running = unseen_time = 0
    estimate: int | float = 0
    has_failed = False
    for part in row.parts:
        part_raw = part_running = 0
        for cell in part.cells:
            cell_raw, part_enabled, cell_running = words = _CELL.unpack_from(cells, _CELL.size * cell)
            has_failed = has_failed or words == _FAILED
            part_raw, part_running = part_raw + cell_raw, part_running + cell_running
        if cell != part.clock_cell:
            part_enabled = _CELL.unpack_from(cells, _CELL.size * part.clock_cell)[1]
        raw, enabled, running = raw + part_raw, enabled + part_enabled, running + part_running
        if part_running >= part_enabled or (not part.can_multiplex and (part_running or part_raw)):
            estimate += part_raw
        elif part_running:
            estimate += part_raw * part_enabled / part_running
        else:
            unseen_time += part_enabled
    value = None
    if not has_failed and (unseen_time < enabled or not unseen_time):
        # A thread or CPU that never got a counter is taken to be like the others, not to be 0.
        is_extrapolated = unseen_time and any(part.can_multiplex for part in row.parts)
        value = estimate * enabled / (enabled - unseen_time) if is_extrapolated else estimate
        value = value if row.scale == 1 else value * row.scale
    return Count(name, raw, enabled, running, row.unit, row.user_only, row.scope, value)


class Counts(Tabular, Mapping[str, Count]):
    """A snapshot: each event's name, as written, to its :class:`Count`. ``later - earlier`` is the difference."""

    __slots__ = ("_cells", "_plan", "_span")
    _cells: bytes
    _plan: Plan
    _span: tuple[float, float]

    @classmethod
    def _of(cls, plan: Plan, cells: bytes, span: tuple[float, float] | None = None) -> "Counts":
        counts = cls()
        counts._plan, counts._cells = plan, cells
        if span:
            counts._span = span
        return counts

    @property
    def span(self) -> tuple[float, float] | None:
        """From :meth:`Counters.intervals`: the seconds from its beginning to this interval's start and end."""
        return getattr(self, "_span", None)

    def __getitem__(self, name: str) -> Count:
        known = find_name(name, self._plan.rows)
        if known is None:
            raise KeyError(f"no event is named {name!r}.{did_you_mean(str(name), self)}")
        return _count(known, self._plan.rows[known], self._cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self._plan.rows)

    def __len__(self) -> int:
        return len(self._plan.rows)

    def __sub__(self, earlier: "Counts") -> "Counts":
        if not isinstance(earlier, Counts):
            return NotImplemented
        if self._plan.token == earlier._plan.token and self._plan.resets != earlier._plan.resets:
            raise StateError("readings with a reset() between them cannot be subtracted")
        if self._plan != earlier._plan:
            raise StateError("only readings of the same Counters can be subtracted; subtract the values instead")
        cells = []
        for now, then in zip(_CELL.iter_unpack(self._cells), _CELL.iter_unpack(earlier._cells), strict=True):
            if now[0] < then[0] and now != _FAILED:
                raise StateError("a count went down: subtract the earlier reading from the later")
            cells.append(_FAILED if _FAILED in (now, then) else [max(a - b, 0) for a, b in zip(now, then, strict=True)])
        return Counts._of(self._plan, b"".join(_CELL.pack(*cell) for cell in cells))

    def by_cpu(self) -> "dict[int, Counts]":
        """For ``Cpus`` and ``Cgroup``. A shared event is under the CPU that reads it."""
        return self._split("cpu", "a task is counted wherever it runs; use the Cpus or Cgroup target")

    def by_package(self) -> "dict[int, Counts]":
        """For ``Cpus``, ``Cgroup`` and shared events."""
        return self._split("package", "it takes Cpus, Cgroup or a shared event, and a host whose topology is known")

    def by_origin(self) -> "dict[int, Counts]":
        """By the id of each thread that was there at opening, with all that it created later."""
        return self._split("origin", "it takes a Process, Thread or Command target, and events that follow tasks")

    def _split(self, field: str, requirement: str) -> "dict[int, Counts]":
        """Beside events that can be split, those that cannot are left out."""
        split: dict[int, dict[str, list[Part]]] = {}
        for name, row in self._plan.rows.items():
            if all(getattr(part, field) is not None for part in row.parts):
                for part in row.parts:
                    split.setdefault(getattr(part, field), {}).setdefault(name, []).append(part)
        if not split:
            raise StateError(f"these counts cannot be split by {field}: {requirement}")

        def counts(parts: dict[str, list[Part]]) -> Counts:
            rows = {name: self._plan.rows[name]._replace(parts=tuple(parts[name])) for name in parts}
            return Counts._of(self._plan._replace(rows=rows), self._cells, self.span)

        return {key: counts(split[key]) for key in sorted(split)}

    def to_pandas(self) -> Any:
        """A ``pandas.DataFrame`` with a row for each event. The value of one that was not counted is null."""
        pandas = require("pandas", "pandas", "to_pandas()")
        fields = "raw", "unit", "enabled", "running", "coverage", "user_only"
        rows = [
            {"value": count._value, **{name: getattr(count, name) for name in fields}, "scope": count.scope.value}
            for count in self.values()
        ]
        return pandas.DataFrame(rows, index=pandas.Index(list(self), name="event"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Counts._of, (self._plan, self._cells, self.span)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _table(self) -> TextTable:
        counts = [self[name] for name in list(self)[:_SHOWN]]
        rows = [[count.name, count._value_text(), count.unit, count._notes()] for count in counts]
        footer = f"... {len(self):,} events in all" if len(self) > _SHOWN else ""
        return TextTable("", ["event", "value", "", ""], rows, "<><<", footer)
