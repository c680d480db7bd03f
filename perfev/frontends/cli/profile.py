"""``perfev profile``."""

import contextlib
from collections.abc import Sequence

from perfev._util.text import printable
from perfev.analysis import Symbolizer
from perfev.errors import Error
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.target_options import add_target_options
from perfev.frontends.cli.workload import Workload
from perfev.frontends.hotspots import Hotspots
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.profiling import add_profile_options, open_profile
from perfev.perfdata.read import stream
from perfev.profiling.formats import PERF, format_named_by, listed
from perfev.profiling.profile import Profile


def _parser() -> Parser:
    purpose = "Show the Python lines and native functions in which a program spends its time, and write a flame graph."
    parser = Parser("perfev profile", purpose, "%(prog)s [options] (-p PID | [--] command ...)")
    add_profile_options(parser)
    add = parser.add_argument
    add("-o", "--output", default="profile.html", metavar="FILE", help=f"profile.html by default; or {listed()}")
    add("-q", "--quiet", action="store_true", help="no table; warnings stay")
    add_target_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments)
    kind = format_named_by(options.output)
    if kind is None:
        raise UsageError(f"the name {options.output!r} does not tell the format; there are {listed()}.")
    workload = Workload(options)
    with contextlib.ExitStack() as at_the_end, workload:
        profile = open_profile(options, workload.target, options.output)
        at_the_end.callback(profile.close)  # after the workload, so that Ctrl-C can end a long export
        with workload.running(profile._sampler):
            workload.wait_for_delay()
            if not workload.has_measured:
                raise Error("the run ended within the delay of -D, so nothing was recorded and no file is written")
            if not (workload.argv or options.quiet):
                say(f"perfev: profiling {workload.title} until it ends or Ctrl-C")
            workload.wait()

    hotspots = _hotspots(profile, options.limit, options.output if kind == PERF else None)
    if options.quiet:
        for note in hotspots.tally.notes():
            say(f"perfev: warning: {note}")
    else:
        print(f"{printable(profile.method)}\n\n{hotspots}", flush=True)
        say(f"perfev: wrote {options.output}")
    return workload.status


def _hotspots(profile: Profile, limit: int, recorded_path: str | None) -> Hotspots:
    """A recording that was not needed whole for an export is read a batch at a time."""
    hotspots = Hotspots(limit=limit, prefers_python=True, source_of=profile._source_texts())
    if recorded_path is None:
        hotspots.add(profile.recording, profile.samples)
    else:
        symbolizer = Symbolizer()
        for batch in stream(recorded_path):
            hotspots.add(batch, symbolizer(batch))
    return hotspots
