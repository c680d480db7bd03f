"""``concat``."""

from collections.abc import Iterable
from typing import Any, TypeVar

from perfev.analysis.joining.recordings import joined_recordings
from perfev.analysis.joining.samples import joined_samples, joined_symbolized, joined_tables
from perfev.analysis.symbolized import Symbolized
from perfev.errors import EventError
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.records.samples import Samples

_Item = TypeVar("_Item", bound=Recording | Columns)


def concat(items: Iterable[_Item]) -> _Item:
    """Join recordings, or samples, or other tables: the batches of one run, or runs from any number of machines.

    Recordings give a :class:`Recording` in time order, which can be symbolized and saved. Between machines, times are
    put on one clock, and a pid or an event's id that is already taken gets another number. A recording has only one
    kernel, so where kernels differ it warns, and kernel addresses get no names.

    Samples stay in the order given, with their own times and pids. Symbolized ones keep all their names. A column
    that only some items have gets gaps. With several machines, a column ``host`` says where each sample is from.

    :param items: all of one kind.

    >>> recording = perfev.concat(sampler.batches())
    >>> samples = perfev.concat(perfev.symbolize(perfev.load(path)) for path in paths)
    """
    if isinstance(items, Recording | Columns):
        raise TypeError("concat() takes a list of recordings or of samples, not just one")
    listed: list[Any] = list(items)
    if not listed:
        raise EventError("concat() was given nothing to join")
    kinds = {_kind_of(item) for item in listed}
    if len(kinds) > 1:
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"concat() joins items of one kind, not {names}")
    joined: _Item = _JOINERS[kinds.pop()](listed)
    return joined


_JOINERS: dict[type, Any] = {
    Recording: joined_recordings,
    Symbolized: joined_symbolized,
    Samples: joined_samples,
    Columns: joined_tables,
}


def _kind_of(item: object) -> type:
    for kind in _JOINERS:
        if isinstance(item, kind):
            return kind
    raise TypeError(f"concat() joins recordings, samples or tables, not {type(item).__name__}")
