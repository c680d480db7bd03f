"""From a recording to call chains, and from named call chains to the columns of stacks."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from perfev.abi.record_enums import CpuMode
from perfev.analysis.spaces.replay import History
from perfev.analysis.stacks.callchain import walked_chains
from perfev.analysis.stacks.chains import Chains, Stop, joined_rows
from perfev.analysis.stacks.lbr_calls import with_lbr_calls
from perfev.analysis.stacks.unwinder import Unwinder
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Labels, Ragged

Step: TypeAlias = Callable[[Chains | None, Samples, History], Chains | None]
"""Improves the chains so far, which are None if there are none. The history has each sample's address space."""

STEPS: list[Step] = [with_lbr_calls]


def call_chains(recording: Recording, history: History, unwinder: Unwinder) -> Chains | None:
    """The best call chain that is known for each sample. None if nothing about callers was recorded."""
    chains = walked_chains(recording) if "callchain" in recording.samples else None
    chains = unwinder.with_unwound_parts(chains, recording, history)
    for step in STEPS:
        chains = step(chains, recording.samples, history)
    return chains


def truncation_columns(chains: Chains, is_outside_code: Array) -> dict[str, Column]:
    """Which chains are seen to stop short, and why. ``is_outside_code`` has an entry for each address of the chains.

    Without frame pointers, the kernel's walk of the user's stack finds no caller at all, or strays out of the code.
    """
    depths = chains.addresses.lengths
    filled = np.flatnonzero(depths)
    outermost = chains.addresses.offsets[1:][filled] - 1
    ends_in_user_code = chains.modes[outermost] == CpuMode.USER
    has_user_caller = (depths[filled] > 1) & (chains.modes[outermost - 1] == CpuMode.USER)
    is_broken = ends_in_user_code & (~has_user_caller | is_outside_code[outermost])
    stops = chains.stops.copy()
    stops[filled[is_broken & (stops[filled] == Stop.UNKNOWN)]] = Stop.NO_FRAME_POINTER
    return {"truncated": stops > Stop.COMPLETE, "truncated_by": Labels(stops, [stop.reason for stop in Stop])}


def never_empty(stacks: Ragged, own: Array) -> Ragged:
    """Give each sample whose stack is empty the one entry that ``own`` has for it."""
    is_empty = stacks.lengths == 0
    if not is_empty.any():
        return stacks
    return joined_rows(stacks, Ragged(np.arange(len(own) + 1), own).filter(is_empty))
