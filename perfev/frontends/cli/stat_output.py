"""What ``perfev stat`` prints: a table, the lines of each interval, JSON or CSV."""

import argparse
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from perfev._util.text import printable
from perfev.frontends.cli.messages import say
from perfev.frontends.event_choice import Choice
from perfev.frontends.means import Mean
from perfev.frontends.stat_table import Run, Stat
from perfev.frontends.time_events import CpuTimes
from perfev.live.counting.counts import Counts

if TYPE_CHECKING:
    from perfev.metrics.values import Row


class Measured(NamedTuple):
    """One run, or one interval."""

    counts: Counts
    seconds: float
    cpu_times: CpuTimes | None


class _Place(NamedTuple):
    """The CPU or the package of some counts. ``kind`` is "cpu" or "socket", as perf's JSON has it."""

    kind: str
    number: int

    @property
    def label(self) -> str:
        return f"CPU{self.number}" if self.kind == "cpu" else f"S{self.number}"


class Printer:
    """Prints counts to ``file`` in the form that the options ask for."""

    def __init__(self, options: argparse.Namespace, choice: Choice, title: str, file: IO[str]) -> None:
        self.choice = choice
        self._options = options
        self._title = f"Counts for {title}"
        self._file = file
        self._is_first = True

    def show(self, runs: Sequence[Measured], end: float | None = None, notes: Sequence[str] = ()) -> None:
        """Print the mean of some runs, or with ``end`` the one interval that ended after that many seconds."""
        options = self._options
        if options.json or options.field_separator:  # these forms have no place for a note on the whole
            for note in notes:
                say(f"perfev: warning: {note}")
        places = self._runs_by_place(runs)
        cpu_times = [run.cpu_times for run in runs]
        for place, own_runs in places.items():
            title = self._title if place is None else f"{self._title}, {place.kind} {place.number}"
            stat = Stat(title, self.choice, own_runs, notes, cpu_times=cpu_times, is_part=len(places) > 1)
            if options.json:
                self._print_json(stat, end, place)
            elif options.field_separator:
                self._print_csv(stat, end, place)
            elif end is not None:
                self._print_interval(stat, end, place)
            else:
                print(f"\n{stat._table(len(stat)).text()}", file=self._file)
                if stat.metrics:
                    print(f"\n{stat.metrics._whole_text()}", file=self._file)
            self._is_first = False
        self._file.flush()

    def _runs_by_place(self, runs: Sequence[Measured]) -> dict[_Place | None, list[Run]]:
        kind = self._options.split
        if kind is None:
            return {None: [Run(run.counts, run.seconds) for run in runs]}
        by_place: dict[_Place | None, list[Run]] = {}
        for run in runs:
            parts = run.counts.by_cpu() if kind == "cpu" else run.counts.by_package()
            for number, counts in parts.items():
                by_place.setdefault(_Place(kind, number), []).append(Run(counts, run.seconds))
        return by_place

    def _print_interval(self, stat: Stat, end: float, place: _Place | None) -> None:
        """The columns have fixed widths, since the values of later intervals are not known yet."""
        metric_rows = [row.cells() for row in _metric_rows(stat)]
        names = [*self.choice.names, *(cells[2] for cells in metric_rows)]
        name_width = max(len(printable(name)) for name in names)

        def print_row(time: str, label: str, cells: Sequence[str]) -> None:
            value, unit, name, _spread, derived, notes = cells
            start = f"{time:>10}" if place is None else f"{time:>10}{label:>8}"
            line = f"{start} {value:>18} {unit:<3} {printable(name):<{name_width}}  {derived:<16}  {notes}"
            print(printable(line.rstrip()), file=self._file)

        if self._is_first:
            for note in self.choice.notes():
                print(f"# {note}", file=self._file)
            print_row("time", "", ["value", "", "event", "", "", ""])
        for cells in [*(mean.cells() for mean in stat.values()), *metric_rows]:
            print_row(f"{end:.3f}", place.label if place else "", cells)

    def _print_json(self, stat: Stat, end: float | None, place: _Place | None) -> None:
        import json  # only this form pays for the import

        context: dict[str, object] = {}
        if end is not None:
            context["interval"] = round(end, 9)
        if place is not None:
            context[place.kind] = place.number
        for own in [*map(_json_fields, stat.values()), *map(_json_fields_of_metric, _metric_rows(stat))]:
            fields = {**context, **own, "runs": len(stat.runs), "elapsed": stat.seconds}
            print(json.dumps(fields), file=self._file)
        if self._is_first:
            for name, reason in stat.lacking.items():
                print(json.dumps({"event": name, "counter-value": None, "notes": [reason]}), file=self._file)

    def _print_csv(self, stat: Stat, end: float | None, place: _Place | None) -> None:
        import csv  # only this form pays for the import

        writer = csv.writer(self._file, delimiter=self._options.field_separator, lineterminator="\n")
        context = []
        if end is not None:
            context.append(f"{end:.9f}")
        if place is not None:
            context.append(place.label)
        for mean in stat.values():
            writer.writerow(context + self._csv_fields(mean, _csv_value(mean.value)))
        for row in _metric_rows(stat):
            writer.writerow(context + self._csv_fields_of_metric(row))
        if self._is_first:
            for name, reason in stat.lacking.items():
                absent = Mean(name, None, None, "", 0, 0.0, False, (reason,))
                writer.writerow(context + self._csv_fields(absent, "<not supported>"))

    def _csv_fields(self, mean: Mean, value: str) -> list[str]:
        """The columns of ``perf stat -x``, and then the notes. As in perf, there is one for the spread only with -r."""
        fields = [value, mean.unit, mean.name]
        if self._options.repeat > 1:
            fields.append("" if mean.spread is None else f"{mean.spread:.2f}%")
        fields += [str(mean.running), f"{100 * mean.coverage:.2f}"]
        fields += [f"{mean.derived.value:.3f}", mean.derived.unit] if mean.derived else ["", ""]
        return [*fields, "; ".join(mean.notes)]

    def _csv_fields_of_metric(self, row: "Row") -> list[str]:
        """The same columns. As in perf, that of the count is empty, and the value is in that of the metric."""
        metric = row.metric
        fields = ["", "", f"{metric.core_type}/{metric.name}/" if metric.core_type else metric.name]
        if self._options.repeat > 1:
            fields.append("" if row.spread is None else f"{row.spread:.2f}%")
        value = f"{metric.value:.10g}" if metric.counted else "<not counted>"
        return [*fields, "", f"{100 * metric.coverage:.2f}", value, metric.unit, "; ".join(row.notes)]


