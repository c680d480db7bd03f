"""The tables of ``mem.contention``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from perfev.analysis.memory.cache_counts import cache_totals, counted_as, is_load, is_store, snoops
from perfev.analysis.memory.cache_lines import line_numbers
from perfev.analysis.memory.code import python_lines
from perfev.analysis.memory.contended import Contention
from perfev.analysis.memory.data_map import SMALLEST_PAGE, DataMap
from perfev.analysis.memory.object_totals import left_out_note
from perfev.analysis.memory.objects import Objects
from perfev.analysis.memory.sources import Sources
from perfev.analysis.srclines import short_srclines, srclines
from perfev.analysis.symbolizer import Symbolizer
from perfev.errors import EventError
from perfev.records.columns import Columns
from perfev.records.data_source import DataSource
from perfev.records.grouping import counts, distinct, run_starts, sums
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Column, Labels

_LINE_SIZES = {"ppc64": 128, "ppc64le": 128, "s390x": 256}
_USUAL_LINE_SIZE = 64
_SHARING = "unknown", "true", "false", "both"


def line_size_of(metadata: Metadata) -> int:
    return _LINE_SIZES.get(metadata.arch or "", _USUAL_LINE_SIZE)


def _is_hitm(source: DataSource) -> bool:
    return is_load(source) and "hitm" in snoops(source)


def _is_peer(source: DataSource) -> bool:
    return is_load(source) and "peer" in snoops(source)


def _is_contended(source: DataSource) -> bool:
    return _is_hitm(source) or _is_peer(source)


def _writes(source: DataSource) -> bool:
    """An atomic instruction writes too, though it may be sampled as a load."""
    return is_store(source) or (is_load(source) and bool(source.locked))


_COUNTS: Mapping[str, Callable[[DataSource], object]] = {
    "contended": _is_contended,
    "loads": is_load,
    "stores": is_store,
    "locked": lambda source: source.locked,
    "hitm": _is_hitm,
    "local_hitm": lambda source: "local_hitm" in counted_as(source),
    "remote_hitm": lambda source: "remote_hitm" in counted_as(source),
    "peer": _is_peer,
}


class _Accesses(NamedTuple):
    """The samples in contended lines, added up by line, offset, thread and code."""

    described: Columns
    """For each: the line, the offset, the object, the thread and the code. The lines are not ranked yet."""
    counts: dict[str, Array]
    """Those of _COUNTS, and "writes", "timed" and "latency". The last two are of the contended loads."""
    addresses: Array
    physical: Array


def contention(
    data: DataMap, objects: Objects, symbolizer: Symbolizer, line_size: int | None, *, by_cpu: bool = False
) -> Contention:
    """With ``by_cpu``, the accesses have a column ``cpu``, and a row for each of its values."""
    samples = data.samples
    if line_size is None:
        line_size = line_size_of(samples.metadata)
    if line_size not in [1 << bits for bits in range(3, SMALLEST_PAGE.bit_length())]:
        raise EventError(f"line_size is a power of two from 8 to {SMALLEST_PAGE} bytes, not {line_size!r}")
    samples._prepare("data_src", "weight", "phys_addr")
    sources = Sources(samples)
    is_access = sources.mask(lambda source: is_load(source) or is_store(source))
    if len(samples) and not is_access.any():
        raise EventError(
            "none of these samples is of a load or a store; sample mem.loads() and mem.stores(), "
            "or use `perfev c2c record`"
        )
    is_access &= data.has_address
    lines, bound = line_numbers(data, line_size)
    is_contended = np.zeros(bound, bool)
    is_contended[lines[sources.mask(_is_contended) & is_access]] = True
    keep = is_contended.take(lines) & is_access

    accesses = _accesses(data, objects, sources, symbolizer, keep, lines, line_size, by_cpu)
    table = _tables(accesses, line_size)
    table.totals = cache_totals(sources, data.has_address)
    table.line_size = line_size
    table._title = "; ".join(filter(None, [_title(table, sources), left_out_note(data)]))
    return table


def _title(table: Contention, sources: Sources) -> str:
    title = f"Contended cache lines of {table.line_size} bytes"
    if not sources.each(is_load).any():
        return f"{title}; only loads show contention, and none was sampled"
    if not sources.each(lambda source: is_load(source) and source.snoop).any():
        return f"{title}; these loads do not say whether another core had their line"
    if len(table) and not sources.each(is_store).any():
        return f"{title}; sample stores too, to tell true from false sharing"
    return title


def _accesses(
    data: DataMap,
    objects: Objects,
    sources: Sources,
    symbolizer: Symbolizer,
    keep: Array,
    lines: Array,
    line_size: int,
    by_cpu: bool,
) -> _Accesses:
    rows = np.flatnonzero(keep)
    samples = data.samples
    lines, addresses, numbers = lines[rows], samples["addr"][rows], objects.numbers[rows]
    offsets = (addresses & np.uint64(line_size - 1)).astype(np.int32)
    tids, ips = samples["tid"][rows], samples["ip"][rows]

    # Samples at one instruction have the same names, so only one is symbolized. But each has its own Python line.
    keys = [lines * line_size + offsets, numbers.astype(np.int64) << 32 | tids.view(np.uint32), ips]
    if by_cpu:
        keys.append(samples["cpu"][rows])
    if "callchain" in samples:
        named = symbolizer(data.recording.select(keep))
        python = python_lines(named)
        examples, groups = distinct(*keys, *([] if python is None else [python.codes]))
        named = named[examples]
    else:
        python = None
        examples, groups = distinct(*keys)
        named = symbolizer(data.recording.select(rows[examples]))

    found = objects.table[numbers[examples]]
    columns: dict[str, Column] = {"rank": lines[examples], "offset": offsets[examples]}
    columns |= {"object": found["object"], "kind": found["kind"]}
    columns["object_offset"] = np.where(found.valid("address"), addresses[examples] - found["address"], np.uint64(0))
    columns |= {name: named[name] for name in ("pid", "tid", "comm", "ip", "symbol", "dso")}
    if by_cpu:
        columns["cpu"] = named["cpu"]
    if named.has_lines:
        whole = srclines(named.frames[named["frame"]])
        short = short_srclines(whole.names)
        columns["srcline"] = Labels(whole.codes, [short[name] for name in whole.names])
    if python is not None:
        columns["python_line"] = python[examples]
    is_inside = found["kind"].isin(["static", "buffer"]) & (addresses[examples] >= found["address"])
    described = Columns(columns, valid={"object_offset": is_inside})

    codes = sources.codes[rows]
    one_per_cell, cells = distinct(groups, codes)
    amounts, cell_groups, cell_codes = counts(cells, len(one_per_cell)), groups[one_per_cell], codes[one_per_cell]
    totals = {
        name: sums(cell_groups, amounts * sources.each(test)[cell_codes], len(examples))
        for name, test in {**_COUNTS, "writes": _writes}.items()
    }
    weights = samples["weight"][rows] if "weight" in samples else np.zeros(len(rows), np.uint64)
    is_timed = sources.each(_is_contended).take(codes) & (weights > 0)
    totals["timed"] = counts(groups[is_timed], len(examples))
    totals["latency"] = sums(groups[is_timed], weights[is_timed], len(examples))
    physical = np.zeros(len(examples), np.uint64)
    if "phys_addr" in samples:
        np.maximum.at(physical, groups, samples["phys_addr"][rows])
    return _Accesses(described, totals, addresses[examples], physical)


def _tables(accesses: _Accesses, line_size: int) -> Contention:
    """The lines with the most contended loads come first, and are numbered in that order."""
    described, figures = accesses.described, accesses.counts
    firsts, lines = distinct(described["rank"])
    count = len(firsts)
    ranking = np.lexsort([accesses.addresses[firsts], -sums(lines, figures["contended"], count)])
    lines = np.argsort(ranking)[lines]
    totals = {name: sums(lines, values, count) for name, values in figures.items()}

    # A line has the name and the address that its most contended access has.
    by_contention = np.lexsort([-figures["contended"], lines])
    leaders = by_contention[run_starts(lines[by_contention])]
    physical = np.zeros(count, np.uint64)
    np.maximum.at(physical, lines, accesses.physical)
    line_mask = ~np.uint64(line_size - 1)
    tids = described["tid"]
    sharing = _sharing(lines, described["offset"], tids, figures)
    of_line = np.zeros(count, np.int32)
    np.bitwise_or.at(of_line, lines, sharing)

    columns: dict[str, Any] = {
        "rank": np.arange(count),
        "object": described["object"][leaders],
        "kind": described["kind"][leaders],
        "sharing": Labels(of_line, _SHARING),
        "contended": totals["contended"],
        "share": totals["contended"] / max(totals["contended"].sum(), 1),
        "mean_latency": totals["latency"] / np.maximum(totals["timed"], 1),
        **{name: totals[name] for name in _COUNTS},
        "readers": _count_distinct(lines, tids, figures["loads"] > 0, count),
        "writers": _count_distinct(lines, tids, figures["writes"] > 0, count),
        "processes": _count_distinct(lines, described["pid"], np.ones(len(lines), bool), count),
        "pid": described["pid"][leaders],
        "address": accesses.addresses[leaders] & line_mask,
        "phys_addr": physical & line_mask,
    }
    valid = {"mean_latency": totals["timed"] > 0, "phys_addr": physical != 0}
    table = Contention(columns, valid=valid, formats={"share": "percent"})
    table._all_accesses = described.with_columns(
        rank=lines,
        sharing=Labels(sharing, _SHARING),
        mean_latency=figures["latency"] / np.maximum(figures["timed"], 1),
        timed=figures["timed"],
        address=accesses.addresses,
        valid={"mean_latency": figures["timed"] > 0, "sharing": figures["contended"] > 0},
        **{name: figures[name] for name in _COUNTS},
    )[np.lexsort([described["ip"], tids, described["offset"], lines])]
    return table


def _sharing(lines: Array, offsets: Array, tids: Array, figures: dict[str, Array]) -> Array:
    """For each access, its place in _SHARING.

    A contended load is true sharing if another thread wrote at its offset. It is false sharing if other threads wrote
    to the line, but only elsewhere.
    """
    writes = figures["writes"] > 0
    is_true = _is_written_by_another(distinct(lines, offsets)[1], tids, writes)
    is_false = _is_written_by_another(lines, tids, writes)
    kinds = np.select([is_true, is_false], [_SHARING.index("true"), _SHARING.index("false")], 0)
    return np.where(figures["contended"] > 0, kinds, 0).astype(np.int32)


def _is_written_by_another(places: Array, tids: Array, writes: Array) -> Array:
    """For each access, whether its place has a writer other than its own thread."""
    examples, pairs = distinct(places, tids)
    is_writer = counts(pairs[writes], len(examples)) > 0
    writers = counts(places[examples[is_writer]], len(places))
    mask: Array = writers[places] > is_writer[pairs]
    return mask


def _count_distinct(lines: Array, values: Array, keep: Array, count: int) -> Array:
    examples, _ = distinct(lines[keep], values[keep])
    return counts(lines[keep][examples], count)


def coalesced(table: Contention, names: Sequence[str]) -> Contention:
    """The same lines. Of the columns that say who made an access, only ``names`` stay, and equal rows are added up."""
    accesses = table._all_accesses
    kept = [name for name in ("rank", "offset", "object", "object_offset", *names) if name in accesses]
    keys = [accesses[name] for name in kept]
    examples, groups = distinct(*(key.codes if isinstance(key, Labels) else key for key in keys))
    count = len(examples)
    totals = {name: sums(groups, accesses[name], count) for name in (*_COUNTS, "timed")}
    latencies = np.bincount(groups, accesses["mean_latency"] * accesses["timed"], count)
    sharing = np.zeros(count, np.int32)
    np.bitwise_or.at(sharing, groups, accesses["sharing"].codes)

    columns: dict[str, Column] = {name: accesses[name][examples] for name in kept}
    columns |= totals
    columns |= {"sharing": Labels(sharing, _SHARING), "mean_latency": latencies / np.maximum(totals["timed"], 1)}
    valid = {name: accesses.valid(name)[examples] for name in kept}
    valid |= {"sharing": totals["contended"] > 0, "mean_latency": totals["timed"] > 0}
    result = table[:]
    result._all_accesses = Columns(columns, valid=valid)
    return result
