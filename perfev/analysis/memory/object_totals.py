"""The table of ``mem.by_object``."""

from collections.abc import Callable, Sequence

import numpy as np

from perfev._util.text import did_you_mean
from perfev.abi.enums import EventType, SampleType
from perfev.analysis.memory.code import python_lines
from perfev.analysis.memory.data_map import NO_DATA_MAPPINGS, DataMap
from perfev.analysis.memory.fields import check_has_columns
from perfev.analysis.memory.nodes import sampled_nodes
from perfev.analysis.memory.objects import Objects
from perfev.analysis.memory.sources import Sources, knows_tlb, misses_caches, misses_tlb
from perfev.analysis.memory.summaries import base_page_size
from perfev.analysis.srclines import short_srclines
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.analysis.symbolizer import Symbolizer
from perfev.analysis.totals import totals
from perfev.errors import EventError, StateError
from perfev.records.columns import Columns
from perfev.records.data_source import DataSource
from perfev.records.fields import SCALAR_TYPES
from perfev.records.grouping import counts, distinct, run_starts, sums
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Labels, allocate, is_one_of

_NUMBER = "object number"
_CODE_KEYS = "comm", "dso", "symbol", "srcline", "python_line"
_FIELD_OF_KEY = {"level": "data_src", "op": "data_src", "page_size": "data_page_size", "node": "phys_addr"}
_FORMATS = {"bytes": "size", "share": "percent", "latency_share": "percent"}
_FEW_CELLS = 1 << 20


def object_totals(data: DataMap, objects: Objects, by: Sequence[str], symbolizer: Symbolizer) -> Columns:
    """A row for each event, object and value of ``by``."""
    samples = data.samples
    _check_keys(samples, by)
    samples._prepare("event", "period", "weight", "data_src", "phys_addr", "data_page_size")
    if "callchain" in samples or any(key in _CODE_KEYS for key in by):
        samples = symbolizer(data.recording)
    samples = samples.with_columns(valid=None, **{_NUMBER: objects.numbers})
    title = left_out_note(data)
    if not data.has_address.all():
        samples = samples[data.has_address]
    sources = Sources(samples) if "data_src" in samples else None
    samples = _with_traits(samples, sources, by)

    keys = [key for key in by if key != "event" and key not in objects.table]
    result = totals(samples, [_NUMBER, *keys])
    table = _Table(result.table[np.argsort(result.order)], result.groups)
    if "event" in table.totals:
        table.add_from(table.totals, ["event"])
    described = objects.table[table.totals[_NUMBER]]
    table.add_from(described, ["object", "kind"])
    table.add_from(table.totals, [*keys, "samples", "share"])
    if "srcline" in keys:
        short = short_srclines(table.totals["srcline"])
        table.add("srcline", Labels.of([short[text] for text in table.totals["srcline"]]))
    events = table.totals["event"].codes if "event" in table.totals else np.zeros(table.count, np.int32)
    _add_figures(table, samples, sources, events)
    table.add_from(described, ["pid", "address", "bytes", "object_file"])

    order = result.order
    if "latency" in table.columns:
        order = order[np.lexsort([-np.asarray(table.columns["latency"], float)[order], events[order]])]
    title = "; ".join(filter(None, [result.table._title, title]))
    return Columns(table.columns, valid=table.valid, title=title, formats=_FORMATS)[order]


def left_out_note(data: DataMap, *, with_loss: bool = True) -> str:
    """What a table's title says of the samples that it lacks."""
    samples = data.samples
    notes = [NO_DATA_MAPPINGS] if data.lacks_mappings else []
    if any(SampleType.TIME not in event.attr.sample_type for event in samples.events if not event.is_dummy):
        notes.append("without the field 'time' (-T), a sample may go to an earlier or later object at its address")
    if not data.has_address.all():
        traced = [number for number, event in enumerate(samples.events) if event.attr.type == EventType.TRACEPOINT]
        if count := np.count_nonzero(~data.has_address & ~is_one_of(samples["event"], traced)):
            notes.append(f"{count:,} samples without an address are left out")
    if with_loss and data.recording.lost:
        notes.append(f"{data.recording.lost:,} samples were lost")
    if with_loss and data.recording.lost_samples:
        notes.append(f"the hardware dropped {data.recording.lost_samples:,} samples")
    if with_loss and data.recording.lost_sideband:
        notes.append(f"{data.recording.lost_sideband:,} sideband records were lost, so some objects may be wrong")
    return "; ".join(notes)


