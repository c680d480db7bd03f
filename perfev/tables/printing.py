"""Tables of text, for terminals and notebooks."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._util.text import printable

MAX_CELL = 60
UNCUT = sys.maxsize
"""The ``max_cell`` for tables of commands, event names or symbols, which are of no use when cut short."""


class TextTable(NamedTuple):
    """A table whose cells are already text. The text may come from anywhere: it is escaped when it is shown."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""
    """A "<" or ">" for each column. Columns beyond its end are aligned to the right."""
    footer: str = ""
    max_cell: int = MAX_CELL

    def without_empty_columns(self) -> "TextTable":
        used = [column for column in range(len(self.header)) if any(row[column] for row in self.rows)]
        return self._replace(
            header=[self.header[column] for column in used],
            rows=[[row[column] for column in used] for row in self.rows],
            align="".join(self.align[column : column + 1] for column in used),
        )

    def text(self) -> str:
        """Lay the table out for a terminal."""
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        specs = [f"{side}{width}" for side, width in zip(self.align.ljust(len(widths), ">"), widths, strict=False)]
        lines = ["  ".join(map(format, row, specs)).rstrip() for row in cells]
        return "\n".join(line for line in (printable(self.title), *lines, printable(self.footer)) if line)

    def html(self) -> str:
        """Lay the table out for a notebook."""
        from html import escape

        sides = ["left" if side == "<" else "right" for side in self.align.ljust(len(self.header), ">")]
        # The classes keep a notebook from reading "$" in a symbol as the start of a formula.
        parts = ['<div class="tex2jax_ignore mathjax_ignore">']
        if self.title:
            parts.append(f"<p>{escape(printable(self.title))}</p>")
        parts.append("<table>")
        for number, row in enumerate(self._cells()):
            tag = "th" if number == 0 else "td"
            parts.append("<tr>")
            for cell, side in zip(row, sides, strict=False):
                parts.append(f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>')
            parts.append("</tr>")
        parts.append("</table>")
        if self.footer:
            parts.append(f"<p>{escape(printable(self.footer))}</p>")
        parts.append("</div>")
        return "".join(parts)

    def _cells(self) -> list[list[str]]:
        """Give the header and the rows as they are shown. A table with no rows shows no header either."""
        if not self.rows:
            return []
        return [[self._fitted(printable(cell)) for cell in row] for row in (self.header, *self.rows)]

    def _fitted(self, cell: str) -> str:
        if len(cell) <= self.max_cell:
            return cell
        return cell[: self.max_cell - 3] + "..."


class Tabular:
    """A base class for results that show as a table in a terminal and in a notebook. They define ``_table``."""

    __slots__ = ()

    def _table(self) -> TextTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
