"""``save``."""

from collections.abc import Iterator

import numpy as np

from perfev.abi.enums import RecordType
from perfev.perfdata.destination import Destination, writing
from perfev.perfdata.writer import Layout
from perfev.records.recording import Recording

_RECORDS_IN_A_ROUND = 4096


def save(recording: Recording, path: Destination) -> None:
    """Write a recording as perf.data, to a path or a binary file object. On failure an existing file is untouched."""
    if not isinstance(recording, Recording):
        raise TypeError(f"save takes a Recording first, not {type(recording).__name__}")
    with writing(path) as file:
        for piece in _pieces(recording):
            file.write(piece)


def _pieces(recording: Recording) -> Iterator[bytes | memoryview]:
    decoder, loss = recording._decoder, recording._loss
    layout = Layout(recording.events, recording.metadata)
    places = recording._index.merged()
    # Round markers let a reader give out what it has, instead of holding the whole file to sort it.
    # Each AUXTRACE record also starts a round, which tells its offset for the index of them.
    is_aux = decoder.types(places) == RecordType.AUXTRACE
    starts = np.union1d(np.arange(0, len(places), _RECORDS_IN_A_ROUND), np.flatnonzero(is_aux))
    rounds = np.split(places, starts[1:]) if len(places) else []
    offsets = np.cumsum([0, *(decoder.size_of(each) + len(layout.round_marker) for each in rounds)])
    last_records = layout.last_records(loss)
    data_size = int(offsets[-1]) + len(last_records)
    tail, features = layout.tail(data_size, loss, offsets[:-1][is_aux[starts]].tolist())

    yield layout.head(data_size, features)
    for each in rounds:
        yield decoder.gather(each).data
        yield layout.round_marker
    yield last_records + tail
