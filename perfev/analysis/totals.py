"""Totals of samples by any columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from perfev.abi.enums import SampleType
from perfev.analysis.members import Readings, member_names, samples_of_event
from perfev.analysis.python_frames import (
    DEFAULT_KEYS,
    MissingStacks,
    asks_for_python,
    at_python_lines,
    has_python_frames,
    has_python_names,
    python_keys,
)
from perfev.analysis.srclines import SOURCE_KEYS, short_srclines, srclines
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.errors import EventError, warn
from perfev.records.columns import Columns
from perfev.records.grouping import counts, distinct, sum_type, sums
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Labels, Ragged

_FROM_SYMBOLS = {"comm", "dso", "symbol", "path", "offset", "kernel", "kind", "address", *SOURCE_KEYS}
_FORMATS = {"share": "percent", "offset": "hex", "bytes": "size"}


class Totals(NamedTuple):
    """A table of totals, and what is needed to add more columns to it."""

    table: Columns
    groups: Array
    """The group that each sample went to."""
    order: Array
    """The group that each row of the table shows."""

    @property
    def rows(self) -> Array:
        """The row of the table that each sample went to."""
        rows: Array = np.argsort(self.order)[self.groups]
        return rows


def top(
    samples: Samples | Recording,
    by: str | Sequence[str] | None = None,
    *,
    event: str | None = None,
    weight: str = "period",
    inclusive: bool = False,
) -> Columns:
    """Add up samples by some columns, and give the totals with the largest first.

    The table has the ``by`` columns, then ``samples``, the sum of ``weight``, and its ``share``. Events are never
    added together. With several, the table starts with an ``event`` column and has the rows of one after those of
    another, and a share is of its own event.

    The default ``by`` is "dso" and "symbol". Where stacks have Python frames it is "symbol" and "srcline", and a sample
    counts for its innermost Python frame, with all the native code below that. Ask for "dso" too to get the native
    code. Wall time is by default also split by ``off_cpu``.

    :param samples: samples or a Recording. A Recording is symbolized first if ``by`` calls for that, with lines
        if it calls for those.
    :param by: columns of the samples, or of their frames, or "srcline" for a file and line such as "parse.c:12".
    :param event: only the event with this name. It may be a member of a group such as "{cycles,instructions}:S",
        whose counts its leader's samples carry.
    :param weight: the column to add up. Where an event has no period, shares are of its samples.
    :param inclusive: count a sample once for everything in its stack, and not only for where it was taken.

    >>> totals = perfev.analysis.top(recording, by="symbol")
    >>> totals["symbol"][0], totals["share"][0]
    ('parse', 0.62)
    """
    return ranked(samples, by, event, weight, inclusive=inclusive)


def ranked(
    samples: Samples | Recording,
    by: str | Sequence[str] | None,
    event: str | None,
    weight: str,
    *,
    inclusive: bool,
    source_of: Callable[[str], str] | None = None,
) -> Columns:
    """:func:`top`. With ``source_of``, which gives the code at a whole srcline, Python lines get a column of that."""
    names = key_names(by)
    if isinstance(samples, Recording):
        samples = _prepared(samples, names, event, inclusive=inclusive)
    if not isinstance(samples, Samples):
        raise TypeError(f"top() takes samples or a Recording, not {type(samples).__name__}")
    samples = samples_of_event(samples, event)
    is_default = by is None
    is_python = has_python_frames(samples) and (is_default or asks_for_python(names))
    missing = MissingStacks()
    if is_python and isinstance(samples, Symbolized):
        names = python_keys(names) if is_default else names
        missing.add(samples)
        samples = at_python_lines(samples, hides_native_callers=is_default and inclusive)
    if is_default and "off_cpu" in samples:
        names.append("off_cpu")
    table = totals(samples, names, weight, inclusive=inclusive).table
    table._note = missing.note()
    if "srcline" in _keys_of_frames(samples, names):
        whole = table["srcline"].tolist()
        short = short_srclines(whole)
        table = table.with_columns(srcline=Labels.of([short[text] for text in whole]))
        if is_python and source_of:
            table = table.with_columns(source=Labels.of([source_of(text) for text in whole]))
    return table


def key_names(by: str | Sequence[str] | None) -> list[str]:
    if by is None:
        return list(DEFAULT_KEYS)
    if isinstance(by, int):
        raise TypeError(f"by names columns; for the first {by} rows, write top()[:{by}]")
    return by.replace(",", " ").split() if isinstance(by, str) else list(by)


def needs_native_lines(recording: Recording, keys: Sequence[str]) -> bool:
    """Whether totals by those keys need ``lines=True``. Python frames always have their lines."""
    if has_python_names(recording) and asks_for_python(keys):
        return False
    return any(key in SOURCE_KEYS and key not in recording.samples for key in keys)


def check_has_lines(samples: Symbolized, purpose: str) -> None:
    if not samples.has_lines:
        raise EventError(f"{purpose} needs source lines; give the Recording, or symbolize it with lines=True")


def _prepared(recording: Recording, names: list[str], event: str | None, *, inclusive: bool) -> Samples:
    """The samples of a recording, with the columns that these totals need."""
    samples = recording.samples
    if inclusive or any(name not in samples for name in _FROM_SYMBOLS.intersection(names)):
        return symbolize(recording, lines=needs_native_lines(recording, names))
    if event in member_names(samples):
        return samples.with_columns(read_delta=Readings().deltas(recording))
    return samples


def weights_of(samples: Samples, weight: str) -> tuple[Array, Array]:
    """Each sample's weight, and whether it has one. A missing period weighs 1, and any other missing weight 0."""
    if weight == "period" and weight not in samples:
        if any(SampleType.PERIOD in event.attr.sample_type for event in samples.events if not event.is_dummy):
            warn("the samples' periods were left out of fields=, so all samples weigh the same")
        return np.ones(len(samples), np.uint64), np.zeros(len(samples), bool)
    values = samples[weight]
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise EventError(f"the column {weight!r} does not hold numbers, so it cannot be a weight")
    known = samples.valid(weight)
    if known.all():
        return values, known
    default = 1 if weight == "period" else 0
    return np.where(known, values, values.dtype.type(default)), known


