"""What ``perfev report`` and ``%%perfrecord`` show of a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from perfev._util.text import printable
from perfev.analysis import Symbolized, flamegraph_html, top
from perfev.frontends.record import Tally
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Labels
from perfev.tables.printing import MAX_CELL, UNCUT, TextTable

_FLAME_HEIGHT = 480


@dataclass
class _Totals:
    samples: int = 0
    weight: int = 0
    with_callees: int = 0


class Hotspots:
    """The samples of each event by some columns, added up batch after batch.

    With a ``limit``, long names are cut short as well.
    """

    def __init__(
        self,
        by: Sequence[str] = ("dso", "symbol"),
        *,
        children: bool = False,
        limit: int | None = None,
        min_percent: float = 0,
        notes: Sequence[str] = (),
    ) -> None:
        self.tally = Tally()
        self._by, self._children, self._limit, self._min_percent, self._notes = by, children, limit, min_percent, notes
        self._events: dict[str, dict[tuple[str, ...], _Totals]] = {}
        self._align = ""
        self._unknown = self._truncated = 0
        self._has_read_values = False

    def add(self, batch: Recording, samples: Samples) -> None:
        """``samples`` are those of the batch, with the columns to add up by."""
        self.tally.add(batch)
        self._has_read_values |= "read" in samples
        for event in batch.events:
            if not event.is_dummy:
                self._events.setdefault(event.name, {})
        if not len(samples):
            return
        for totals, count, weight in self._rows(samples, inclusive=False):
            totals.samples += count
            totals.weight += weight
        for totals, _, weight in self._rows(samples, inclusive=True) if self._children else ():
            totals.with_callees += weight
        if isinstance(samples, Symbolized):
            self._unknown += round(samples.unknown_share * len(samples)) * ("symbol" in self._by)
            self._truncated += round(samples.truncated_share * len(samples)) * self._children

    def _rows(self, samples: Samples, *, inclusive: bool) -> Iterator[tuple[_Totals, int, int]]:
        table = top(samples, ["event", *self._by], inclusive=inclusive)
        self._align = "".join("<" if isinstance(table[name], Labels) else ">" for name in self._by)
        for row, (event, count, weight) in enumerate(
            zip(table["event"], table["samples"].tolist(), table["period"].tolist(), strict=True)
        ):
            key = tuple(table._cell_text(name, row) for name in self._by)
            yield self._events.setdefault(event, {}).setdefault(key, _Totals()), count, weight

    def _event_table(self, event: str, totals: dict[tuple[str, ...], _Totals]) -> TextTable:
        whole = sum(each.weight for each in totals.values()) / 100 or 1
        ranked = sorted(totals.items(), key=lambda item: (-item[1].with_callees, -item[1].weight, item[0]))
        shown = [item for item in ranked if max(item[1].with_callees, item[1].weight) / whole >= self._min_percent]
        first = 0 if self._children else 1
        rows = [
            [f"{each.with_callees / whole:.2f}%", f"{each.weight / whole:.2f}%", f"{each.samples:,}", *key][first:]
            for key, each in shown[: self._limit]
        ]
        header = ["children", "self" if self._children else "share", "samples", *self._by][first:]
        title = f"{event}: {sum(each.samples for each in totals.values()):,} samples"
        footer = f"... {len(ranked):,} rows in all" if len(rows) < len(ranked) else ""
        return TextTable(title, header, rows, f">>>{self._align}"[first:], footer, MAX_CELL if self._limit else UNCUT)

    def _tables(self) -> list[TextTable]:
        return [self._event_table(event, totals) for event, totals in self._events.items() if totals]

    def _all_notes(self) -> list[str]:
        silent = [event for event, totals in self._events.items() if not totals]
        total, are_read = self.tally.samples or 1, silent and self._has_read_values
        notes = {
            f"no samples of {', '.join(silent[:20])}" + f" and {len(silent) - 20:,} more" * (len(silent) > 20): silent,
            "in a group that its leader samples, the others' counts are in the samples' 'read' column": are_read,
            f"{self._unknown / total:.1%} of the samples have no known symbol": self._unknown,
            f"{self._truncated / total:.1%} of the stacks stop short, so callers get too little": self._truncated,
        }
        return list(map(printable, [*self._notes, *self.tally.notes(), *(note for note in notes if notes[note])]))

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [*(table.text() for table in self._tables()), "\n".join(self._all_notes())]))

    def _repr_html_(self) -> str:
        notes = (TextTable(note, [], []) for note in self._all_notes())
        return "".join(table.html() for table in (*self._tables(), *notes))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class FlameGraph:
    """Shows in a notebook, in a frame that has no access to the page around it."""

    def __init__(self, samples: Symbolized) -> None:
        self._samples = samples

    def __repr__(self) -> str:
        return "<a flame graph, which shows in a notebook; perfev.analysis.write_flamegraph() saves one>"

    def _repr_html_(self) -> str:
        style = f"width:100%;height:{_FLAME_HEIGHT}px;border:0"
        page = escape(flamegraph_html(self._samples))
        return f'<iframe title="Flame graph" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
