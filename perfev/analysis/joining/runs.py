"""Joining the batches of one run, in which nothing collides."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from perfev.analysis.joining.descriptions import is_same_run
from perfev.records.decoder import Decoder
from perfev.records.event import Loss, RecordedEvent
from perfev.records.index import index_of
from perfev.records.metadata import Metadata
from perfev.records.places import offsets_of
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.records.store import joined
from perfev.tables.arrays import Array
from perfev.tables.joining import column_names, joined_columns


@dataclasses.dataclass
class Piece:
    """Whole records end to end, where each sample starts in them, and those samples as they were given."""

    data: Array
    sample_starts: Array
    samples: Samples


def by_run(recordings: Sequence[Recording]) -> list[list[Recording]]:
    runs: list[list[Recording]] = []
    for each in recordings:
        for run in reversed(runs):
            if is_same_run(run[-1].samples, each.samples, second_is_later_batch=each._is_later_batch):
                run.append(each)
                break
        else:
            runs.append([each])
    return runs


def joined_batches(batches: Sequence[Recording]) -> Recording:
    pieces = []
    losses = []
    seen_sidebands: set[int] = set()
    for batch in batches:
        decoder, index = batch._decoder, batch._index
        if batch._rewritten:
            decoder = decoder.patched(index.sample_places, batch._rewritten)
        # Selections from one recording each have all its other records, and all its losses.
        if id(index.other_places) in seen_sidebands:
            index = index._replace(other_places=index.other_places[:0], other_ranks=index.other_ranks[:0])
        else:
            losses.append(batch._loss)
        seen_sidebands.add(id(batch._index.other_places))
        copy, places = decoder.excerpt(index.merged())
        other_rows = index.other_ranks + np.arange(len(index.other_ranks))
        pieces.append(Piece(copy.data, np.delete(offsets_of(places), other_rows), batch.samples))

    last = batches[-1]
    # Of the batches of a file, only the last knows whether the count is exact.
    loss = total_loss(losses, exact=any(each.exact for each in losses))
    recording = assembled(pieces, last.events, last.metadata, loss, joined_parts([each._parts for each in batches]))
    recording._is_later_batch = all(batch._is_later_batch for batch in batches)
    recording._is_selection = any(batch._is_selection for batch in batches)
    # Each batch may have had other samples than those of its own packets.
    made = next((batch._from_packets for batch in batches if batch._from_packets), None)
    recording._from_packets = made and made._replace(samples=None)
    return recording


def total_loss(losses: Sequence[Loss], *, exact: bool) -> Loss:
    samples = sum(each.samples for each in losses)
    return Loss(samples, sum(each.sideband for each in losses), sum(each.aux_bytes for each in losses), exact)


def joined_parts(all_parts: Sequence[Mapping[str, bytes]]) -> dict[str, bytes]:
    """Each part is a series of entries with no header, so parts with one tag are joined by putting them end to end."""
    tags = dict.fromkeys(tag for parts in all_parts for tag in parts)
    return {tag: _end_to_end([parts.get(tag, b"") for parts in all_parts]) for tag in tags}


def _end_to_end(parts: Sequence[bytes]) -> bytes:
    """A Sampler's batch repeats the Python names of the one before, so the longer takes the place of the shorter."""
    kept = [b""]
    for part in parts:
        if part.startswith(kept[-1]):
            kept[-1] = part
        else:
            kept.append(part)
    return b"".join(dict.fromkeys(kept))


def assembled(
    pieces: Sequence[Piece], events: tuple[RecordedEvent, ...], metadata: Metadata, loss: Loss, parts: dict[str, bytes]
) -> Recording:
    """A recording of the pieces in time order. Columns that were added to their samples go along."""
    decoder = Decoder(joined([piece.data for piece in pieces]), events, metadata.byteorder)
    index = index_of(decoder, checks=False)[0]
    tables = [piece.samples for piece in pieces]
    recording = Recording(decoder, index, metadata, loss, parts=parts)

    added = [name for name in column_names(tables) if name not in recording.samples]
    if not added:
        return recording
    firsts = np.cumsum([0, *(len(piece.data) for piece in pieces)])
    starts = np.concatenate([piece.sample_starts + first for piece, first in zip(pieces, firsts, strict=False)])
    rows = starts.searchsorted(offsets_of(index.sample_places))
    columns, valid = joined_columns(tables, added)
    masks = {name: mask[rows] for name, mask in valid.items()}
    return recording.with_columns(valid=masks, **{name: column[rows] for name, column in columns.items()})
