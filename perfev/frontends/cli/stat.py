"""``perfev stat``."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Sequence
from typing import IO

from perfev.frontends.cli.messages import say
from perfev.frontends.cli.stat_output import Measured, Printer
from perfev.frontends.cli.target_options import add_target_options
from perfev.frontends.cli.workload import Workload
from perfev.frontends.counting import add_counting_options, events_to_count, open_counters
from perfev.frontends.event_choice import Choice
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.time_events import DURATION, CpuTimes
from perfev.frontends.values import positive_duration
from perfev.live.counting.counters import Counters
from perfev.targets import Cgroup, Cpus


def _separator(text: str) -> str:
    if text == "\\t":
        return "\t"
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"the separator is one character such as ',' or ';', not {text!r}")
    return text


def _parser() -> Parser:
    parser = Parser("perfev stat", "Count events.", "%(prog)s [options] [--] [command ...]")
    add_counting_options(parser)
    add = parser.add_argument
    add("-I", "--interval-print", type=positive_duration, metavar="MS", help="show the counts of each such interval")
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
    options = _parser().parse(arguments)
    workload = Workload(options)
    if options.repeat > 1 and (options.interval_print or not workload.argv):
        raise UsageError("-r needs a command to repeat, and cannot go with -I.")
    if options.append and options.output is None:
        raise UsageError("--append needs a file to add to; name one with -o.")
    if options.split and not isinstance(workload.target, Cpus | Cgroup):
        raise UsageError("-A and --per-socket need -a, -C or -G.")
    choice = events_to_count(options, workload.target)
    stopwatch = _CpuStopwatch(options, choice)

    with workload, contextlib.ExitStack() as resources:
        # The events are opened first, so that a refusal leaves the file alone. The file is opened before the command
        # starts, so that a bad path wastes no run.
        counters = resources.enter_context(contextlib.closing(open_counters(choice, workload.target)))
        printer = Printer(options, choice, workload.title, resources.enter_context(_open_output(options)))
        if options.interval_print:
            return _count_intervals(counters, workload, options.interval_print, stopwatch, printer)
        return _count_runs(counters, workload, options.repeat, stopwatch, printer)


def _open_output(options: argparse.Namespace) -> contextlib.AbstractContextManager[IO[str]]:
    if options.output is None:
        return contextlib.nullcontext(sys.stderr)
    if options.output == "-":
        return contextlib.nullcontext(sys.stdout)
    if options.output.lower().endswith((".json", ".csv")) and not (options.json or options.field_separator):
        say(
            f"perfev: warning: despite its name, {options.output} will be a table; --json gives JSON, and -x, gives CSV"
        )
    return open(options.output, "a" if options.append else "w", encoding="utf-8", errors="backslashreplace")


class _CpuStopwatch:
    """The target's user and system time between one call of :meth:`lap` and the next, if an event needs them."""

    def __init__(self, options: argparse.Namespace, choice: Choice) -> None:
        self._read: Callable[[], CpuTimes | None] = lambda: None
        self._latest: CpuTimes | None = None
        if any(event.kind != DURATION for event in choice.time_events):
            from perfev.frontends.cli.cpu_times import reader_for

            self._read = reader_for(options)

    def lap(self) -> CpuTimes | None:
        earlier, self._latest = self._latest, self._read()
        if earlier is None or self._latest is None:
            return None
        return self._latest.since(earlier)


def _count_runs(
    counters: Counters, workload: Workload, repeats: int, stopwatch: _CpuStopwatch, printer: Printer
) -> int:
    runs: list[Measured] = []
    statuses: list[int] = []
    while True:
        stopwatch.lap()
        with workload.running(counters):
            workload.wait()
        # The kernel adds a command's CPU times to ours only when it has been reaped, which it now has.
        runs.append(Measured(counters.read(), workload.seconds, stopwatch.lap()))
        statuses.append(workload.status)
        if len(runs) == repeats or workload.interruption:
            break
        counters = open_counters(printer.choice, workload.target)

    status = next(filter(None, statuses), 0)
    notes = workload.notes()
    if workload.interruption and len(runs) > 1:
        notes.append(f"{signal.Signals(workload.interruption).name} cut run {len(runs)} short, so it is left out")
        del runs[-1], statuses[-1]
        status = status or 128 + workload.interruption
    failures = len(statuses) - statuses.count(0)
    if repeats > 1 and failures:
        notes.append(f"the command failed in {failures} of {len(runs)} runs")
    printer.show(runs, notes=notes)
    return status


def _count_intervals(
    counters: Counters, workload: Workload, seconds: float, stopwatch: _CpuStopwatch, printer: Printer
) -> int:
    """Unlike Counters.intervals(), this also ends with a signal, or with a command that is not the target."""
    previous = counters.read()
    previous_end = 0.0
    is_over = False
    stopwatch.lap()
    with workload.running(counters):
        while not is_over:
            # Only measured time makes up an interval, so a delay gives no rows of false zeros.
            due = (workload.seconds // seconds + 1) * seconds
            while not is_over and workload.seconds < due:
                is_over = workload.wait(due - workload.seconds)
            current, end = counters.read(), workload.seconds
            printer.show([Measured(current - previous, end - previous_end, stopwatch.lap())], end=end)
            previous, previous_end = current, end
    for note in workload.notes():
        say(f"perfev: warning: {note}")
    return workload.status
