"""The user part of a stack, from a branch stack that the hardware kept in call-stack mode."""

import numpy as np

from perfev.abi.enums import BranchSampleType
from perfev.abi.record_enums import CpuMode
from perfev.analysis.spaces.replay import History
from perfev.analysis.stacks.chains import Chains, Stop, modes_of
from perfev.records.branch_stacks import call_stacks
from perfev.records.samples import Samples
from perfev.tables.arrays import Ragged, running_total

_USUAL_LBR_DEPTH = 32


def with_lbr_calls(chains: Chains | None, samples: Samples, history: History) -> Chains | None:
    """Put the hardware's calls in the place of the user part that the kernel walked."""
    by_event = [BranchSampleType.CALL_STACK in event.attr.branch_sample_type for event in samples.events]
    if "branch_stack" not in samples or not any(by_event):
        return chains
    if chains is None:
        chains = Chains.empty(len(samples))

    # The LBR is empty after a context switch, or once the calls in it have returned. What the kernel walked is then
    # all that is known, and for a sample in the kernel it has the only user frames.
    depths = samples.ragged("branch_stack").lengths
    rows = np.array(by_event)[samples["event"]] & ((depths > 0) | (chains.addresses.lengths == 0))

    found = call_stacks(samples[rows])
    lengths = np.zeros(len(samples), np.int64)
    lengths[rows] = found.lengths
    calls = Ragged(running_total(lengths), found.values)
    # The calls start with the sample's ip. If that is in the kernel, the walked part has it already.
    has_kernel_part = chains.addresses.filter(chains.modes == CpuMode.KERNEL).lengths > 0
    calls = calls.filter(~has_kernel_part[calls.rows] | (modes_of(calls.values) == CpuMode.USER))
    stops = np.where(depths >= _lbr_depth(samples), np.uint8(Stop.TOO_DEEP), np.uint8(Stop.UNKNOWN))
    return chains.with_user_parts(rows, calls, stops)


def _lbr_depth(samples: Samples) -> int:
    """How many calls the hardware can hold."""
    depths = [caps.get("branches", "") for caps in samples.metadata.pmu_caps.values()]
    return min((int(depth) for depth in depths if depth.isdecimal()), default=_USUAL_LBR_DEPTH)
