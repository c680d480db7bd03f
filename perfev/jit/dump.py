"""jit-PID.dump, in which a run-time compiler logs each piece of code with the time at which it was made or moved.

The compiler maps the file as executable, only so that a recording gets its path. The file has a header, and then
records that each start with their type, their size and a time on CLOCK_MONOTONIC, all in the writer's byte order.
"""

import io
import struct
from typing import IO

from perfev._util.text import size_text
from perfev.jit.code import MAX_NAME_BYTES, MAX_ROWS, Code, Order, may_still_grow, refusal

MAX_RECORDS = 2 * MAX_ROWS
_LONGEST_NAME = 1 << 16
_PREFIXES = {b"DTiJ": "<", b"JiTD": ">"}
_HEADER = "4xII20xQ"  # the version, the header's size, and flags
_HEADER_SIZE = 40
_NEWEST_VERSION = 2  # the specification says 2 and perf says 1, for the same layout
_HAS_CPU_TIMESTAMPS = 1
_RECORD_START_SIZE = 16
_CODE_LOAD, _CODE_MOVE = 0, 1
# Both start with a pid, a tid and an address that is of no use here. A load goes on with the name and the code.
_LOAD = "16xQQQ"  # the address, the size, and the number of the code
_MOVE = "16xQQQQ"  # the old address, the new one, the size, and the number of the code
# No machine has been up for 36 years, so such a time is on another clock.
_LATEST_TIME = 2**60


class _Damage(Exception):
    """Nothing after this record can be trusted."""


class Dump:
    """One file, which its process may append to. The times in ``code`` are on CLOCK_MONOTONIC."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._forget()

    def refresh(self, file: IO[bytes]) -> None:
        """Bring ``code`` up to date with the file. Raises Unusable if it is no jitdump, or is over a limit."""
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        header = file.read(_HEADER_SIZE)
        if header != self._header or size < self._position:
            self._forget()
            if len(header) < _HEADER_SIZE:
                self.code.problem = "it ends within its header"
                return
            self._start(header)
        self.code.problem = ""
        try:
            while self._read_record(file, size):
                pass
        except _Damage as damage:
            self.code.problem = f"the record at byte {self._position:,} {damage}, so later code has no names"

    def _forget(self) -> None:
        self.code = Code(self._path, Order.BY_TIME)
        self._header: bytes | None = None
        self._position = self._records = self._name_bytes = 0
        self._names: dict[int, bytes] = {}

    def _start(self, header: bytes) -> None:
        prefix = _PREFIXES.get(header[:4])
        if prefix is None:
            raise refusal("it does not start as a jitdump file does")
        version, header_size, flags = struct.unpack(prefix + _HEADER, header)
        if version > _NEWEST_VERSION or header_size < _HEADER_SIZE:
            raise refusal(f"it has the unknown version {version}, or a header of only {header_size} bytes")
        if flags & _HAS_CPU_TIMESTAMPS:
            self.code.order = Order.UNKNOWN
        self._record_start, self._load, self._move = (struct.Struct(prefix + each) for each in ("IIQ", _LOAD, _MOVE))
        self._header, self._position = header, header_size

    def _read_record(self, file: IO[bytes], file_size: int) -> bool:
        """False at the end of what has been written so far."""
        file.seek(self._position)
        start = file.read(_RECORD_START_SIZE)
        if not any(start):  # a writer may make room before it needs it
            return False
        kind, size, when = self._record_start.unpack(start.ljust(_RECORD_START_SIZE, b"\0"))
        if len(start) < _RECORD_START_SIZE or self._position + size > file_size:
            if not may_still_grow(file):
                raise _Damage("is cut short")
            return False
        if size < _RECORD_START_SIZE:
            raise _Damage("is damaged")
        if self._records >= MAX_RECORDS or len(self.code.names) > MAX_ROWS or self._name_bytes > MAX_NAME_BYTES:
            limits = f"{MAX_RECORDS:,} records, {MAX_ROWS:,} pieces of code or {size_text(MAX_NAME_BYTES)} of names"
            raise refusal(f"it is over the limit of {limits}")

        if kind in (_CODE_LOAD, _CODE_MOVE):
            if when > _LATEST_TIME:
                self.code.order = Order.UNKNOWN
            try:
                add = self._add_load if kind == _CODE_LOAD else self._add_move
                add(file, size - _RECORD_START_SIZE, when)
            except struct.error:
                raise _Damage("is damaged") from None
        self._position += size
        self._records += 1
        return True

    def _add_load(self, file: IO[bytes], body_size: int, when: int) -> None:
        address, size, number = self._load.unpack(file.read(min(body_size, self._load.size)))
        room = body_size - self._load.size
        # The code follows the name, unless the writer has left it out.
        name, end, _ = file.read(min(room - size if room > size else room, _LONGEST_NAME)).partition(b"\0")
        if not end and len(name) < _LONGEST_NAME:
            raise _Damage("has a name without an end")
        self._names[number] = name
        self._name_bytes += len(name)
        self.code.add(address, size, name, when)

    def _add_move(self, file: IO[bytes], body_size: int, when: int) -> None:
        old_address, address, size, number = self._move.unpack(file.read(min(body_size, self._move.size)))
        name = self._names.get(number, b"")
        self._name_bytes += len(name)
        self.code.add(old_address, size, b"", when)
        self.code.add(address, size, name, when)
