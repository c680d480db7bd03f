"""The ``callchain`` field, which the kernel fills by walking the stack.

Among the addresses it has markers, such as PERF_CONTEXT_USER, that say in which mode the following ones ran.
The unwinder's chains have the same form, and end in a few more markers, whose number says why it stopped.
"""

import numpy as np

from perfev.abi.record_enums import CallchainContext, CpuMode
from perfev.analysis.stacks.chains import Chains, Stop, joined_rows
from perfev.records.kinds import CallchainDeferred
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged

_DEFAULT_MAX_STACK = 127
_MAX_DEFERRED_DEPTH = 510  # UNWIND_MAX_ENTRIES, which neither max-stack nor a sysctl changes


def walked_chains(recording: Recording) -> Chains:
    """The ``callchain`` column without its markers."""
    samples = recording.samples
    marked, deferred_depths, lacks_user_part = _with_deferred_parts(samples.ragged("callchain"), recording)
    chains = without_markers(marked, samples["cpumode"])
    is_walked = chains.stops == Stop.UNKNOWN
    # The two parts of a deferred chain are walked at different times, and either can reach its own limit.
    is_too_deep = _is_at_limit(samples, (chains.addresses.lengths - deferred_depths) * is_walked)
    is_too_deep |= deferred_depths >= deferred_depths.max(initial=_MAX_DEFERRED_DEPTH)
    chains.stops[is_walked & is_too_deep] = Stop.TOO_DEEP
    chains.stops[lacks_user_part] = Stop.USER_PART_MISSING
    return chains


def without_markers(chains: Ragged, sample_modes: Array) -> Chains:
    """Turn chains in the kernel's form into plain addresses."""
    values = chains.values
    is_marker = values >= np.uint64(CallchainContext.MAX)
    markers = np.flatnonzero(is_marker)

    # A run of one mode starts at each marker. One also starts with each row, in the mode of the sample itself.
    filled = np.flatnonzero(chains.lengths)
    modes = np.zeros(len(values), np.uint8)
    modes[chains.offsets[filled]] = sample_modes[filled]
    modes[markers] = _modes_after(values[markers])
    starts_run = is_marker.copy()
    starts_run[chains.offsets[filled]] = True
    runs = np.flatnonzero(starts_run)
    modes = np.repeat(modes[runs], np.diff(runs, append=len(values)))

    # All but the first address of a run are return addresses. After a call that never returns, such an address is
    # in the next function, so one byte is taken off to get into the call itself.
    is_return = ~starts_run & (values > 0)
    is_return[1:] &= ~is_marker[:-1]
    offsets = chains.offsets - markers.searchsorted(chains.offsets)
    addresses = Ragged(offsets, (values - is_return)[~is_marker])
    return Chains(addresses, modes[~is_marker], _stops_marked(chains, modes))


def _stops_marked(chains: Ragged, modes: Array) -> Array:
    """The kernel too can end a chain with PERF_CONTEXT_USER, but never after an address of the user's."""
    stops = np.zeros(len(chains), np.uint8)
    rows = np.flatnonzero(chains.lengths)
    positions = chains.offsets[1:][rows] - 1
    for count in range(Stop.ARCHITECTURE + 1):
        values = chains.values[positions]
        if count:
            stops[rows[(values < np.uint64(CallchainContext.MAX)) & (modes[positions] == CpuMode.USER)]] = count
        goes_on = (values == np.uint64(CallchainContext.USER)) & (positions > chains.offsets[rows])
        rows, positions = rows[goes_on], positions[goes_on] - 1
    return stops


def _modes_after(markers: Array) -> Array:
    """All other markers are of a guest or a hypervisor, whose addresses get no names."""
    modes = np.full(len(markers), CpuMode.GUEST_USER, np.uint8)
    modes[markers == np.uint64(CallchainContext.KERNEL)] = CpuMode.KERNEL
    modes[markers == np.uint64(CallchainContext.USER)] = CpuMode.USER
    return modes


def _is_at_limit(samples: Samples, depths: Array) -> Array:
    """An event without a limit of its own has that of kernel.perf_event_max_stack, which is not recorded.

    If any chain is deeper than the default of that, the limit was raised, and the deepest chain stands for it.
    """
    system_limit = max(_DEFAULT_MAX_STACK, int(depths.max(initial=0)))
    limits = np.array([event.attr.sample_max_stack or system_limit for event in samples.events])
    is_at_limit: Array = depths >= limits[samples["event"]]
    return is_at_limit


def _with_deferred_parts(chains: Ragged, recording: Recording) -> tuple[Ragged, Array, Array]:
    """The chains with their deferred user parts joined on, the depth of each part, and a mask of the missing ones.

    With ``defer_callchain``, the kernel walks the user's stack only on its way back to user mode. The chain then
    ends in a marker and a cookie, and the addresses come in a later record that has the same cookie.
    """
    is_deferred = chains.lengths >= 2
    last_but_one = chains.values[chains.offsets[1:][is_deferred] - 2]
    is_deferred[is_deferred] = last_but_one == np.uint64(CallchainContext.USER_DEFERRED)
    if not is_deferred.any():
        return chains, np.zeros(len(chains), np.int64), is_deferred

    # Part 0 is empty. It goes to the rows that need none, and to those whose record is missing.
    part_numbers = {}
    offsets = [0, 0]
    values: list[int] = []
    for record in recording.records(CallchainDeferred):
        part_numbers[record.cookie] = len(offsets) - 1
        values += [int(CallchainContext.USER), *record.ips]
        offsets.append(len(values))
    parts = Ragged(np.array(offsets, np.int64), np.array(values, np.uint64))

    cookie_positions = chains.offsets[1:][is_deferred] - 1
    cookies, codes = np.unique(chains.values[cookie_positions], return_inverse=True)
    part_of_row = np.zeros(len(chains), np.intp)
    part_of_row[is_deferred] = np.array([part_numbers.get(cookie, 0) for cookie in cookies.tolist()])[codes]
    keep = np.ones(len(chains.values), bool)
    keep[cookie_positions] = False
    depths = np.maximum(parts.lengths - 1, 0)[part_of_row]  # without the marker
    return joined_rows(chains.filter(keep), parts[part_of_row]), depths, is_deferred & (part_of_row == 0)
