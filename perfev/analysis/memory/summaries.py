"""Samples of data addresses: choosing those in an object, and adding them up by page, node or mapping."""

import os
from typing import Any, TypeVar

import numpy as np

from perfev.analysis.memory.data_map import NO_DATA_MAPPINGS, DataMap
from perfev.analysis.memory.fields import samples_with
from perfev.analysis.memory.nodes import sampled_nodes
from perfev.analysis.memory.page_tables import PAGE
from perfev.analysis.memory.pages import span_of
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbolizer import check_is_recording
from perfev.analysis.symbols.machine import is_this_host
from perfev.analysis.totals import totals
from perfev.errors import StateError, warn
from perfev.records.columns import Columns
from perfev.records.grouping import counts, distinct, sums
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels

_Data = TypeVar("_Data", bound=Samples | Recording)
_LARGEST_BASE_PAGE = 65536


def within(samples: _Data, obj_or_range: Any, pid: int | None = None) -> _Data:
    """Keep only the samples whose ``addr`` is in an object or a range.

    :param samples: samples or a Recording. The result is of the same kind.
    :param obj_or_range: an array or other buffer, or a ``range`` of addresses.
    :param pid: whose addresses they are. By default an object is this process's, and a range is any process's.

    >>> len(perfev.analysis.within(recording.samples, array))
    256
    """
    table = samples_with(samples, "within", ["addr"] if pid is None else ["addr", "pid"])
    start, end = span_of(obj_or_range)
    keep = table.valid("addr") & (table["addr"] >= np.uint64(start)) & (table["addr"] < np.uint64(end))
    if pid is None and "pid" in table and not isinstance(obj_or_range, range):
        pid = os.getpid()
    if pid is not None:
        keep &= table["pid"] == pid
    return samples.select(keep) if isinstance(samples, Recording) else table[keep]  # type: ignore[return-value]


def by_page_size(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Give totals like those of :func:`top` for each ``data_page_size``.

    If ``addr`` was sampled, ``pages`` and ``bytes`` say how many distinct pages of that size were hit.

    :param samples: samples or a Recording, with the column ``data_page_size``.
    :param weight: the column to add up.

    >>> print(perfev.analysis.by_page_size(recording))
    """
    table = samples_with(samples, "by_page_size", ["data_page_size"])
    result = totals(table, ["data_page_size"], weight)
    summary = result.table
    if "addr" not in table:
        return summary
    rows = result.rows
    one_per_page, _ = distinct(rows, _page_addresses(table), *(table[name] for name in _present(table, "pid")))
    pages = counts(rows[one_per_page], len(summary)).astype(np.uint64)
    valid = dict.fromkeys(["pages", "bytes"], summary.valid("data_page_size"))
    return summary.with_columns(pages=pages, bytes=pages * summary["data_page_size"], valid=valid)


def by_page(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Give totals like those of :func:`top` for each page, by its ``address``.

    :param samples: samples or a Recording, with the column ``addr``. A page of unknown size counts as a base page.
    :param weight: the column to add up.

    >>> hottest = perfev.analysis.by_page(recording)["address"][0]
    """
    table = samples_with(samples, "by_page", ["addr"])
    table = table.with_columns(address=_page_addresses(table), valid={"address": table.valid("addr")})
    return totals(table, _present(table, "pid", "address", "data_page_size"), weight).table


def by_node(samples: Samples | Recording, *, weight: str = "period") -> Columns:
    """Give totals like those of :func:`top` for each NUMA ``node``, by the recorded machine's map of its memory.

    :param samples: samples or a Recording, with the column ``phys_addr``.
    :param weight: the column to add up.

    >>> print(perfev.analysis.by_node(recording))
    """
    table = samples_with(samples, "by_node", ["phys_addr"])
    nodes = sampled_nodes(table)
    if nodes is None:
        raise StateError("this recording does not say which physical memory is on which NUMA node")
    return totals(table.with_columns(node=nodes.astype(np.int64), valid={"node": nodes >= 0}), ["node"], weight).table


def by_mapping(recording: Recording, *, weight: str = "period") -> Columns:
    """Give totals like those of :func:`top` for each ``mapping`` that held ``addr`` at the sample's time.

    ``address`` and ``bytes`` say where the mapping was. If page sizes were sampled, ``huge_samples`` counts the
    samples on pages above the base size.

    :param recording: one made with ``track="mmap,mmap_data,comm,task"``, or with ``perf record -d``.
    :param weight: the column to add up.

    >>> print(perfev.analysis.by_mapping(recording))
    """
    check_is_recording(recording, "by_mapping")
    table = samples_with(recording, "by_mapping", ["addr", "pid"])
    names, starts, sizes = _mappings_of_addresses(recording)
    table = table.with_columns(mapping=names, address=starts, valid={"address": sizes > 0})
    result = totals(table, ["pid", "mapping", "address"], weight)
    rows = result.rows

    # A heap is announced again each time that it grows, so one mapping can have several sizes.
    largest = np.zeros(len(result.table), np.uint64)
    np.maximum.at(largest, rows, sizes)
    summary = result.table.with_columns(bytes=largest, valid={"bytes": largest > 0})
    if "data_page_size" not in table:
        return summary
    is_huge = table["data_page_size"] > base_page_size(table)
    return summary.with_columns(huge_samples=sums(rows, is_huge, len(summary)))


def _mappings_of_addresses(recording: Recording) -> tuple[Labels, Array, Array]:
    """The name, the start and the size of the mapping that each ``addr`` was in. The size is 0 if there was none."""
    data = DataMap(recording)
    located = data.located
    mappings = data.mappings
    if data.lacks_mappings:
        warn(NO_DATA_MAPPINGS)

    places = located.place_numbers[located.locations]
    names = Labels(places, [mapping.filename if mapping else UNKNOWN for mapping in mappings])
    starts = np.array([mapping.addr if mapping else 0 for mapping in mappings], np.uint64)
    sizes = np.array([mapping.len if mapping else 0 for mapping in mappings], np.uint64)
    return names, starts[places], sizes[places]


def base_page_size(samples: Samples) -> int:
    """A recording does not say it. For another machine, the smallest size that was sampled is the best evidence."""
    upper_bound = PAGE if is_this_host(samples.metadata) else _LARGEST_BASE_PAGE
    return int(samples["data_page_size"].min(initial=upper_bound, where=samples.valid("data_page_size")))


def _present(samples: Samples, *names: str) -> list[str]:
    return [name for name in names if name in samples]


def _page_addresses(samples: Samples) -> Array:
    """Where the page of each ``addr`` starts."""
    sizes = samples["data_page_size"] if "data_page_size" in samples else np.uint64(0)
    addresses: Array = samples["addr"] - samples["addr"] % np.where(sizes == 0, np.uint64(PAGE), sizes)
    return addresses
