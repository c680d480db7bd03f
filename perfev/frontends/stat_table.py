"""The table that ``perfev stat`` prints and ``%perfstat`` returns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from perfev.frontends.derived import derive
from perfev.frontends.event_choice import Choice
from perfev.frontends.means import Mean, amount_text, mean_and_error, mean_of_counts, mean_of_times
from perfev.frontends.time_events import CpuTimes, nanoseconds_of
from perfev.live.counting.count import Count
from perfev.tables.named import Named
from perfev.tables.printing import UNCUT, TextTable

if TYPE_CHECKING:
    from perfev.metrics.plan import MetricPlan
    from perfev.metrics.values import MetricValues

_SHOWN_ROWS = 60
_HEADER = "value", "", "event", "spread", "derived", "notes", "floor"
_ALIGNMENT = "><<><<>"


class Run(NamedTuple):
    """The counts of one run, and the seconds for which it was measured."""

    counts: Mapping[str, Count]
    seconds: float


class Stat(Named[Mean]):
    """A mapping from each event's name to its :class:`Mean`, which shows as a table.

    ``runs`` has each :class:`Run`, ``seconds`` the mean elapsed time, and ``lacking`` the reason for each default
    event that was left out. With ``-M`` or ``--topdown``, ``metrics`` has their :class:`MetricValues`.

    :param cpu_times: the user and system time of each run, if the choice has a time event that needs them.
    :param floor: the same measurement of no work at all. Its values show in a column of their own.
    :param is_part: the counts are those of one CPU or package among several.

    Example::

        stat = %perfstat -o -r 3 work()
        print(stat["task-clock"].value, [run.seconds for run in stat.runs])
    """

    def __init__(
        self,
        title: str,
        choice: Choice,
        runs: Sequence[Run],
        notes: Sequence[str] = (),
        *,
        cpu_times: Sequence[CpuTimes | None] = (),
        floor: "Stat | None" = None,
        is_part: bool = False,
    ) -> None:
        self.runs = tuple(runs)
        self.lacking = choice.lacking
        self._title, self._floor = title, floor
        self._notes = [*notes, *choice.notes()]
        seconds, self._seconds_error = mean_and_error([run.seconds for run in runs])
        self.seconds = seconds or 0.0

        # Counts that were split by CPU lack the events that another CPU reads.
        counted = [event.name for event in choice.events if event.name in runs[0].counts]
        means = {name: mean_of_counts([run.counts[name] for run in runs]) for name in counted}
        for name, derived in derive(choice.events, means, self.seconds).items():
            means[name] = means[name]._replace(derived=derived)
        times = list(zip(runs, cpu_times or [None] * len(runs), strict=True))
        for event in choice.time_events:
            values = [nanoseconds_of(event, run.seconds, used) for run, used in times]
            means[event.name] = mean_of_times(event.name, values, self.seconds)
        if floor is not None:
            means = {name: mean._replace(floor=floor[name].value) for name, mean in means.items()}
        self._items = {name: means[name] for name in choice.names if name in means}
        self.metrics = _mean_of_metrics(choice.metrics, runs, is_part) if choice.metrics else None

    def __repr__(self) -> str:
        return super().__repr__() + (f"\n\n{self.metrics!r}" if self.metrics else "")

    def _repr_html_(self) -> str:
        return super()._repr_html_() + (self.metrics._repr_html_() if self.metrics else "")

    def _table(self, most_rows: int = _SHOWN_ROWS) -> TextTable:
        rows = []
        for mean in [*list(self.values())[:most_rows], self._elapsed()]:
            floor = "" if mean.floor is None else amount_text(mean.floor, mean.unit)
            rows.append([*mean.cells(), floor])

        title = self._title
        if len(self.runs) > 1:
            title += f", mean of {len(self.runs):,} runs"
        notes = list(self._notes)
        if len(self) > most_rows:
            notes.insert(0, f"... {len(self):,} events in all")
        if self._floor is not None:
            notes.append("the floor is what an empty statement counts, and is part of each value")
        return TextTable(title, _HEADER, rows, _ALIGNMENT, "; ".join(notes), UNCUT).without_empty_columns()

    def _elapsed(self) -> Mean:
        """The last row of the table."""
        error = None if self._seconds_error is None else self._seconds_error * 1e9
        floor = None if self._floor is None else self._floor.seconds * 1e9
        return Mean("elapsed", self.seconds * 1e9, error, "ns", 0, 1.0, False, (), floor=floor)


def _mean_of_metrics(plan: "MetricPlan", runs: Sequence[Run], is_part: bool) -> "MetricValues":
    from perfev.frontends.metric_means import mean_of_values  # counting alone starts faster without these
    from perfev.metrics.reading import values_of

    return mean_of_values([values_of(plan, run.counts, run.seconds, is_part=is_part) for run in runs])
