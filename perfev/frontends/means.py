"""One event's mean over several runs, with its spread and what the reader should know about it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perfev._util.text import printable
from perfev.live.counting.count import Count, Scope


class Derived(NamedTuple):
    """A figure that follows from a count, such as ``Derived(1.5, "instructions per cycle")``."""

    value: float
    unit: str

    def __str__(self) -> str:
        if self.unit == "/s":
            for factor, prefix in (1e9, "G"), (1e6, "M"), (1e3, "K"):
                if self.value >= factor:
                    return f"{self.value / factor:.2f} {prefix}/s"
        if self.unit.startswith("%"):
            return f"{self.value:.2f}{self.unit}"
        return f"{self.value:.2f} {self.unit}"


class Mean(NamedTuple):
    """One event over all the runs of ``%perfstat`` or ``perfev stat``.

    :param value: the mean of the runs in which the event was counted, or None if there was no such run.
    :param error: the standard error of that mean, or None with fewer than two such runs.
    :param running: the nanoseconds for which it had a counter, in a mean run.
    :param coverage: the share of the time for which it had a counter.
    :param floor: what ``%perfstat`` counts around an empty statement. It is included in ``value``.

    Example::

        stat = %perfstat -o -r 5 -e minor-faults work()
        print(stat["minor-faults"].value, stat["minor-faults"].error)
    """

    name: str
    value: float | None
    error: float | None
    unit: str
    running: int
    coverage: float
    user_only: bool
    notes: tuple[str, ...]
    derived: Derived | None = None
    floor: float | None = None

    @property
    def spread(self) -> float | None:
        """``error`` as a percentage of ``value``."""
        return None if self.error is None else 100 * self.error / (self.value or 1)

    def cells(self) -> list[str]:
        """The value, unit, name, spread, derived figure and notes, as text for a table."""
        if self.value is None:
            value, unit = "not counted", ""
        else:
            value = amount_text(self.value, self.unit)
            unit = "ms" if self.unit == "ns" else self.unit
        spread = "" if self.spread is None else f"+- {self.spread:.2f}%"
        return [value, unit, self.name, spread, str(self.derived or ""), ", ".join(self.notes)]

    def __repr__(self) -> str:
        return printable(f"<Mean {' '.join(filter(None, self.cells()))}>")


def amount_text(value: float, unit: str) -> str:
    """Nanoseconds show as milliseconds. A plain count has decimals only if it is a small mean."""
    if unit == "ns":
        return f"{value / 1e6:,.3f}"
    if unit or (value < 100 and value != int(value)):
        return f"{value:,.2f}"
    return f"{value:,.0f}"


def mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean and its standard error, each None if there are too few values for it."""
    if not values:
        return None, None
    if len(values) == 1:
        return values[0], None
    mean = math.fsum(values) / len(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
    return mean, math.sqrt(variance / len(values))


def mean_of_counts(counts: Sequence[Count]) -> Mean:
    """From the same event's count in each run."""
    first = counts[0]
    counted = [count for count in counts if count.counted]
    enabled = sum(count.enabled for count in counted)
    running = sum(count.running for count in counted)
    if enabled:
        coverage = min(running / enabled, 1.0)
    elif counted:  # the task never ran, so its count of 0 is complete
        coverage = 1.0
    else:
        coverage = 0.0

    notes = []
    if first.user_only:
        notes.append("user only")
    if round(coverage, 3) < 1 and any(count.value != count.raw for count in counted):
        notes.append(f"scaled: counted {coverage:.1%} of the time")
    if 0 < len(counted) < len(counts):
        notes.append(f"not counted in {len(counts) - len(counted)} of {len(counts)} runs")
    if first.scope == Scope.SHARED:
        notes.append("shared with all that ran")

    value, error = mean_and_error([count.value for count in counted])
    mean_running = running // max(len(counted), 1)
    return Mean(first.name, value, error, first.unit, mean_running, coverage, first.user_only, tuple(notes))


def mean_of_times(name: str, nanoseconds: Sequence[int | None], seconds: float) -> Mean:
    """From a time event's value in each run, where a mean run took ``seconds``."""
    known = [each for each in nanoseconds if each is not None]
    notes = []
    if len(known) < len(nanoseconds):
        notes.append("the target had gone before its times were read")
    value, error = mean_and_error(known)
    return Mean(name, value, error, "ns", round(seconds * 1e9), len(known) / len(nanoseconds), False, tuple(notes))
