"""``pages``: a table of the pages under an object, as they are now."""

import os
from typing import Any

import numpy as np

from perfev._util.text import size_text
from perfev.analysis.memory.nodes import current_nodes
from perfev.analysis.memory.page_tables import FRAME_NUMBER, PAGE, PageTables, is_present, is_swapped
from perfev.errors import EventError
from perfev.events.memory import memory_of
from perfev.records.columns import Columns
from perfev.records.grouping import counts, distinct, sums
from perfev.tables.printing import TextTable

MAX_PAGES = 1 << 28


class Pages(Columns):
    """The table that :func:`pages` gives. It has a row for each page, and a huge page is one row.

    The columns are ``address``, ``present``, ``swapped``, ``page_size``, ``phys_addr`` and ``node``. The last three
    are not ``valid`` for an absent page, nor where the kernel does not tell this user.

    >>> table = perfev.analysis.pages(array)
    >>> table["present"].mean()
    1.0
    """

    pid: int
    """The process whose pages they are."""

    def by_page_size(self) -> Columns:
        """For each page size, give the present ``pages``, their ``bytes``, and their ``share`` of all present bytes.

        >>> print(perfev.analysis.pages(array).by_page_size())
        """
        return self._summary("page_size")

    def by_node(self) -> Columns:
        """For each NUMA node, give the present ``pages``, their ``bytes``, and their ``share`` of all present bytes.

        >>> print(perfev.analysis.pages(array).by_node())
        """
        return self._summary("node")

    def _summary(self, name: str) -> Columns:
        present = self[self["present"]]
        examples, codes = distinct(present[name], present.valid(name))
        # A page of unknown size has a row for each of its base pages.
        sizes = sums(codes, np.maximum(present["page_size"], np.uint64(PAGE)), len(examples))
        table = Columns(
            {
                name: present[name][examples],
                "pages": counts(codes, len(examples)),
                "bytes": sizes,
                "share": sizes / max(sizes.sum(), 1),
            },
            valid={name: present.valid(name)[examples]},
            formats={"bytes": "size", "share": "percent"},
        )
        return table[np.argsort(sizes, kind="stable")[::-1]]

    def _table(self) -> TextTable:
        size = size_text(int(self.by_page_size()["bytes"].sum()))
        return super()._table()._replace(title=f"{len(self):,} pages of process {self.pid}, {size} present")


def pages(obj_or_range: Any, pid: int | None = None) -> Pages:
    """Tell what is true now of some pages, without touching any of them.

    ``phys_addr`` needs CAP_SYS_ADMIN. The limit is 2**28 base pages, which is 1 TiB if each has 4 KiB.

    :param obj_or_range: an array or other buffer, or a ``range`` of addresses.
    :param pid: whose addresses they are; by default this process's.

    >>> print(perfev.analysis.pages(np.ones(1 << 24)).by_page_size())
    """
    start, end = span_of(obj_or_range)
    with PageTables(os.getpid() if pid is None else pid) as tables:
        return read_pages(tables, start, end)


def span_of(obj_or_range: Any) -> tuple[int, int]:
    """The first address of a buffer or a range, and the one after its last."""
    if isinstance(obj_or_range, range):
        if not 0 <= obj_or_range.start <= obj_or_range.stop < 2**64:
            raise EventError(f"addresses run upwards from 0 to 2**64, and {obj_or_range} does not")
        return obj_or_range.start, obj_or_range.stop
    if isinstance(obj_or_range, int | tuple):
        raise TypeError("give addresses as range(start, end)")
    address, size, _ = memory_of(obj_or_range)
    return address, address + size


def read_pages(tables: PageTables, start: int, end: int) -> Pages:
    """The pages that have any byte from ``start`` up to ``end``."""
    first = start // PAGE
    after = (end + PAGE - 1) // PAGE if end > start else first
    if after - first > MAX_PAGES:
        raise EventError(f"{size_text(end - start)} is over the limit of {size_text(MAX_PAGES * PAGE)}; ask in parts")
    entries = tables.entries(first, after)
    addresses = np.arange(first, after, dtype=np.uint64) * np.uint64(PAGE)
    present = is_present(entries)
    sizes = np.zeros(len(entries), np.uint64)
    if present.any():
        sizes[present] = tables.page_sizes(first, after)[present]

    # The kernel gives an entry for each base page. Of a huge page, only the first one in the range is kept.
    into_page = addresses % np.maximum(sizes, np.uint64(PAGE))
    keep = into_page == 0
    keep[:1] = True
    entries, present, sizes, into_page = entries[keep], present[keep], sizes[keep], into_page[keep]
    addresses = addresses[keep] - into_page

    # The frame number is 0 for a user without CAP_SYS_ADMIN.
    frames = entries & FRAME_NUMBER
    physical = np.where(present & (frames != 0), frames * np.uint64(PAGE) - into_page, np.uint64(0))
    nodes = np.full(len(addresses), -1, np.int32)
    nodes[present] = current_nodes(tables.pid, addresses[present], physical[present])
    table = Pages(
        {
            "address": addresses,
            "present": present,
            "swapped": is_swapped(entries),
            "page_size": sizes,
            "phys_addr": physical,
            "node": nodes,
        },
        valid={"page_size": sizes != 0, "phys_addr": physical != 0, "node": nodes >= 0},
    )
    table.pid = tables.pid
    return table
