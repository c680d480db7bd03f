"""Columns that are made only when they are first used."""

from collections.abc import Collection

from perfev.tables.arrays import Array, Column


class LazyColumns:
    """Stands in a table for any number of its columns, and makes each on first use.

    Tables that share one of these also share the columns that it has made. It needs no lock: two threads may both
    make a column, but then both get the one that was stored first.
    """

    def __init__(self) -> None:
        self._made: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if name not in self._made:
            self.prepare([name])
        return self._made[name]

    def prepare(self, names: Collection[str]) -> None:
        """Make those columns now. That can be quicker than making them one at a time."""
        if missing := [name for name in names if name not in self._made]:
            for name, column in self._make(missing).items():
                self._made.setdefault(name, column)

    def to_select_from(self, name: str) -> "Column | LazyColumns":
        """Give what a selection of rows should take this column from: the column if it is made, or else this."""
        return self._made.get(name, self)

    def _make(self, names: Collection[str]) -> dict[str, Column]:
        raise NotImplementedError

    def __len__(self) -> int:
        """Give the number of rows."""
        raise NotImplementedError

    def __getitem__(self, rows: slice | Array) -> "LazyColumns":
        """Give the same columns for some of the rows, with none of them made yet."""
        raise NotImplementedError
