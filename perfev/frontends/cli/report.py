"""``perfev report``."""

import argparse
import math
from collections.abc import Sequence

from perfev import mem
from perfev._util.text import did_you_mean, printable
from perfev.errors import EventError
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.cli.terminal import Progress
from perfev.frontends.options import Parser, UsageError
from perfev.frontends.top import Hotspots
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Ragged

_FROM_SYMBOLS = "comm", "dso", "symbol", "path", "offset"
_PERF_KEYS = {"sym": "symbol", "phys_daddr": "phys_addr", "daddr": "addr", "local_weight": "weight"}
_ALWAYS_SHOWN = "event", "overhead", "sample", "samples", "share", "period"


def _keys(text: str) -> list[str]:
    keys = [_PERF_KEYS.get(word, word) for word in text.lower().replace("-", "_").replace(",", " ").split()]
    return [key for key in dict.fromkeys(keys) if key not in _ALWAYS_SHOWN]


def _percent(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 0.5")
    return value


def _parser() -> Parser:
    parser = Parser("perfev report", "Show where the samples of a perf.data file fell.", "%(prog)s [options] [file]")
    add = parser.add_argument
    keys = "comm, dso, symbol, pid, tid, cpu, mem, or any other column; comm,dso,symbol by default"
    add("-s", "--sort", type=_keys, default="comm,dso,symbol", metavar="KEYS", help=keys)
    add("--children", action=argparse.BooleanOptionalAction, help="also count a sample for each of its callers")
    add("--percent-limit", type=_percent, default=0, metavar="PERCENT", help="leave out the rows below that share")
    add("--header", action="store_true", help="first show where and how it was recorded")
    add("--stdio", "-n", "--show-nr-samples", action="store_true", help="for perf's users: it is always so")
    add_input_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.children and not {"dso", "symbol", "path", "offset"}.intersection(options.sort):
        raise UsageError("--children needs symbol or dso among the keys of --sort.")
    source = Input(options)
    hotspots = Hotspots(options.sort, children=bool(options.children), min_percent=options.percent_limit)
    with Progress("") as progress:
        for batch in source.batches(progress):
            hotspots.add(batch, _with_keys(batch, source, options.sort, children=options.children))
    if options.header:
        print(f"{batch.metadata}\n")
    print(f"{printable(source.name)}\n\n{hotspots}")
    return 0


def _with_keys(batch: Recording, source: Input, keys: list[str], *, children: bool) -> Samples:
    samples = batch.samples
    known = [name for name in samples.columns if not isinstance(samples[name], Ragged) and name not in _ALWAYS_SHOWN]
    known += [*_FROM_SYMBOLS, *["mem"] * ("data_src" in samples)]
    for key in keys:
        if key not in known:
            raise EventError(
                f"cannot sort by {key!r}.{did_you_mean(key, known)} This recording has: {', '.join(known)}"
            )
    if children and "callchain" not in samples:
        raise EventError("--children needs call stacks; record with -g")
    if set(keys).intersection(_FROM_SYMBOLS):
        samples = source.symbolizer(batch)
    return samples.with_columns(mem=mem.levels(samples)) if "mem" in keys else samples
