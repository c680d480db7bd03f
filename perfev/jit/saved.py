"""The names of JIT code as a part of a recording. ``docs/files.md`` specifies it."""

import struct
import sys
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfev._util.text import decode, encode
from perfev.jit.code import MAX_NAME_BYTES, MAX_ROWS, Code, Order, refusal

TAG = "jit"
_ENTRY = struct.Struct("<iIIIIQ")
_COLUMNS = 3
_ROW_SIZE = 8 * _COLUMNS
# A dump is refused only after the record that takes it over a limit.
_SLACK = 1 << 17


class SavedCode(NamedTuple):
    """One perf map or jitdump of one process, still compressed. Its times are on the clock of the samples."""

    pid: int
    order: int
    rows: int
    path: str
    problem: str
    packed: bytes

    @classmethod
    def of(cls, pid: int, code: Code) -> "SavedCode":
        columns = [_little_endian(column).tobytes() for column in (code.starts, code.ends, code.times)]
        packed = zlib.compress(b"".join(columns) + b"\0".join([*code.names, b""]), 1)
        return cls(pid, code.order, len(code.names), code.path, code.problem, packed)

    def unpacked(self) -> Code:
        """Raises Unusable if it is damaged."""
        damaged = refusal("its copy in the recording is damaged, or is over a limit")
        if self.rows > MAX_ROWS + _SLACK or self.order not in tuple(Order):
            raise damaged
        try:
            data = zlib.decompressobj().decompress(self.packed, self.rows * (_ROW_SIZE + 1) + MAX_NAME_BYTES + _SLACK)
        except zlib.error:
            raise damaged from None
        code = Code(self.path, Order(self.order))
        code.problem = self.problem
        *code.names, rest = data[self.rows * _ROW_SIZE :].split(b"\0", self.rows)
        if len(code.names) != self.rows or rest:
            raise damaged
        size = 8 * self.rows
        columns = (array("Q", data[size * number : size * (number + 1)]) for number in range(_COLUMNS))
        code.starts, code.ends, code.times = map(_little_endian, columns)
        return code


def to_part(entries: Iterable[SavedCode]) -> bytes:
    pieces = []
    for each in entries:
        fields = encode(each.path), encode(each.problem), each.packed
        pieces += [_ENTRY.pack(each.pid, each.order, each.rows, *map(len, fields)), *fields]
    return b"".join(pieces)


def from_part(part: bytes) -> Iterator[SavedCode]:
    position = 0
    while position + _ENTRY.size <= len(part):
        pid, order, rows, *lengths = _ENTRY.unpack_from(part, position)
        position += _ENTRY.size
        fields = []
        for length in lengths:
            fields.append(part[position : position + length])
            position += length
        yield SavedCode(pid, order, rows, decode(fields[0]), decode(fields[1]), fields[2])


def _little_endian(numbers: "array[int]") -> "array[int]":
    """It converts in either direction."""
    if sys.byteorder == "little":
        return numbers
    swapped = array("Q", numbers)
    swapped.byteswap()
    return swapped
