"""Writing a Recording as perf.data."""

from collections.abc import Iterator

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.perfdata import packets
from perfev.perfdata.destination import Destination, writing
from perfev.perfdata.inventory import mapped_build_ids
from perfev.perfdata.writer import Layout
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, is_one_of

_RECORDS_IN_A_ROUND = 4096
# perf sets up its decoder of AUX data from these, so it must have seen them before the first AUXTRACE record.
_AUX_SET_UP = RecordType.AUXTRACE_INFO, RecordType.TIME_CONV


def save(recording: Recording, path: Destination) -> None:
    """Write a recording as perf.data, which both perf and :func:`load` can read.

    :param recording: what to write.
    :param path: a path or a binary file object. A file that is there already is replaced only by a complete one.

    >>> perfev.save(sampler.recording, "perf.data")
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"save takes a Recording first, not {type(recording).__name__}")
    with writing(path) as file:
        for piece in _pieces(recording):
            file.write(piece)


def _pieces(recording: Recording) -> Iterator[bytes | memoryview]:
    """Give the bytes of the file in order. The output may be a pipe, so all the sizes are worked out first."""
    decoder = recording._decoder
    if recording._rewritten:
        decoder = decoder.patched(recording._index.sample_places, recording._rewritten)
    layout = Layout(recording.events, recording.metadata)
    places = packets.places_to_save(recording)
    places, types = _with_aux_set_up_first(places, decoder.types(places))

    # A marker after each round lets a reader give out what it has, instead of holding the whole file to sort it.
    # Each AUXTRACE record also starts a round, because the file's index of those records needs its offset.
    is_aux = types == RecordType.AUXTRACE
    starts_a_round = is_aux.copy()
    starts_a_round[::_RECORDS_IN_A_ROUND] = True
    starts = np.flatnonzero(starts_a_round)
    rounds = np.split(places, starts[1:]) if len(places) else []
    round_offsets = np.cumsum([0, *(decoder.size_of(each) + len(layout.round_marker) for each in rounds)])
    aux_offsets = round_offsets[:-1][is_aux[starts]].tolist()

    last_records = layout.last_records(recording._loss)
    data_size = int(round_offsets[-1]) + len(last_records)
    mapped = mapped_build_ids(decoder, recording._index.other_places)
    tail, features = layout.tail(data_size, recording._loss, aux_offsets, recording._parts, mapped)

    yield layout.head(data_size, features)
    for each in rounds:
        yield decoder.gather(each).data
        yield layout.round_marker
    yield last_records
    yield tail


def _with_aux_set_up_first(places: Array, types: Array) -> tuple[Array, Array]:
    """Move any record that sets up the AUX decoder, and comes after the first AUX data, to just before that data."""
    aux_rows = np.flatnonzero(types == RecordType.AUXTRACE)
    if len(aux_rows) == 0:
        return places, types
    later_rows = np.arange(aux_rows[0], len(places))
    is_set_up = is_one_of(types[later_rows], _AUX_SET_UP)
    order = np.concatenate([np.arange(aux_rows[0]), later_rows[is_set_up], later_rows[~is_set_up]])
    return places[order], types[order]