def totals(samples: Samples, by: Sequence[str], weight: str = "period", *, inclusive: bool = False) -> Totals:
    """The work of :func:`top`."""
    weights, has_weight = weights_of(samples, weight)
    events = samples.event_names
    event_totals, sampled_events = _totals_of_events(events, weights)
    names = list(dict.fromkeys(["event", *by] if len(sampled_events) > 1 else by))
    if clash := {"samples", "share", weight}.intersection(names):
        raise EventError(f"cannot total by {clash.pop()!r}, which is a column of the result")
    if inclusive:
        keys, rows = _stack_keys(samples, names)
        events, weights, has_weight = events[rows], weights[rows], has_weight[rows]
    else:
        keys = _keys(samples, names)

    examples, groups = distinct(*(_as_integers(keys) or [events.codes]))
    keys = keys[examples]
    event_of_group = events.codes[examples]
    total = sums(groups, weights, len(examples))
    columns: dict[str, Column] = {name: keys[name] for name in names}
    columns["samples"] = counts(groups, len(examples))
    columns[weight] = total
    columns["share"] = total / np.where(event_totals == 0, 1, event_totals)[event_of_group]
    valid = {name: keys.valid(name) for name in names}
    valid[weight] = has_weight[examples]
    title = sampled_events[0] if len(sampled_events) == 1 else ""
    table = Columns(columns, valid=valid, title=title, formats=_FORMATS)

    # lexsort goes by its last key first: the event, then the total, and for equal totals the names.
    tie_breakers = [_sort_key(keys[name]) for name in reversed(names)]
    order = np.lexsort([*tie_breakers, -total.astype(float), event_of_group])
    return Totals(table[order], groups, order)


def _totals_of_events(events: Labels, weights: Array) -> tuple[Array, list[str]]:
    """The total weight of each event, and the names of the events that have samples."""
    codes = events.codes
    if len(codes) and codes.min() == codes.max():
        # With samples of only one event, which is usual, a plain sum does it several times faster.
        total = weights.sum(keepdims=True, dtype=sum_type(weights))
        return sums(codes[:1], total, len(events.names)), [events[0]]
    sampled = np.flatnonzero(counts(codes, len(events.names)))
    return sums(codes, weights, len(events.names)), [events.names[code] for code in sampled]


