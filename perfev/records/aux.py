"""Pairing ``Aux`` records with the bytes that they announce.

A PMU such as Intel PT writes a stream of bytes to an AUX area, and the kernel sends an ``Aux`` record for each new
stretch of it. The recorder copies the area whenever it likes, and stores each copy as an ``AuxTrace`` record. So the
two kinds of record cut the same stream in different places.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from perfev._util.text import size_text
from perfev.abi.record_enums import AuxFlag

if TYPE_CHECKING:
    from perfev.records.kinds import Aux, AuxTrace


class AuxChunk(NamedTuple):
    """An ``Aux`` record with its bytes. There are fewer than ``record.aux_size`` if the recording lacks some."""

    record: "Aux"
    data: bytes

    def __repr__(self) -> str:
        return f"<AuxChunk of {size_text(len(self.data))}: {self.record}>"


def pair_aux(records: "Iterable[Aux]", traces: "Iterable[AuxTrace]") -> Iterator[AuxChunk]:
    # An area belongs to a CPU, or to a thread if its CPU is -1.
    by_cpu: defaultdict[int | None, list[AuxTrace]] = defaultdict(list)
    by_thread: defaultdict[int | None, list[AuxTrace]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: trace.offset):
        if trace.cpu == -1:
            by_thread[trace.tid].append(trace)
        else:
            by_cpu[trace.cpu].append(trace)
    for record in records:
        tid = record.sample_id.tid if record.sample_id else None
        pieces = by_cpu[record.cpu] or by_thread[tid]
        # In an area that is overwritten, the offset is no position in the stream, so any bytes would be another's.
        is_placed = AuxFlag.OVERWRITE not in record.flags
        yield AuxChunk(record, _cut(pieces, record.aux_offset, record.aux_size) if is_placed else b"")


def _cut(pieces: "list[AuxTrace]", start: int, size: int) -> bytes:
    """Give ``size`` bytes of the stream from ``start`` on, or as many as come before a gap."""
    first = bisect.bisect_right(pieces, start, key=lambda piece: piece.offset) - 1
    if first < 0:
        return b""
    data = bytearray()
    for number in range(first, len(pieces)):
        piece = pieces[number]
        position = start + len(data)
        if len(data) == size or piece.offset > position:
            break
        end = start + size
        if number + 1 < len(pieces):
            # A piece is padded to whole words, so its last bytes are not real where the next piece overlaps them.
            end = min(end, pieces[number + 1].offset)
        data += piece.data[position - piece.offset : end - piece.offset]
    return bytes(data)
