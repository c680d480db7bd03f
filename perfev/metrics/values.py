"""What Metrics.read() gives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from perfev._util.extras import require
from perfev._util.numeric import Numeric
from perfev._util.text import shortened
from perfev._util.values import Frozen
from perfev.errors import NotCountedError
from perfev.live.counting.count import Count
from perfev.live.results import Results
from perfev.metrics import tree
from perfev.metrics.formula import Definition
from perfev.tables.printing import UNCUT, TextTable

_SHOWN = 50


class MetricValue(Numeric, Frozen):
    """One metric, from :meth:`Metrics.read`. It acts as its ``value``, as a :class:`Count` does.

    Example::

        ipc = metrics.read()["ipc"]
        print(ipc.value if ipc.counted else ipc.reason, ipc.coverage)
    """

    name: str
    coverage: float
    """The share of the time in which its events were really counting. That of the worst one decides."""
    reason: str | None
    """Why it has no ``value``, if it has none."""
    exceeds_threshold: bool | None
    """None if it has no threshold, or if what that needs was not counted."""
    user_only: bool
    """Some of its events leave out kernel mode, by a modifier or because this user may not measure it."""
    shared: bool
    """Some of its events count for a package or a device, whatever ran on it."""
    core_type: str | None
    """On a hybrid CPU, the PMU of the cores that it is about, or None for all of them."""
    error: float | None
    """If it is the mean of several runs, as ``-r`` gives, the standard error."""
    _value: float | None
    _definition: Definition
    _parts: "tuple[MetricValue, ...]"

    def __init__(
        self,
        name: str,
        _definition: Definition,
        _value: float | None = None,
        coverage: float = 0.0,
        *,
        reason: str | None = None,
        exceeds_threshold: bool | None = None,
        user_only: bool = False,
        shared: bool = False,
        core_type: str | None = None,
        error: float | None = None,
        _parts: "tuple[MetricValue, ...]" = (),
    ) -> None:
        self._set(name=name, _definition=_definition, _value=_value, coverage=coverage, reason=reason)
        self._set(exceeds_threshold=exceeds_threshold, user_only=user_only, shared=shared)
        self._set(core_type=core_type, error=error, _parts=_parts)

    @property
    def value(self) -> float:
        """In ``unit``. It raises :class:`NotCountedError` if there is none, as when a divisor is 0."""
        if self._value is None:
            raise NotCountedError(f"{self.name} has no value: {self.reason}")
        return self._value

    @property
    def counted(self) -> bool:
        """Whether it has a ``value``."""
        return self._value is not None

    @property
    def unit(self) -> str:
        return self._definition.unit

    @property
    def description(self) -> str:
        return self._definition.description

    @property
    def by_core_type(self) -> "dict[str, MetricValue]":
        """On a hybrid CPU, the metric for each core type, by the name of its PMU. Elsewhere it is empty."""
        return {str(part.core_type): part for part in self._parts}

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain values, for JSON. The value is None if there is none."""
        fields = {"value": self._value, **{name: getattr(self, name) for name in _PLAIN_FIELDS}}
        if self._parts:
            fields["by_core_type"] = {name: part.to_dict() for name, part in self.by_core_type.items()}
        return fields

    def __eq__(self, other: Any) -> Any:
        return Frozen.__eq__(self, other) if isinstance(other, MetricValue) else Numeric.__eq__(self, other)

    def __repr__(self) -> str:
        amount = " ".join(filter(None, self._amount()))
        notes = ", ".join(filter(None, [self.core_type, *self._notes()]))
        return shortened(f"<MetricValue {self.name}: {amount}{f' ({notes})' if notes else ''}>", 500)

    def _amount(self) -> tuple[str, str]:
        """The value and its unit, as a table shows them."""
        if self._value is None:
            return "no value", ""
        if self._definition.is_share:
            return _number_text(100 * self._value), "%"
        return _number_text(self._value), self.unit

    def _notes(self) -> list[str]:
        if self._value is None:
            return [str(self.reason)]
        notes = []
        if self.exceeds_threshold:
            notes.append("over its threshold")
        if self.user_only:
            notes.append("user only")
        if round(self.coverage, 3) < 1:
            notes.append(f"counted {self.coverage:.1%} of the time")
        if self.shared:
            notes.append("shared with all that ran")
        return notes


