"""What a process's page tables say now."""

import ctypes
import errno
import fcntl
import mmap
import os
import platform
import re
import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from perfev._util.lazy import cached_property
from perfev._util.text import size_text
from perfev.analysis.grouping import distinct, sums
from perfev.errors import AccessError, EventError, TargetError, UnsupportedError
from perfev.events.memory import memory_of
from perfev.host import Host, files
from perfev.live.sampling.metadata import memory_topology
from perfev.records.metadata import MemoryTopology
from perfev.tables.arrays import Array
from perfev.tables.columns import Columns
from perfev.tables.printing import TextTable

PAGE = mmap.PAGESIZE
MAX_PAGES = 1 << 28
_PRESENT, _SWAPPED, _FRAME = np.uint64(1 << 63), np.uint64(1 << 62), np.uint64((1 << 55) - 1)
_PAGEMAP_SCAN, _PAGE_IS_HUGE = 0xC0606610, 1 << 6
_MOVE_PAGES = {"x86_64": 279, "aarch64": 239, "riscv64": 239, "ppc64": 301, "ppc64le": 301, "s390x": 310}
_SMAPS_ENTRY = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) .*\n((?:[A-Z].*\n?)*)", re.MULTILINE)


class Pages(Columns):
    """What :func:`pages` gives: a row for each page, in which a huge page is one row.

    The columns are ``address``, ``present``, ``swapped``, ``page_size``, ``phys_addr`` and ``node``. The last three
    are not ``valid`` for an absent page, nor where the kernel does not tell this user.
    """

    pid: int

    def by_page_size(self) -> Columns:
        """The present ``pages`` of each size, their ``bytes``, and the ``share`` of all present bytes."""
        return self._summary("page_size")

    def by_node(self) -> Columns:
        """The same for each NUMA node."""
        return self._summary("node")

    def _summary(self, name: str) -> Columns:
        present = self[self["present"]]
        examples, codes = distinct(present[name], present.valid(name))
        size = sums(codes, np.maximum(present["page_size"], np.uint64(PAGE)), len(examples))
        columns = {name: present[name][examples], "pages": np.bincount(codes), "bytes": size}
        return Columns(
            columns | {"share": size / max(size.sum(), 1)},
            valid={name: present.valid(name)[examples]},
            formats={"bytes": "size", "share": "percent"},
        )[np.argsort(size, kind="stable")[::-1]]

    def _table(self) -> TextTable:
        size = size_text(int(self.by_page_size()["bytes"].sum()))
        return super()._table()._replace(title=f"{len(self):,} pages of process {self.pid}, {size} present")


def pages(obj_or_range: Any, pid: int | None = None) -> Pages:
    """What is true now of the pages under an array or other buffer, or a ``range`` of addresses. It touches none.

    ``phys_addr`` needs CAP_SYS_ADMIN. The limit is 2**28 base pages, or 1 TiB of 4 KiB each.

    :param pid: whose addresses they are; by default this process's.
    """
    start, end = span_of(obj_or_range)
    with PageTables(os.getpid() if pid is None else pid) as tables:
        return tables.read(start, end)


def span_of(obj_or_range: Any) -> tuple[int, int]:
    if isinstance(obj_or_range, range):
        if not 0 <= obj_or_range.start <= obj_or_range.stop < 2**64:
            raise EventError(f"addresses run upwards from 0 to 2**64, and {obj_or_range} does not")
        return obj_or_range.start, obj_or_range.stop
    if isinstance(obj_or_range, int | tuple):
        raise TypeError("give addresses as range(start, end)")
    address, size, _ = memory_of(obj_or_range)
    return address, address + size


