"""Call chains as plain addresses, which is the form that every way of finding callers gives."""

import enum
from typing import NamedTuple

import numpy as np

from perfev._native import lib
from perfev.abi.record_enums import CpuMode
from perfev.tables.arrays import Array, Ragged, spans


class Stop(enum.IntEnum):
    """Why a chain ends where it does."""

    UNKNOWN = 0
    """The kernel and the hardware do not say."""
    COMPLETE = lib.PE_STOP_COMPLETE
    COPY_TOO_SHORT = lib.PE_STOP_COPY_TOO_SHORT
    FILE_MISSING = lib.PE_STOP_FILE_MISSING
    NO_RULE = lib.PE_STOP_NO_RULE
    TOO_DEEP = lib.PE_STOP_TOO_DEEP
    ARCHITECTURE = lib.PE_STOP_ARCHITECTURE
    # The unwinder gives only those above.
    NO_FRAME_POINTER = enum.auto()
    USER_PART_MISSING = enum.auto()

    @property
    def reason(self) -> str:
        """Its text in the column ``truncated_by``."""
        return "" if self <= Stop.COMPLETE else self.name.lower().replace("_", " ")


class Chains(NamedTuple):
    """A call chain for each sample."""

    addresses: Ragged
    """Innermost first. Each lies within an instruction, so a caller's is within its call."""
    modes: Array
    """The CpuMode of each of ``addresses.values``."""
    stops: Array
    """The Stop of each sample."""

    @classmethod
    def empty(cls, count: int) -> "Chains":
        addresses = Ragged(np.zeros(count + 1, np.int64), np.empty(0, np.uint64))
        return cls(addresses, np.empty(0, np.uint8), np.zeros(count, np.uint8))

    def with_user_parts(self, rows: Array, user: Ragged, stops: Array) -> "Chains":
        """In the rows of that mask, keep only the kernel's frames, and put the addresses of ``user`` after them.

        ``user`` and ``stops`` have a row for every sample, and ``user`` is empty outside the mask.
        """
        keep = ~rows[self.addresses.rows] | (self.modes == CpuMode.KERNEL)
        kept = self.addresses.filter(keep)
        modes = joined_rows(Ragged(kept.offsets, self.modes[keep]), Ragged(user.offsets, modes_of(user.values)))
        return Chains(joined_rows(kept, user), modes.values, np.where(rows, stops, self.stops))


def modes_of(addresses: Array) -> Array:
    """The mode of addresses that were recorded without one, such as the ends of branches.

    Every machine that records those has its kernel in the upper half of the address space.
    """
    return np.where(addresses.view(np.int64) < 0, np.uint8(CpuMode.KERNEL), np.uint8(CpuMode.USER))


def joined_rows(first: Ragged, second: Ragged) -> Ragged:
    """Each row of ``first``, followed by the same row of ``second``."""
    starts = np.column_stack([first.offsets[:-1], second.offsets[:-1] + len(first.values)]).ravel()
    lengths = np.column_stack([first.lengths, second.lengths]).ravel()
    offsets, positions = spans(starts, lengths)
    return Ragged(offsets[::2].copy(), np.concatenate([first.values, second.values])[positions])
