"""``perfev diff``."""

import argparse
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis import Symbolized
from perfev.analysis.totals import needs_native_lines
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.output import format_named_by, is_standard_output, output_path
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_reading_options
from perfev.frontends.cli.report import check_keys, percentage, sort_keys, with_memory_levels
from perfev.frontends.parsing import Collect, Parser, UsageError
from perfev.frontends.stack_quality import StackQuality
from perfev.profiling.comparison import compare
from perfev.profiling.intervals import DRIFT
from perfev.records.recording import Recording
from perfev.tables.printing import UNCUT

_DEFAULTS = ["perf.data.old", "perf.data"]


class _Profile(NamedTuple):
    recording: Recording
    samples: Symbolized


def _parser() -> Parser:
    parser = Parser("perfev diff", "Show how two perf.data files differ.", "%(prog)s [options] [OLD NEW]")
    add = parser.add_argument
    add("files", nargs="*", metavar="OLD NEW", help=f"{' and '.join(_DEFAULTS)} by default")
    keys = "as for report; symbol by default"
    add("-s", "--sort", action=Collect, type=sort_keys, default="symbol", metavar="KEYS", help=keys)
    add("-e", "--event", metavar="NAME", help="only the samples of this event")
    add("--children", action="store_true", help="count a sample for each of its callers too")
    add("--lines", action="store_true", help="add a frame for each inlined call")
    add("--normalize", action="store_true", help="scale the old file to the total of the new one")
    drift = f"by how much the machine's speed may have changed; {100 * DRIFT:g} by default"
    add("--drift", type=percentage, default=100 * DRIFT, metavar="PERCENT", help=drift)
    limit = "leave out the rows that are below that share in both files"
    add("--percent-limit", type=percentage, default=0, metavar="PERCENT", help=limit)
    add("-o", "--output", metavar="FILE.html", help="also write a differential flame graph")
    add_reading_options(parser.add_argument_group("input"))
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments, intermixed=True)
    files = options.files or _DEFAULTS
    _check(options, files)
    with Progress() as progress:
        old, new = (_read(path, options, progress) for path in files)
        progress.text = "comparing"
        changes = compare(
            old,
            new,
            options.sort,
            event=options.event,
            inclusive=options.children,
            normalize=options.normalize,
            drift=options.drift / 100,
        )
    for path, profile in zip(files, (old, new), strict=True):
        stacks = StackQuality()
        stacks.add(profile.samples)
        for note in stacks.notes():
            say(f"perfev: warning: {path}: {note}")
    title = f"{files[0]} to {files[1]}"
    if options.output is not None:
        with output_path(options.output, is_text=True) as path:
            changes.write(path, title=title)
        if is_standard_output(options.output):
            return 0

    shown = changes[np.maximum(changes["old_share"], changes["new_share"]) >= options.percent_limit / 100]
    cut = [f"... {len(changes):,} rows in all"] if len(shown) < len(changes) else []
    table = shown._all_rows()._replace(max_cell=UNCUT).text()
    print(printable(title), "", table, *map(printable, cut + changes.notes), sep="\n")
    return 0


def _check(options: argparse.Namespace, files: list[str]) -> None:
    if len(files) != 2:
        raise UsageError(f"name two files, the old and the new; or none, for {' and '.join(_DEFAULTS)}.")
    if files == ["-", "-"]:
        raise UsageError("only one of the files can be standard input.")
    if not options.sort:
        raise UsageError("--sort needs a key such as symbol or dso.")
    output = options.output
    if output is None or is_standard_output(output):
        return
    if format_named_by(output) != "flamegraph":
        raise UsageError(f"-o writes a flame graph, so its name ends in .html, unlike {output!r}.")
    if os.path.exists(output) and any(os.path.exists(path) and os.path.samefile(output, path) for path in files):
        raise UsageError(f"{output!r} is one of the inputs.")


def _read(path: str, options: argparse.Namespace, progress: Progress) -> _Profile:
    source = Input(argparse.Namespace(**vars(options), file=path, input=None), lines=options.lines)
    recording = source.whole(progress)
    check_keys(recording.samples, options.sort)
    if needs_native_lines(recording, options.sort):
        source.add_lines()
    progress.text = f"naming the samples of {source.name}"
    return _Profile(recording, with_memory_levels(source.symbolizer(recording), options.sort))
