"""From a recording to call chains, and from named call chains to the ``stack`` and ``truncated`` columns."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from perfev.abi.enums import CpuMode
from perfev.analysis.spaces.replay import History
from perfev.analysis.stacks.callchain import walked_chains
from perfev.analysis.stacks.chains import Chains, joined_rows
from perfev.analysis.stacks.copies import with_copies_marked
from perfev.analysis.stacks.lbr_calls import with_lbr_calls
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged

Step: TypeAlias = Callable[[Chains | None, Samples, History], Chains | None]
"""Improves the chains so far, which are None if there are none. The history has each sample's address space."""

STEPS: list[Step] = [with_copies_marked, with_lbr_calls]


def call_chains(recording: Recording, history: History) -> Chains | None:
    """The best call chain that is known for each sample. None if nothing about callers was recorded."""
    chains = walked_chains(recording) if "callchain" in recording.samples else None
    for step in STEPS:
        chains = step(chains, recording.samples, history)
    return chains


def truncated(chains: Chains, is_outside_code: Array) -> Array:
    """Which chains are seen to stop short. ``is_outside_code`` has an entry for each address of the chains.

    Without frame pointers, the kernel's walk of the user's stack finds no caller at all, or strays out of the code.
    """
    depths = chains.addresses.lengths
    filled = np.flatnonzero(depths)
    outermost = chains.addresses.offsets[1:][filled] - 1
    ends_in_user_code = chains.modes[outermost] == CpuMode.USER
    has_user_caller = (depths[filled] > 1) & (chains.modes[outermost - 1] == CpuMode.USER)
    is_truncated = chains.is_cut.copy()
    is_truncated[filled] |= ends_in_user_code & (~has_user_caller | is_outside_code[outermost])
    return is_truncated


def never_empty(stacks: Ragged, own: Array) -> Ragged:
    """Give each sample whose stack is empty the one entry that ``own`` has for it."""
    is_empty = stacks.lengths == 0
    if not is_empty.any():
        return stacks
    return joined_rows(stacks, Ragged(np.arange(len(own) + 1), own).filter(is_empty))
