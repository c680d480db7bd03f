"""What ``perfev stat`` and ``%perfstat`` show: means over runs, their spread, and the figures derived from them."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from perfev._util.text import printable
from perfev.abi.attr import Attr
from perfev.abi.event import Event
from perfev.events import generic
from perfev.frontends.options import Choice, Parser, add_event_option, choose, positive
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Count, Scope
from perfev.tables.named import Named
from perfev.tables.printing import UNCUT, TextTable
from perfev.targets import Thread

_USUAL = "context-switches", "cpu-migrations", "page-faults", "cycles", "instructions", "branches", "branch-misses"
_DETAILED = "L1-dcache-loads", "L1-dcache-load-misses", "LLC-loads", "LLC-load-misses"
_CLOCKS = "task-clock", "cpu-clock"
_SHARES = {
    "branch-misses": "branches",
    "cache-misses": "cache-references",
    "stalled-cycles-frontend": "cycles",
    "stalled-cycles-backend": "cycles",
}
_SHOWN = 60


def add_counting_options(parser: Parser) -> None:
    add_event_option(parser)
    parser.add_argument("-r", "--repeat", type=positive, default=1, metavar="N", help="run N times, and show the mean")
    parser.add_argument("-d", "--detailed", action="store_true", help="add the cache events that this machine has")


def events_to_count(asked: Sequence[str], *, detailed: bool, cpu_wide: bool = False) -> Choice:
    defaults = [*(() if asked else (_CLOCKS[cpu_wide], *_USUAL)), *(_DETAILED if detailed else ())]
    return choose(asked, defaults, lambda name: Counters(name, target=Thread()).close())


class Run(NamedTuple):
    counts: Mapping[str, Count]
    seconds: float


class Derived(NamedTuple):
    value: float
    unit: str

    def __str__(self) -> str:
        if self.unit == "/s":
            factor, prefix = next((f, p) for f, p in ((1e9, "G"), (1e6, "M"), (1e3, "K"), (0, "")) if self.value >= f)
            return f"{self.value / (factor or 1):.2f} {prefix}/s"
        return f"{self.value:.2f}{' ' * (self.unit[0] != '%')}{self.unit}"


@dataclass(frozen=True, repr=False)
class Mean:
    """One event over all runs. ``value`` is None if it never got a counter, and ``error`` without two that did."""

    name: str
    value: float | None
    error: float | None
    """The standard error of the mean."""
    unit: str
    running: int
    coverage: float
    user_only: bool
    notes: tuple[str, ...]
    derived: Derived | None = None

    @property
    def spread(self) -> float | None:
        """``error`` as a percentage of ``value``."""
        return None if self.error is None else 100 * self.error / (self.value or 1)

    def cells(self) -> list[str]:
        """The value, unit, name, spread, derived figure and notes."""
        if self.value is None:
            value, unit = "not counted", ""
        elif self.unit == "ns":
            value, unit = f"{self.value / 1e6:,.3f}", "ms"
        else:
            value, unit = f"{self.value:,.{2 if self.unit or (self.value < 100 and self.value % 1) else 0}f}", self.unit
        spread = "" if self.spread is None else f"+- {self.spread:.2f}%"
        return [value, unit, self.name, spread, str(self.derived or ""), ", ".join(self.notes)]

    def __repr__(self) -> str:
        return printable(f"<Mean {' '.join(filter(None, self.cells()))}>")


def _mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    if len(values) < 2:
        return next(iter(values), None), None
    mean = math.fsum(values) / len(values)
    return mean, math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values))


def _mean_of(counts: Sequence[Count]) -> Mean:
    first, counted = counts[0], [count for count in counts if count.counted]
    enabled, running = sum(count.enabled for count in counted), sum(count.running for count in counted)
    coverage = min(running / enabled, 1.0) if enabled else float(bool(counted))
    is_scaled = round(coverage, 3) < 1 and any(count.value != count.raw for count in counted)
    notes = {
        "user only": first.user_only,
        f"scaled: counted {coverage:.1%} of the time": is_scaled,
        f"not counted in {len(counts) - len(counted)} of {len(counts)} runs": 0 < len(counted) < len(counts),
        "shared with all that ran": first.scope == Scope.SHARED,
    }
    value, error = _mean_and_error([count.value for count in counted])
    said = tuple(note for note, applies in notes.items() if applies)
    return Mean(first.name, value, error, first.unit, running // max(len(counted), 1), coverage, first.user_only, said)


def _kind(event: Event) -> str:
    """The usual name of a generic event, however it was spelled or renamed."""
    return generic.name_of(Attr(type=event.attrs[0].type, config=event.attrs[0].config))


def _conditions(event: Event, mean: Mean) -> tuple[object, ...]:
    """Two counts make a ratio only if they agree in these: user-mode instructions over all cycles are no IPC."""
    attr, pmus = event.attrs[0], [encoding.pmu for encoding in event.encodings]
    return mean.user_only, attr.exclude_user, attr.exclude_host, attr.exclude_guest, attr.exclude_idle, pmus


@functools.cache
def _core_types() -> int:
    """Finding them reads a file of every PMU, which is too much for each interval and CPU."""
    return len(Host().core_pmus)


def _counts_all_the_time(event: Event, mean: Mean) -> bool:
    """As the clocks do: in both modes, and on every type of core."""
    return not (mean.user_only or event.attrs[0].exclude_user or len(event.encodings) < _core_types())


def _derive(events: Sequence[Event], means: Mapping[str, Mean], seconds: float) -> Iterator[tuple[str, Derived]]:
    known = [(_kind(event), event, means[event.name]) for event in events if event.name in means]
    clock = next((mean.value for kind, _, mean in known if kind in _CLOCKS), None)
    for kind, event, mean in known:
        if mean.value is None:
            continue
        alike = {k: m.value for k, e, m in known if m.value and _conditions(e, m) == _conditions(event, mean)}
        whole = _SHARES.get(kind) or (kind.endswith("-misses") and _accesses(kind))
        if kind in _CLOCKS and seconds:
            yield event.name, Derived(mean.value / 1e9 / seconds, "CPUs used")
        elif kind == "instructions" and "cycles" in alike:
            yield event.name, Derived(mean.value / alike["cycles"], "instructions per cycle")
        elif whole and whole in alike:
            yield event.name, Derived(100 * mean.value / alike[whole], f"% of {whole}")
        elif kind == "cycles" and clock and _counts_all_the_time(event, mean):
            yield event.name, Derived(mean.value / clock, "GHz")
        elif mean.unit == "Joules" and seconds:
            yield event.name, Derived(mean.value / seconds, "W")
        elif clock and not mean.unit and not event.encodings[0].shared:
            yield event.name, Derived(mean.value * 1e9 / clock, "/s")


def _accesses(misses: str) -> str:
    """ "LLC-loads" for "LLC-load-misses"."""
    stem = misses.removesuffix("-misses")
    return stem + ("es" if stem.endswith("prefetch") else "s")


class Stat(Named[Mean]):
    """Each event's name to its :class:`Mean`. ``runs`` has the counts and the seconds of each run."""

    def __init__(self, title: str, choice: Choice, runs: Sequence[Run], notes: Sequence[str] = ()) -> None:
        self.runs = tuple(runs)
        self.lacking = choice.lacking
        self._title, self._notes = title, [*notes, *choice.notes()]
        seconds, self._seconds_error = _mean_and_error([run.seconds for run in runs])
        self.seconds = seconds or 0.0
        self._items = {name: _mean_of([run.counts[name] for run in runs]) for name in runs[0].counts}
        events = [event for group in choice.groups for event in group.events]
        for name, derived in list(_derive(events, self._items, self.seconds)):
            self._items[name] = replace(self._items[name], derived=derived)

    def _table(self, most: int = _SHOWN) -> TextTable:
        spread = f"+- {100 * self._seconds_error / self.seconds:.2f}%" if self._seconds_error is not None else ""
        rows = [mean.cells() for mean in list(self.values())[:most]]
        rows.append([f"{self.seconds * 1e3:,.3f}", "ms", "elapsed", spread, "", ""])
        used = [column for column in range(6) if any(row[column] for row in rows)]
        header, *rows = (
            [row[column] for column in used] for row in (["value", "", "event", "spread", "derived", "notes"], *rows)
        )
        title = self._title + (f", mean of {len(self.runs):,} runs" if len(self.runs) > 1 else "")
        notes = [f"... {len(self):,} events in all"] * (len(self) > most) + self._notes
        return TextTable(title, header, rows, "".join("><<><<"[column] for column in used), "; ".join(notes), UNCUT)
