"""One event's count."""

import enum
from typing import TYPE_CHECKING, Any, NoReturn

from perfev._native import OBJECTS
from perfev._util.numeric import Numeric
from perfev._util.text import printable
from perfev._util.values import Value
from perfev.errors import NotCountedError

if TYPE_CHECKING:

    class _CountBase:
        @property
        def value(self) -> int | float: ...

else:
    _CountBase = OBJECTS["CountBase"]  # it has the fields and ``value``, so that C can make a Count quickly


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


class Count(_CountBase, Numeric, Value):
    """One event's count, from :meth:`Counters.read`.

    It is its ``value`` in arithmetic, in comparison with a number, as a condition and in ``format``.

    Example::

        counts = counters.read()
        print(counts["cycles"].value, counts["cycles"].coverage)
        print(f"{counts['instructions']:,.0f}", counts["instructions"] / counts["cycles"])
    """

    __slots__ = ()

    name: str
    raw: int
    """What the kernel counted, before any scaling."""
    enabled: int
    """The nanoseconds for which it was meant to count, summed over threads or CPUs."""
    running: int
    """The part of ``enabled`` in which it had a counter."""
    unit: str
    user_only: bool
    """Kernel mode is left out, by a modifier or because this user may not measure it."""
    scope: Scope
    _value: int | float | None

    def __init__(
        self,
        name: str,
        raw: int,
        enabled: int,
        running: int,
        unit: str,
        user_only: bool,
        scope: Scope,
        _value: int | float | None,
    ) -> None:
        self.name, self.raw, self.enabled, self.running = name, raw, enabled, running
        self.unit, self.user_only, self.scope, self._value = unit, user_only, scope, _value

    @property
    def counted(self) -> bool:
        """Whether it has a ``value``."""
        return self._value is not None

    @property
    def coverage(self) -> float:
        """The share of the time in which it was really counting."""
        return min(self.running / self.enabled, 1.0) if self.enabled else 1.0

    def __eq__(self, other: Any) -> Any:
        return self._as_tuple() == other._as_tuple() if isinstance(other, Count) else Numeric.__eq__(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Count, self._as_tuple()

    def _as_tuple(self) -> tuple[object, ...]:
        return self.name, self.raw, self.enabled, self.running, self.unit, self.user_only, self.scope, self._value

    def __repr__(self) -> str:
        text = f"{self._value_text()} {self.unit}".rstrip()
        if notes := self._notes():
            text += f" ({notes})"
        return printable(f"<Count {self.name}: {text}>")

    def _raise_not_counted(self) -> NoReturn:
        raise NotCountedError(
            f"{self.name} was enabled but never got a counter: others had them all, its group needs more than "
            "are free (the NMI watchdog takes one), it is pinned and lost one somewhere, or the task never ran "
            "on a CPU that has its PMU"
        )

    def _value_text(self) -> str:
        if self._value is None:
            return "not counted"
        if self.unit not in ("", "ns") and isinstance(self._value, float):
            return f"{self._value:,.2f}"
        return f"{self._value:,.0f}"

    @property
    def _is_scaled(self) -> bool:
        return self.counted and round(self.coverage, 3) < 1 and self._value != self.raw

    def _notes(self) -> str:
        notes = []
        if self.user_only:
            notes.append("user only")
        if self._is_scaled:
            notes.append(f"counted {self.coverage:.1%} of the time")
        if self.scope == Scope.SHARED:
            notes.append("shared")
        return ", ".join(notes)
