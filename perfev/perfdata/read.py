"""``load`` and ``stream``."""

from collections.abc import Iterable, Iterator

from perfev.errors import EventError, FormatError
from perfev.perfdata.assembly import Assembler
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.datafile import DataFile, opened
from perfev.perfdata.ordering import ordered_runs
from perfev.perfdata.source import DEFAULT_MAX_RATIO, Source
from perfev.records.fields import columns_named
from perfev.records.recording import Recording, joined

DEFAULT_BATCH_SIZE = 8 << 20


def load(
    source: Source,
    fields: int | str | Iterable[int | str] | None = None,
    *,
    partial: bool = False,
    max_ratio: float = DEFAULT_MAX_RATIO,
) -> Recording:
    """Read a perf.data file, pipe or ``--threads`` folder, compressed or not, from a path or a binary file object.

    :param fields: decode only these columns, beside ``event``, ``cpumode`` and ``exact_ip``.
    :param partial: read every whole record of a file that is cut short or was never finished.
    :param max_ratio: how many times its size, beyond 256 MiB, the input may decompress to.
    """
    only = None if fields is None else columns_named(fields)
    with opened(source, partial, max_ratio) as file:
        chunks = [chunk for lane in file.lanes for chunk in file.chunks(lane, None)]
        _check_has_events(file)
        if len(chunks) != 1:
            chunks = [Chunk(joined([chunk.data for chunk in chunks]), chunks[0].origin if chunks else 0)]
        return Assembler(file.description, only).recording(chunks[0], is_last=True)


def stream(
    source: Source,
    fields: int | str | Iterable[int | str] | None = None,
    *,
    partial: bool = False,
    max_ratio: float = DEFAULT_MAX_RATIO,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Iterator[Recording]:
    """Read what :func:`load` reads as batches of about ``batch_size`` bytes, in time order and in bounded memory.

    Each record is in one batch, and the batches' ``lost`` add up to the file's. The last may have no samples.
    """
    if batch_size < 1:
        raise EventError(f"batch_size is a number of bytes from 1 up, not {batch_size}")
    return _batches(source, None if fields is None else columns_named(fields), partial, max_ratio, batch_size)


def _batches(
    source: Source, only: set[str] | None, partial: bool, max_ratio: float, batch_size: int
) -> Iterator[Recording]:
    with opened(source, partial, max_ratio) as file:
        assembler, is_later = Assembler(file.description, only), False
        for chunk, is_last in ordered_runs(file, batch_size):
            _check_has_events(file)
            batch = assembler.recording(chunk, is_last=is_last)
            if is_last or len(batch.samples) or len(batch._index.other_places):
                batch._is_later_batch, is_later = is_later, True
                yield batch


def _check_has_events(file: DataFile) -> None:
    if not file.description.attrs:
        raise FormatError("it describes no event: it ends before the first, or its header is damaged")
