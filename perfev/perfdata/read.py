"""Reading perf.data, all at once or in batches."""

from collections.abc import Iterable, Iterator

from perfev.errors import EventError, FormatError
from perfev.perfdata import packets
from perfev.perfdata.assembly import Assembler
from perfev.perfdata.budget import DEFAULT_MAX_RATIO
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.datafile import DataFile, opened
from perfev.perfdata.ordering import ordered_runs
from perfev.perfdata.source import Source
from perfev.records.fields import columns_named
from perfev.records.recording import Recording
from perfev.records.store import ByteStore

DEFAULT_BATCH_SIZE = 8 << 20


def load(
    source: Source,
    fields: int | str | Iterable[int | str] | None = None,
    *,
    partial: bool = False,
    max_ratio: float = DEFAULT_MAX_RATIO,
) -> Recording:
    """Read a whole recording from perf.data.

    The records are copied into memory and checked, so the file may change or go afterwards. Each column is decoded
    when it is first used.

    :param source: a path or a binary file object. It may be a pipe, compressed, or a folder from ``--threads``.
    :param fields: decode these columns at once and give no others, beside ``event``, ``cpumode`` and ``exact_ip``.
    :param partial: read every whole record of a file that is cut short or was never finished.
    :param max_ratio: how many times its size, beyond 256 MiB, the input may decompress to.

    >>> recording = perfev.load("perf.data")
    >>> recording.samples["ip"]
    """
    only = None if fields is None else columns_named(fields)
    with opened(source, partial, max_ratio) as file:
        chunk = _all_records(file)
        _check_has_events(file)
        chunk = packets.whole_with_samples(chunk, file.description)
        return Assembler(file.description, only).recording(chunk, is_last=True)


def stream(
    source: Source,
    fields: int | str | Iterable[int | str] | None = None,
    *,
    partial: bool = False,
    max_ratio: float = DEFAULT_MAX_RATIO,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Iterator[Recording]:
    """Read perf.data as a series of Recordings in time order, in bounded memory.

    Each record is in one batch, and the ``lost`` of the batches add up to the file's. The last may have no samples.
    ``source``, ``fields``, ``partial`` and ``max_ratio`` are as for :func:`load`.

    :param batch_size: roughly how many bytes of records go in each batch.

    >>> sum(len(batch.samples) for batch in perfev.stream("perf.data"))
    8192
    """
    if batch_size < 1:
        raise EventError(f"batch_size is a number of bytes from 1 up, not {batch_size}")
    only = None if fields is None else columns_named(fields)
    return _batches(source, only, partial, max_ratio, batch_size)


def _all_records(file: DataFile) -> Chunk:
    # One file is read straight into its final place. Those of a folder have to be joined, a part at a time.
    chunk_size = None if len(file.lanes) == 1 else DEFAULT_BATCH_SIZE
    chunks = (chunk for lane in file.lanes for chunk in file.chunks(lane, chunk_size))
    store = ByteStore()
    file_offset, framing = 0, None
    for number, chunk in enumerate(chunks):
        store.append(chunk.data)
        if number == 0:
            file_offset, framing = chunk.file_offset, chunk.framing
        else:
            framing = None
    return Chunk(store.take(), file_offset, framing)


def _batches(
    source: Source, only: set[str] | None, partial: bool, max_ratio: float, batch_size: int
) -> Iterator[Recording]:
    with opened(source, partial, max_ratio) as file:
        assembler = Assembler(file.description, only)
        has_given_a_batch = False
        for chunk, is_last in ordered_runs(file, batch_size):
            _check_has_events(file)
            batch = assembler.recording(chunk, is_last=is_last)
            if is_last or len(batch.samples) or len(batch._index.other_places):
                if is_last and not has_given_a_batch:
                    packets.note_is_whole(batch)
                batch._is_later_batch = has_given_a_batch
                has_given_a_batch = True
                yield batch


def _check_has_events(file: DataFile) -> None:
    if not file.description.attrs:
        raise FormatError("it describes no event: it ends before the first, or its header is damaged")
