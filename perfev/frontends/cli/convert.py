"""``perfev convert``."""

import argparse
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from perfev import analysis
from perfev.analysis.totals import rows_of_event
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.cli.terminal import Progress, output_path, say
from perfev.frontends.options import Parser, UsageError
from perfev.frontends.record import Tally
from perfev.perfdata.save import save
from perfev.records.samples import Samples


class _Format(NamedTuple):
    endings: tuple[str, ...]
    is_text: bool
    write_profile: Callable[..., None] | None = None


_FORMATS = {
    "flamegraph": _Format((".html", ".htm"), True, analysis.write_flamegraph),
    "folded": _Format((".folded", ".collapsed"), True, analysis.write_folded),
    "pprof": _Format((".pb.gz", ".pprof"), False, analysis.write_pprof),
    "speedscope": _Format((".json",), True, analysis.write_speedscope),
    "parquet": _Format((".parquet",), False),
    "perf": _Format((".data",), False),
}
_KNOWN = ", ".join(f"{name} ({each.endings[0]})" for name, each in _FORMATS.items())


def _parser() -> Parser:
    parser = Parser(
        "perfev convert", "Write a perf.data file in another format.", "%(prog)s [options] [file] -o OUTPUT"
    )
    add = parser.add_argument
    add("-o", "--output", help="the file to write; '-' is standard output")
    add("--to", "--format", type=str.lower, choices=_FORMATS, metavar="FORMAT", help=f"by default by ending: {_KNOWN}")
    add("-e", "--event", metavar="NAME", help="only the samples of this event")
    add("--no-symbols", action="store_true", help="for Parquet: only the recorded columns, which is faster")
    add_input_options(parser)
    add("second_file", nargs="?", help=argparse.SUPPRESS)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    if (options.output is None) == (options.second_file is None):
        raise UsageError("name one file to write, with -o.")
    output = options.second_file if options.output is None else options.output
    name = options.to or next((name for name in _FORMATS if output.lower().endswith(_FORMATS[name].endings)), None)
    if name is None:
        raise UsageError(f"the name {output!r} does not tell the format; give --to and one of {_KNOWN}.")
    source, tally = Input(options), Tally()
    if os.path.exists(output) and os.path.exists(source.path) and os.path.samefile(output, source.path):
        raise UsageError(f"{output!r} is the input itself.")
    with output_path(output, is_text=_FORMATS[name].is_text) as path, Progress("") as progress:
        if name == "parquet":
            analysis.write_parquet(_tables(source, options, tally, progress), path)
        else:
            tally.add(recording := source.whole(progress))
            if write_profile := _FORMATS[name].write_profile:
                progress.text = f"naming {tally.samples:,} samples"
                symbolized = source.symbolizer(recording)
                progress.text = f"writing {output}"
                write_profile(symbolized, path, event=options.event)
            else:
                progress.text = f"writing {output}"
                save(recording.select(rows_of_event(recording.samples, options.event)), path)
    for note in tally.notes() + ["the recording has no samples"] * (not tally.samples):
        say(f"perfev: warning: {note}")
    return 0


def _tables(source: Input, options: argparse.Namespace, tally: Tally, progress: Progress) -> Iterator[Samples]:
    for batch in source.batches(progress):
        tally.add(batch)
        samples = source.symbolizer(batch) if "ip" in batch.samples and not options.no_symbols else batch.samples
        yield samples[rows_of_event(samples, options.event)]
