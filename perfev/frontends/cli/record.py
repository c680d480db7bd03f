"""``perfev record``."""

import argparse
import contextlib
import mmap
import os
import shutil
import sys
from collections.abc import Sequence

from perfev._util.text import counted, size_text
from perfev.errors import Error
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.output import format_named_by, is_standard_output, output_path
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.target_options import add_target_options
from perfev.frontends.cli.workload import Workload
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.sampling import add_sampling_options, open_sampler
from perfev.frontends.tally import Tally
from perfev.frontends.values import byte_size
from perfev.perfdata.read import stream
from perfev.profiling.formats import ENDINGS_OF_OTHER_FILES


def _ring_sizes(text: str) -> dict[str, int]:
    """perf's PAGES[,AUX_PAGES] as the Sampler's keywords. Each is a number of pages, a size with a unit, or empty."""
    sizes = {}
    for keyword, part in zip(("ring_size", "aux_size"), text.split(",", 1), strict=False):
        if not part:
            continue
        size = byte_size(part, bare_unit=mmap.PAGESIZE)
        if not size:
            raise argparse.ArgumentTypeError(f"{part!r} is neither a number of pages nor a size such as 16M")
        sizes[keyword] = size
    return sizes


def record_parser(name: str = "perfev record", purpose: str = "Sample events into a perf.data file.") -> Parser:
    parser = Parser(name, purpose, "%(prog)s [options] [--] [command ...]")
    add_sampling_options(parser)
    add = parser.add_argument
    add("-m", "--mmap-pages", type=_ring_sizes, default={}, metavar="SIZE", help="each ring, in pages or such as 16M")
    add("-o", "--output", default="perf.data", metavar="FILE", help="perf.data by default; '-' is standard output")
    add("-q", "--quiet", action="store_true", help="no summary; warnings stay")
    add_target_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    return record(record_parser().parse(arguments))


def record(options: argparse.Namespace) -> int:
    _check_output_name(options.output)
    # If the recording goes to standard output, what the command prints must not be mixed into it.
    workload = Workload(options, stdout=sys.stderr.fileno() if is_standard_output(options.output) else None)
    with output_path(options.output) as path:
        _record(options, workload, path)
        _summarize(options, path)
    return workload.status


def _check_output_name(output: str) -> None:
    """A recording is always perf.data, so a name that promises another format is a mistake."""
    if format_named_by(output) not in (None, "perf"):
        raise UsageError(
            f"it writes only the perf.data format, which {output!r} does not stand for. "
            f"Record to perf.data, and then run `perfev convert -o {output}`."
        )
    if output.lower().endswith(ENDINGS_OF_OTHER_FILES):
        say(f"perfev: warning: despite its name, {output} will be an uncompressed perf.data file")


def _record(options: argparse.Namespace, workload: Workload, path: str) -> None:
    is_replacing = os.path.isfile(path)
    with workload:
        sampler, notes = open_sampler(options, target=workload.target, output=path, **options.mmap_pages)
        with workload.running(sampler):
            workload.wait_for_delay()
            if not workload.has_measured:
                raise Error("the run ended within the delay of -D, so nothing was recorded and no file is written")
            if is_replacing:
                _keep_as_old(path)
            if not options.quiet:
                for note in notes:
                    say(f"perfev: {note}")
            workload.wait()


def _summarize(options: argparse.Namespace, path: str) -> None:
    """Read the file back, and say what it holds and what it lacks."""
    tally = Tally()
    with Progress() as progress:
        for batch in stream(path, fields=()):
            tally.add(batch)
            progress.text = f"checking the recording: {tally.samples:,} samples"
    if not options.quiet:
        place = "standard output" if is_standard_output(options.output) else options.output
        say(f"perfev: wrote {counted(tally.samples, 'sample')} ({size_text(os.path.getsize(path))}) to {place}")
    for note in tally.notes():
        say(f"perfev: warning: {note}")
    if tally.lost:
        say("perfev: a larger ring (-m) or a lower rate (-c, -F) loses less")


def _keep_as_old(path: str) -> None:
    """Keep the earlier recording as PATH.old, as perf does. It has its own name too until the new one is whole."""
    old = f"{path}.old"
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(old)
        try:
            os.link(os.path.realpath(path), old)
        except OSError:  # FAT and some network file systems have no hard links
            shutil.copy2(path, old)
    except OSError as error:
        say(f"perfev: warning: cannot keep the earlier recording as {old}: {error.strerror}")
