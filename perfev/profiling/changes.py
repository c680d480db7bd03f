"""How the counts of each event differ between two measurements, or two readings."""

import math
import statistics
from collections.abc import Collection
from typing import NamedTuple

from perfev._util.text import printable, shortened
from perfev.errors import EventError, Message
from perfev.live.counting.count import Count
from perfev.live.counting.counts import Counts
from perfev.live.results import Results
from perfev.profiling.intervals import Interval, between_runs, ratio_of, with_drift
from perfev.profiling.measurement import SHOWN_EVENTS, Measurement, Runs, number_text
from perfev.tables.printing import TextTable

CHANGE_HEADER = "ratio", "95% interval", ""


class Change(NamedTuple):
    """How one event differs.

    :param old: the median of the old runs, or the old count; None if it was not counted. Likewise ``new``.
    :param ratio: ``new / old``. It is 1 if both are 0, and None if either was not counted.
    :param interval: where the true ratio lies, with 95% confidence; None if there are too few runs to tell.

    Example::

        change = perfev.compare(old, new)["instructions"]
        assert change.is_noise or change.ratio < 1.02
    """

    name: str
    old: float | None
    new: float | None
    ratio: float | None
    interval: Interval | None
    unit: str = ""

    @property
    def is_noise(self) -> bool | None:
        """Whether the interval includes 1, so that there may be no difference at all. None without an interval."""
        return None if self.interval is None else self.interval[0] <= 1 <= self.interval[1]

    def __repr__(self) -> str:
        return printable(f"<Change {self.name}: {self._summary()}>")

    def _summary(self) -> str:
        old, new, unit, ratio, interval, verdict = self._cells()
        if interval:
            ratio += f" ({interval})"
        return ", ".join(filter(None, [f"from {old} to {new} {unit}".rstrip(), ratio, verdict]))

    def _cells(self) -> list[str]:
        amounts = ["not counted" if each is None else number_text(each) for each in (self.old, self.new)]
        return [*amounts, self.unit, *ratio_cells(self.ratio, self.interval)]


def ratio_cells(ratio: float | None, interval: Interval | None) -> list[str]:
    """The cells under CHANGE_HEADER."""
    if ratio is None:
        return ["", "", ""]
    if interval is None:
        return [_ratio_text(ratio), "", ""]
    low, high = interval
    verdict = "noise"
    if low > 1:
        verdict = "more"
    elif high < 1:
        verdict = "less"
    return [_ratio_text(ratio), f"{_ratio_text(low)} to {_ratio_text(high)}", verdict]


def _ratio_text(ratio: float) -> str:
    """Near 1 it has as many decimals as it takes to show a difference, since an exact count can have a tiny one."""
    if math.isinf(ratio):
        return "inf"
    decimals = next((places for places in range(2, 7) if round(ratio, places) not in (0, 1)), 2)
    return f"{ratio:,.{decimals}f}x"


class Comparison(Results[Change]):
    """What :func:`compare` gives for two measurements or two Counts: each event's name to its :class:`Change`.

    Example::

        print(perfev.compare(old, new)["instructions"].ratio)
    """

    notes: list[str]
    """What the reader should know, such as the events that only one side has."""

    def __init__(self, old: Measurement | Counts, new: Measurement | Counts, drift: float) -> None:
        shared, self.notes = shared_events(old, new)
        self._items = {name: _change(old[name], new[name], drift) for name in shared}
        caveats = {
            "not comparable, as only one side includes the kernel": [
                name for name in shared if old[name].user_only != new[name].user_only
            ],
            "estimated, as the event had a counter for only part of the time": [
                name for name in shared if round(min(old[name].coverage, new[name].coverage), 3) < 1
            ],
        }
        self.notes += [f"{caveat}: {_listed(names)}" for caveat, names in caveats.items() if names]
        if any(change.ratio is not None and change.interval is None for change in self.values()):
            self.notes.append("to tell a change from noise takes 4 runs or more on each side, as measure() makes them")

    def _table(self) -> TextTable:
        rows = [[change.name, *change._cells()] for change in list(self.values())[:SHOWN_EVENTS]]
        cut = [f"... {len(self):,} events in all"] if len(self) > len(rows) else []
        return TextTable("", ["event", "old", "new", "", *CHANGE_HEADER], rows, "<>><>><", "; ".join(cut + self.notes))


def shared_events(old: Collection[str], new: Collection[str], advice: str = "") -> tuple[list[str], list[str]]:
    """The events that both sides have, and notes about the others."""
    shared = [name for name in old if name in new]
    if not shared:
        problem = f"no event is on both sides: the old has {_listed(old)}, and the new {_listed(new)}"
        raise EventError(Message(problem, advice))
    notes = []
    for side, names in ("old", old), ("new", new):
        if others := [name for name in names if name not in shared]:
            notes.append(f"only the {side} has {_listed(others)}")
    return shared, notes


def _listed(names: Collection[str]) -> str:
    return shortened(", ".join(names))


def _change(old: Runs | Count, new: Runs | Count, drift: float) -> Change:
    if old.unit != new.unit:
        raise EventError(f"{old.name} is in {old.unit or 'no unit'} on one side and {new.unit or 'none'} on the other")
    before, after = _values(old), _values(new)
    medians = [statistics.median(values) if values else None for values in (before, after)]
    if medians[0] is None or medians[1] is None:
        return Change(old.name, medians[0], medians[1], None, None, old.unit)
    ratio = ratio_of(medians[1], medians[0])
    interval = between_runs(before, after)
    if interval:  # it is built from pairs of runs, and with lopsided runs can miss the ratio of the medians
        interval = min(interval[0], ratio), max(interval[1], ratio)
        if isinstance(new, Runs) and new._is_time:
            interval = with_drift(interval, drift)
    return Change(old.name, medians[0], medians[1], ratio, interval, old.unit)


def _values(side: Runs | Count) -> tuple[float, ...]:
    if isinstance(side, Runs):
        return side.values
    return (side.value,) if side.counted else ()