def _metric_rows(stat: Stat) -> "list[Row]":
    return list(stat.metrics._rows()) if stat.metrics else []


def _csv_value(value: float | None) -> str:
    if value is None:
        return "<not counted>"
    if isinstance(value, int):  # a float could not hold a large count exactly
        return str(value)
    return f"{value:.6f}".rstrip("0").rstrip(".")


def _json_fields(mean: Mean) -> dict[str, object]:
    """The keys are those of ``perf stat --json``, where that has one."""
    fields: dict[str, object] = {
        "event": mean.name,
        "counter-value": mean.value,
        "unit": mean.unit,
        "event-runtime": mean.running,
        "pcnt-running": 100 * mean.coverage,
        "user-only": mean.user_only,
        "notes": mean.notes,
    }
    if mean.spread is not None:
        fields["variance"] = mean.spread
    if mean.derived:
        fields["metric-value"] = mean.derived.value
        fields["metric-unit"] = mean.derived.unit
    return fields


def _json_fields_of_metric(row: "Row") -> dict[str, object]:
    metric = row.metric
    fields: dict[str, object] = {
        "metric": metric.name,
        "metric-value": metric.value if metric.counted else None,
        "metric-unit": metric.unit,
        "pcnt-running": 100 * metric.coverage,
        "user-only": metric.user_only,
        "exceeds-threshold": metric.exceeds_threshold,
        "bottleneck": row.is_bottleneck,
        "notes": metric._notes(),
    }
    if metric.core_type:
        fields["core-type"] = metric.core_type
    if row.spread is not None:
        fields["variance"] = row.spread
    return fields
