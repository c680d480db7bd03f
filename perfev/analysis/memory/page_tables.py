"""Reading a process's page tables, through /proc/PID/pagemap and smaps."""

import errno
import fcntl
import mmap
import operator
import os
import re
import struct
from typing import NamedTuple

import numpy as np

from perfev._util.lazy import cached_property
from perfev.errors import AccessError, TargetError, UnsupportedError
from perfev.host import files, tasks
from perfev.tables.arrays import Array

PAGE = mmap.PAGESIZE

# pagemap has one word for each base page, with these bits.
_ENTRY_SIZE = 8
_PRESENT = np.uint64(1 << 63)
_SWAPPED = np.uint64(1 << 62)
_GUARD_REGION = np.uint64(1 << 58)
FRAME_NUMBER = np.uint64((1 << 55) - 1)
# For a page that is not present, the lowest bits hold the swap device instead. The last device stands for a marker.
_SWAP_TYPE = np.uint64(0x1F)
_MARKER_TYPE = np.uint64(0x1F)

_PAGEMAP_SCAN = 0xC0606610
_PAGE_IS_HUGE = 1 << 6
# struct pm_scan_arg: size, flags, start, end, walk_end, vec, vec_len, max_pages, and four masks of categories.
_SCAN_REQUEST = struct.Struct("12Q")
_REGIONS_AT_ONCE = 1024
_SMAPS_ENTRY = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) .*\n((?:[A-Z].*\n?)*)", re.MULTILINE)


def is_present(entries: Array) -> Array:
    present: Array = entries & _PRESENT != 0
    return present


def is_swapped(entries: Array) -> Array:
    """The kernel keeps its markers in the form of swap entries, so they have the bit for swap too.

    A marker is a page of a guard region (MADV_GUARD_INSTALL), or an empty one that userfaultfd protects. A guard
    region has a bit of its own since Linux 6.15. Other markers show only to a user who may see frame numbers.
    """
    is_marker = (entries & _GUARD_REGION != 0) | (entries & _SWAP_TYPE == _MARKER_TYPE)
    swapped: Array = (entries & _SWAPPED != 0) & ~is_marker
    return swapped


class _Area(NamedTuple):
    """An entry of smaps. ``page_size`` is above the base size only for hugetlbfs."""

    start: int
    end: int
    page_size: int
    transparent_huge_bytes: int


class PageTables:
    """The page tables of one process. Its methods take numbers of base pages: from ``first`` up to ``after``."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._folder = tasks.folder(operator.index(pid))
        try:
            self._fd = os.open(f"{self._folder}/pagemap", os.O_RDONLY)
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

    def entries(self, first: int, after: int) -> Array:
        """The words of pagemap. That file ends with the user's part of the address space, and the rest is absent."""
        entries = np.zeros(after - first, np.uint64)
        unread = entries.view(np.uint8).data
        position = first * _ENTRY_SIZE
        while len(unread) and (count := os.preadv(self._fd, [unread], position)):
            unread = unread[count:]
            position += count
        if len(unread) and not os.pread(self._fd, _ENTRY_SIZE, 0):
            raise TargetError(errno.ESRCH, f"process {self.pid} has no memory: it has ended, or is a kernel thread")
        return entries

    def page_sizes(self, first: int, after: int) -> Array:
        """For each base page, the size of the page that it is part of if it is present. 0 if that cannot be told."""
        sizes = np.full(after - first, PAGE, np.uint64)

        def set_size(start: int, end: int, size: int) -> None:
            sizes[max(start // PAGE - first, 0) : max(end // PAGE - first, 0)] = size

        huge_ranges = self._scan_for_huge(first * PAGE, after * PAGE)
        if huge_ranges == []:
            return sizes
        for start, end in huge_ranges or []:
            set_size(start, end, self._transparent_size)

        # The scan does not tell hugetlbfs from transparent huge pages, but smaps does.
        for area in self._areas:
            if area.end <= first * PAGE or area.start >= after * PAGE:
                continue
            if area.page_size > PAGE:
                set_size(area.start, area.end, area.page_size)
            elif huge_ranges is None and area.transparent_huge_bytes:
                # smaps gives only a total. That settles which pages are huge only if all that could be, are.
                blocks = self._full_blocks(area)
                are_all_huge = len(blocks) * self._transparent_size == area.transparent_huge_bytes
                for block in blocks:
                    set_size(block, block + self._transparent_size, self._transparent_size if are_all_huge else 0)
        return sizes

    def _scan_for_huge(self, start: int, end: int) -> list[list[int]] | None:
        """The start and end of each range that huge pages map. None before Linux 6.7, which cannot say."""
        found: list[list[int]] = []
        regions = np.zeros((_REGIONS_AT_ONCE, 3), np.uint64)  # start, end and categories
        inverted, required, any_of, reported = 0, _PAGE_IS_HUGE, 0, _PAGE_IS_HUGE
        masks = inverted, required, any_of, reported
        while start < end:
            request = _SCAN_REQUEST.pack(
                _SCAN_REQUEST.size, 0, start, end, 0, regions.ctypes.data, len(regions), 0, *masks
            )
            try:
                count = fcntl.ioctl(self._fd, _PAGEMAP_SCAN, bytearray(request))
            except OSError:
                return None
            found += regions[:count, :2].tolist()
            if count < len(regions):
                break
            _, start = found[-1]
        return found

    def _full_blocks(self, area: _Area) -> list[int]:
        """The aligned blocks that could be huge pages: wholly present, and in one piece as far as can be seen."""
        size = self._transparent_size
        start = area.start + -area.start % size
        end = max(start, area.end - area.end % size)
        blocks = self.entries(start // PAGE, end // PAGE).reshape(-1, size // PAGE)
        frames = blocks & FRAME_NUMBER
        are_frames_hidden = ~frames.any(axis=1)
        is_in_one_piece = (np.diff(frames) == 1).all(axis=1) | are_frames_hidden
        is_full = is_present(blocks).all(axis=1) & is_in_one_piece
        return [start + size * number for number in np.flatnonzero(is_full).tolist()]

    @cached_property
    def _transparent_size(self) -> int:
        """A transparent huge page maps as much as one page full of page table entries does."""
        return files.read_int("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size") or PAGE // _ENTRY_SIZE * PAGE

    @cached_property
    def _areas(self) -> list[_Area]:
        areas = []
        for start, end, lines in _SMAPS_ENTRY.findall(files.read_text(f"{self._folder}/smaps") or ""):
            page_size = _total_bytes(lines, "KernelPageSize")
            huge_bytes = _total_bytes(lines, r"AnonHugePages|\w+PmdMapped")
            areas.append(_Area(int(start, 16), int(end, 16), page_size, huge_bytes))
        return areas


def _total_bytes(lines: str, names: str) -> int:
    """The sum of the lines of an smaps entry whose names match. They are in KiB."""
    return 1024 * sum(int(number) for number in re.findall(rf"^(?:{names}): +(\d+)", lines, re.MULTILINE))
