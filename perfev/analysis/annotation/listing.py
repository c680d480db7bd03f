"""The result of ``annotate``, and how it is shown."""

import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfev._util.text import printable
from perfev.analysis.symbolized import UNKNOWN
from perfev.records.columns import Columns

_HEADER = f"{'share':>7}  {'samples':>9}  {'line':>6}"
_GAP = f"{'...':>{len(_HEADER)}}"


class _Row(NamedTuple):
    """A line of the listing, as printable text."""

    text: str
    share: float = 0


class Annotation(Columns):
    """The lines of a function that have samples, and those around them. It prints as a listing.

    The columns are ``event``, ``dso``, ``file``, ``line``, ``samples``, the sum of the weight, its ``share`` of the
    function's total, and the line's ``source``. Samples with no known line are in a row with line 0.

    >>> lines = perfev.analysis.annotate(samples, "parse")
    >>> lines[lines["share"].argmax()]["source"]
    '    while (*at != end) at++;'
    """

    notes: Sequence[str] = ()
    """What to know when reading it, such as a source file that is missing or has changed."""
    _headings: dict[str, str]
    """For each event, the line above its rows."""

    def _listing(self) -> Iterator[_Row]:
        last = None
        for row in self:
            is_new_event = last is None or row["event"] != last["event"]
            if is_new_event:
                if last is not None:
                    yield _Row("")
                yield _Row(printable(self._headings[row["event"]]))
            if last is None or is_new_event or (row["dso"], row["file"]) != (last["dso"], last["file"]):
                file = "no source file" if row["file"] == UNKNOWN else row["file"]
                yield _Row("")
                yield _Row(printable(f"{_HEADER}  {file}, in {row['dso']}"))
            elif last["line"] and row["line"] != last["line"] + 1:
                yield _Row(_GAP)
            share, count = (f"{row['share']:.2%}", f"{row['samples']:,}") if row["samples"] else ("", "")
            text = printable(row["source"].expandtabs())
            yield _Row(f"{share:>7}  {count:>9}  {row['line'] or '?':>6}  {text}".rstrip(), row["share"])
            last = row
        if self.notes:
            yield _Row("")
            yield from (_Row(printable(note)) for note in self.notes)

    def __repr__(self) -> str:
        return "\n".join(row.text for row in self._listing())

    def _repr_html_(self) -> str:
        lines = []
        for row in self._listing():
            text = html.escape(row.text)
            if row.share > 0:
                text = f'<span style="background:rgba(255,80,0,{0.1 + row.share / 2:.2f})">{text}</span>'
            lines.append(text)
        # The classes keep a notebook from reading "$" in the source as the start of a formula.
        return '<pre class="tex2jax_ignore mathjax_ignore" style="white-space:pre">' + "\n".join(lines) + "</pre>"
