"""What every source of names gives."""

from typing import NamedTuple, Protocol

import numpy as np

from perfev.tables.arrays import Array, Labels


class Names(NamedTuple):
    """The names at some offsets of an image."""

    symbols: Labels
    """The name at each offset."""


class Source(Protocol):
    """Knows the names in one image."""

    def names(self, offsets: Array) -> Names:
        """``offsets`` are positions in the file, or addresses for an image that has no file."""


class OneName(NamedTuple):
    """A source that gives the same name everywhere."""

    name: str

    def names(self, offsets: Array) -> Names:
        return Names(Labels(np.zeros(len(offsets), np.int32), [self.name]))
