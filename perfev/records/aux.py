"""Pairing ``Aux`` records with the bytes that they announce."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfev._util.text import size_text
from perfev.records.kinds import Aux, AuxTrace


class AuxChunk(NamedTuple):
    """``data`` is shorter than ``record.aux_size`` if the recording does not hold all of it."""

    record: Aux
    data: bytes

    def __repr__(self) -> str:
        return f"<AuxChunk of {size_text(len(self.data))}: {self.record}>"


def pair_aux(records: Iterable[Aux], traces: Iterable[AuxTrace]) -> Iterator[AuxChunk]:
    # An area belongs to a CPU, or where the CPU is -1 to a thread.
    areas: defaultdict[tuple[int | None, int | None], list[AuxTrace]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: trace.offset):
        areas[(None, trace.tid) if trace.cpu == -1 else (trace.cpu, None)].append(trace)
    for record in records:
        tid = record.sample_id.tid if record.sample_id else None
        pieces = areas.get((record.cpu, None)) or areas.get((None, tid)) or []
        yield AuxChunk(record, _cut(pieces, record.aux_offset, record.aux_size))


def _cut(pieces: list[AuxTrace], start: int, size: int) -> bytes:
    data = bytearray()
    first = bisect.bisect_right(pieces, start, key=lambda piece: piece.offset) - 1
    for number in range(first, len(pieces)) if first >= 0 else ():
        piece, position = pieces[number], start + len(data)
        if len(data) == size or piece.offset > position:
            break
        # Where the next piece overlaps this one, what this one has there is padding.
        end = min(start + size, pieces[number + 1].offset) if number + 1 < len(pieces) else start + size
        data += piece.data[position - piece.offset : end - piece.offset]
    return bytes(data)
