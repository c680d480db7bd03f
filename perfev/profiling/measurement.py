"""What one call of a function costs."""

import inspect
import operator
import statistics
from collections.abc import Callable, Sequence
from itertools import repeat as repeated
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from perfev._util.text import counted, printable, shortened
from perfev.abi.event import Event, EventLike
from perfev.errors import NotCountedError, warn
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Counts
from perfev.live.results import Results
from perfev.profiling.counted_events import asked_or_default, for_quick_reads, is_time
from perfev.tables.printing import TextTable
from perfev.targets import THIS_PROCESS, Command, Targets

SHOWN_EVENTS = 40
_FEWEST_EMPTY_RUNS = 7
_HOW_TO_RUN_IT = "measure `lambda: asyncio.run(function())` or `lambda: list(function())`"


class Runs:
    """One event in a :class:`Measurement`.

    ``median``, ``min`` and ``max`` raise :class:`NotCountedError` if the event never got a counter.

    Example::

        print(perfev.measure(work)["task-clock"].median)
    """

    name: str
    values: tuple[int | float, ...]
    """What one call cost in each run, in order. A run in which the event got no counter is left out."""
    overhead: int | float
    """What the call of an empty function cost. It has been taken off each value, down to no less than 0."""
    unit: str
    user_only: bool
    coverage: float
    """The share of the time in which the event had a counter. Below 1, the values are estimates."""

    def __init__(self, event: Event, runs: Sequence[Counts], empty_runs: Sequence[Counts], number: int) -> None:
        counts = [run[event.name] for run in runs]
        of_empty_runs = [run[event.name] for run in empty_runs]
        self._is_time = is_time(event.attrs[0])
        self.name, self.unit, self.user_only = counts[0].name, counts[0].unit, counts[0].user_only
        enabled = sum(count.enabled for count in counts)
        self.coverage = min(sum(count.running for count in counts) / enabled, 1.0) if enabled else 1.0
        overhead = statistics.median_low([count.value for count in of_empty_runs if count.counted] or [0])
        self.overhead = _for_one_call(overhead, number)
        self.values = tuple(_for_one_call(max(count.value - overhead, 0), number) for count in counts if count.counted)

    @property
    def median(self) -> int | float:
        return statistics.median(self._counted())

    @property
    def min(self) -> int | float:
        return min(self._counted())

    @property
    def max(self) -> int | float:
        return max(self._counted())

    def __repr__(self) -> str:
        if not self.values:
            return printable(f"<Runs {self.name}: not counted>")
        median = f"{number_text(self.median)} {self.unit}".rstrip()
        return printable(f"<Runs {self.name}: {median}, from {number_text(self.min)} to {number_text(self.max)}>")

    def _counted(self) -> tuple[int | float, ...]:
        if not self.values:
            raise NotCountedError(f"{self.name} got a counter in none of the runs; count fewer events at once")
        return self.values

    def _cells(self) -> list[str]:
        if not self.values:
            return [self.name, "not counted", "", "", "", ""]
        notes = ["user only"] if self.user_only else []
        if round(self.coverage, 3) < 1:
            notes.append(f"counted {self.coverage:.1%} of the time")
        return [self.name, *map(number_text, (self.median, self.min, self.max)), self.unit, ", ".join(notes)]


class Measurement(Results[Runs]):
    """What :func:`measure` gives: each event's name to its :class:`Runs`. It can be pickled, and compared later.

    Example::

        measurement = perfev.measure(work, "task-clock")
        print(measurement["task-clock"].values)
    """

    def __init__(self, runs: Sequence[Runs], title: str) -> None:
        self._items = {each.name: each for each in runs}
        self._title = title

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each event's name to the fields of its :class:`Runs`, for JSON."""
        fields = "overhead", "unit", "user_only", "coverage"
        return {
            name: {"values": list(runs.values), **{field: getattr(runs, field) for field in fields}}
            for name, runs in self.items()
        }

    def _table(self) -> TextTable:
        rows = [runs._cells() for runs in list(self.values())[:SHOWN_EVENTS]]
        footer = f"... {len(self):,} events in all" if len(self) > len(rows) else ""
        return TextTable(self._title, ["event", "median", "min", "max", "", ""], rows, "<>>><<", footer)


def measure(
    function: Callable[[], object],
    *events: EventLike,
    repeat: int = 7,
    number: int = 1,
    warmup: int = 0,
    target: Targets = THIS_PROCESS,
    host: Host | None = None,
) -> Measurement:
    """Count events for one call of a function, less what the call of an empty one costs.

    :param function: it is called without arguments, ``warmup + repeat * number`` times.
    :param events: as for :class:`Counters`. By default ``task-clock`` and ``page-faults``, with ``instructions`` and
        ``cycles`` where this machine has them.
    :param repeat: the number of runs, each of which gives one value.
    :param number: the calls in each run. More than one steady the values of a short function.
    :param warmup: the calls to make first, uncounted.
    :param target: as for :class:`Counters`. The default includes all threads, and the processes that the function
        starts. ``Thread()`` leaves out what other threads do meanwhile.
    :param host: where the PMUs are described; by default this machine.

    Example::

        old = perfev.measure(lambda: parse(text), "instructions")
        print(old["instructions"].median)
    """
    _check_function(function)
    for name, value, least in ("repeat", repeat, 1), ("number", number, 1), ("warmup", warmup, 0):
        if operator.index(value) < least:
            raise ValueError(f"{name} is a whole number from {least} up, not {value}")
    if isinstance(target, Command):
        raise TypeError("measure() calls a function; to measure a command, give it one that runs the command")
    host = host or Host()
    groups = asked_or_default(events, host)
    with Counters(*for_quick_reads(groups), target=target, host=host) as counters:
        empty = [_run(counters, _nothing, number)[0] for _ in range(max(repeat, _FEWEST_EMPTY_RUNS))]
        _run(counters, function, warmup)
        full, returned = zip(*(_run(counters, function, number) for _ in range(repeat)), strict=True)
    if returned[0] in (GeneratorType, CoroutineType, AsyncGeneratorType):
        warn(f"the function returns a coroutine or generator, whose code has not run; {_HOW_TO_RUN_IT}")

    runs = [Runs(event, full, empty, number) for group in groups for event in group.events]
    title = f"one call of {shortened(getattr(function, '__qualname__', type(function).__name__))}"
    return Measurement(runs, f"{title}, in {counted(repeat, 'run')}")


def number_text(value: int | float) -> str:
    """A number with decimals only if it is small and has some."""
    return f"{value:,.2f}" if abs(value) < 100 and value != int(value) else f"{value:,.0f}"


def _check_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"measure() takes a function such as `lambda: work(data)`, not {shortened(repr(function))}")
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_of_kind(function) for is_of_kind in kinds):
        raise TypeError(f"calling a coroutine or generator function runs none of its code; {_HOW_TO_RUN_IT}")


def _nothing() -> None:
    pass


def _run(counters: Counters, function: Callable[[], object], number: int) -> tuple[Counts, type | None]:
    """The counts, and the type of what the function returns. To keep that itself would leave its release uncounted."""
    calls, returned = repeated(None, number), None
    counters.reset()  # on a hybrid CPU, the difference of two readings would be an estimate
    for _ in calls:
        returned = type(function())
    return counters.read(), returned


def _for_one_call(value: int | float, number: int) -> int | float:
    return value if number == 1 else value / number
