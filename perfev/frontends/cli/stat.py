"""``perfev stat``."""

import argparse
import contextlib
import csv
import json
import signal
import sys
from collections.abc import Sequence
from typing import IO

from perfev._util.text import printable
from perfev.frontends.cli.terminal import say
from perfev.frontends.cli.workload import Workload, add_target_options
from perfev.frontends.options import Choice, Parser, UsageError, positive
from perfev.frontends.stat import Mean, Run, Stat, add_counting_options, events_to_count
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Counts
from perfev.targets import Cgroup, Cpus

_SPLITS = {"cpu": Counts.by_cpu, "socket": Counts.by_package}
_MAX_INTERVAL = 10**12


def _separator(text: str) -> str:
    text = "\t" if text == "\\t" else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"the separator is one character such as ',' or ';', not {text!r}")
    return text


def _parser() -> Parser:
    parser = Parser("perfev stat", "Count events.", "%(prog)s [options] [--] [command ...]")
    add_counting_options(parser)
    add = parser.add_argument
    add("-I", "--interval-print", type=positive, metavar="MS", help="show the counts of every MS milliseconds")
    add("-o", "--output", metavar="FILE", help="write there, or with '-' to standard output, not to standard error")
    add("--append", action="store_true", help="add to the file of -o")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-j", "--json", "--json-output", action="store_true", help="one JSON object for each count")
    add("-x", "--field-separator", type=_separator, metavar="SEP", help="CSV, with perf's columns")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-A", "--no-aggr", dest="split", action="store_const", const="cpu", help="each CPU apart")
    add("--per-socket", dest="split", action="store_const", const="socket", help="each package apart")
    add_target_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    workload = Workload(options)
    cpu_wide = isinstance(workload.target, Cpus | Cgroup)
    if options.repeat > 1 and (options.interval_print or not workload.argv):
        raise UsageError("-r needs a command to repeat, and cannot go with -I.")
    if options.append and options.output is None:
        raise UsageError("--append needs a file to add to; name one with -o.")
    if options.split and not cpu_wide:
        raise UsageError("-A and --per-socket need -a, -C or -G.")
    choice = events_to_count(options.event, detailed=options.detailed, cpu_wide=isinstance(workload.target, Cpus))
    with workload, contextlib.ExitStack() as resources:
        # The events first, so that a refusal leaves the file alone; then the file, so that no run is wasted.
        counters = resources.enter_context(contextlib.closing(Counters(*choice.groups, target=workload.target)))
        file = sys.stdout if options.output == "-" else sys.stderr
        if options.output not in (None, "-"):
            mode = "a" if options.append else "w"
            file = resources.enter_context(open(options.output, mode, encoding="utf-8", errors="backslashreplace"))
        printer = _Printer(options, choice, workload.title, file)
        if options.interval_print:
            return _count_intervals(counters, workload, min(options.interval_print, _MAX_INTERVAL) / 1e3, printer)
        return _count_runs(counters, workload, options.repeat, printer)


def _count_runs(counters: Counters, workload: Workload, repeats: int, printer: "_Printer") -> int:
    runs: list[tuple[Counts, float]] = []
    statuses: list[int] = []
    while len(runs) < repeats and not workload.interruption:
        counters = Counters(*printer.choice.groups, target=workload.target) if runs else counters
        with workload.running(counters):
            workload.wait()
            counters.stop()
            seconds = workload.seconds
        runs.append((counters.read(), seconds))
        statuses.append(workload.status)
    status = next(filter(None, statuses), 0)
    notes = []
    if workload.interruption and len(runs) > 1:
        del runs[-1], statuses[-1]
        status = status or 128 + workload.interruption
        notes.append(f"{signal.Signals(workload.interruption).name} cut run {len(runs) + 1} short, so it is left out")
    if repeats > 1 and any(statuses):
        notes.append(f"the command failed in {sum(map(bool, statuses))} of {len(runs)} runs")
    printer.show(runs, notes=notes)
    return status


def _count_intervals(counters: Counters, workload: Workload, seconds: float, printer: "_Printer") -> int:
    """Unlike Counters.intervals(), this also ends with a signal or with a command that is not the target."""
    previous, last_end, is_over = counters.read(), 0.0, False
    with workload.running(counters):
        while not is_over:
            is_over = workload.wait(seconds - workload.seconds % seconds)
            current, end = counters.read(), workload.seconds
            printer.show([(current - previous, end - last_end)], end=end)
            previous, last_end = current, end
    return workload.status


