"""Putting the records of a file in time order, in bounded memory.

A recorder empties the ring of each CPU in turn, so a file is only roughly in order. Records are therefore held back
until a time is settled, which means that nothing earlier can still come.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.errors import warn
from perfev.perfdata import packets
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.datafile import DataFile
from perfev.perfdata.description import Description
from perfev.records.decoder import Decoder
from perfev.records.index import END_OF_TIME, index_of
from perfev.tables.arrays import Array, allocate

WINDOW = 64 << 20  # how many bytes out of order a file without round markers may be
_LEAST_CHUNK = 256 << 10
_LEAST_CHUNKS_IN_WINDOW = 4


class _Waiting:
    """The records of one chunk that have not been given out yet, in time order."""

    def __init__(self, chunk: Chunk, description: Description) -> None:
        self.decoder = Decoder(chunk.data, description.events, description.byteorder, chunk.file_offset)
        # The samples are checked later, when their batch becomes a Recording.
        index, sample_times, other_times = index_of(self.decoder, chunk.framing, checks=False)
        self.places = index.merged()
        self.times = np.insert(sample_times, index.other_ranks, other_times)
        self.first_sample_time = int(sample_times[0]) if len(sample_times) else 0
        is_marker = self.decoder.types(index.other_places) == RecordType.FINISHED_ROUND
        self.round_times: list[int] = other_times[is_marker].tolist()

    def take_until(self, limit: int) -> tuple[Array, int]:
        """Remove the records up to that time. Give their places, and the time of the last or else 0."""
        count = np.searchsorted(self.times, np.uint64(limit), side="right")
        taken = self.places[:count]
        last_time = int(self.times[count - 1]) if count else 0
        self.places = self.places[count:]
        self.times = self.times[count:]
        return taken, last_time


class _Lane:
    """The chunks of one file. None that is still to come has a record earlier than the time ``settled``."""

    def __init__(self, chunks: Iterator[Chunk], is_live: bool, window_chunks: int) -> None:
        self.chunks = chunks
        self.settled = 0
        self._is_live = is_live
        self._newest = 0
        self._trusts_rounds = True
        self._round_ends: deque[int] = deque(maxlen=2)  # the newest time at each of the last two round markers
        self._chunk_starts: deque[int] = deque(maxlen=window_chunks)  # a time just before each of the last chunks

    def expect_late_samples(self, window_chunks: int) -> None:
        """Go by a window from now on. Packets can wait in an AUX area for many rounds before the kernel shows them."""
        if self._trusts_rounds:
            self._trusts_rounds = False
            self._round_ends.clear()
            self._chunk_starts = deque(maxlen=window_chunks)

    def note(self, chunk: _Waiting) -> None:
        """Work out what is settled, now that this chunk has been read."""
        if self._trusts_rounds:
            self._round_ends.extend(max(time, self._newest) for time in chunk.round_times)
        times = chunk.times[np.searchsorted(chunk.times, np.uint64(0), side="right") :]
        if len(times):
            self._newest = max(self._newest, int(times[-1]))
            self._chunk_starts.append(int(times[0]) - 1)

        if len(self._round_ends) == 2:
            # A round is one pass over every ring. So all that follows a marker was written after the marker before.
            self.settled = self._round_ends[0]
            if not self._is_live and self._chunk_starts:
                # Nobody waits for a file's next bytes, so it can hold one more chunk back for records that are late.
                self.settled = min(self.settled, self._chunk_starts[-1])
        elif not self._round_ends and len(self._chunk_starts) == self._chunk_starts.maxlen:
            self.settled = min(self._chunk_starts)


def ordered_runs(file: DataFile, batch_size: int) -> Iterator[tuple[Chunk, bool]]:
    """Give chunks whose records are all later than those of the chunk before, each with whether it is the last."""
    n_lanes = len(file.lanes)
    chunk_size = max(batch_size // n_lanes, min(batch_size, _LEAST_CHUNK))
    window_chunks = max(WINDOW // n_lanes // chunk_size, _LEAST_CHUNKS_IN_WINDOW)
    lanes = []
    for reader in file.lanes:
        chunks = packets.with_samples(file.chunks(reader, chunk_size), file.description, chunk_size)
        lanes.append(_Lane(chunks, reader.is_live, window_chunks))
    waiting: list[_Waiting] = []
    file_offset = given_until = 0
    has_seen_time = has_warned = False
    from_packets = None
    while lanes:
        lane = min(lanes, key=lambda lane: lane.settled)
        chunk = next(lane.chunks, None)
        if chunk is None:
            lanes.remove(lane)
        else:
            file_offset = chunk.file_offset
            newest = _Waiting(chunk, file.description)
            if chunk.from_packets:
                from_packets = chunk.from_packets
                lane.expect_late_samples(max(packets.lateness(file.description) // chunk_size, window_chunks))
            lane.note(newest)
            if 0 < newest.first_sample_time < given_until and not has_warned:
                has_warned = True
                warn("the file is further out of time order than stream() looks ahead; load() sorts all of it")
            if len(newest.times):
                waiting.append(newest)
                has_seen_time = has_seen_time or int(newest.times[-1]) > 0

        settled = min((lane.settled for lane in lanes), default=END_OF_TIME)
        # Records without a time need no order and can go at once, but not once there are others that have one.
        if lanes and settled == 0 and (has_seen_time or not file.description.attrs):
            continue
        for limit in _steps_to(settled, waiting, n_lanes):
            data, last_time = _take_until(limit, waiting)
            given_until = max(given_until, last_time)
            waiting = [each for each in waiting if len(each.times)]
            is_last = not lanes and limit == settled
            if len(data) or is_last:
                yield Chunk(data, file_offset, from_packets=from_packets), is_last


def _steps_to(settled: int, waiting: list[_Waiting], n_lanes: int) -> list[int]:
    """Give the times at which to end batches. If many chunks are due at once, each batch gets one from each lane."""
    ends = sorted(int(each.times[-1]) for each in waiting if int(each.times[-1]) < settled)
    return [*ends[n_lanes - 1 : -1 : n_lanes], settled]


def _take_until(limit: int, waiting: list[_Waiting]) -> tuple[Array, int]:
    """Remove the records up to that time from all the chunks. Give their bytes, and the time of the last."""
    due = []
    last_time = 0
    for chunk in waiting:
        if int(chunk.times[0]) <= limit:
            places, time = chunk.take_until(limit)
            due.append((chunk.decoder, places))
            last_time = max(last_time, time)
    data = allocate(sum(decoder.size_of(places) for decoder, places in due), np.uint8)
    filled = 0
    for decoder, places in due:
        filled += decoder.gather_into(places, data[filled:])
    return data, last_time
