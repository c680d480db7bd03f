"""Going through branch stacks: which entries are taken branches, which pairs enclose a run of code, and their totals.

A run is the code from the target of one taken branch to the next taken branch. A stack has its newest entry first, so
the run that ends at one entry starts at the target of the entry after it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perfev.abi.enums import BranchSampleType
from perfev.records.branch_stacks import is_branch, suitable_samples
from perfev.records.grouping import counts, distinct, sums
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged

# No code runs this far without a taken branch, so entries must be missing between two that are so far apart.
_MAX_RUN_SIZE = np.uint64(1 << 20)
# The entries of all samples can take gigabytes. Those of this many stay in the cache, and their memory is used again.
_SAMPLES_IN_A_PIECE = 4096


def is_history(flags: BranchSampleType) -> bool:
    return BranchSampleType.CALL_STACK not in flags


def has_every_branch(flags: BranchSampleType) -> bool:
    # Stacks that `perf inject` makes from a trace have every branch, and no filter at all.
    is_unfiltered = BranchSampleType.ANY in flags or not flags & ~BranchSampleType.HW_INDEX
    return is_unfiltered and not flags & (BranchSampleType.IN_TX | BranchSampleType.NO_TX | BranchSampleType.CALL_STACK)


def with_history(samples: Samples, taker: str) -> Array:
    """A mask of the samples whose stacks are a history. It is an error, which names ``taker``, if no event's are."""
    return suitable_samples(samples, is_history, f"{taker} needs a history of branches, not 'call_stack'")


def with_every_branch(samples: Samples, taker: str) -> Array:
    """The same for stacks from which no filter has left a branch out."""
    return suitable_samples(samples, has_every_branch, f"{taker} needs every taken branch: branches='any', or -b")


class Piece(NamedTuple):
    """Some consecutive samples."""

    rows: slice
    """Which they are of the whole."""
    samples: Samples
    stacks: Ragged
    is_usable: Array
    """For each of them, whether its event's filter suits."""

    def each_entry(self, of_samples: Array) -> Array:
        """A value for each sample as one for each entry."""
        return np.repeat(of_samples, self.stacks.lengths)

    def are_taken(self) -> Array:
        """A mask of the entries that are taken branches."""
        mask: Array = is_branch(self.stacks.values) & self.each_entry(self.is_usable)
        return mask

    def run_ends(self) -> Array:
        """The positions of the entries at which a run ends."""
        entries = self.stacks.values
        are_taken = self.are_taken()
        is_oldest = np.zeros(len(entries), bool)
        is_oldest[self.stacks.offsets[1:][self.stacks.lengths > 0] - 1] = True
        are_neighbours = are_taken[:-1] & are_taken[1:] & ~is_oldest[:-1]

        starts = entries["to_ip"][1:]
        ends = entries["from_ip"][:-1]
        is_plausible = (starts != 0) & (starts <= ends) & (ends - starts < _MAX_RUN_SIZE)
        return np.flatnonzero(are_neighbours & is_plausible)

    def predictions(self, positions: Array) -> list[Array]:
        """For those entries: whether they were mispredicted, and whether the hardware said either way."""
        entries = self.stacks.values
        is_missed = entries["mispred"][positions]
        return [is_missed, is_missed | entries["predicted"][positions]]

    def timings(self, run_ends: Array) -> list[Array]:
        """For those runs: their cycles, and whether the hardware counted any."""
        cycles = self.stacks.values["cycles"][run_ends]
        return [cycles, cycles > 0]


def pieces(samples: Samples, is_usable: Array) -> Iterator[Piece]:
    """All the samples in at least one piece."""
    for first in range(0, max(len(samples), 1), _SAMPLES_IN_A_PIECE):
        rows = slice(first, first + _SAMPLES_IN_A_PIECE)
        part = samples[rows]
        yield Piece(rows, part, part.ragged("branch_stack"), is_usable[rows])


class Totals(NamedTuple):
    """A row for each distinct combination of some keys, with how often it occurs and the sums of some values."""

    keys: list[Array]
    occurrences: Array
    sums: list[Array]

    @classmethod
    def of(cls, keys: Sequence[Array], values: Sequence[Array] = ()) -> "Totals":
        """The values are small, such as flags, so that the floats in which NumPy adds them are exact."""
        examples, codes = distinct(*keys)
        added = [np.bincount(codes, each, len(examples)).astype(np.int64) for each in values]
        return cls([key[examples] for key in keys], counts(codes, len(examples)), added)

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        """The totals over at least one part."""
        keys, occurrences, values = zip(*parts, strict=True)
        whole = cls(
            [np.concatenate(columns) for columns in zip(*keys, strict=True)],
            np.concatenate(occurrences),
            [np.concatenate(columns) for columns in zip(*values, strict=True)],
        )
        return whole.by(*whole.keys)

    def by(self, *keys: Array) -> "Totals":
        """Add the rows up by other keys, which have a value for each row."""
        examples, codes = distinct(*keys)
        occurrences, *added = (sums(codes, each, len(examples)) for each in (self.occurrences, *self.sums))
        return Totals([key[examples] for key in keys], occurrences, added)

    def only(self, rows: Array) -> "Totals":
        return Totals([key[rows] for key in self.keys], self.occurrences[rows], [each[rows] for each in self.sums])

    def in_order(self) -> "Totals":
        """The rows sorted by their keys."""
        return self.only(np.lexsort(self.keys[::-1]))
