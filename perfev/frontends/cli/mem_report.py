"""``perfev mem report``."""

import argparse
import csv
import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from perfev._util.text import did_you_mean, printable
from perfev.analysis.memory.cache_counts import is_load, is_store
from perfev.analysis.memory.code import python_lines
from perfev.analysis.memory.contention import line_size_of
from perfev.analysis.memory.data_map import DataMap
from perfev.analysis.memory.fields import check_has_columns
from perfev.analysis.memory.object_totals import left_out_note
from perfev.analysis.memory.objects import objects_of
from perfev.analysis.memory.sources import Sources
from perfev.analysis.srclines import SOURCE_KEYS
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.errors import EventError
from perfev.frontends.cli.memory_record import add_type_option
from perfev.frontends.cli.messages import say
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input, add_input_options
from perfev.frontends.cli.report import FRAME_KEYS, percentage, sort_keys
from perfev.frontends.cli.target_options import cpu_list
from perfev.frontends.hotspots import Hotspots
from perfev.frontends.parsing import Collect, Parser, UsageError
from perfev.frontends.tally import Tally
from perfev.records.data_source import DataSource
from perfev.records.fields import SCALAR_TYPES
from perfev.records.grouping import look_up_labels
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Column, Labels, is_one_of

_PERF_KEYS = {"symbol_daddr": "object", "dso_daddr": "object_file", "dcacheline": "line_address"}
_OBJECT_KEYS = {"object": "object", "object_kind": "kind", "object_file": "object_file"}
_OUTCOMES = {True: "hit", False: "miss", None: None}
_SOURCE_KEYS: dict[str, Callable[[DataSource], str | None]] = {
    "mem": lambda source: source.where,
    "op": lambda source: source.op,
    "snoop": lambda source: source.snoop or "-",
    "tlb": lambda source: " ".join(filter(None, [source.tlb, _OUTCOMES[source.tlb_hit]])) or "-",
    "locked": lambda source: {True: "yes", False: "no", None: "-"}[source.locked],
    "blocked": lambda source: source.blocked or "-",
}
_OTHER_KEYS = "comm", "python_line", "line_address", *FRAME_KEYS
_DUMPED_NUMBERS = "pid", "tid", "ip", "addr", "phys_addr", "data_page_size", "weight", "data_src"


def _keys(text: str) -> list[str]:
    return [_PERF_KEYS.get(key, key) for key in sort_keys(text)]


def _separator(text: str) -> str:
    text = "\t" if text == "\\t" else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character such as ',' or ';'")
    return text


def _parser() -> Parser:
    purpose = "Show which code touched which objects, and where their data was."
    parser = Parser("perfev mem report", purpose, "%(prog)s [options] [file]")
    add = parser.add_argument
    keys = f"{', '.join([*_OBJECT_KEYS, *_SOURCE_KEYS])}, python_line, line_address, and those of `perfev report`"
    add("-s", "--sort", action=Collect, type=_keys, metavar="KEYS", help=keys)
    add_type_option(add)
    add("-C", "--cpu", action=Collect, type=cpu_list, metavar="CPUS", help="only the samples of some CPUs")
    add("-p", "--phys-data", action="store_true", help="also sort by physical address")
    add("--data-page-size", action="store_true", help="also sort by page size")
    add("-U", "--hide-unresolved", action="store_true", help="leave out the samples whose code has no name")
    add("-D", "--dump-raw-samples", action="store_true", help="a line for each sample, and no totals")
    add("-x", "--field-separator", type=_separator, metavar="SEP", help="CSV with that separator")
    add("--percent-limit", type=percentage, default=0, metavar="PERCENT", help="leave out the rows below that share")
    add("--stdio", "-n", "-f", "--force", action="store_true", help="accepted for perf's users; changes nothing")
    add_input_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments)
    if options.dump_raw_samples and options.sort:
        raise UsageError("-D lists the samples in time order, so it cannot go with --sort.")
    source = Input(options, lines=any(key in SOURCE_KEYS for key in options.sort or ()))
    with Progress() as progress:
        recording = source.whole(progress)
        check_has_columns(recording.samples, "mem report", ["addr", "pid"])
        keys = _chosen_keys(recording, options)
        data = DataMap(recording)
        samples = _with_keys(data, source, keys)
        if options.sort is None and "python_line" in samples:
            keys.append("python_line")
        keep = data.has_address & _wanted(samples, options)
        samples = samples if keep.all() else samples[keep]

    notes = [note] if (note := left_out_note(data, with_loss=False)) else []
    if options.dump_raw_samples:
        _dump(samples, options.field_separator or "\t")
        tally = Tally()
        tally.add(recording)
        for note in [*notes, *tally.notes()]:
            say(f"perfev: {note}")
        return 0
    hotspots = Hotspots(keys, by_latency=True, min_percent=options.percent_limit, notes=notes)
    hotspots.add(recording, samples)
    if options.field_separator is None:
        print(f"{printable(source.name)}\n\n{hotspots}")
        return 0
    _write_csv(["event", "share", "samples", *keys], hotspots.plain_rows(), options.field_separator)
    for note in hotspots.all_notes():
        say(f"perfev: {note}")
    return 0


