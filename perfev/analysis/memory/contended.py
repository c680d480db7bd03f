"""What ``mem.contention`` gives, and how it is shown."""

from collections.abc import Mapping, Sequence

import numpy as np

from perfev.records.columns import Columns
from perfev.tables.printing import MAX_CELL, TextTable

_LINES_IN_DETAIL = 2
_MOST_ROWS = 10
_LINE_COLUMNS = (
    *("rank", "object", "sharing", "contended", "share", "mean_latency", "loads", "stores", "readers", "writers"),
    *("processes", "address", "phys_addr"),
)
_ACCESS_COLUMNS = (
    *("offset", "object", "pid", "tid", "comm", "node", "cpu", "loads", "stores", "contended", "sharing"),
    *("mean_latency", "ip", "symbol", "dso", "srcline", "python_line"),
)
# To keep a row short, each of these is shown only where the more exact one is not there.
_IMPLIED_BY = {"pid": "tid", "dso": "symbol"}


class Contention(Columns):
    """The table that :func:`contention` gives. It has a row for each contended cache line, the worst first.

    It prints with the accesses of its first lines. A selection of its rows has the accesses of those lines.

    >>> lines = perfev.mem.contention(recording)
    >>> print(lines[lines["sharing"] == "false"].accesses)
    """

    totals: Mapping[str, int]
    """The counts over the whole recording that ``perf c2c report`` starts with, such as "loads" and "local_hitm"."""
    line_size: int
    """The bytes in a line."""
    _all_accesses: Columns

    @property
    def accesses(self) -> Columns:
        """A row for each line's ``rank``, ``offset``, thread and place in the code, with its loads and stores."""
        return self._all_accesses[np.isin(self._all_accesses["rank"], self["rank"], kind="table")]

    def _text_tables(self, most_lines: int, in_detail: int, most_accesses: int, max_cell: int) -> list[TextTable]:
        """The lines, and then the accesses of each of the first ones."""
        title = f"{self._title}: none" if not len(self) and ";" not in self._title else self._title
        footer = f"... {len(self):,} lines in all" if len(self) > most_lines else ""
        tables = [_text_table(self[:most_lines], _LINE_COLUMNS, max_cell)._replace(title=title, footer=footer)]
        lines = self._all_accesses["rank"]
        names = [name for name in _ACCESS_COLUMNS if _IMPLIED_BY.get(name) not in self._all_accesses.columns]
        for line in self[: min(in_detail, most_lines)]:
            accesses = self._all_accesses[slice(*lines.searchsorted([line["rank"], line["rank"] + 1]))]
            busiest = np.lexsort([-accesses["loads"], -accesses["stores"] - accesses["contended"]])[:most_accesses]
            table = _text_table(accesses[np.sort(busiest)], names, max_cell)
            footer = f"... {len(accesses):,} rows in all" if len(accesses) > most_accesses else ""
            tables.append(table._replace(title=f"line {line['rank']} at {line['address']:#x}", footer=footer))
        return tables

    def _shown(self) -> list[TextTable]:
        return self._text_tables(_MOST_ROWS, _LINES_IN_DETAIL, _MOST_ROWS, MAX_CELL)

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._shown())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._shown())


def _text_table(table: Columns, wanted: Sequence[str], max_cell: int) -> TextTable:
    names = [name for name in wanted if name in table and table.valid(name).any()]
    rows = [[_cell(table, name, row) for name in names] for row in range(len(table))]
    align = "".join(">" if isinstance(table[name], np.ndarray) else "<" for name in names)
    return TextTable("", names, rows, align, max_cell=max_cell)


def _cell(table: Columns, name: str, row: int) -> str:
    text = table._cell_text(name, row)
    if name == "object" and "object_offset" in table and (offset := table._value("object_offset", row)):
        return f"{text}+{offset}"
    return text
