"""Joining the recordings of different runs, whose pids, ids, clocks, files and kernels may collide."""

import dataclasses
import itertools
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from perfev._util.text import printable
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.analysis.joining.descriptions import clock_start, common_metadata, is_same_boot, joined_events, with_hosts
from perfev.analysis.joining.kernels import unshared_kernel_records, with_kernel_samples
from perfev.analysis.joining.rewriting import Draft, with_identifiers
from perfev.analysis.joining.runs import Piece, assembled, by_run, joined_batches, joined_parts, total_loss
from perfev.analysis.symbols.machine import KERNEL_NAME
from perfev.errors import EventError
from perfev.jit import saved
from perfev.jit.code import Order
from perfev.records.event import RecordedEvent
from perfev.records.kinds import Mmap, Mmap2
from perfev.records.metadata import BuildId, Metadata
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

_FIRST_FREE_PID = 1 << 22  # the kernel's PID_MAX_LIMIT
_END_OF_TIME = np.uint64(2**64 - 1)
_INSTEAD = "symbolize each recording and join the samples instead"


@dataclasses.dataclass
class _Boot:
    metadata: Metadata
    time_shift: int = 0
    pids: dict[int, int] = dataclasses.field(default_factory=dict)
    """What each of its pids and tids becomes."""


def joined_recordings(recordings: Sequence[Recording]) -> Recording:
    runs = [joined_batches(batches) for batches in by_run(recordings)]
    if len(runs) == 1:
        return runs[0]
    events, renumberings = joined_events([run.events for run in runs])
    _check_can_join(runs, has_new_ids=any(each.id_offset for each in renumberings))
    lacks_ids = len(events) > 1 and any(SampleType.IDENTIFIER not in event.attr.sample_type for event in events)
    if lacks_ids:
        events = with_identifiers(events)

    boots = _boots_of(runs)
    drafts = [_draft(run, left_out) for run, left_out in zip(runs, unshared_kernel_records(runs), strict=True)]
    _assign_pids(boots, drafts)
    clashing_paths = _paths_with_several_builds(runs)
    tables = with_hosts([run.samples for run in runs])
    pieces = []
    for run, draft, boot, renumbering, table in zip(runs, drafts, boots, renumberings, tables, strict=True):
        ids = [events[number].ids[0] if events[number].ids else 0 for number in renumbering.numbers]
        _stamp_build_ids(draft, run, clashing_paths)
        _move(draft, boot, renumbering.id_offset, ids[0])
        data = draft.add_identifiers(ids) if lacks_ids else draft.data
        pieces.append(Piece(data, draft.starts[draft.is_sample], table))

    loss = total_loss([run._loss for run in runs], exact=all(run.lost_exact for run in runs))
    parts = joined_parts([_moved_parts(run._parts, boot) for run, boot in zip(runs, boots, strict=True)])
    joined = assembled(pieces, events, _metadata(runs, events, clashing_paths), loss, parts)
    joined._is_later_batch = any(run._is_later_batch for run in runs)
    joined._is_selection = any(run._is_selection for run in runs)
    return joined


def _check_can_join(runs: Sequence[Recording], *, has_new_ids: bool) -> None:
    machines = {(run.metadata.arch or "", f"{run.metadata.byteorder}-endian") for run in runs}
    events = [event for run in runs for event in run.events]
    if len(machines) > 1:
        reason = f"are of different architectures ({', '.join(sorted(' '.join(each).strip() for each in machines))})"
    elif any(np.any(run._other_types == RecordType.AUXTRACE) for run in runs if not run._from_packets):
        reason = "have hardware traces, which are decoded by the settings of one run"
    elif len({run.metadata.tracing_data for run in runs} - {None}) > 1:
        reason = "describe their tracepoints differently"
    elif has_new_ids and any(SampleType.READ in event.attr.sample_type for event in events):
        reason = "give the same ids to different counters, whose counts are in the samples"
    elif any(np.any(run._other_types == RecordType.SAMPLE) for run in runs):
        reason = "have samples of no known event"
    else:
        return
    raise EventError(f"these recordings {reason}, so one recording cannot hold them; {_INSTEAD}")


def _boots_of(runs: Sequence[Recording]) -> list[_Boot]:
    """The boot of each run. If all know the wall time, they move to the clock that started first."""
    known: list[_Boot] = []
    boots = []
    for run in runs:
        boot = next((each for each in known if is_same_boot(each.metadata, run.metadata)), None)
        if boot is None:
            boot = _Boot(run.metadata)
            known.append(boot)
        boots.append(boot)
    if all(boot.metadata.clock for boot in known):
        earliest = min(clock_start(boot.metadata) for boot in known)
        for boot in known:
            boot.time_shift = clock_start(boot.metadata) - earliest
    return boots