def _chosen_keys(recording: Recording, options: argparse.Namespace) -> list[str]:
    samples = recording.samples
    keys = options.sort
    if keys is None:
        has_sources = "data_src" in samples and Sources(samples).each(lambda source: source.level).any()
        keys = ["object", "mem", "symbol", "dso", "snoop", "tlb"] if has_sources else ["object", "symbol", "dso"]
    added = {"phys_addr": options.phys_data, "data_page_size": options.data_page_size}
    keys = list(dict.fromkeys([*keys, *(key for key, is_asked in added.items() if is_asked)]))
    for key in keys:
        if key in _SOURCE_KEYS or key in SCALAR_TYPES:
            check_has_columns(samples, f"sorting by {key}", ["data_src" if key in _SOURCE_KEYS else key])
        elif key not in (*_OBJECT_KEYS, *_OTHER_KEYS):
            known = [*_OBJECT_KEYS, *_SOURCE_KEYS, *_OTHER_KEYS, *(name for name in SCALAR_TYPES if name in samples)]
            raise EventError(f"cannot sort by {key!r}.{did_you_mean(key, known)} There are: {', '.join(known)}")
    return keys


def _with_keys(data: DataMap, source: Input, keys: list[str]) -> Symbolized:
    samples = source.symbolizer(data.recording)
    objects = objects_of(data, [], source.symbolizer._options)
    columns: dict[str, Column] = {
        key: look_up_labels(objects.table[name], objects.numbers) for key, name in _OBJECT_KEYS.items() if key in keys
    }
    if "object" in keys:
        # As for a dso, a whole path would make every row too wide. The key object_file has it.
        table = objects.table
        names = [
            name.rpartition("/")[2] if kind == "file" else name
            for name, kind in zip(table["object"], table["kind"], strict=True)
        ]
        columns["object"] = look_up_labels(Labels.of(names), objects.numbers)
    if described := [key for key in keys if key in _SOURCE_KEYS]:
        sources = Sources(samples)
        columns |= {key: sources.labels(_SOURCE_KEYS[key]) for key in described}
    if "line_address" in keys:
        columns["line_address"] = samples["addr"] & ~np.uint64(line_size_of(samples.metadata) - 1)
    if (lines := python_lines(samples, required="python_line" in keys)) is not None:
        columns["python_line"] = lines
    return samples.with_columns(valid=None, **columns)


def _wanted(samples: Symbolized, options: argparse.Namespace) -> Array:
    keep = np.ones(len(samples), bool)
    if options.type:
        check_has_columns(samples, "-t", ["data_src"])
        tests = [is_load if operation == "load" else is_store for operation in options.type]
        keep &= Sources(samples).mask(lambda source: any(test(source) for test in tests))
    if options.cpu:
        check_has_columns(samples, "-C", ["cpu"])
        keep &= is_one_of(samples["cpu"], options.cpu)
    if options.hide_unresolved:
        keep &= samples["symbol"] != UNKNOWN
    return keep


def _dump(samples: Symbolized, separator: str) -> None:
    cells: dict[str, Iterable[object]] = {}
    for name in _DUMPED_NUMBERS:
        if name in samples:
            numbers = samples[name].tolist()
            cells[name] = map(hex, numbers) if name.endswith(("ip", "addr", "src")) else numbers
    for name in "dso", "symbol", "object":
        cells[name] = Labels(samples[name].codes, map(_as_text, samples[name].names))
    writer = csv.writer(sys.stdout, delimiter=separator, lineterminator="\n")
    writer.writerow(cells)
    writer.writerows(zip(*cells.values(), strict=True))


def _write_csv(header: list[str], rows: Iterable[Sequence[str]], separator: str) -> None:
    writer = csv.writer(sys.stdout, delimiter=separator, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = printable(cell)
    return f"'{text}" if len(text) > 1 and text[0] in "=+-@" else text
