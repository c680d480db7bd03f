"""Tables of text, for terminals and notebooks."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from perfev._util.text import printable

MAX_CELL = 60
UNCUT = sys.maxsize
"""The width of cells that are of no use when cut short: commands, event names and symbols."""


class TextTable(NamedTuple):
    """Cells that are already text. ``align`` has "<" or ">" for each column; the default is all to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""
    footer: str = ""
    max_cell: int = MAX_CELL

    def _cells(self) -> list[list[str]]:
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)] if self.rows else []
        return [[c if len(c) <= self.max_cell else c[: self.max_cell - 3] + "..." for c in line] for line in lines]

    def text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        specs = [f"{side}{width}" for side, width in zip(self.align.ljust(len(widths), ">"), widths, strict=False)]
        lines = ["  ".join(map(format, row, specs)).rstrip() for row in cells]
        return "\n".join(line for line in (printable(self.title), *lines, printable(self.footer)) if line)

    def html(self) -> str:
        from html import escape

        sides = ["left" if side == "<" else "right" for side in self.align.ljust(len(self.header), ">")]
        rows = ""
        for number, row in enumerate(self._cells()):
            tag = "td" if number else "th"
            cells = zip(row, sides, strict=False)
            rows += "<tr>" + "".join(f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for c, s in cells) + "</tr>"
        title, footer = (f"<p>{escape(printable(part))}</p>" if part else "" for part in (self.title, self.footer))
        # The classes keep a notebook from reading "$" in a symbol as the start of a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{rows}</table>{footer}</div>'


class Tabular:
    """Shows as a table in a terminal and in a notebook."""

    __slots__ = ()

    def _table(self) -> TextTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
