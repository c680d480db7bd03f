"""The ``data_src`` column, decoded. Only its few distinct values go through Python."""

from collections.abc import Callable

import numpy as np

from perfev.records.data_source import DataSource
from perfev.records.grouping import distinct, look_up, look_up_labels
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels

_BEYOND_THE_CACHES = "RAM", "PMEM", "CXL", "I/O", "uncached", "memory-side cache"


class Sources:
    """The distinct ``sources`` of some samples, and in ``codes`` which of them each sample has."""

    def __init__(self, samples: Samples) -> None:
        words = samples["data_src"]
        examples, self.codes = distinct(words)
        self.sources = [DataSource(word) for word in words[examples].tolist()]

    def each(self, test: Callable[[DataSource], object]) -> Array:
        """Whether each distinct source passes."""
        return np.array([bool(test(source)) for source in self.sources], bool)

    def mask(self, test: Callable[[DataSource], object]) -> Array:
        """Whether each sample's source passes."""
        return look_up(self.each(test), self.codes)

    def labels(self, describe: Callable[[DataSource], str | None]) -> Labels:
        names = Labels.of([describe(source) or "unknown" for source in self.sources])
        return look_up_labels(names, self.codes)


def misses_caches(source: DataSource) -> bool:
    """Whether none of this socket's caches had the data."""
    if source.hit is False:
        return source.level in ("L3", "L4", "cache")
    return source.level in _BEYOND_THE_CACHES or bool(source.remote and source.hops != 0)


def misses_tlb(source: DataSource) -> bool:
    """Arm SPE's word names the walker for every access, with a hit where no walk was needed."""
    return source.tlb_hit is False or (source.tlb == "walker" and not source.tlb_hit)


def knows_tlb(source: DataSource) -> bool:
    return source.tlb_hit is not None or source.tlb == "walker"