_PLAIN_FIELDS = "unit", "coverage", "reason", "exceeds_threshold", "user_only", "shared", "core_type"


def _number_text(value: float) -> str:
    """A rate that is small must not look like 0."""
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:,.2f}"


class Row(NamedTuple):
    """A metric in its place in a table."""

    metric: MetricValue
    depth: int
    is_bottleneck: bool

    @property
    def notes(self) -> list[str]:
        notes = self.metric._notes()
        if self.is_bottleneck:
            return ["<== bottleneck", *(note for note in notes if note != "over its threshold")]
        return notes

    @property
    def spread(self) -> float | None:
        """The standard error, as a percentage of the value."""
        metric = self.metric
        return None if metric.error is None else 100 * metric.error / (abs(metric.value) or 1)

    def cells(self) -> list[str]:
        """The value, unit, name, spread, core type and notes, as text."""
        branch = "|  " * (self.depth - 1) + "|- " if self.depth else ""
        spread = "" if self.spread is None else f"+- {self.spread:.2f}%"
        metric = self.metric
        return [*metric._amount(), branch + metric.name, spread, metric.core_type or "", ", ".join(self.notes)]


class MetricValues(Results[MetricValue]):
    """Each metric's name to its :class:`MetricValue`. It shows as a table, in which top-down is a tree.

    ``counts`` has the counts that they come from, and ``seconds`` the time for which those were measured.

    Example::

        values = metrics.read()
        print(values["backend_bound"].value, values.bottleneck)
    """

    def __init__(self, values: Sequence[MetricValue], counts: Mapping[str, Count], seconds: float) -> None:
        self._items = {value.name: value for value in values}
        self.counts, self.seconds = counts, seconds

    @property
    def bottleneck(self) -> MetricValue | None:
        """The top-down metric that wastes the most slots, at the deepest level that was measured.

        It is None without top-down metrics, or if none of them is over its threshold.
        """
        return next((row.metric for row in self._rows() if row.is_bottleneck), None)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each metric's fields as plain values, for JSON."""
        return {name: value.to_dict() for name, value in self.items()}

    def to_pandas(self) -> Any:
        """A ``pandas.DataFrame`` with a row for each metric. The value of one that has none is null."""
        pandas = require("pandas", "pandas", "to_pandas()")
        index = pandas.Index(list(self), name="metric")
        return pandas.DataFrame(list(self.to_dict().values()), index=index, columns=["value", *_PLAIN_FIELDS])

    def _rows(self) -> Iterator[Row]:
        """First the values for all cores, and then those of each core type."""
        sections: dict[str | None, list[MetricValue]] = {None: []}
        for value in self.values():
            if not value._parts or (value.counted and value.core_type is None):
                sections[None].append(value)
            for part in value._parts:
                sections.setdefault(part.core_type, []).append(part)
        for values in sections.values():
            nodes = [tree.Node(each._definition, each._value, each.exceeds_threshold) for each in values]
            worst = tree.bottleneck(nodes)
            for number, depth in tree.walk(nodes):
                yield Row(values[number], depth, number == worst)

    def _table(self, most_rows: int = _SHOWN) -> TextTable:
        rows = [row.cells() for row in self._rows()]
        footer = f"... {len(rows):,} rows in all; to_dict() has them all" if len(rows) > most_rows else ""
        header = "value", "", "metric", "spread", "cores", "notes"
        return TextTable("", header, rows[:most_rows], "><<><<", footer, UNCUT).without_empty_columns()

    def _whole_text(self) -> str:
        """The whole table as text, however many rows it has."""
        return self._table(UNCUT).text()
