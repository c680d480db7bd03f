"""Text for people: sizes, near matches, and tables for terminals and notebooks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

MAX_CELL = 60


def size_text(size: int) -> str:
    """2097152 as "2 MiB"."""
    for shift, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def decode(data: bytes) -> str:
    """Text from the kernel or a file, up to its NUL. Bytes that are not UTF-8 survive as surrogates, as in paths."""
    return data.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def valid_utf8(text: str) -> str:
    """The same text, with any bytes that were not UTF-8 as backslash escapes."""
    return encode(text).decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Other people's text with control characters and invalid UTF-8 as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else f"\\x{ord(c) & 0xFF:02x}" if "\udc80" <= c <= "\udcff" else ascii(c)[1:-1]
        for c in text
    )


def shortened(text: str, limit: int = 200) -> str:
    """Printable text of at most ``limit`` characters, with the middle left out if need be."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}...{text[2 - limit // 2 :]}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with the choices nearest to ``word``, or "" if none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:200], by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[match]) for match in near)}?" if near else ""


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
