"""How two profiles differ, function by function."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from perfev._util.text import shortened
from perfev.analysis.exports.flame_diff import Pair, differential_html
from perfev.analysis.python_frames import asks_for_python, at_python_lines, has_python_frames
from perfev.analysis.srclines import short_srclines
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.totals import totals
from perfev.errors import EventError
from perfev.perfdata.destination import Destination, writing
from perfev.profiling.changes import CHANGE_HEADER, Change, ratio_cells
from perfev.profiling.intervals import between_samples, ratio_of, with_drift
from perfev.profiling.measurement import number_text
from perfev.profiling.profile_pairs import Sampled, counts_time, losses, pairs_of, periods_of, symbolized, unit_of
from perfev.records.columns import Columns
from perfev.tables.arrays import Column, Labels
from perfev.tables.printing import TextTable
from perfev.tables.table import SHOWN_ROWS

_Key = tuple[object, ...]


class _Numbers(NamedTuple):
    """The columns of a row, after its keys."""

    old: float
    new: float
    change: float
    old_share: float
    new_share: float
    ratio: float
    low: float
    high: float
    is_noise: bool


_NUMBERS = _Numbers._fields


class _Amount(NamedTuple):
    """The sum of some samples' periods, and that of the squares, which tells how many equal samples they are worth."""

    weight: float = 0
    squares: float = 0

    @property
    def samples(self) -> float:
        return self.weight**2 / self.squares if self.squares else 0


class _Side(NamedTuple):
    """One event in one profile."""

    rows: dict[_Key, _Amount]
    whole: _Amount

    def amount(self, key: _Key | None) -> _Amount:
        return self.whole if key is None else self.rows.get(key, _Amount())

    def period(self, amount: _Amount) -> float:
        """What one sample of that row stands for. A row without any goes by the whole profile; 0 if that is empty."""
        known = amount if amount.weight else self.whole
        return known.squares / known.weight if known.weight else 0


class ProfileComparison(Columns):
    """What :func:`compare` gives for two profiles: a table with the largest changes first.

    After the ``by`` columns, and ``event`` if there are several, it has:

    - ``old`` and ``new``, the sums of the periods, and ``change``, which is their difference;
    - ``old_share`` and ``new_share``, each of its own profile;
    - ``ratio``, with its 95% interval from ``low`` to ``high``, and ``is_noise`` where that includes 1.

    Example::

        changes = perfev.compare(old, new)
        print(changes[~changes["is_noise"]])
        changes.write("diff.html")
    """

    totals: dict[str, Change]
    """For each event, how the whole profiles differ."""
    notes: list[str]
    """What the reader should know, such as lost samples."""
    _pairs: list[Pair]

    def flamegraph_html(self, *, title: str = "Differential flame graph") -> str:
        """Give a differential flame graph of the whole profiles as a page. Red has grown, and blue has shrunk.

        :param title: the page's title.
        """
        return differential_html(self._pairs, title, self.notes)

    def write(self, path: Destination, *, title: str = "Differential flame graph") -> None:
        """Write the page of :meth:`flamegraph_html`.

        :param path: a name that ends in ".html", or a binary file object.
        :param title: the page's title.
        """
        if isinstance(path, str | os.PathLike) and os.path.splitext(path)[1].lower() not in ("", ".html", ".htm"):
            raise ValueError(f"a comparison is written as .html, unlike {os.fspath(path)!r}; to_pandas() has the table")
        page = self.flamegraph_html(title=title)
        with writing(path) as file:
            file.write(page.encode())

    def _table(self) -> TextTable:
        if not all(name in self for name in _NUMBERS):
            return super()._table()
        cut = [f"... {len(self):,} rows in all"] if len(self) > SHOWN_ROWS else []
        return self[:SHOWN_ROWS]._all_rows()._replace(footer=shortened("; ".join(cut + self.notes), 1000))

    def _all_rows(self) -> TextTable:
        keys = [name for name in self.columns if name not in _NUMBERS]
        rows = []
        for number, row in enumerate(self):
            sign = "+" if row["change"] > 0 else ""
            amounts = number_text(row["old"]), number_text(row["new"]), sign + number_text(row["change"])
            ratio = ratio_cells(row["ratio"], (row["low"], row["high"]))
            rows.append([*amounts, *ratio, *(self._cell_text(key, number) for key in keys)])
        title = shortened("; ".join(f"{total.name}: {total._summary()}" for total in self.totals.values()), 1000)
        return TextTable(title, ["old", "new", "change", *CHANGE_HEADER, *keys], rows, ">>>>><" + "<" * len(keys))


