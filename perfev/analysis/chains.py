"""Call chains as the kernel wrote them, to plain lists of addresses."""

from typing import NamedTuple

import numpy as np

from perfev.abi.enums import CallchainContext, CpuMode
from perfev.records.arrays import Array, Ragged, spans
from perfev.records.kinds import CallchainDeferred
from perfev.records.recording import Recording

_DEFAULT_MAX_STACK = 127
_MODES = {CallchainContext.KERNEL: CpuMode.KERNEL, CallchainContext.USER: CpuMode.USER}


class Chains(NamedTuple):
    """Addresses within instructions, innermost first; the CPU mode of each; and which rows are known to be cut."""

    addresses: Ragged
    modes: Array
    is_cut: Array


def call_chains(recording: Recording) -> Chains | None:
    samples = recording.samples
    if "callchain" not in samples:
        return None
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
    return Chains(addresses, modes[keep], is_cut | (depths >= limits[samples["event"]]))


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
