"""Call chains as the kernel wrote them, to plain lists of addresses."""

from typing import NamedTuple

import numpy as np

from perfev import lbr
from perfev.abi.enums import BranchSampleType, CallchainContext, CpuMode, SampleType
from perfev.errors import warn
from perfev.records.kinds import CallchainDeferred
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged, spans

_DEFAULT_MAX_STACK = 127
_USUAL_LBR_DEPTH = 32
_MODES = {CallchainContext.KERNEL: CpuMode.KERNEL, CallchainContext.USER: CpuMode.USER}


class Chains(NamedTuple):
    """Addresses within instructions, innermost first; the CPU mode of each; and which rows are known to be cut."""

    addresses: Ragged
    modes: Array
    is_cut: Array


def call_chains(recording: Recording) -> Chains | None:
    """From the ``callchain`` column, and from branch stacks in call-stack mode. None if there are neither."""
    samples = recording.samples
    walked = _walked(recording) if "callchain" in samples else None
    has_lbr = np.array([BranchSampleType.CALL_STACK in event.attr.branch_sample_type for event in recording.events])
    if "branch_stack" in samples and has_lbr.any():
        return _with_lbr_calls(walked, samples, has_lbr[samples["event"]])
    return walked


def warn_if_not_unwound(samples: Samples) -> None:
    if _awaits_unwinding(samples).any():
        warn("these stacks were copied for DWARF unwinding, which perfev does not do: user code has no callers")


def _awaits_unwinding(samples: Samples) -> Array:
    attrs = (event.attr for event in samples.events)
    is_copied = [attr.exclude_callchain_user and SampleType.STACK_USER in attr.sample_type for attr in attrs]
    awaits: Array = np.array(is_copied, bool)[samples["event"]]
    return awaits


def modes_of(addresses: Array) -> Array:
    """For branches, which have no mode of their own. Every machine that records them has its kernel on top."""
    return np.where(addresses.view(np.int64) < 0, np.uint8(CpuMode.KERNEL), np.uint8(CpuMode.USER))


def _with_lbr_calls(walked: Chains | None, samples: Samples, has_lbr: Array) -> Chains:
    """The hardware's calls take the place of the user part of a walked chain."""
    if walked is None:
        nothing = Ragged(np.zeros(len(samples) + 1, np.int64), np.empty(0, np.uint64))
        walked = Chains(nothing, np.empty(0, np.uint8), np.zeros(len(samples), bool))
    keep = ~has_lbr[walked.addresses.rows] | (walked.modes == CpuMode.KERNEL)
    inner = walked.addresses.filter(keep)
    calls, lengths = lbr.call_stacks(samples[has_lbr]), np.zeros(len(samples) + 1, np.int64)
    lengths[1:][has_lbr] = calls.lengths
    calls = Ragged(np.cumsum(lengths), calls.values)
    calls = calls.filter((inner.lengths == 0)[calls.rows] | (modes_of(calls.values) == CpuMode.USER))

    depths = [caps["branches"] for caps in samples.metadata.pmu_caps.values() if caps.get("branches", "").isdecimal()]
    is_full = samples.ragged("branch_stack").lengths >= min(map(int, depths), default=_USUAL_LBR_DEPTH)
    modes = joined_rows(Ragged(inner.offsets, walked.modes[keep]), Ragged(calls.offsets, modes_of(calls.values)))
    return Chains(joined_rows(inner, calls), modes.values, np.where(has_lbr, is_full, walked.is_cut))


def _walked(recording: Recording) -> Chains:
    samples = recording.samples
    chains, is_cut = _with_deferred_parts(samples.ragged("callchain"), recording)
    values = chains.values
    is_marker = values >= np.uint64(CallchainContext.MAX)

    # A run of one mode starts at each marker, and at the start of each row, where it is the sample's own.
    filled = np.flatnonzero(chains.lengths)
    modes = np.full(len(values), CpuMode.GUEST_USER, np.uint8)
    modes[chains.offsets[filled]] = samples["cpumode"][filled]
    markers = np.flatnonzero(is_marker)
    modes[markers] = np.select(
        [values[markers] == np.uint64(c) for c in _MODES], list(_MODES.values()), CpuMode.GUEST_USER
    )
    starts_run = is_marker.copy()
    starts_run[chains.offsets[filled]] = True
    runs = np.flatnonzero(starts_run)
    modes = np.repeat(modes[runs], np.diff(runs, append=len(values)))

    # All but the first of a run are return addresses. After a call that never returns, that is in the next function.
    is_return = ~starts_run
    is_return[1:] &= ~is_marker[:-1]
    keep = ~is_marker
    offsets = chains.offsets - markers.searchsorted(chains.offsets)
    addresses = Ragged(offsets, (values - (is_return & (values > 0)))[keep])

    depths = addresses.lengths
    usual = max(_DEFAULT_MAX_STACK, int(depths.max(initial=0)))
    limits = np.array([event.attr.sample_max_stack or usual for event in recording.events])
    return Chains(addresses, modes[keep], is_cut | _awaits_unwinding(samples) | (depths >= limits[samples["event"]]))


def joined_rows(first: Ragged, second: Ragged) -> Ragged:
    """Each row of ``first``, followed by the same row of ``second``."""
    starts = np.column_stack([first.offsets[:-1], second.offsets[:-1] + len(first.values)]).ravel()
    offsets, positions = spans(starts, np.column_stack([first.lengths, second.lengths]).ravel())
    return Ragged(offsets[::2].copy(), np.concatenate([first.values, second.values])[positions])


def _with_deferred_parts(chains: Ragged, recording: Recording) -> tuple[Ragged, Array]:
    """The chains with each cookie replaced by the user part that it stands for, and the rows whose part is missing."""
    waits = chains.lengths >= 2
    waits[waits] = chains.values[chains.offsets[1:][waits] - 2] == np.uint64(CallchainContext.USER_DEFERRED)
    if not waits.any():
        return chains, waits
    records = list(recording.records(CallchainDeferred))
    numbers = {record.cookie: number for number, record in enumerate(records, start=1)}
    lists = [(), *((CallchainContext.USER, *record.ips) for record in records)]
    parts = Ragged(np.cumsum([0, *map(len, lists)]), np.array([int(ip) for ips in lists for ip in ips], np.uint64))

    cookies_at = chains.offsets[1:][waits] - 1
    cookies, codes = np.unique(chains.values[cookies_at], return_inverse=True)
    part_of_row = np.zeros(len(chains), np.intp)
    part_of_row[waits] = np.array([numbers.get(cookie, 0) for cookie in cookies.tolist()])[codes]
    keep = np.ones(len(chains.values), bool)
    keep[cookies_at] = False
    return joined_rows(chains.filter(keep), parts[part_of_row]), waits & (part_of_row == 0)
