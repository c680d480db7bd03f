"""Which entries of a branch stack are real branches, and the calls in a stack that was kept in call-stack mode."""

from collections.abc import Callable

import numpy as np

from perfev.abi.enums import BranchSampleType, SampleType
from perfev.abi.record_enums import CallchainContext, CpuMode
from perfev.errors import EventError, warn
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged, running_total, spans

_WRONG_PATH = 1  # PERF_BR_SPEC_WRONG_PATH: the CPU only speculated on this branch
KERNEL_HALF = np.uint64(1 << 63)


def call_stacks(recording: Recording | Samples) -> Ragged:
    """Give a list for each sample: its ``ip``, and then the address of each call that has not returned.

    ``ip`` does not show which function was called last if it is in the kernel or was not sampled. The entry of that
    function then comes before the calls. If a sample in the kernel has no calls at all, the first user address of its
    call chain comes there instead. The samples of events with other branch filters have empty lists.

    :param recording: a Recording or samples, recorded with ``branches="call_stack"``.

    >>> [hex(address) for address in perfev.lbr.call_stacks(recording)[0]]
    ['0x401136', '0x401180']
    """
    samples = samples_with_branches(recording)
    is_usable = suitable_samples(samples, _is_call_stack, "call_stacks needs branches='call_stack'")
    stacks = samples.ragged("branch_stack")
    calls = stacks.filter(is_branch(stacks.values) & is_usable[stacks.rows])
    has_calls = calls.lengths > 0
    callee = np.zeros(len(samples), np.uint64)
    callee[has_calls] = calls.values["to_ip"][calls.offsets[:-1][has_calls]]
    has_ip = is_usable & samples.valid("ip") if "ip" in samples else np.zeros(len(samples), bool)
    has_entered_kernel = (samples["cpumode"] == CpuMode.KERNEL) & (callee < KERNEL_HALF)
    has_callee = has_calls & (has_entered_kernel | ~has_ip)
    if "callchain" in samples:
        lacks_user_frame = is_usable & has_entered_kernel & ~has_calls
        callee[lacks_user_frame] = _user_ips(samples.ragged("callchain")[lacks_user_frame])
        has_callee |= lacks_user_frame & (callee != 0)

    # Each list has up to three parts, in this order: the ip, the callee, and the calls.
    ip_lengths = has_ip.astype(np.int64)
    offsets = running_total(ip_lengths + has_callee.astype(np.int64) + calls.lengths)
    frames = np.empty(offsets[-1], np.uint64)
    firsts = offsets[:-1]
    if "ip" in samples:
        frames[firsts[has_ip]] = samples["ip"][has_ip]
    frames[(firsts + ip_lengths)[has_callee]] = callee[has_callee]
    _, call_positions = spans(offsets[1:] - calls.lengths, calls.lengths)
    frames[call_positions] = calls.values["from_ip"]
    return Ragged(offsets, frames)


def _user_ips(chains: Ragged) -> Array:
    """Where each thread left user code, which is the address after its chain's user marker. It is 0 without one."""
    rows = chains.rows
    is_marker = chains.values[:-1] == np.uint64(CallchainContext.USER)
    positions = np.flatnonzero(is_marker & (rows[:-1] == rows[1:])) + 1
    ips = np.zeros(len(chains), np.uint64)
    ips[rows[positions]] = chains.values[positions]
    return ips


def samples_with_branches(recording: Recording | Samples) -> Samples:
    samples = samples_of(recording, "a summary of branches")
    if "branch_stack" not in samples:
        raise EventError("these samples have no branch stack; record with Sampler(branches='any'), or with -b or -j")
    return samples


def suitable_samples(samples: Samples, suits: Callable[[BranchSampleType], bool], need: str) -> Array:
    """For each sample, whether its event's filter suits. ``need`` says what would."""
    attrs = [event.attr for event in samples.events]
    suited = [SampleType.BRANCH_STACK in attr.sample_type and suits(attr.branch_sample_type) for attr in attrs]
    if not any(suited):
        raise EventError(f"{need}; no event here was recorded that way")
    is_usable: Array = np.array(suited)[samples["event"]]
    if left_out := np.count_nonzero(samples[~is_usable].ragged("branch_stack").lengths):
        warn(f"{need}; the stacks of {left_out:,} samples of other events are left out")
    return is_usable


def _is_call_stack(flags: BranchSampleType) -> bool:
    return BranchSampleType.CALL_STACK in flags


def is_branch(entries: Array) -> Array:
    """The hardware also gives empty entries, and on some CPUs branches that were never really taken."""
    is_filled: Array = (entries["from_ip"] | entries["to_ip"]) != 0
    is_filled &= entries["spec"] != _WRONG_PATH
    return is_filled