class _Table:
    """The columns so far. They have a row for each group, and ``groups`` has the group of each sample."""

    def __init__(self, totals: Columns, groups: Array) -> None:
        self.totals = totals
        self.groups = groups
        self.count = len(totals)
        self.columns: dict[str, Column] = {}
        self.valid: dict[str, Array] = {}

    def add(self, name: str, column: Column, valid: Array | None = None) -> None:
        self.columns[name] = column
        if valid is not None:
            self.valid[name] = valid

    def add_from(self, table: Columns, names: Sequence[str]) -> None:
        for name in names:
            self.add(name, table[name], table.valid(name))

    def cells(self, codes: Array, code_count: int) -> tuple[Array, Array, Array]:
        """Each pair of a group and a code that occurs: the group, the code, and how many samples have both."""
        if code_count == 1:
            return np.arange(self.count), np.zeros(self.count, np.intp), self.totals["samples"]
        if self.count * code_count > _FEW_CELLS:
            examples, cells = distinct(self.groups, codes)
            return self.groups[examples], codes[examples], counts(cells, len(examples))
        pairs = np.multiply(self.groups, code_count, out=allocate(len(codes), np.int32))
        pairs += codes
        amounts = counts(pairs, self.count * code_count)
        cells = np.flatnonzero(amounts)
        return cells // code_count, cells % code_count, amounts[cells]

    def commonest(self, groups: Array, codes: Array, amounts: Array) -> tuple[Array, Array]:
        """From some cells, each group's code with the most samples, and whether the group has a cell."""
        examples, merged = distinct(groups, codes)
        groups, codes = groups[examples], codes[examples]
        order = np.lexsort([codes, -sums(merged, amounts, len(examples)), groups])
        winners = order[run_starts(groups[order])]
        commonest, has_some = np.zeros(self.count, np.intp), np.zeros(self.count, bool)
        commonest[groups[winners]] = codes[winners]
        has_some[groups[winners]] = True
        return commonest, has_some

    def add_commonest_label(self, name: str, labels: Labels, groups: Array, amounts: Array) -> None:
        """``labels`` has the text of each cell."""
        is_known = labels != UNKNOWN
        codes, has_some = self.commonest(groups[is_known], labels.codes[is_known], amounts[is_known])
        names = [*labels.names, UNKNOWN]
        self.add(name, Labels(np.where(has_some, codes, len(labels.names)), names), has_some)


def _check_keys(samples: Samples, by: Sequence[str]) -> None:
    for key in by:
        if key in _FIELD_OF_KEY or key in SCALAR_TYPES:
            check_has_columns(samples, f"by={key!r}", [_FIELD_OF_KEY.get(key, key)])
        elif key not in samples and key not in (*_CODE_KEYS, "object", "kind"):
            known = [*_CODE_KEYS, *_FIELD_OF_KEY, *(name for name in samples.columns if name in SCALAR_TYPES)]
            raise EventError(f"cannot split by {key!r}.{did_you_mean(key, known)} There are: {', '.join(known)}")


def _with_traits(samples: Samples, sources: Sources | None, by: Sequence[str]) -> Samples:
    """Add the columns that a row can be split by, or whose commonest value it shows."""
    columns: dict[str, Column] = {}
    valid = {}
    if sources and "level" in by:
        columns["level"] = sources.labels(lambda source: source.where)
    if sources and "op" in by:
        columns["op"] = sources.labels(lambda source: source.op)
    if "data_page_size" in samples:
        columns["page_size"], valid["page_size"] = samples["data_page_size"], samples.valid("data_page_size")
    if "phys_addr" in samples and (nodes := sampled_nodes(samples)) is not None:
        columns["node"], valid["node"] = nodes, nodes >= 0
    elif "node" in by:
        raise StateError("this recording does not say which physical memory is on which NUMA node")
    if isinstance(samples, Symbolized) and (lines := python_lines(samples, required="python_line" in by)) is not None:
        columns["python_line"] = lines
    return samples.with_columns(valid=valid, **columns)


def _add_figures(table: _Table, samples: Samples, sources: Sources | None, events: Array) -> None:
    """A figure is left out if no sample has what it needs, and is null for a row in which none has."""
    if "weight" in samples and samples["weight"].any():
        latencies = sums(table.groups, samples["weight"], table.count)
        timed = table.totals["samples"] - counts(table.groups[samples["weight"] == 0], table.count)
        of_event = sums(events, latencies, len(samples.events))[events]
        table.add("latency", latencies, timed > 0)
        table.add("latency_share", latencies / np.maximum(of_event, 1), timed > 0)
        table.add("mean_latency", latencies / np.maximum(timed, 1), timed > 0)
    if sources:
        _add_sources(table, sources)
    if "page_size" in samples:
        sizes, (groups, codes, amounts) = _add_commonest_number(table, samples, "page_size")
        is_huge = sizes[codes] > base_page_size(samples)
        table.add("huge_samples", sums(groups, amounts * is_huge, table.count), counts(groups, table.count) > 0)
    if "node" in samples:
        _add_commonest_number(table, samples, "node")
    if "python_line" in samples:
        lines = samples["python_line"]
        groups, codes, amounts = table.cells(lines.codes, len(lines.names))
        table.add_commonest_label("python_line", Labels(codes, lines.names), groups, amounts)


def _add_sources(table: _Table, sources: Sources) -> None:
    groups, codes, amounts = table.cells(sources.codes, len(sources.sources))

    def count(test: Callable[[DataSource], object]) -> Array:
        return sums(groups, amounts * sources.each(test)[codes], table.count)

    if count(lambda source: source.level).any():
        table.add_commonest_label("level", Labels(codes, [each.where for each in sources.sources]), groups, amounts)
        # A store that missed the first cache does not say where its line came from.
        settled = count(lambda source: source.level and (source.hit is not False or misses_caches(source)))
        table.add("cache_misses", count(misses_caches), settled > 0)
    if (with_tlb := count(knows_tlb)).any():
        table.add("tlb_misses", count(misses_tlb), with_tlb > 0)


def _add_commonest_number(table: _Table, samples: Samples, name: str) -> tuple[Array, tuple[Array, Array, Array]]:
    """Gives the column's distinct values, and the cells of the samples that have one."""
    examples, codes = distinct(samples[name])
    values = samples[name][examples]
    groups, codes, amounts = table.cells(codes, len(values))
    is_known = samples.valid(name)[examples][codes]
    cells = groups[is_known], codes[is_known], amounts[is_known]
    commonest, has_some = table.commonest(*cells)
    table.add(name, np.where(has_some, values[commonest], values.dtype.type(0)), has_some)
    return values, cells