def nodes_of(physical: Array, topology: MemoryTopology | None) -> Array:
    """The NUMA node of each physical address; -1 if no node, or more than one, has its block."""
    if topology is None or not topology.block_size:
        return np.full(len(physical), -1, np.int32)
    blocks, codes = np.unique(physical // np.uint64(topology.block_size), return_inverse=True)
    owners = ([node for node, bits in topology.bitmaps.items() if bits >> block & 1] for block in blocks.tolist())
    nodes = np.array([found[0] if len(found) == 1 else -1 for found in owners], np.int32)
    return np.where(physical != 0, nodes[codes], np.int32(-1))


class _Area(NamedTuple):
    """An entry of smaps. ``page_size`` is above the base size only for hugetlbfs."""

    start: int
    end: int
    page_size: int
    transparent_huge_bytes: int


class PageTables:
    """Reads those of one process."""

    def __init__(self, pid: int) -> None:
        self._pid, self._host = pid, Host()
        try:
            self._fd = os.open(f"/proc/{pid:d}/pagemap", os.O_RDONLY)
        except PermissionError as error:
            raise AccessError(error.errno, f"the pages of process {pid} need its user or CAP_SYS_PTRACE") from None
        except (FileNotFoundError, ProcessLookupError):
            if os.path.exists("/proc/self/pagemap"):
                raise TargetError(errno.ESRCH, f"there is no process {pid} with memory of its own") from None
            raise UnsupportedError(errno.ENOENT, "this kernel has no /proc/PID/pagemap") from None

    def __enter__(self) -> "PageTables":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)

    def read(self, start: int, end: int) -> Pages:
        first, after = start // PAGE, -(-end // PAGE) if end > start else start // PAGE
        if after - first > MAX_PAGES:
            raise EventError(
                f"{size_text(end - start)} is over the limit of {size_text(MAX_PAGES * PAGE)}; ask in parts"
            )
        entries = self._entries(first, after)
        addresses = np.arange(first, after, dtype=np.uint64) * np.uint64(PAGE)
        present = entries & _PRESENT != 0
        sizes = self._sizes(first, after) * present if present.any() else np.zeros_like(addresses)

        into_page = addresses % np.maximum(sizes, np.uint64(PAGE))
        keep = into_page == 0
        keep[:1] = True  # the range may start within a huge page
        entries, present, sizes, into_page = entries[keep], present[keep], sizes[keep], into_page[keep]
        addresses, frames = addresses[keep] - into_page, (entries & _FRAME) * present
        physical = np.where(frames != 0, frames * np.uint64(PAGE) - into_page, np.uint64(0))
        nodes = np.full(len(addresses), -1, np.int32)
        nodes[present] = self._nodes(addresses[present], physical[present])
        columns = {"address": addresses, "present": present, "swapped": entries & _SWAPPED != 0}
        table = Pages(
            columns | {"page_size": sizes, "phys_addr": physical, "node": nodes},
            valid={"page_size": sizes != 0, "phys_addr": physical != 0, "node": nodes >= 0},
        )
        table.pid = self._pid
        return table

    def _entries(self, first: int, after: int) -> Array:
        """The file ends with the user's part of the address space, and what lies beyond is absent."""
        entries = np.zeros(after - first, np.uint64)
        unread, position = entries.view(np.uint8).data, first * 8
        while len(unread) and (count := os.preadv(self._fd, [unread], position)):
            unread, position = unread[count:], position + count
        if len(unread) and not os.pread(self._fd, 8, 0):
            raise TargetError(errno.ESRCH, f"process {self._pid} has no memory: it has ended, or is a kernel thread")
        return entries

    def _sizes(self, first: int, after: int) -> Array:
        """The size of the page that each base page is part of if it is present, or 0 if that cannot be told."""
        sizes = np.full(after - first, PAGE, np.uint64)

        def part(start: int, end: int) -> slice:
            return slice(max(start // PAGE - first, 0), max(end // PAGE - first, 0))

        huge = self._scan_for_huge(first * PAGE, after * PAGE)
        for start, end in huge or ():
            sizes[part(start, end)] = self._transparent_size
        for area in self._areas if huge != [] else ():
            if area.end <= first * PAGE or area.start >= after * PAGE:
                continue
            if area.page_size > PAGE:
                sizes[part(area.start, area.end)] = area.page_size
            elif huge is None and area.transparent_huge_bytes:
                # smaps gives only a total. It settles which pages are huge if all that could be, are.
                size, blocks = self._transparent_size, self._full_blocks(area)
                for block in blocks:
                    sizes[part(block, block + size)] = size * (len(blocks) * size == area.transparent_huge_bytes)
        return sizes

    def _scan_for_huge(self, start: int, end: int) -> list[list[int]] | None:
        """The ranges that huge pages map; None before Linux 6.7, which cannot say."""
        found: list[list[int]] = []
        regions = np.zeros((1024, 3), np.uint64)
        while start < end:
            wanted = 0, 0, _PAGE_IS_HUGE, 0, _PAGE_IS_HUGE
            request = bytearray(struct.pack("12Q", 96, 0, start, end, 0, regions.ctypes.data, len(regions), *wanted))
            try:
                count = fcntl.ioctl(self._fd, _PAGEMAP_SCAN, request)
            except OSError:
                return None
            found += regions[:count, :2].tolist()
            start = found[-1][1] if count == len(regions) else end
        return found

    def _full_blocks(self, area: _Area) -> list[int]:
        """The aligned stretches that could be huge pages: wholly present, and in one piece as far as can be seen."""
        size = self._transparent_size
        start, end = -(-area.start // size) * size, area.end // size * size
        blocks = self._entries(start // PAGE, max(start, end) // PAGE).reshape(-1, size // PAGE)
        frames = blocks & _FRAME
        in_one_piece = (np.diff(frames) == 1).all(axis=1) | ~frames.any(axis=1)
        return [start + size * n for n in np.flatnonzero((blocks & _PRESENT).all(axis=1) & in_one_piece).tolist()]

    @cached_property
    def _transparent_size(self) -> int:
        return files.read_int("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size") or PAGE * PAGE // 8

    @cached_property
    def _areas(self) -> list[_Area]:
        def total(lines: str, names: str) -> int:
            return sum(map(int, re.findall(rf"^(?:{names}): +(\d+)", lines, re.MULTILINE))) << 10

        return [
            _Area(
                int(start, 16),
                int(end, 16),
                total(lines, "KernelPageSize"),
                total(lines, r"AnonHugePages|\w+PmdMapped"),
            )
            for start, end, lines in _SMAPS_ENTRY.findall(files.read_text(f"/proc/{self._pid}/smaps") or "")
        ]

    def _nodes(self, addresses: Array, physical: Array) -> Array:
        """move_pages(2) with no destinations only reports. Containers often forbid it."""
        nodes = np.full(len(addresses), -1, np.int32)
        if sys.maxsize > 2**32 and (number := _MOVE_PAGES.get(platform.machine())):
            arguments = number, self._pid, len(addresses), addresses.ctypes.data, 0, nodes.ctypes.data, 0
            if ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments)) == 0:
                return np.maximum(nodes, -1)
        if len(self._host.numa_nodes) == 1:
            return np.full(len(addresses), min(self._host.numa_nodes), np.int32)
        return nodes_of(physical, memory_topology(self._host))
