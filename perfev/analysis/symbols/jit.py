"""The names that a run-time compiler gives its code in /tmp/perf-PID.map.

Each line is "start size name", with the numbers in hex. Any user can write such a file, so it has limits.
"""

import os
import re
import time
import zlib
from array import array
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from perfev._util.text import decode, size_text
from perfev.analysis.grouping import distinct
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.source import Names
from perfev.binary.files import FileState, open_regular
from perfev.binary.search import Unusable
from perfev.tables.arrays import Array, Labels

MAX_SIZE = 512 << 20
MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 1 << 20
# File times come from a coarse clock. Within this long of a change, another change may leave them as they are.
_CLOCK_TICK_NS = 2 * 10**9
_LINE = re.compile(rb"^(?:0x)?([0-9a-f]{1,16}) +(?:0x)?([0-9a-f]{1,16}) +(.+)\n", re.MULTILINE | re.IGNORECASE)
_NO_LINE = -1


class JitMap:
    """One map. Where lines overlap, the later one wins."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._settled_state: FileState | None = None
        self._forget()

    def refresh(self) -> None:
        """Catch up with the file, which its process may append to or write anew. If it is gone, its names stay.

        Raises Unusable for a file that is over a limit.
        """
        file = open_regular(self._path)
        if file is None:
            return
        with file:
            state = FileState.of(os.fstat(file.fileno()))
            if state == self._settled_state:
                return
            is_settled = time.time_ns() - state.changed_ns > _CLOCK_TICK_NS
            if state.size > MAX_SIZE:
                raise _refusal(f"it has {size_text(state.size)}, and the limit is {size_text(MAX_SIZE)}")
            if not self._still_starts_the_same(file):
                self._forget()
            self._read_new_lines(file, state.size)
        self._settled_state = state if is_settled else None

    def names(self, addresses: Array) -> Labels:
        wanted, codes = np.unique(addresses, return_inverse=True)
        # Each line covers a stretch of the sorted addresses. Most cover none.
        firsts = wanted.searchsorted(np.array(self._starts, np.uint64))
        afters = wanted.searchsorted(np.array(self._ends, np.uint64))
        newest_first = np.flatnonzero(firsts < afters)[::-1]
        examples, _ = distinct(firsts[newest_first], afters[newest_first])

        lines = np.full(len(wanted), _NO_LINE)
        for line in newest_first[examples][::-1].tolist():
            lines[firsts[line] : afters[line]] = line
        return Labels(codes, [UNKNOWN if line == _NO_LINE else decode(self._names[line]) for line in lines.tolist()])

    def _forget(self) -> None:
        self._starts = array("Q")
        self._ends = array("Q")
        self._names: list[bytes] = []
        self._bytes_read = 0
        self._lines_read = 0
        self._crc = 0

    def _still_starts_the_same(self, file: IO[bytes]) -> bool:
        """A map that was written anew can have the same inode and any size, so only its contents can tell."""
        crc = 0
        for block in _whole_lines(file, 0, self._bytes_read):
            crc = zlib.crc32(block, crc)
        return crc == self._crc

    def _read_new_lines(self, file: IO[bytes], size: int) -> None:
        # Counting first is quick, and saves parsing most of a file that is then refused.
        count = self._lines_read + sum(block.count(b"\n") for block in _whole_lines(file, self._bytes_read, size))
        if count > MAX_LINES:
            raise _refusal(f"it has {count:,} lines, and the limit is {MAX_LINES:,}")
        for block in _whole_lines(file, self._bytes_read, size):
            for start_digits, size_digits, name in _LINE.findall(block):
                start = int(start_digits, 16)
                self._starts.append(start)
                self._ends.append(min(start + int(size_digits, 16), 2**64 - 1))
                self._names.append(name)
            self._bytes_read += len(block)
            self._crc = zlib.crc32(block, self._crc)
        self._lines_read = count


class JitCode(NamedTuple):
    """Code from before a fork is named only in the map of the process that created its mapping."""

    own: JitMap
    creators: JitMap

    def names(self, offsets: Array) -> Names:
        own = self.own.names(offsets)
        if self.creators is self.own:
            return Names(own)
        inherited = self.creators.names(offsets)
        codes = np.where(own == UNKNOWN, inherited.codes + len(own.names), own.codes)
        return Names(Labels(codes, own.names + inherited.names))


def _whole_lines(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """That part of the file in blocks of whole lines. A last line that is still being written is left out."""
    while start < end:
        block = os.pread(file.fileno(), min(MAX_LINE_LENGTH, end - start), start)
        length = block.rfind(b"\n") + 1
        if length == 0 and len(block) == MAX_LINE_LENGTH:
            raise _refusal(f"it has a line that is longer than the limit of {size_text(MAX_LINE_LENGTH)}")
        if length == 0:
            return
        yield block[:length]
        start += length


def _refusal(reason: str) -> Unusable:
    return Unusable(reason, is_mismatch=True)
