"""The input of ``report``, ``annotate`` and ``convert``."""

import argparse
import functools
import os
import stat
import sys
from collections.abc import Iterator

from perfev.analysis import Symbolizer
from perfev.errors import Error
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.progress import Progress
from perfev.frontends.parsing import Parser, UsageError
from perfev.frontends.values import positive
from perfev.perfdata.read import load, stream
from perfev.perfdata.source import DEFAULT_MAX_RATIO
from perfev.records.recording import Recording

_DEFAULT = "perf.data"
# Each batch has a fixed cost for naming and totalling, so larger ones than stream()'s default are faster.
_BATCH_SIZE = 16 << 20


def add_input_options(parser: Parser) -> None:
    parser.add_argument("file", nargs="?", help="the same as -i")
    group = parser.add_argument_group("input")
    group.add_argument("-i", "--input", metavar="FILE", help=f"{_DEFAULT} by default; '-' is standard input")
    add_reading_options(group)


def add_reading_options(group: argparse._ArgumentGroup) -> None:
    """The options of :class:`Input` that say how a file is read, and not which."""
    add = group.add_argument
    add("--partial", action="store_true", help="read what there is of a file that is cut short")
    add(
        "--max-ratio",
        type=positive,
        default=DEFAULT_MAX_RATIO,
        metavar="N",
        help="let it decompress to N times its size",
    )
    add("--symfs", metavar="FOLDER", help="a folder that stands for the root of the recorded machine")
    add("--kallsyms", metavar="FILE", help="a copy of the recorded machine's /proc/kallsyms")
    add("--no-demangle", action="store_true", help="leave C++ and Rust names as they are")


def _default_path() -> str:
    """perf.data, or standard input if that is a pipe and there is no perf.data.

    perf always prefers the pipe, and so waits for ever in a script whose standard input happens to be one.
    """
    is_piped = sys.stdin is not None and stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode)
    if is_piped and not os.path.exists(_DEFAULT):
        return "-"
    if is_piped:
        say(f"perfev: reading {_DEFAULT}; to read the pipe, give -i -")
    return _DEFAULT


class Input:
    """The recording that the options name, and the Symbolizer that they ask for."""

    def __init__(self, options: argparse.Namespace, *, lines: bool = False) -> None:
        if options.file is not None and options.input is not None:
            raise UsageError(f"there are two inputs, {options.input!r} and {options.file!r}.")
        given = options.file if options.input is None else options.input
        self.path: str = _default_path() if given is None else given
        if self.path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("-i - reads a recording from a pipe or a file, not from the terminal.")
        self.name = "standard input" if self.path == "-" else self.path
        if options.symfs is not None and not os.path.isdir(options.symfs):
            raise Error(f"{options.symfs}: --symfs is not a folder")
        if options.kallsyms is not None and not os.path.isfile(options.kallsyms):
            raise Error(f"{options.kallsyms}: --kallsyms is not a file")
        self._new_symbolizer = functools.partial(
            Symbolizer, symfs=options.symfs, kallsyms=options.kallsyms, demangle=not options.no_demangle
        )
        self.symbolizer = self._new_symbolizer(lines=lines)
        self._source = sys.stdin.buffer if self.path == "-" else self.path
        self._keywords = {"partial": options.partial, "max_ratio": options.max_ratio}

    def add_lines(self) -> None:
        """Start again with a Symbolizer that finds the lines of native code."""
        self.symbolizer = self._new_symbolizer(lines=True)

    def whole(self, progress: Progress) -> Recording:
        progress.text = f"reading {self.name}"
        return load(self._source, **self._keywords)

    def batches(self, progress: Progress) -> Iterator[Recording]:
        progress.text = f"reading {self.name}"
        count = 0
        for batch in stream(self._source, batch_size=_BATCH_SIZE, **self._keywords):
            yield batch
            count += len(batch.samples)
            progress.text = f"{count:,} samples of {self.name}"
