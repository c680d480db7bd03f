"""Putting a file's records in time order in bounded memory."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from perfev.abi.enums import RecordType
from perfev.errors import warn
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.datafile import DataFile
from perfev.perfdata.description import Description
from perfev.records.decoder import Decoder
from perfev.records.index import END_OF_TIME, index_of
from perfev.records.recording import joined
from perfev.tables.arrays import Array

WINDOW = 64 << 20  # how far out of order a file without round markers may be
_LEAST_CHUNK = 256 << 10


class _Waiting:
    """One chunk's records that have not been given out, in time order."""

    def __init__(self, chunk: Chunk, description: Description) -> None:
        self.decoder = decoder = Decoder(chunk.data, description.events, description.byteorder, chunk.origin)
        index, sample_times, other_times = index_of(decoder, chunk.framing, quiet=True)
        self.places = index.merged()
        self.times = np.insert(sample_times, index.other_ranks, other_times)
        self.first_sample_time = int(sample_times[0]) if len(sample_times) else 0
        self.round_times = other_times[decoder.types(index.other_places) == RecordType.FINISHED_ROUND].tolist()

    def last_time_until(self, limit: int) -> int:
        count = np.searchsorted(self.times, np.uint64(limit), side="right")
        return int(self.times[count - 1]) if count else 0

    def take_until(self, limit: int) -> Array:
        count = np.searchsorted(self.times, np.uint64(limit), side="right")
        taken, self.places, self.times = self.places[:count], self.places[count:], self.times[count:]
        return self.decoder.gather(taken)


class _Lane:
    """A run of chunks, and ``settled``, a time before which it will bring nothing more."""

    def __init__(self, chunks: Iterator[Chunk], is_live: bool, window_chunks: int) -> None:
        self.chunks, self._is_live = chunks, is_live
        self.settled = 0
        self._newest = 0
        self._rounds: deque[int] = deque(maxlen=2)
        self._earliest: deque[int] = deque(maxlen=window_chunks)

    def note(self, chunk: _Waiting) -> None:
        # A round is one pass over every ring, so what follows it is later than all that preceded the round before.
        self._rounds.extend(max(time, self._newest) for time in chunk.round_times)
        timed = chunk.times[chunk.times > 0]
        if len(timed):
            self._newest = max(self._newest, int(timed[-1]))
            self._earliest.append(int(timed[0]) - 1)
        if len(self._rounds) == 2:
            # A file can afford to hold one more chunk back, for records that came late.
            holds_back = not self._is_live and self._earliest
            self.settled = min(self._rounds[0], self._earliest[-1]) if holds_back else self._rounds[0]
        elif len(self._earliest) == self._earliest.maxlen and not self._rounds:
            self.settled = min(self._earliest)


def ordered_runs(file: DataFile, batch_size: int) -> Iterator[tuple[Chunk, bool]]:
    """Runs of records, each later than the one before, and whether it is the last."""
    chunk_size = max(batch_size // len(file.lanes), min(batch_size, _LEAST_CHUNK))
    window_chunks = max(WINDOW // len(file.lanes) // chunk_size, 4)
    lanes = [_Lane(file.chunks(lane, chunk_size), lane.is_live, window_chunks) for lane in file.lanes]
    waiting: list[_Waiting] = []
    origin = given_until = 0
    has_seen_time = has_warned = False
    while lanes:
        lane = min(lanes, key=lambda lane: lane.settled)
        if (chunk := next(lane.chunks, None)) is None:
            lanes.remove(lane)
        else:
            origin = chunk.origin
            waiting.append(_Waiting(chunk, file.description))
            lane.note(waiting[-1])
            if 0 < waiting[-1].first_sample_time < given_until and not has_warned:
                has_warned = True
                warn("the file is further out of time order than stream() looks ahead; load() sorts all of it")
        limit = min((lane.settled for lane in lanes), default=END_OF_TIME)
        has_seen_time = has_seen_time or bool(waiting and waiting[-1].times[-1:].any())
        # Records without a time need no order, but once there are timed ones, those before them wait with them.
        if lanes and not limit and (has_seen_time or not file.description.attrs):
            continue
        # When much falls due at once, it goes out a chunk's worth at a time.
        ends = sorted(int(each.times[-1]) for each in waiting if len(each.times) and each.times[-1] < limit)
        steps = [*ends[len(file.lanes) - 1 : -1 : len(file.lanes)], limit]
        for step in steps:
            due = [each for each in waiting if len(each.times) and each.times[0] <= step]
            given_until = max([given_until, *(each.last_time_until(step) for each in due)])
            data = joined([each.take_until(step) for each in due])
            waiting = [each for each in waiting if len(each.places)]
            is_last = not lanes and step == limit
            if len(data) or is_last:
                yield Chunk(data, origin), is_last
