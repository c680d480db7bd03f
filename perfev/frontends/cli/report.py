"""``perfev report``."""

import argparse
import math
from collections.abc import Sequence
from typing import TypeVar

from perfev._util.text import did_you_mean, printable
from perfev.analysis.srclines import SOURCE_KEYS
from perfev.analysis.totals import needs_native_lines
from perfev.errors import EventError
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.hotspots import Hotspots
from perfev.frontends.parsing import Collect, Parser, UsageError, is_given
from perfev.frontends.values import words
from perfev.records.fields import SCALAR_TYPES
from perfev.records.recording import Recording
from perfev.records.samples import Samples

_S = TypeVar("_S", bound=Samples)
FRAME_KEYS = "dso", "symbol", "path", "offset", "kind", "address", *SOURCE_KEYS
_SYMBOLIZED_KEYS = "comm", *FRAME_KEYS
_OTHER_SPELLINGS = {
    "level": "mem",
    "sym": "symbol",
    "srcfile": "file",
    "phys_daddr": "phys_addr",
    "daddr": "addr",
    "local_weight": "weight",
}
_ALWAYS_SHOWN = "event", "overhead", "sample", "samples", "share", "period"


def sort_keys(text: str) -> list[str]:
    """The columns for perf's sort keys, without those that every table has anyway."""
    keys = [_OTHER_SPELLINGS.get(word, word) for word in words(text.lower().replace("-", "_"))]
    return [key for key in keys if key not in _ALWAYS_SHOWN]


def percentage(text: str) -> float:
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
    keys = "comm, dso, symbol, srcline, file, pid, tid, cpu, mem, or any other column; comm,dso,symbol by default"
    add("-s", "--sort", action=Collect, type=sort_keys, default="comm,dso,symbol", metavar="KEYS", help=keys)
    add("--children", action=argparse.BooleanOptionalAction, help="also count a sample for each of its callers")
    add("--lines", "--inline", action="store_true", help="with --children, also list the functions that were inlined")
    add("--percent-limit", type=percentage, default=0, metavar="PERCENT", help="leave out the rows below that share")
    add("--header", action="store_true", help="first show where and how it was recorded")
    add("--stdio", "-n", "--show-nr-samples", action="store_true", help="accepted for perf's users; changes nothing")
    add_input_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments)
    keys, children = options.sort, bool(options.children)
    if children and not any(key in FRAME_KEYS for key in keys):
        raise UsageError("--children needs symbol, dso, srcline or file among the keys of --sort.")
    source = Input(options, lines=options.lines)
    hotspots = Hotspots(
        keys,
        children=children,
        by_latency="mem" in keys,
        min_percent=options.percent_limit,
        prefers_python=not is_given(options, "sort"),
    )
    with Progress() as progress:
        for batch in source.batches(progress):
            check_keys(batch.samples, keys)
            if not batch._is_later_batch and needs_native_lines(batch, keys):
                source.add_lines()
            if children and "callchain" not in batch.samples:
                raise EventError("--children needs call stacks; record with -g")
            hotspots.add(batch, _samples_with_keys(batch, source, keys))
    if options.header:
        print(f"{batch.metadata}\n")
    print(f"{printable(source.name)}\n\n{hotspots}")
    return 0


def check_keys(samples: Samples, keys: list[str]) -> None:
    for key in keys:
        if not _can_sort_by(samples, key):
            candidates = [*samples.columns, *_SYMBOLIZED_KEYS, "mem"]
            known = [name for name in candidates if name not in _ALWAYS_SHOWN and _can_sort_by(samples, name)]
            raise EventError(
                f"cannot sort by {key!r}.{did_you_mean(key, known)} This recording has: {', '.join(known)}"
            )


def _can_sort_by(samples: Samples, key: str) -> bool:
    if key == "mem":
        return "data_src" in samples
    return key in _SYMBOLIZED_KEYS or (key in samples and key in SCALAR_TYPES)


def _samples_with_keys(batch: Recording, source: Input, keys: list[str]) -> Samples:
    samples = batch.samples
    if any(key in _SYMBOLIZED_KEYS for key in keys):
        samples = source.symbolizer(batch)
    return with_memory_levels(samples, keys)


def with_memory_levels(samples: _S, keys: list[str]) -> _S:
    """The samples, with the column for the key "mem" if that is among the keys."""
    if "mem" not in keys:
        return samples
    from perfev import mem  # it is slow to import, and few reports need it

    return samples.with_columns(mem=mem.levels(samples))
