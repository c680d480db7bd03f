"""``perfev record``."""

import argparse
import contextlib
import os
import re
import shutil
import sys
from collections.abc import Sequence

from perfev._util.text import size_text
from perfev.frontends.cli.terminal import Progress, output_path, say
from perfev.frontends.cli.workload import Workload, add_target_options
from perfev.frontends.options import Parser
from perfev.frontends.record import Tally, add_sampling_options, open_sampler
from perfev.kernel.ring import PAGE_SIZE
from perfev.perfdata.read import stream

_SIZE = re.compile(r"\s*(\d{1,15})\s*(?:([KMG])(?:i?B)?|(B))?\s*", re.IGNORECASE)


def _ring_sizes(text: str) -> dict[str, int]:
    """perf's PAGES[,AUX_PAGES], each a number of pages or a size with a unit."""
    sizes = {}
    for keyword, part in zip(("ring_size", "aux_size"), text.split(",", 1), strict=False):
        found = _SIZE.fullmatch(part)
        if part and not (found and int(found[1])):
            raise argparse.ArgumentTypeError(f"{part!r} is neither a number of pages nor a size such as 16M")
        if found:
            unit = found[2] or found[3]
            sizes[keyword] = int(found[1]) * (1024 ** "BKMG".index(unit.upper()) if unit else PAGE_SIZE)
    return sizes


def _parser() -> Parser:
    parser = Parser("perfev record", "Sample events into a perf.data file.", "%(prog)s [options] [--] [command ...]")
    add_sampling_options(parser)
    add = parser.add_argument
    add("-m", "--mmap-pages", type=_ring_sizes, default={}, metavar="SIZE", help="each ring, in pages or such as 16M")
    add("-o", "--output", default="perf.data", metavar="FILE", help="perf.data by default; '-' is standard output")
    add("-q", "--quiet", action="store_true", help="no summary; warnings stay")
    add_target_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    with output_path(options.output) as path:
        return _record(options, Workload(options, None if path == options.output else sys.stderr.fileno()), path)


def _record(options: argparse.Namespace, workload: Workload, path: str) -> int:
    is_replacing = os.path.isfile(path)
    with workload:
        sampler, notes = open_sampler(options, target=workload.target, output=path, **options.mmap_pages)
        with workload.running(sampler):
            if is_replacing:
                _keep_as_old(path)
            for note in () if options.quiet else notes:
                say(f"perfev: {note}")
            workload.wait()
    tally = Tally()
    with Progress("") as progress:
        for batch in stream(path, fields=()):
            tally.add(batch)
            progress.text = f"checking the recording: {tally.samples:,} samples"
    if not options.quiet:
        place = path if path == options.output else "standard output"
        say(f"perfev: wrote {tally.samples:,} samples ({size_text(os.path.getsize(path))}) to {place}")
    for note in tally.notes():
        say(f"perfev: warning: {note}")
    if tally.lost:
        say("perfev: a larger ring (-m) or a lower rate (-c, -F) loses less")
    return workload.status


def _keep_as_old(path: str) -> None:
    """As perf does. The file keeps its own name too, until the new recording is complete."""
    old = f"{path}.old"
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(old)
        try:
            os.link(os.path.realpath(path), old)
        except OSError:  # not every file system has links
            shutil.copy2(path, old)
    except OSError as error:
        say(f"perfev: warning: cannot keep the earlier recording as {old}: {error.strerror}")
