"""``%perfstat``, ``%%perfrecord`` and ``%%perfprofile``."""

import argparse
import contextlib
import resource
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython import display as ipython_display
from IPython.core.magic import needs_local_scope, no_var_expand

from perfev.errors import Error
from perfev.frontends.counting import add_counting_options, events_to_count, open_counters
from perfev.frontends.event_choice import Choice
from perfev.frontends.ipython.call import Call, errors_as_one_line
from perfev.frontends.parsing import Parser
from perfev.frontends.profiling import add_profile_options, open_profile
from perfev.frontends.sampling import CallGraph, add_sampling_options, open_sampler
from perfev.frontends.stat_table import Run, Stat
from perfev.frontends.time_events import CpuTimes, resource_usage
from perfev.frontends.values import positive
from perfev.live.counting.counters import Counters

if TYPE_CHECKING:
    from perfev.profiling.profile import Profile
    from perfev.records.recording import Recording

_FLOOR_RUNS = 5
_display: Callable[[object], object] = ipython_display.display


def _variable_name(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a variable")
    return text


def _parser(name: str, usage: str, purpose: str, add_options: Callable[[Parser], None]) -> Parser:
    parser = Parser(name, purpose, usage.replace("%", "%%"), add_help=False)
    add_options(parser)
    add = parser.add_argument
    add("-t", "--thread", action="store_true", help="only this thread, not the process and children")
    add("-v", "--variable", type=_variable_name, metavar="NAME", help="keep the result in a variable")
    add("-q", "--quiet", action="store_true", help="show no table")
    return parser


_STAT = _parser(
    "%perfstat",
    "%perfstat [options] statement, or %%perfstat [options] above a cell",
    "Count events while some code runs.",
    add_counting_options,
)
_STAT.add_argument("-o", "--output", action="store_true", help="return the result")
_RECORD = _parser(
    "%%perfrecord",
    "%perfrecord [options] statement, or %%perfrecord [options] above a cell",
    "Sample some code, show where the samples fell, and return the Recording.",
    add_sampling_options,
)
_RECORD.add_argument("--limit", type=positive, default=15, metavar="N", help="show the top N symbols")
_RECORD.add_argument("--flame", action="store_true", help="show a flame graph too, in a notebook; it implies -g")
_PROFILE = _parser(
    "%%perfprofile",
    "%perfprofile [options] statement, or %%perfprofile [options] above a cell",
    "Show the Python lines in which some code spends its time, and in a notebook its flame graph.",
    add_profile_options,
)
_PROFILE.add_argument("-o", "--output", metavar="FILE", help="also write it, such as to profile.html")


def _count_once(counters: Counters, call: Call, work: Callable[[], None]) -> tuple[Run, CpuTimes]:
    whose = [resource.RUSAGE_THREAD] if call.options.thread else [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN]
    counters.reset()
    times_before = resource_usage(*whose)
    began = time.perf_counter()
    counters.start()
    work()
    counters.stop()
    seconds = time.perf_counter() - began
    cpu_times = resource_usage(*whose).since(times_before)
    return Run(counters.read(), seconds), cpu_times


def _measure_floor(counters: Counters, call: Call, choice: Choice) -> Stat:
    """What the magic counts of itself: the run of median length among a few of an empty statement."""
    measured = [_count_once(counters, call, call.run_nothing) for _ in range(_FLOOR_RUNS)]
    measured.sort(key=lambda each: each[0].seconds)
    run, cpu_times = measured[_FLOOR_RUNS // 2]
    return Stat("", choice, [run], cpu_times=[cpu_times])


def _perfstat(call: Call) -> Stat | None:
    options = call.options
    with errors_as_one_line(_STAT):
        choice = events_to_count(options, call.target)
        counters = open_counters(choice, call.target)
    runs: list[Run] = []
    cpu_times: list[CpuTimes] = []
    try:
        with contextlib.closing(counters):
            floor = _measure_floor(counters, call, choice)
            for _ in range(options.repeat):
                run, used = _count_once(counters, call, call.run)
                cpu_times.append(used)
                runs.append(run)
    finally:
        # The finished runs are worth showing even if a later one fails or is interrupted.
        if runs:
            notes = []
            if len(runs) < options.repeat:
                notes.append(f"run {len(runs) + 1} did not finish, so it is left out")
            stat = Stat(f"Counts for {call.title}", choice, runs, notes, cpu_times=cpu_times[: len(runs)], floor=floor)
            call.keep(stat)
            if not options.quiet:
                _display(stat)
    return stat if options.output else None


def _perfrecord(call: Call) -> "Recording":
    options = call.options
    if options.flame and options.call_graph is None:
        options.call_graph = CallGraph("fp")
    with errors_as_one_line(_RECORD):
        sampler, notes = open_sampler(options, target=call.target)
    try:
        with sampler:
            call.run()
    finally:
        # What was sampled before an error or an interrupt is kept and shown.
        recording = sampler.recording
        call.keep(recording)
        if not options.quiet:
            _show_recording(recording, options, notes)
    return recording


def _show_recording(recording: "Recording", options: argparse.Namespace, notes: list[str]) -> None:
    # These import NumPy, which %perfstat does without.
    from perfev.analysis import symbolize
    from perfev.analysis.python_frames import from_the_cell_down
    from perfev.frontends.hotspots import Hotspots
    from perfev.frontends.ipython.flame_graph import FlameGraph

    symbolized = symbolize(recording)
    hotspots = Hotspots(limit=options.limit, notes=notes, prefers_python=True)
    hotspots.add(recording, symbolized)
    _display(hotspots)
    if options.flame:
        _display(FlameGraph(from_the_cell_down(symbolized)))


def _perfprofile(call: Call) -> None:
    with errors_as_one_line(_PROFILE):
        try:
            profile = open_profile(call.options, call.target, call.options.output)
        except OSError as error:
            if error.filename is None:
                raise
            raise Error(f"{error.filename}: {error.strerror}") from None
    try:
        with profile:
            call.run()
    finally:
        call.keep(profile)
        if not call.options.quiet:
            _show_profile(profile, call.options.limit)


def _show_profile(profile: "Profile", limit: int) -> None:
    from perfev.frontends.hotspots import Hotspots
    from perfev.frontends.ipython.flame_graph import FlameGraph

    hotspots = Hotspots(limit=limit, notes=[profile.method], prefers_python=True, source_of=profile._source_texts())
    hotspots.add(profile.recording, profile.samples)
    _display(hotspots)
    _display(FlameGraph(profile.samples, profile.method))


def add_magics(shell: Any) -> None:
    """Register the magics with an IPython shell, each for a line and for a cell."""

    def add(name: str, parser: Parser, work: Callable[[Call], object]) -> None:
        def magic(line: str = "", cell: str | None = None, local_ns: dict[str, Any] | None = None) -> object:
            return work(Call(shell, parser, line, cell, local_ns))

        magic.__doc__ = parser.format_help()
        # Without no_var_expand, IPython would take the group {a,b} for an expression to fill in.
        shell.register_magic_function(no_var_expand(needs_local_scope(magic)), "line_cell", name)

    add("perfstat", _STAT, _perfstat)
    add("perfrecord", _RECORD, _perfrecord)
    add("perfprofile", _PROFILE, _perfprofile)
