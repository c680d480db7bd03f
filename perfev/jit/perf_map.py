"""/tmp/perf-PID.map, whose lines are "start size name", with the numbers in hex.

Any user can write one, so it has limits.
"""

import os
import re
import time
import zlib
from collections.abc import Iterator
from typing import IO

from perfev._util.text import size_text
from perfev.binary.files import FileState
from perfev.jit.code import CLOCK_TICK_NS, MAX_NAME_BYTES, MAX_ROWS, Code, may_still_grow, refusal

MAX_LINE_LENGTH = 1 << 20
_NUMBER = rb"(?:0x)?([0-9a-f]{1,16})[ \t]+"
_LINE = re.compile(rb"^[ \t]*" + 2 * _NUMBER + rb"([^\0\r\n \t][^\0\n]*)", re.MULTILINE | re.IGNORECASE)
_WRITE_BUFFER_SIZE = 4096


class PerfMap:
    """One map, which its process may append to or write anew."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._settled_state: FileState | None = None
        self._forget()

    def _forget(self) -> None:
        self.code = Code(self._path)
        self._has_open_line = False
        self._bytes_read = 0
        self._lines_read = 0
        self._crc = 0

    def refresh(self, file: IO[bytes]) -> None:
        """Bring ``code`` up to date with the file. Raises Unusable for one that is over a limit."""
        state = FileState.of(os.fstat(file.fileno()))
        if state == self._settled_state:
            return
        is_settled = time.time_ns() - state.changed_ns > CLOCK_TICK_NS
        if state.size > MAX_NAME_BYTES:
            raise refusal(f"it has {size_text(state.size)}, and the limit is {size_text(MAX_NAME_BYTES)}")
        if self._has_open_line or not self._still_starts_the_same(file):
            self._forget()
        self._read_new_lines(file, state.size)

        # A last line without a newline counts only if no more of it is to come. Where the file ends with a full
        # buffer, its writer was killed in the middle of that line.
        is_unfinished = self._bytes_read < state.size
        if is_unfinished and state.size % _WRITE_BUFFER_SIZE and not may_still_grow(file):
            self._add(os.pread(file.fileno(), state.size - self._bytes_read, self._bytes_read))
            self._has_open_line, is_unfinished = True, False
        self._settled_state = state if is_settled and not is_unfinished else None

    def _still_starts_the_same(self, file: IO[bytes]) -> bool:
        """A map that was written anew can have the same inode and any size, so only its contents can tell."""
        crc = 0
        for block in _whole_lines(file, 0, self._bytes_read):
            crc = zlib.crc32(block, crc)
        return crc == self._crc

    def _read_new_lines(self, file: IO[bytes], size: int) -> None:
        # Counting first is quick, and saves parsing most of a file that is then refused.
        count = self._lines_read + sum(block.count(b"\n") for block in _whole_lines(file, self._bytes_read, size))
        if count > MAX_ROWS:
            raise refusal(f"it has {count:,} lines, and the limit is {MAX_ROWS:,}")
        for block in _whole_lines(file, self._bytes_read, size):
            self._add(block)
            self._bytes_read += len(block)
            self._crc = zlib.crc32(block, self._crc)
        self._lines_read = count

    def _add(self, lines: bytes) -> None:
        add = self.code.add
        for start, size, name in _LINE.findall(lines):
            add(int(start, 16), int(size, 16), name.rstrip(b"\r"))


def _whole_lines(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """That part of the file in blocks of lines that end in a newline."""
    while start < end:
        block = os.pread(file.fileno(), min(MAX_LINE_LENGTH, end - start), start)
        length = block.rfind(b"\n") + 1
        if length == 0 and len(block) == MAX_LINE_LENGTH:
            raise refusal(f"it has a line that is longer than the limit of {size_text(MAX_LINE_LENGTH)}")
        if length == 0:
            return
        yield block[:length]
        start += length