def compare_profiles(
    old: Sampled,
    new: Sampled,
    by: str | Sequence[str],
    event: str | None,
    drift: float,
    *,
    inclusive: bool,
    normalize: bool,
) -> ProfileComparison:
    keys = [key for key in (by.replace(",", " ").split() if isinstance(by, str) else by) if key != "event"]
    if not keys or set(keys) & set(_NUMBERS):
        raise EventError(f"profiles are compared by columns of their samples, such as 'symbol', and not by {by!r}")
    sides = [symbolized(side, keys) for side in (old, new)]
    pairs, notes = pairs_of(sides[0], sides[1], event, drift, normalize=normalize)

    rows: list[tuple[object, ...]] = []
    wholes = {}
    for pair in pairs:
        before, after = _side(pair.old, keys, inclusive), _side(pair.new, keys, inclusive)
        found = {key: _numbers(before, after, key, pair.scale, pair.drift) for key in before.rows | after.rows}
        ranked = sorted(found, key=lambda key: (-abs(found[key].change), -found[key].new))
        rows += [(pair.event, *key, *found[key]) for key in ranked]
        whole = _numbers(before, after, None, 1, drift if counts_time(pair) else 0)
        interval = whole.low, whole.high
        wholes[pair.event] = Change(pair.event, whole.old, whole.new, whole.ratio, interval, unit_of(pair))

    table = _as_table(rows, keys, with_event=len(pairs) > 1)
    if normalize:
        notes.append("the old profile is scaled to the total of the new one")
    table.totals, table.notes, table._pairs = wholes, notes + losses(old, "old") + losses(new, "new"), pairs
    return table


def _side(samples: Symbolized, keys: list[str], inclusive: bool) -> _Side:
    if not len(samples):
        return _Side({}, _Amount())
    if has_python_frames(samples) and asks_for_python(keys):
        samples = at_python_lines(samples)
    periods = periods_of(samples)
    squares = np.square(periods)
    sums = []
    for weights in periods, squares:
        table = totals(samples.with_columns(_weight=weights), keys, "_weight", inclusive=inclusive).table
        found = zip(*(_values(table, key) for key in keys), strict=True)
        sums.append(dict(zip(found, table["_weight"].tolist(), strict=True)))
    rows = {key: _Amount(weight, sums[1][key]) for key, weight in sums[0].items()}
    return _Side(rows, _Amount(float(periods.sum()), float(squares.sum())))


def _values(table: Columns, name: str) -> list[object]:
    """A column, with None for each gap."""
    return [
        value if is_valid else None for value, is_valid in zip(table[name].tolist(), table.valid(name), strict=True)
    ]


def _numbers(before: _Side, after: _Side, key: _Key | None, scale: float, drift: float) -> _Numbers:
    """For the row with that key, or with None for the whole profiles."""
    old, new = before.amount(key), after.amount(key)
    low, high = with_drift(between_samples(old.samples, new.samples), drift)
    old_period, new_period = before.period(old) * scale, after.period(new)
    if old_period and new_period:
        low, high = low * new_period / old_period, high * new_period / old_period
    shares = old.weight / (before.whole.weight or math.inf), new.weight / (after.whole.weight or math.inf)
    scaled = old.weight * scale
    ratio = ratio_of(new.weight, scaled)
    return _Numbers(scaled, new.weight, new.weight - scaled, *shares, ratio, low, high, low <= 1 <= high)


def _as_table(rows: list[tuple[object, ...]], keys: list[str], *, with_event: bool) -> ProfileComparison:
    """Each row has its event, its keys and then _NUMBERS. A key that is None is a gap."""
    columns: dict[str, Column] = {}
    valid = {}
    for at, name in enumerate(["event", *keys, *_NUMBERS]):
        values: list[Any] = [row[at] for row in rows]
        if name == "srcline":
            short = short_srclines(values)
            values = [short[text] for text in values]
        if name in _NUMBERS:
            columns[name] = np.array(values, bool if name == "is_noise" else float)
        elif all(isinstance(value, str) for value in values):
            columns[name] = Labels.of(values)
        else:
            is_unsigned = any(isinstance(value, int) and value >= 1 << 63 for value in values)
            columns[name] = np.array([value or 0 for value in values], np.uint64 if is_unsigned else None)
            valid[name] = np.array([value is not None for value in values])
    if not with_event:
        del columns["event"]
    return ProfileComparison(columns, valid=valid, formats={"offset": "hex"})
