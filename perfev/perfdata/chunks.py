"""Cutting a stream of bytes into chunks of whole, uncompressed records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.errors import FormatError, warn
from perfev.perfdata.budget import Budget
from perfev.perfdata.content import MIXED_OUTPUT_HINT, first_words, is_text
from perfev.perfdata.description import DESCRIBING_RECORDS, Description
from perfev.perfdata.header import CutShort
from perfev.perfdata.source import Input, zstd_module
from perfev.records.decoder import Decoder
from perfev.records.framing import Framing, frame
from perfev.records.spe.events import FromPackets
from perfev.records.store import ByteStore
from perfev.tables.arrays import Array, allocate, is_one_of

_COMPRESSED = RecordType.COMPRESSED, RecordType.COMPRESSED2
_HANDLED = (*DESCRIBING_RECORDS, RecordType.EVENT_UPDATE, RecordType.AUXTRACE_INFO, *_COMPRESSED)
_PIPE_READ = 1 << 20
_INFLATE_STEP = 1 << 20
_MAX_INFLATED_RECORD = 64 << 20
_MAX_TRAILING_TEXT = 1 << 20


class Chunk(NamedTuple):
    data: Array
    file_offset: int
    """Where it starts in the file, or where the compressed records that it came from do."""
    framing: Framing | None = None
    """The walk through its records, if one has been made already."""
    from_packets: FromPackets | None = None


class ChunkReader:
    """Reads the records from ``start`` to ``end`` of a stream, or to wherever it ends if ``end`` is None.

    The records that describe the file are also given to the description, before their chunk is given out.
    """

    def __init__(self, stream: Input, start: int, end: int | None, description: Description, budget: Budget) -> None:
        self._stream = stream
        self._start = start
        self._end = end
        self._description = description
        self._budget = budget
        self._inflater: Any = None
        self._inflated_rest = b""  # a record can begin in one compressed record and end in the next

    @property
    def is_live(self) -> bool:
        """Whether the next bytes may not have been written yet, as in a pipe."""
        return self._end is None

    def chunks(self, chunk_size: int | None) -> Iterator[Chunk]:
        """Give chunks of about ``chunk_size`` bytes, or if that is None, as few chunks as can be."""
        if self._end is not None:
            self._stream.go_to(self._start)
        rest = np.empty(0, np.uint8)
        file_offset = self._start
        while len(data := self._read_after(rest, chunk_size)) > len(rest):
            decoder = Decoder(data, (), self._description.byteorder, file_offset)
            framing = frame(decoder)
            for chunk in _gathered(self._pieces(decoder, framing), file_offset, chunk_size):
                if len(chunk.data) == framing.end and np.may_share_memory(chunk.data, data):
                    chunk = chunk._replace(framing=framing)
                yield chunk
            rest = data[framing.end :]
            file_offset += framing.end
            if framing.ends_at_text and self._description.is_pipe and self._pass_over_text(rest, file_offset):
                break
            if framing.damage:
                raise CutShort(framing.damage.message, framing.damage.offset)
        else:
            self._check_is_complete(rest, file_offset)
        # `perf record -z` can fail to write its last block. perf reads such a file as complete, and so does this.
        if self._inflated_rest:
            self._description.lacks_last_block = True

    def _check_is_complete(self, rest: Array, file_offset: int) -> None:
        if self._end is not None and self._stream.position < self._end:
            problem = f"the file shrank while it was read: its records should go on to byte {self._end:,}"
            raise CutShort(problem, file_offset)
        if len(rest) or self._stream.cut_short:
            raise CutShort("the file is cut short within a record", file_offset)

    def _pass_over_text(self, rest: Array, file_offset: int) -> bool:
        """Deal with what perf printed into its own recording. Give False if ``rest`` does not start with text.

        Text at the end leaves the recording whole. Anywhere else it may be in the middle of a record.
        """
        text = rest[: _MAX_TRAILING_TEXT + 1].tobytes()
        if not is_text(text.partition(b"\n")[0]):
            return False
        if b"\0" not in text:
            text += self._stream.read_up_to(_MAX_TRAILING_TEXT + 1 - len(text))
        if len(text) > _MAX_TRAILING_TEXT or not is_text(text):
            line = first_words(text.partition(b"\n")[0])
            raise CutShort(f"it has the text {line} among its records; {MIXED_OUTPUT_HINT}", file_offset)
        warn(f"the text {first_words(text)} follows the last record, and is ignored; {MIXED_OUTPUT_HINT}")
        return True

    def _read_after(self, rest: Array, chunk_size: int | None) -> Array:
        """Give the start of a record that the last read left over, followed by what comes next.

        It asks for at least as much again as was left over, so that even a huge record takes only a few reads.
        """
        if self._end is None:
            wanted = max(min(chunk_size or _PIPE_READ, _PIPE_READ), len(rest))
        else:
            left = self._end - self._stream.position
            wanted = min(max(chunk_size or left, len(rest)), left)
        data = allocate(len(rest) + wanted, np.uint8)
        data[: len(rest)] = rest

        # What has arrived in a pipe is given out at once. Only in the middle of a huge record is it worth waiting.
        waits_for_all = not self.is_live or len(rest) >= _PIPE_READ
        filled = len(rest)
        while filled < len(data) and (count := self._stream.readinto(data[filled:])):
            filled += count
            if not waits_for_all:
                break
        if filled <= len(data) // 2:
            return data[:filled].copy()  # a view would keep the unused room alive
        return data[:filled]

    def _pieces(self, decoder: Decoder, framing: Framing) -> Iterator[Array | bytes]:
        """Give the whole records in a decoder's bytes, with each compressed record replaced by its content."""
        types = decoder.peek(framing.tool_offsets, "u4")
        is_handled = is_one_of(types, _HANDLED)
        self._budget.charge_handled_records(int(is_handled.sum()))
        self._budget.charge_other_records(framing.others)
        given_up_to = 0
        for offset, record_type in zip(
            framing.tool_offsets[is_handled].tolist(), types[is_handled].tolist(), strict=True
        ):
            record = decoder.record_at(offset)
            if record_type in _COMPRESSED:
                yield decoder.data[given_up_to:offset]
                yield from self._inflate(record, record_type, decoder, decoder.file_offset + offset)
                given_up_to = offset + len(record)
                continue
            try:
                self._description.take_in(record)
            except FormatError as error:
                problem = f"a {RecordType(record_type).name} record is damaged: {error.message}"
                raise FormatError(problem, decoder.file_offset + offset) from None
        yield decoder.data[given_up_to : framing.end]

    def _inflate(self, record: bytes, record_type: int, decoder: Decoder, file_offset: int) -> Iterator[bytes]:
        """Give the whole records in a compressed one. All the compressed records together are one zstd stream."""
        zstd = zstd_module()
        compressed = record[8:]
        if record_type == RecordType.COMPRESSED2:
            # This newer kind is padded to whole words, so it starts with the size of its content.
            size = int.from_bytes(record[8:16], decoder.byteorder)
            compressed = record[16 : 16 + size]

        has_more = bool(compressed)
        while has_more:
            if self._inflater is None or self._inflater.eof:
                self._inflater = zstd.ZstdDecompressor()
            try:
                fresh = self._inflater.decompress(compressed, _INFLATE_STEP)
            except zstd.ZstdError as error:
                raise CutShort(f"a compressed record is damaged: {error}", file_offset) from None
            if self._inflater.eof:
                compressed = self._inflater.unused_data
                has_more = bool(compressed)
            else:
                compressed = b""
                has_more = not self._inflater.needs_input
            self._budget.charge_inflated(len(fresh))

            data = self._inflated_rest + fresh
            framing = frame(decoder.over(np.frombuffer(data, np.uint8)))
            self._budget.charge_other_records(framing.others)
            self._inflated_rest = data[framing.end :]
            yield data[: framing.end]
            if framing.damage or len(self._inflated_rest) > _MAX_INFLATED_RECORD:
                raise CutShort("a compressed record holds something other than records", file_offset)


def _gathered(pieces: Iterator[Array | bytes], file_offset: int, chunk_size: int | None) -> Iterator[Chunk]:
    """Join pieces into chunks. If the file turns out to be cut short, what came before is still given out."""
    store = ByteStore()
    try:
        for piece in pieces:
            store.append(piece)
            if chunk_size and store.size >= chunk_size:
                yield Chunk(store.take(), file_offset)
    except CutShort:
        yield Chunk(store.take(), file_offset)
        raise
    if store.size:
        yield Chunk(store.take(), file_offset)
