"""``perfev annotate``."""

import argparse
import os
from collections.abc import Sequence

from perfev.analysis import annotate
from perfev.analysis.annotation.shares import needs_lines
from perfev.errors import EventError
from perfev.frontends.cli.messages import describe, say
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.tally import Tally


def _parser() -> Parser:
    purpose = "Show the source of a function, with each line's share of its samples."
    parser = Parser("perfev annotate", purpose, "%(prog)s [options] FUNCTION [file]")
    add = parser.add_argument
    add("function", nargs="?", help="namespaces, classes and template arguments may be left out")
    add("-s", "--symbol", metavar="FUNCTION", help="another way to name the function")
    add("-d", "--dso", "--dsos", metavar="NAME", help="only the function in this program or library")
    add("-e", "--event", metavar="NAME", help="only the samples of this event")
    add("--children", action="store_true", help="also count the samples in all that a line calls")
    add("--source-dir", action="append", default=[], metavar="FOLDER", help="look for the source here; may be repeated")
    add("--context", type=int, default=5, metavar="N", help="show N lines around each that has samples; 5 by default")
    add("--stdio", "-l", "--print-line", action="store_true", help="accepted for perf's users; changes nothing")
    add_input_options(parser)
    return parser


def _function(options: argparse.Namespace) -> str:
    """With --symbol, the one word that is not an option is the file."""
    if options.symbol is None and options.function is None:
        raise UsageError("name a function; `perfev report` lists them.")
    if options.symbol is None:
        return str(options.function)
    if options.file is not None:
        raise UsageError(f"there are two functions, {options.symbol!r} and {options.function!r}.")
    options.file = options.function
    return str(options.symbol)


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments, intermixed=True)
    function = _function(options)
    for folder in options.source_dir:
        if not os.path.isdir(folder):
            raise UsageError(f"--source-dir {folder!r} is not a folder.")
    source = Input(options)
    tally = Tally()
    with Progress() as progress:
        recording = source.whole(progress)
        tally.add(recording)
        if options.children and "callchain" not in recording.samples:
            raise EventError("--children needs call stacks; record with -g")
        progress.text = f"naming {tally.samples:,} samples"
        if needs_lines(recording, function, source.symbolizer):
            source.add_lines()
        listing = annotate(
            source.symbolizer(recording),
            function,
            event=options.event,
            inclusive=options.children,
            dso=options.dso,
            source_dirs=options.source_dir,
            context=options.context,
        )
    listing.notes = [describe(Warning(note)) for note in listing.notes]
    print(listing)
    for note in tally.notes():
        say(f"perfev: warning: {note}")
    return 0
