"""``perfev convert``."""

import argparse
import os
from collections.abc import Iterator, Sequence

from perfev import analysis
from perfev.analysis.members import rows_of_event, samples_of_event
from perfev.frontends.cli.feedback import FEEDBACK_FORMATS, check_feedback_options, write_feedback
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.output import FORMATS, format_named_by, output_path
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.line_quality import LineQuality
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.stack_quality import StackQuality
from perfev.frontends.tally import Tally
from perfev.perfdata.save import save
from perfev.profiling.formats import export, listed
from perfev.records.samples import Samples

_KNOWN = listed(FORMATS)


def _parser() -> Parser:
    parser = Parser(
        "perfev convert", "Write a perf.data file in another format.", "%(prog)s [options] [file] -o OUTPUT"
    )
    add = parser.add_argument
    add("-o", "--output", help="the file to write; '-' is standard output")
    add("--to", "--format", type=str.lower, choices=FORMATS, metavar="FORMAT", help=f"by default by ending: {_KNOWN}")
    add("-e", "--event", metavar="NAME", help="only the samples of this event")
    add("--lines", action="store_true", help="add source files and lines, and a frame for each inlined call")
    add("--no-symbols", action="store_true", help="for Parquet: only the recorded columns, which is faster")
    add("--binary", metavar="FILE", help="for autofdo, llvm and bolt: the program or library that the profile is of")
    add_input_options(parser)
    add("second_file", nargs="?", help=argparse.SUPPRESS)  # as in "perfev convert perf.data out.html"
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments, intermixed=True)
    outputs = [name for name in (options.output, options.second_file) if name is not None]
    if len(outputs) != 1:
        raise UsageError("name one file to write, with -o.")
    output = outputs[0]
    kind = options.to or format_named_by(output)
    if kind is None:
        raise UsageError(f"the name {output!r} does not tell the format; give --to and one of {_KNOWN}.")
    if options.lines and (kind == "perf" or options.no_symbols):
        raise UsageError("--lines needs an output that holds names, which perf.data and --no-symbols do not.")
    check_feedback_options(kind, options)
    source = Input(options, lines=options.lines)
    if os.path.exists(output) and os.path.exists(source.path) and os.path.samefile(output, source.path):
        raise UsageError(f"{output!r} is the input itself.")

    tally, stacks, lines = Tally(), StackQuality(), LineQuality()
    with output_path(output, is_text=FORMATS[kind].is_text) as path, Progress() as progress:
        if kind == "parquet":
            analysis.write_parquet(_parquet_batches(source, options, tally, stacks, lines, progress), path)
        elif kind in FEEDBACK_FORMATS:
            write_feedback(kind, source, options, path, tally, progress)
        elif kind == "perf":
            recording = source.whole(progress)
            tally.add(recording)
            progress.text = f"writing {output}"
            save(recording.select(rows_of_event(recording.samples, options.event)), path)
        else:
            recording = source.whole(progress)
            tally.add(recording)
            progress.text = f"naming {tally.samples:,} samples"
            symbolized = source.symbolizer(recording)
            chosen = symbolized[rows_of_event(symbolized, options.event)]
            stacks.add(chosen)
            lines.add(chosen)
            progress.text = f"writing {output}"
            export(kind, symbolized, path, event=options.event)

    notes = tally.notes() + stacks.notes() + lines.notes()
    if not tally.samples:
        notes.append("the recording has no samples")
    for note in notes:
        say(f"perfev: warning: {note}")
    return 0


def _parquet_batches(
    source: Input,
    options: argparse.Namespace,
    tally: Tally,
    stacks: StackQuality,
    lines: LineQuality,
    progress: Progress,
) -> Iterator[Samples]:
    for batch in source.batches(progress):
        tally.add(batch)
        if "ip" in batch.samples and not options.no_symbols:
            symbolized = samples_of_event(source.symbolizer(batch), options.event)
            stacks.add(symbolized)
            lines.add(symbolized)
            yield symbolized
        else:
            yield batch.samples[rows_of_event(batch.samples, options.event)]
