"""A stream of bytes as chunks of whole, uncompressed records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from perfev.abi.enums import RecordType
from perfev.errors import FormatError
from perfev.perfdata.description import DESCRIBING_RECORDS, Description
from perfev.perfdata.header import CutShort
from perfev.perfdata.source import Budget, Input, zstd_module
from perfev.records.decoder import Decoder
from perfev.records.framing import Framing, frame
from perfev.records.recording import joined
from perfev.tables.arrays import Array, allocate

_COMPRESSED = RecordType.COMPRESSED, RecordType.COMPRESSED2
_HANDLED = (*DESCRIBING_RECORDS, RecordType.EVENT_UPDATE, *_COMPRESSED)
_PIPE_READ = 1 << 20
_INFLATE_STEP = 1 << 20


class Chunk(NamedTuple):
    data: Array
    origin: int
    """Where it starts in the file, or where the compressed records that it came from do."""
    framing: Framing | None = None


class ChunkReader:
    """Iterates over chunks of about ``chunk_size`` bytes. Records that describe the file go to the description."""

    def __init__(self, stream: Input, start: int, end: int | None, description: Description, budget: Budget) -> None:
        self._stream, self._start, self._end = stream, start, end
        self._description, self._budget = description, budget
        self._inflater: Any = None
        self._inflated_rest = b""  # a record can begin in one compressed record and end in the next

    @property
    def is_live(self) -> bool:
        """Whether the next bytes may not have been written yet."""
        return self._end is None

    def chunks(self, chunk_size: int | None) -> Iterator[Chunk]:
        """With no ``chunk_size``, as few chunks as can be."""
        if self._end is not None:
            self._stream.go_to(self._start)
        rest, origin = np.empty(0, np.uint8), self._start
        while len(data := self._read_after(rest, chunk_size)) > len(rest):
            walk = Decoder(data, (), self._description.byteorder, origin)
            framing = frame(walk)
            for chunk in self._merged(self._pieces(walk, framing.tool_offsets, framing.end), origin, chunk_size):
                is_unchanged = chunk.data.ctypes.data == data.ctypes.data and len(chunk.data) == framing.end
                yield chunk._replace(framing=framing) if is_unchanged else chunk
            if framing.damage:
                raise CutShort(framing.damage.message, framing.damage.offset)
            rest, origin = data[framing.end :], origin + framing.end
        if len(rest) or self._stream.cut_short:
            raise CutShort("the file is cut short within a record", origin)
        # `perf record -z` can fail to write its last block. perf reads such a file as complete.
        self._description.lacks_last_block |= bool(self._inflated_rest)

    def _read_after(self, rest: Array, chunk_size: int | None) -> Array:
        """What was left over and what comes next. It at least doubles, so that one huge record takes few steps."""
        if self._end is None:
            wanted = max(min(chunk_size or _PIPE_READ, _PIPE_READ), len(rest))
        else:
            left = self._end - self._stream.position
            wanted = min(max(chunk_size or left, len(rest)), left)
        data = allocate(len(rest) + wanted, np.uint8)
        data[: len(rest)] = rest
        filled = len(rest)
        # A pipe gives what has arrived; wait for more only in the middle of a huge record.
        enough = len(data) if self._end is not None or len(rest) >= _PIPE_READ else filled + 1
        while filled < min(enough, len(data)) and (count := self._stream.readinto(data[filled:])):
            filled += count
        return data[:filled] if filled > len(data) // 2 else data[:filled].copy()

    def _pieces(self, walk: Decoder, offsets: Array, end: int) -> Iterator[Array | bytes]:
        types = walk.peek(offsets, "u4")
        handled = np.isin(types, _HANDLED)
        self._budget.charge_records(int(handled.sum()))
        given = 0
        for offset, record_type in zip(offsets[handled].tolist(), types[handled].tolist(), strict=True):
            record = walk.record_at(offset)
            if record_type in _COMPRESSED:
                yield walk.data[given:offset]
                yield from self._inflate(record, record_type, walk.origin + offset)
                given = offset + len(record)
                continue
            try:
                self._description.take_in(record)
            except FormatError as error:
                problem = f"a {RecordType(record_type).name} record is damaged: {error.message}"
                raise FormatError(problem, walk.origin + offset) from None
        yield walk.data[given:end]

    def _inflate(self, record: bytes, record_type: int, origin: int) -> Iterator[bytes]:
        zstd, byteorder = zstd_module(), self._description.byteorder
        compressed = record[8:]
        if record_type == RecordType.COMPRESSED2:
            compressed = record[16 : 16 + int.from_bytes(record[8:16], byteorder)]
        inflater = self._inflater = self._inflater or zstd.ZstdDecompressor()
        while compressed or not (inflater.needs_input or inflater.eof):
            if inflater.eof:
                inflater = self._inflater = zstd.ZstdDecompressor()
            try:
                fresh = inflater.decompress(compressed, _INFLATE_STEP)
            except zstd.ZstdError as error:
                raise CutShort(f"a compressed record is damaged: {error}", origin) from None
            compressed = inflater.unused_data if inflater.eof else b""
            self._budget.inflated += len(fresh)
            self._budget.check(self._budget.inflated)

            data = self._inflated_rest + fresh
            framing = frame(Decoder(np.frombuffer(data, np.uint8), (), byteorder))
            self._inflated_rest = data[framing.end :]
            yield data[: framing.end]
            if framing.damage or len(self._inflated_rest) > _INFLATE_STEP * 64:
                raise CutShort("a compressed record holds something other than records", origin)

    @staticmethod
    def _merged(pieces: Iterator[Array | bytes], origin: int, chunk_size: int | None) -> Iterator[Chunk]:
        held: list[Array | bytes] = []
        size = 0
        try:
            for piece in pieces:
                held.append(piece)
                size += len(piece)
                if chunk_size and size >= chunk_size:
                    yield Chunk(joined(held), origin)
                    held, size = [], 0
        except CutShort:
            yield Chunk(joined(held), origin)
            raise
        if size:
            yield Chunk(joined(held), origin)