class _Printer:
    def __init__(self, options: argparse.Namespace, choice: Choice, title: str, file: IO[str]) -> None:
        self.choice = choice
        self._options, self._title, self._file = options, title, file
        self._is_first = True
        self._name_width = max(len(printable(event.name)) for group in choice.groups for event in group.events)

    def show(self, runs: Sequence[tuple[Counts, float]], end: float | None = None, notes: Sequence[str] = ()) -> None:
        options = self._options
        if options.json or options.field_separator:
            for note in notes:
                say(f"perfev: warning: {note}")
        for place, own_runs in self._split(runs):
            title = f"Counts for {self._title}" + "".join(f", {kind} {number}" for kind, number in place.items())
            stat = Stat(title, self.choice, own_runs, notes)
            if options.json:
                self._json(stat, place if end is None else {"interval": round(end, 9), **place})
            elif options.field_separator:
                self._csv(stat, [f"{end:.9f}"] if end is not None else [], place)
            elif end is None:
                print(f"\n{stat._table(len(stat)).text()}", file=self._file)
            else:
                self._interval(stat, end, place)
            self._is_first = False
        self._file.flush()

    def _split(self, runs: Sequence[tuple[Counts, float]]) -> list[tuple[dict[str, int], list[Run]]]:
        kind = self._options.split
        if not kind:
            return [({}, [Run(*run) for run in runs])]
        parts = [(_SPLITS[kind](counts), seconds) for counts, seconds in runs]
        return [({kind: key}, [Run(split[key], seconds) for split, seconds in parts]) for key in parts[0][0]]

    def _interval(self, stat: Stat, end: float, place: dict[str, int]) -> None:
        """Columns of a fixed width, since later values are not known yet."""
        lines = [f"# {note}" for note in self.choice.notes()] if self._is_first else []
        rows = [["time", " " * 8 * len(place), "value", "", "event", "", "", ""]] if self._is_first else []
        rows += [[f"{end:.3f}", f"{_label(place):>8}" * len(place), *mean.cells()] for mean in stat.values()]
        for time, label, value, unit, name, _, derived, notes in rows:
            name = printable(name).ljust(self._name_width)
            lines.append(f"{time:>10}{label} {value:>18} {unit:<3} {name}  {derived:<16}  {notes}".rstrip())
        print(*lines, sep="\n", file=self._file)

    def _json(self, stat: Stat, context: dict[str, int] | dict[str, float]) -> None:
        objects = [
            {**context, **_fields(mean), "runs": len(stat.runs), "elapsed": stat.seconds} for mean in stat.values()
        ]
        if self._is_first:
            objects += [{"event": name, "counter-value": None, "notes": [why]} for name, why in stat.lacking.items()]
        print(*map(json.dumps, objects), sep="\n", file=self._file)

    def _csv(self, stat: Stat, time: list[str], place: dict[str, int]) -> None:
        writer = csv.writer(self._file, delimiter=self._options.field_separator, lineterminator="\n")
        start, is_repeated = time + [_label(place)] * len(place), self._options.repeat > 1
        for mean in stat.values():
            value = "<not counted>" if mean.value is None else f"{mean.value:.6f}".rstrip("0").rstrip(".")
            value = str(mean.value) if isinstance(mean.value, int) else value
            spread = ["" if mean.spread is None else f"{mean.spread:.2f}%"] * is_repeated
            derived = [f"{mean.derived.value:.3f}", mean.derived.unit] if mean.derived else ["", ""]
            times = mean.running, f"{100 * mean.coverage:.2f}"
            writer.writerow([*start, value, mean.unit, mean.name, *spread, *times, *derived, "; ".join(mean.notes)])
        for name, why in stat.lacking.items() if self._is_first else ():
            writer.writerow([*start, "<not supported>", "", name, *[""] * is_repeated, 0, "0.00", "", "", why])


def _label(place: dict[str, int]) -> str:
    return "".join(f"{'CPU' if kind == 'cpu' else 'S'}{number}" for kind, number in place.items())


def _fields(mean: Mean) -> dict[str, object]:
    """Under the keys of ``perf stat --json``, as far as it has them."""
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
        fields |= {"metric-value": mean.derived.value, "metric-unit": mean.derived.unit}
    return fields
