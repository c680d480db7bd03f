"""``perfev c2c report``."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

from perfev._util.text import printable
from perfev.analysis.memory.cache_counts import PERF_LABELS
from perfev.analysis.memory.contended import Contention
from perfev.analysis.memory.contention import coalesced, contention, line_size_of
from perfev.analysis.memory.data_map import DataMap
from perfev.analysis.memory.fields import check_has_columns
from perfev.analysis.memory.objects import objects_of
from perfev.errors import StateError
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.parsing import Collect, Parser
from perfev.frontends.tally import Tally
from perfev.frontends.values import words
from perfev.records.metadata import Metadata
from perfev.tables.printing import MAX_CELL, UNCUT, TextTable

_DISPLAYS = {"tot": "hitm", "lcl": "local_hitm", "rmt": "remote_hitm", "peer": "peer"}
_COALESCED = {
    "pid": ["pid"],
    "tid": ["pid", "tid", "comm"],
    "iaddr": ["ip", "symbol", "dso", "srcline", "python_line"],
    "dso": ["dso"],
}
_SMALLEST_SHARE = 0.001  # perf's limit too
_MOST_ACCESSES = 40


def _coalescing_keys(text: str) -> list[str]:
    keys = words(text.lower())
    if not keys or not set(keys) <= _COALESCED.keys():
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(_COALESCED)}")
    return keys


def _parser() -> Parser:
    purpose = "Show the cache lines that cores fight over. `perfev c2c record` makes the file."
    parser = Parser("perfev c2c report", purpose, "%(prog)s [options] [file]")
    add = parser.add_argument
    kinds = "rank by all, local or remote loads of modified lines, or by loads from a peer; by default by all of those"
    add("-d", "--display", type=str.lower, choices=_DISPLAYS, help=kinds)
    keys = f"tell the accesses of an offset apart only by some of {', '.join(_COALESCED)}; tid,iaddr by default"
    add("-c", "--coalesce", action=Collect, type=_coalescing_keys, metavar="KEYS", help=keys)
    add("-N", "--node-info", action="count", default=0, help="split the accesses by NUMA node; twice, also by CPU")
    add("--stats", action="store_true", help="only the totals")
    add("--show-all", action="store_true", help="also the lines below 0.1%%, and every access of each line")
    add("--double-cl", action="store_true", help="take two neighbouring lines as one, as some prefetchers do")
    add("--full-symbols", action="store_true", help="do not cut long names short")
    add("--lines", action="store_true", help="show the source line of each access")
    add("--stdio", "--no-source", "-f", "--force", action="store_true", help="accepted for perf's users; no effect")
    add_input_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments)
    source = Input(options, lines=options.lines)
    with Progress() as progress:
        recording = source.whole(progress)
        check_has_columns(recording.samples, "c2c", ["addr", "data_src", "pid", "ip"])
        if options.node_info:
            check_has_columns(recording.samples, "--node-info", ["cpu"])
        data = DataMap(recording)
        line_size = line_size_of(recording.metadata) * (2 if options.double_cl else 1)
        objects = objects_of(data, [], source.symbolizer._options)
        found = contention(data, objects, source.symbolizer, line_size, by_cpu=bool(options.node_info))

    lines = _ranked(_regrouped(found, recording.metadata, options), options)
    tables = [_totals_table(found)]
    if not options.stats:
        most_accesses = sys.maxsize if options.show_all else _MOST_ACCESSES
        tables += lines._text_tables(len(lines), len(lines), most_accesses, UNCUT if options.full_symbols else MAX_CELL)
    tally = Tally()
    tally.add(recording)
    notes = tally.notes()
    if len(lines) < len(found) and not options.show_all:
        notes.append(f"{len(found) - len(lines):,} lines with few such loads are left out; see --show-all")
    print(printable(source.name), *(table.text() for table in tables), *map(printable, notes), sep="\n\n")
    return 0


def _regrouped(lines: Contention, metadata: Metadata, options: argparse.Namespace) -> Contention:
    if not (options.coalesce or options.node_info):
        return lines
    names = [name for key in options.coalesce or ["tid", "iaddr"] for name in _COALESCED[key]]
    if options.node_info:
        if not metadata.numa_nodes:
            raise StateError("this recording does not say which CPU is on which NUMA node")
        accesses = lines._all_accesses
        nodes = np.full(len(accesses), -1, np.int32)
        for node in metadata.numa_nodes:
            nodes[np.isin(accesses["cpu"], node.cpus)] = node.node
        lines._all_accesses = accesses.with_columns(node=nodes, valid={"node": nodes >= 0})
        names += ["node"] if options.node_info == 1 else ["node", "cpu"]
    return coalesced(lines, names)


def _ranked(lines: Contention, options: argparse.Namespace) -> Contention:
    amounts = lines[_DISPLAYS.get(options.display, "contended")]
    order = np.argsort(-amounts, kind="stable")
    least = 0 if options.show_all else max(amounts.sum() * _SMALLEST_SHARE, 1)
    return lines[order[: np.count_nonzero(amounts >= least)]]


def _totals_table(lines: Contention) -> TextTable:
    """Under perf's names, so that the two reports can be set side by side."""
    amounts = {label: lines.totals[name] for name, label in PERF_LABELS.items()} | {
        "Total Shared Cache Lines": len(lines),
        "Load HITs on shared lines": lines["loads"].sum(),
        "Load hits on peer cache or nodes": lines["peer"].sum(),
        "Locked Access on shared lines": lines["locked"].sum(),
        "Store HITs on shared lines": lines["stores"].sum(),
    }
    return TextTable("", ["total", "samples"], [[label, f"{amount:,}"] for label, amount in amounts.items()], "<>")