def _draft(run: Recording, left_out: Array) -> Draft:
    """perf's own records are left out too. They describe one run, by its ids and its clock."""
    places = run._index.merged()
    is_kernels = run._decoder.types(places) < RecordType.HEADER_ATTR
    return Draft(run._decoder, places[is_kernels & ~np.isin(places, left_out)])


def _assign_pids(boots: Sequence[_Boot], drafts: Sequence[Draft]) -> None:
    """A pid stays, unless an earlier boot has it. 0 is the idle task and -1 is none, on every machine."""
    all_pids = [np.unique(draft.numbers("task")).tolist() for draft in drafts]
    highest = max((pids[-1] for pids in all_pids if pids), default=0)
    free = itertools.count(max(_FIRST_FREE_PID, highest + 1))
    taken: set[int] = set()
    for boot, pids in zip(boots, all_pids, strict=True):
        for pid in pids:
            if pid not in boot.pids:
                boot.pids[pid] = next(free) if pid > 0 and pid in taken else pid
                taken.add(pid)


def _move(draft: Draft, boot: _Boot, id_offset: int, first_id: int) -> None:
    def new_pids(pids: Array) -> Array:
        old, rows = np.unique(pids, return_inverse=True)
        return np.array([boot.pids[pid] for pid in old.tolist()], np.int32)[rows]

    def new_times(times: Array) -> Array:
        # What was there from the start has no time. It must now come after the runs that had ended by then.
        is_real = (times != 0) & (times != _END_OF_TIME)
        start = times[is_real].min() - np.uint64(1) if is_real.any() else np.uint64(0)
        return np.where(is_real, times, start) + np.uint64(boot.time_shift)

    draft.change("task", new_pids)
    draft.change("time", new_times)
    # The id 0 stands for the run's first event.
    draft.change("id", lambda ids: np.where(ids == 0, np.uint64(first_id), ids + np.uint64(id_offset)))


def _moved_parts(parts: Mapping[str, bytes], boot: _Boot) -> Mapping[str, bytes]:
    """The names of JIT code go by pid and by time."""
    if saved.TAG not in parts:
        return parts
    entries = []
    for entry in saved.from_part(parts[saved.TAG]):
        if entry.pid not in boot.pids:
            continue
        moved = entry
        if boot.time_shift and entry.order == Order.BY_TIME:
            code = entry.unpacked()
            code.times = array("Q", (time + boot.time_shift for time in code.times))
            moved = saved.SavedCode.of(entry.pid, code)
        entries.append(moved._replace(pid=boot.pids[entry.pid]))
    return {**parts, saved.TAG: saved.to_part(entries)}


def _paths_with_several_builds(runs: Sequence[Recording]) -> set[str]:
    builds = {(entry.filename, entry.build_id) for run in runs for entry in run.metadata.build_ids}
    return {path for path, count in Counter(path for path, _ in builds).items() if count > 1}


def _stamp_build_ids(draft: Draft, run: Recording, paths: set[str]) -> None:
    """The header has one build id for a path. Where the runs disagree, each mapping has to carry its own."""
    build_ids = {entry.filename: entry.build_id for entry in run.metadata.build_ids if entry.filename in paths}
    if not build_ids:
        return
    for mapping in run.records(Mmap):
        if not isinstance(mapping, Mmap2) and mapping.pid != -1 and mapping.filename in build_ids:
            raise EventError(f"these recordings have different files at {printable(mapping.filename)}; {_INSTEAD}")
    draft.stamp_build_ids(build_ids)


def _metadata(runs: Sequence[Recording], events: Sequence[RecordedEvent], clashing_paths: set[str]) -> Metadata:
    all_metadata = [run.metadata for run in runs]
    common = common_metadata(all_metadata, events)
    clock = common.clock
    if clock is None and all(each.clock for each in all_metadata):
        clock = min(all_metadata, key=clock_start).clock

    build_ids: dict[str, BuildId] = {}
    for entry in (entry for each in all_metadata for entry in each.build_ids):
        if entry.filename not in clashing_paths:
            build_ids[entry.filename] = entry
    # The mappings of the kernel that are left, if any, are those of this one.
    for entry in with_kernel_samples(runs)[0].metadata.build_ids:
        if entry.filename == KERNEL_NAME:
            build_ids[KERNEL_NAME] = entry
    tracing_data = next((each.tracing_data for each in all_metadata if each.tracing_data), None)
    return dataclasses.replace(common, clock=clock, build_ids=tuple(build_ids.values()), tracing_data=tracing_data)