def _keys(samples: Samples, names: Sequence[str]) -> Columns:
    """Those columns of the samples, or else of their frames."""
    columns: dict[str, Column] = {}
    masks = {name: samples.valid(name) for name in names if name in samples}
    for name in names:
        if name == "event":
            columns[name] = samples.event_names
        elif isinstance(samples, Symbolized) and name not in samples and _keys_of_frames(samples, [name]):
            own = _frame_keys(samples, [name])[samples["frame"]]
            columns[name], masks[name] = own[name], own.valid(name)
        elif name not in samples and name in _FROM_SYMBOLS:
            arguments = "recording, lines=True" if name in SOURCE_KEYS else "recording"
            raise EventError(f"these samples have no {name!r}; perfev.symbolize({arguments}) adds it")
        elif isinstance(samples[name], Ragged):
            raise EventError(f"cannot total by {name!r}, which holds lists")
        else:
            columns[name] = samples[name]
    return Columns(columns, valid={name: mask for name, mask in masks.items() if not mask.all()})


def _keys_of_frames(samples: Samples, names: Sequence[str]) -> list[str]:
    """Those of the names that the samples' frames can give. A column of the user's own hides a source key."""
    if not isinstance(samples, Symbolized):
        return []
    names = [name for name in names if not (name in SOURCE_KEYS and name in samples)]
    return [name for name in names if name in samples.frames or name == "srcline"]


def _frame_keys(samples: Symbolized, names: Sequence[str]) -> Columns:
    """Those keys, with a row for each frame."""
    frames = samples.frames
    for name in names:
        if name in SOURCE_KEYS:
            check_has_lines(samples, f"a total by {name!r}")
    if "srcline" in names:
        frames = frames.with_columns(srcline=srclines(frames))
    masks = {name: frames.valid(name) for name in names}
    valid = {name: mask for name, mask in masks.items() if not mask.all()}
    return Columns({name: frames[name] for name in names}, valid=valid)


def _stack_keys(samples: Samples, names: Sequence[str]) -> tuple[Columns, Array]:
    """The keys of every frame of every stack, and the sample that each belongs to.

    A key that recurs in one stack, as it does in a recursive function, is given only once.
    """
    if not isinstance(samples, Symbolized) or not _keys_of_frames(samples, names):
        raise EventError("inclusive totals need symbolized samples, and a column of their frames such as 'symbol'")
    stacks = samples.stacks
    frame_keys = _frame_keys(samples, _keys_of_frames(samples, names))
    _, key_of_frame = distinct(*_as_integers(frame_keys))
    rows = stacks.rows
    once, _ = distinct(rows, key_of_frame[stacks.values])
    rows = rows[once]
    frame_keys = frame_keys[stacks.values[once]]

    other_names = [name for name in names if name not in frame_keys]
    if not other_names:
        return frame_keys, rows
    sample_keys = _keys(samples, other_names)[rows]
    valid = {name: frame_keys.valid(name) for name in frame_keys.columns}
    return sample_keys.with_columns(valid=valid, **{name: frame_keys[name] for name in frame_keys.columns}), rows


def _as_integers(keys: Columns) -> list[Array]:
    """Columns of integers that are equal exactly where the rows are. A gap differs from every value."""
    integers = []
    for name in keys.columns:
        column = keys[name]
        if isinstance(column, Labels):
            column = column.codes
        elif column.dtype.kind not in "biu":
            _, column = np.unique(column, return_inverse=True)
        valid = keys.valid(name)
        if valid.all():
            integers.append(column)
        else:
            integers += [np.where(valid, column, column.dtype.type(0)), valid]
    return integers


def _sort_key(column: Array | Labels) -> Array:
    """Integers that sort as the values do."""
    if isinstance(column, Labels):
        ranks = np.empty(len(column.names), np.intp)
        ranks[sorted(range(len(ranks)), key=column.names.__getitem__)] = np.arange(len(ranks))
        return ranks[column.codes]
    return np.unique(column, return_inverse=True)[1]
