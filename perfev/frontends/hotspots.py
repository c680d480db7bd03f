"""The tables that ``perfev report`` and ``%%perfrecord`` show: where each event's samples fell."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from perfev._util.text import counted, printable
from perfev.analysis import Symbolized
from perfev.analysis.members import Readings, member_names, samples_of_event
from perfev.analysis.python_frames import (
    MissingStacks,
    asks_for_python,
    at_python_lines,
    has_python_frames,
    has_python_names,
    python_keys,
)
from perfev.analysis.srclines import short_srclines
from perfev.analysis.totals import totals as totals_by
from perfev.frontends.line_quality import LineQuality
from perfev.frontends.stack_quality import StackQuality
from perfev.frontends.tally import Tally
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Labels
from perfev.tables.printing import MAX_CELL, UNCUT, TextTable

_MOST_NAMES = 20

Key = tuple[str, ...]


class _Totals:
    """One row of a table. ``with_callees`` is the weight of the samples that have the row anywhere in their stack."""

    __slots__ = ("samples", "weight", "with_callees")

    def __init__(self) -> None:
        self.samples = 0
        self.weight = 0
        self.with_callees = 0


class Hotspots:
    """The samples of each event, totalled by some columns batch after batch. It shows as a table for each event.

    :param by: the columns whose values make a row.
    :param children: also count a sample for each of its callers.
    :param by_latency: weigh a sample by its latency, as ``perf mem report`` does, and not by its period.
    :param limit: show at most that many rows of each event, and cut long names short.
    :param min_percent: leave out the rows below that share.
    :param notes: lines to show below the tables.
    :param prefers_python: ``by`` is only a default. Python lines take its place if there are any, and wall time is
        split by ``off_cpu``.
    :param source_of: gives the code at a whole srcline, to show beside Python lines.
    """

    def __init__(
        self,
        by: Sequence[str] = ("dso", "symbol"),
        *,
        children: bool = False,
        by_latency: bool = False,
        limit: int | None = None,
        min_percent: float = 0,
        notes: Sequence[str] = (),
        prefers_python: bool = False,
        source_of: Callable[[str], str] | None = None,
    ) -> None:
        self.tally = Tally()
        self._by = by
        self._children = children
        self._by_latency = by_latency
        self._limit = limit
        self._min_percent = min_percent
        self._notes = notes
        self._prefers_python = prefers_python
        self._source_of = source_of
        self._is_python: bool | None = None
        self._missing = MissingStacks()
        self._events: dict[str, dict[Key, _Totals]] = {}
        self._key_alignment = ""
        self._stacks = StackQuality()
        self._lines = LineQuality()
        self._unknown_symbols = 0
        self._has_latencies = False
        self._readings = Readings()

    def add(self, batch: Recording, samples: Samples) -> None:
        """Add a batch. ``samples`` are its samples, with the columns to total by."""
        self.tally.add(batch)
        for event in batch.events:
            if not event.is_dummy:
                self._events.setdefault(event.name, {})
        members = member_names(samples)
        if members and "read_delta" not in samples:
            samples = samples.with_columns(read_delta=self._readings.deltas(batch))
        if not len(samples):
            return
        if isinstance(samples, Symbolized):
            self._stacks.add(samples)
            samples = self._as_shown(batch, samples)
            if not self._is_python:
                self._lines.add(samples)
            if "symbol" in self._by:
                self._unknown_symbols += round(samples.unknown_share * len(samples))

        # In a group that only its leader samples, each other member gets a table from the counts in those samples.
        for name in members:
            self._add_totals(samples_of_event(samples, name), "period")

        weight = "period"
        if self._by_latency and "weight" in samples:
            # The hardware gives most stores no latency. perf counts such a sample as 1, so that it still shows.
            self._has_latencies |= bool(samples["weight"].any())
            samples, weight = samples.with_columns(latency=np.maximum(samples["weight"], 1)), "latency"
        self._add_totals(samples, weight)

    def _as_shown(self, batch: Recording, samples: Symbolized) -> Symbolized:
        """The first samples decide whether the rows are Python's."""
        if self._is_python is None:
            has_python = has_python_names(batch) or has_python_frames(samples)
            if self._prefers_python and has_python:
                self._by = python_keys(self._by)
            if self._prefers_python and "off_cpu" in samples:
                self._by = [*self._by, "off_cpu"]
            self._is_python = has_python and asks_for_python(self._by)
        if not self._is_python:
            return samples
        self._missing.add(samples)
        return at_python_lines(samples, hides_native_callers=self._prefers_python and self._children)

    def _add_totals(self, samples: Samples, weight: str) -> None:
        for totals, count, amount in self._rows(samples, weight, inclusive=False):
            totals.samples += count
            totals.weight += amount
        if self._children:
            for totals, _, amount in self._rows(samples, weight, inclusive=True):
                totals.with_callees += amount

    def _rows(self, samples: Samples, weight: str, *, inclusive: bool) -> Iterator[tuple[_Totals, int, int]]:
        """For each row of this batch: its totals so far, and the samples and the weight that the batch adds."""
        table = totals_by(samples, ["event", *self._by], weight, inclusive=inclusive).table
        self._key_alignment = "".join("<" if isinstance(table[name], Labels) else ">" for name in self._by)
        cells = [_as_text(table, name) for name in ("event", *self._by)]
        amounts = zip(table["samples"].tolist(), table[weight].tolist(), strict=True)
        for row, (count, amount) in zip(zip(*cells, strict=True), amounts, strict=True):
            rows, key = self._events.setdefault(row[0], {}), row[1:]
            if key not in rows:
                rows[key] = _Totals()
            yield rows[key], count, amount

    def _event_table(self, event: str, rows: dict[Key, _Totals]) -> TextTable:
        rows = self._with_short_srclines(self._with_sources(rows))
        for totals in rows.values():
            # In inlined code a sample has the symbol of one frame and the line of another, a pair that no stack has.
            totals.with_callees = max(totals.with_callees, totals.weight) if self._children else 0
        one_percent = sum(totals.weight for totals in rows.values()) / 100 or 1
        ranked = sorted(rows.items(), key=lambda item: (-item[1].with_callees, -item[1].weight, item[0]))
        lines = []
        for key, totals in ranked[: self._limit]:
            if max(totals.with_callees, totals.weight) / one_percent < self._min_percent:
                break
            line = [f"{totals.weight / one_percent:.2f}%", f"{totals.samples:,}", *key]
            if self._children:
                line.insert(0, f"{totals.with_callees / one_percent:.2f}%")
            lines.append(line)

        numbers = ["children", "self", "samples"] if self._children else ["share", "samples"]
        title = f"{event}: {counted(sum(totals.samples for totals in rows.values()), 'sample')}"
        footer = f"... {len(ranked):,} rows in all" if len(lines) < len(ranked) else ""
        header, alignment = [*numbers, *self._by], ">" * len(numbers) + self._key_alignment
        if self._shows_source:
            header, alignment = [*header, "source"], alignment + "<"
        return TextTable(title, header, lines, alignment, footer, MAX_CELL if self._limit else UNCUT)

    @property
    def _shows_source(self) -> bool:
        return bool(self._source_of and self._is_python and "srcline" in self._by)

    def _with_sources(self, rows: dict[Key, _Totals]) -> dict[Key, _Totals]:
        if not (self._source_of and self._shows_source):
            return rows
        at = self._by.index("srcline")
        return {(*key, self._source_of(key[at])): totals for key, totals in rows.items()}

    def _with_short_srclines(self, rows: dict[Key, _Totals]) -> dict[Key, _Totals]:
        """Only after the last batch is it known which files have the same name."""
        if "srcline" not in self._by:
            return rows
        at = self._by.index("srcline")
        short = short_srclines(key[at] for key in rows)
        return {(*key[:at], short[key[at]], *key[at + 1 :]): totals for key, totals in rows.items()}

    def _tables(self) -> list[TextTable]:
        return [self._event_table(event, rows) for event, rows in self._events.items() if rows]

    def plain_rows(self) -> Iterator[list[str]]:
        """The rows of all tables for a program to read: the event, the percentage, the samples and the keys."""
        for event, rows in self._events.items():
            for share, samples, *key in self._event_table(event, rows).rows:
                yield [event, share.removesuffix("%"), samples.replace(",", ""), *key]

    def all_notes(self) -> list[str]:
        notes = [*self._notes, *self.tally.notes()]
        if self._has_latencies:
            notes.append("shares are of the total latency, as in `perf mem report`")
        elif self._by_latency and self.tally.samples:
            notes.append("the samples have no latencies, so shares are of the accesses; record loads with -W for them")
        if silent := [event for event, rows in self._events.items() if not rows]:
            names = ", ".join(silent[:_MOST_NAMES])
            if len(silent) > _MOST_NAMES:
                names += f" and {len(silent) - _MOST_NAMES:,} more"
            notes.append(f"no samples of {names}")
        if self._unknown_symbols:
            notes.append(f"{self._unknown_symbols / self.tally.samples:.1%} of the samples have no known symbol")
        if self._missing.count:
            notes.append(self._missing.note())
        notes += self._lines.notes()
        notes += self._stacks.notes(even_if_few=self._children)
        return [printable(note) for note in notes]

    def __repr__(self) -> str:
        parts = [table.text() for table in self._tables()]
        if notes := self.all_notes():
            parts.append("\n".join(notes))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        notes = [TextTable(note, [], []) for note in self.all_notes()]
        return "".join(table.html() for table in (*self._tables(), *notes))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _as_text(table: Columns, name: str) -> list[str]:
    """A column's cells as a table shows them. Names are text already, and are taken in one step for speed."""
    column = table[name]
    if isinstance(column, Labels) and table.valid(name).all():
        return column.tolist()
    return [table._cell_text(name, row) for row in range(len(table))]
