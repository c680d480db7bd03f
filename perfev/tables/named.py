"""A mapping of results that prints as a table."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from perfev._util.text import did_you_mean
from perfev.tables.printing import Tabular

_T = TypeVar("_T")


class Named(Tabular, Mapping[str, _T]):
    """A read-only mapping from names to results. IPython completes its keys, and a wrong key gets a hint."""

    _items: dict[str, _T]

    def __getitem__(self, name: str) -> _T:
        if name not in self._items:
            raise KeyError(f"nothing here is named {name!r}.{did_you_mean(str(name), self)}")
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)
