"""Totals of samples by any columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfev._util.text import did_you_mean
from perfev.abi.enums import SampleType
from perfev.analysis.chains import warn_if_not_unwound
from perfev.analysis.grouping import counts, distinct, sums
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.errors import EventError, warn
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Labels, Ragged
from perfev.tables.columns import Columns

_FROM_SYMBOLS = {"comm", "dso", "symbol"}


class Totals(NamedTuple):
    table: Columns
    rows: Array
    """The row of the table that each sample went to."""


def top(
    samples: Samples | Recording,
    by: str | Sequence[str] = ("dso", "symbol"),
    *,
    event: str | None = None,
    weight: str = "period",
    inclusive: bool = False,
) -> Columns:
    """Totals, largest first: the ``by`` columns, then ``samples``, the sum of ``weight``, and its ``share``.

    Events are never added together. With several, the table starts with an ``event`` column and has the rows of one
    after those of another, and a share is of its own event.

    :param by: columns of the samples. A Recording is symbolized first if they call for it.
    :param event: only the samples of the event with this name.
    :param weight: the column to add up. Where an event has no period, shares are of its samples.
    :param inclusive: count a sample once for everything in its stack, and not only for where it was taken.
    """
    names = by.replace(",", " ").split() if isinstance(by, str) else list(by)
    if isinstance(samples, Recording):
        needs_symbols = inclusive or any(name not in samples.samples for name in _FROM_SYMBOLS.intersection(names))
        samples = symbolize(samples) if needs_symbols else samples.samples
    if not isinstance(samples, Samples):
        raise TypeError(f"top() takes samples or a Recording, not {type(samples).__name__}")
    return totals(samples[rows_of_event(samples, event)], names, weight, inclusive=inclusive).table


def rows_of_event(samples: Samples, event: str | None) -> slice | Array:
    if event is None:
        return slice(None)
    names = dict.fromkeys(each.name for each in samples.events if not each.is_dummy)
    if event not in names:
        raise EventError(f"there is no event {event!r}.{did_you_mean(event, names)} There are: {', '.join(names)}")
    return samples.event_names.isin([event])


def weights_of(samples: Samples, weight: str) -> tuple[Array, Array]:
    """Each sample's weight, and whether it has one. A sample without a period weighs 1."""
    if weight == "period" and weight not in samples:
        if any(SampleType.PERIOD in event.attr.sample_type for event in samples.events if not event.is_dummy):
            warn("the samples' periods were left out of fields=, so all samples weigh the same")
        return np.ones(len(samples), np.uint64), np.zeros(len(samples), bool)
    values, known = samples[weight], samples.valid(weight)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise EventError(f"the column {weight!r} does not hold numbers, so it cannot be a weight")
    return (values if known.all() else np.where(known, values, values.dtype.type(weight == "period"))), known


def totals(samples: Samples, by: Sequence[str], weight: str = "period", *, inclusive: bool = False) -> Totals:
    weights, has_weight = weights_of(samples, weight)
    events = samples.event_names
    whole = sums(events.codes, weights, len(events.names))
    sampled = np.flatnonzero(counts(events.codes, len(events.names)))
    names = list(dict.fromkeys(["event"] * (len(sampled) > 1) + list(by)))
    if clash := {"samples", "share", weight}.intersection(names):
        raise EventError(f"cannot total by {clash.pop()!r}, which is a column of the result")
    if inclusive:
        keys, rows = _stack_keys(samples, names)
        events, weights, has_weight = events[rows], weights[rows], has_weight[rows]
    else:
        keys = _keys(samples, names)

    examples, codes = distinct(*(_numbers(keys) or [events.codes]))
    total = sums(codes, weights, len(examples))
    keys, of_event = keys[examples], events.codes[examples]
    ties = [_sort_key(keys[name]) for name in reversed(names)]
    order = np.lexsort([*ties, -total.astype(float), of_event])
    columns: dict[str, Column] = {name: keys[name] for name in names}
    columns["samples"] = counts(codes, len(examples))
    columns[weight] = total
    columns["share"] = total / np.where(whole == 0, 1, whole)[of_event]
    valid = {name: keys.valid(name) for name in names} | {weight: has_weight[examples]}
    title = events.names[sampled[0]] if len(sampled) == 1 else ""
    table = Columns(columns, valid=valid, title=title, formats={"share": "percent", "offset": "hex", "bytes": "size"})
    return Totals(table[order], np.argsort(order).astype(codes.dtype)[codes])


def _keys(samples: Samples, names: Sequence[str]) -> Columns:
    """Those columns, of the samples or else of their frames."""
    columns: dict[str, Column] = {}
    for name in names:
        if name == "event":
            columns[name] = samples.event_names
        elif name not in samples and isinstance(samples, Symbolized) and name in samples.frames:
            columns[name] = samples.frames[name][samples["frame"]]
        elif name not in samples and name in _FROM_SYMBOLS:
            raise EventError(f"these samples have no {name!r}; perfev.symbolize(recording) adds it")
        elif isinstance(samples[name], Ragged):
            raise EventError(f"cannot total by {name!r}, which holds lists")
        else:
            columns[name] = samples[name]
    masks = {name: samples.valid(name) for name in names if name in samples}
    return Columns(columns, valid={name: mask for name, mask in masks.items() if not mask.all()})


def _stack_keys(samples: Samples, names: Sequence[str]) -> tuple[Columns, Array]:
    """The keys of every frame of every stack, once for a sample however often they recur, and those samples."""
    if not isinstance(samples, Symbolized) or not any(name in samples.frames for name in names):
        raise EventError("inclusive totals need symbolized samples, and a column of their frames such as 'symbol'")
    warn_if_not_unwound(samples)
    stacks = samples.stacks
    of_frames = Columns({name: samples.frames[name] for name in names if name in samples.frames})
    rows = stacks.rows
    once, _ = distinct(rows, distinct(*_numbers(of_frames))[1][stacks.values])
    rows, of_frames = rows[once], of_frames[stacks.values[once]]
    others = [name for name in names if name not in of_frames]
    if not others:
        return of_frames, rows
    return _keys(samples, others)[rows].with_columns(**{name: of_frames[name] for name in of_frames.columns}), rows


def _numbers(keys: Columns) -> list[Array]:
    """Integers that are equal where the rows are. A gap differs from every value."""
    found = []
    for name in keys.columns:
        column, valid = keys[name], keys.valid(name)
        if isinstance(column, Labels):
            column = column.codes
        elif column.dtype.kind not in "biu":
            column = np.unique(column, return_inverse=True)[1]
        found += [column] if valid.all() else [column * valid, valid]
    return found


def _sort_key(column: Array | Labels) -> Array:
    if isinstance(column, Labels):
        return np.argsort(np.argsort(np.array(column.names, object)))[column.codes]
    return np.unique(column, return_inverse=True)[1]
