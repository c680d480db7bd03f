"""Results under the names of events or metrics."""

from typing import TypeVar

from perfev.live.session import find_name
from perfev.tables.named import Named

_T = TypeVar("_T")


class Results(Named[_T]):
    """As in Counts, a name is found in any letter case, and with "_" for "-"."""

    def __getitem__(self, name: str) -> _T:
        return super().__getitem__(find_name(name, self._items) or name)
