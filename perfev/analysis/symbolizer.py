"""``symbolize`` and ``Symbolizer``."""

import errno
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from perfev.abi.enums import CpuMode, SampleType
from perfev.analysis.chains import Chains, call_chains, joined_rows, modes_of
from perfev.analysis.spaces import KERNEL, UNKNOWN, Tasks, Timeline
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbols.files import Search
from perfev.analysis.symbols.resolver import Resolver
from perfev.errors import EventError, StateError, warn
from perfev.records.kinds import Mmap
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Ragged
from perfev.tables.columns import Columns
from perfev.targets import Path


class Symbolizer:
    """Names the samples of one recording, batch after batch: ``symbolizer(batch)`` gives :class:`Symbolized`.

    It remembers mappings and thread names, so give it every batch of :func:`perfev.stream` or
    :meth:`Sampler.batches`, in order. The keywords are those of :func:`symbolize`.
    """

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        debug_dirs: Path | Iterable[Path] = (),
        kallsyms: Path | None = None,
        demangle: bool = True,
    ) -> None:
        folders = [debug_dirs] if isinstance(debug_dirs, str | os.PathLike) else debug_dirs
        self._search = Search(
            None if symfs is None else _existing(symfs, "symfs", is_folder=True).rstrip("/"),
            tuple(_existing(folder, "debug_dirs", is_folder=True) for folder in folders),
            None if kallsyms is None else _existing(kallsyms, "kallsyms", is_folder=False),
            demangle,
        )
        self._tasks = Tasks()
        self._resolver: Resolver | None = None

    def __call__(self, recording: Recording) -> Symbolized:
        check_is_recording(recording, "symbolize")
        samples, timeline = recording.samples, Timeline(recording)
        chains = call_chains(recording)
        wanted = _addresses(samples, chains, timeline)
        versions, addresses = (
            parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*wanted.values(), strict=True)
        )
        located, comm = self._tasks.advance(timeline, versions, addresses)
        if self._resolver is None:
            _warn_of_missing_mappings(recording, timeline)
            self._resolver = Resolver(recording.metadata, self._search)
        self._resolver.notice(timeline.changes)
        frames, frame_numbers = self._resolver.frames(located)
        ends = np.cumsum([len(part) for _, part in wanted.values()])
        found = dict(zip(wanted, np.split(frame_numbers[located.codes], ends[:-1]), strict=True))

        own = found["frame"]
        columns: dict[str, Column] = {"comm": comm, "dso": frames["dso"][own], "symbol": frames["symbol"][own]}
        columns["frame"] = own
        if chains:
            columns |= _stack_columns(chains, found["stack"], own, frames)
        for name in ("branch_from", "branch_to") if "branch_stack" in samples else ():
            columns[name] = Ragged(samples.ragged("branch_stack").offsets, found[name])

        symbolized = Symbolized.__new__(Symbolized)
        vars(symbolized).update(samples.with_columns(valid=None, **columns).__getstate__())
        symbolized.frames, symbolized.problems = frames, dict(self._resolver.problems)
        _warn_of_gaps(recording, symbolized)
        return symbolized

    def lookup(self, addresses: ArrayLike, pid: ArrayLike) -> Columns:
        """A row like those of ``Symbolized.frames`` for each address, by the mappings at the end of the last batch.

        :param pid: one process, or one for each address. The kernel's addresses are found under any, and under -1.
        """
        if self._resolver is None:
            raise StateError("this Symbolizer knows no mappings yet; call it with a recording first")
        wanted = np.array(addresses, np.uint64, ndmin=1)
        pids = np.where((np.asarray(pid) == -1) | (modes_of(wanted) == CpuMode.KERNEL), KERNEL, pid)
        located = self._tasks.locate(pids, wanted)
        frames, frame_numbers = self._resolver.frames(located)
        return frames[frame_numbers[located.codes]]

    def __repr__(self) -> str:
        return f"<Symbolizer: {len(self._tasks):,} processes>"


def symbolize(
    recording: Recording,
    *,
    symfs: Path | None = None,
    debug_dirs: Path | Iterable[Path] = (),
    kallsyms: Path | None = None,
    demangle: bool = True,
) -> Symbolized:
    """The samples with ``comm``, ``dso`` and ``symbol`` columns, and frames for call chains and branch stacks.

    Each address is looked up in what was mapped at its sample's time. A file that is not the one that was recorded
    gives "unknown" and a warning.

    :param symfs: a folder that stands for the root of the recorded machine.
    :param debug_dirs: more folders like /usr/lib/debug or perf's build-id cache.
    :param kallsyms: a copy of the recorded machine's /proc/kallsyms.
    :param demangle: whether C++ and Rust names are made readable.
    """
    return Symbolizer(symfs=symfs, debug_dirs=debug_dirs, kallsyms=kallsyms, demangle=demangle)(recording)


def check_is_recording(recording: object, function: str) -> None:
    if not isinstance(recording, Recording):
        hint = "; recording.select(mask) keeps its mappings" if isinstance(recording, Samples) else ""
        raise TypeError(f"{function}() takes a Recording, not {type(recording).__name__}{hint}")


def _existing(path: Path, keyword: str, *, is_folder: bool) -> str:
    if not (os.path.isdir if is_folder else os.path.isfile)(path):
        raise FileNotFoundError(
            errno.ENOENT, f"{keyword}= is not a {'folder' if is_folder else 'file'}", os.fspath(path)
        )
    return os.path.abspath(path)


def _addresses(samples: Samples, chains: Chains | None, timeline: Timeline) -> dict[str, tuple[Array, Array]]:
    """For each column of frames, its addresses, after the version of the address space that each is in."""
    if len(samples) and not any(name in samples for name in ("ip", "callchain", "branch_stack")):
        raise EventError("there is nothing to symbolize: sample and load 'ip', 'callchain' or 'branch_stack'")
    ips = samples["ip"] if "ip" in samples else np.zeros(len(samples), np.uint64)
    modes = samples["cpumode"]
    if chains and "ip" not in samples:
        filled = chains.addresses.lengths > 0
        firsts, modes = chains.addresses.offsets[:-1][filled], modes.copy()
        ips[filled], modes[filled] = chains.addresses.values[firsts], chains.modes[firsts]
    wanted = {"frame": (timeline.space_versions(slice(None), modes), ips)}
    if chains:
        wanted["stack"] = timeline.space_versions(chains.addresses.rows, chains.modes), chains.addresses.values
    if "branch_stack" in samples:
        branches = samples.ragged("branch_stack")
        rows = branches.rows
        is_guest = samples["cpumode"][rows] >= CpuMode.GUEST_KERNEL
        for end in "from", "to":
            addresses = np.ascontiguousarray(branches.values[f"{end}_ip"])
            modes = np.where(is_guest, np.uint8(CpuMode.GUEST_USER), modes_of(addresses))
            wanted[f"branch_{end}"] = timeline.space_versions(rows, modes), addresses
    return wanted


def _stack_columns(chains: Chains, found: Array, own: Array, frames: Columns) -> dict[str, Column]:
    stacks = Ragged(chains.addresses.offsets, found)
    depths = stacks.lengths
    filled = np.flatnonzero(depths)
    outermost = stacks.offsets[1:][filled] - 1
    # Without frame pointers, a walk of the user's stack finds no caller at all, or strays out of the code.
    is_alone = (depths[filled] == 1) | (chains.modes[outermost - 1] != CpuMode.USER)
    has_strayed = (frames["dso"] == UNKNOWN)[found[outermost]]
    truncated = chains.is_cut.copy()
    truncated[filled] |= (chains.modes[outermost] == CpuMode.USER) & (is_alone | has_strayed)
    if len(filled) < len(stacks):
        stacks = joined_rows(stacks, Ragged(np.arange(len(own) + 1), own).filter(depths == 0))
    return {"stack": stacks, "truncated": truncated}


def _warn_of_missing_mappings(first: Recording, timeline: Timeline) -> None:
    if not len(first.samples):
        return
    if first._is_later_batch:
        warn("the mappings of this batch are in earlier ones; give every batch to one perfev.analysis.Symbolizer")
    elif not any(isinstance(change, Mmap) for change in timeline.changes):
        warn("this recording has no mappings, so its addresses have no names; a Sampler needs 'mmap' in track=")


def _warn_of_gaps(recording: Recording, symbolized: Symbolized) -> None:
    if recording.lost_sideband:
        warn(f"{recording.lost_sideband:,} sideband records were lost, so some names may be wrong; use a larger ring")
    is_timed = all(SampleType.TIME in event.attr.sample_type for event in recording.events)
    lacking = [name for name, is_there in (("tid", "pid" in symbolized), ("time", is_timed)) if not is_there]
    if lacking and (symbolized["dso"] == UNKNOWN).any():
        warn(f"some samples cannot be matched to their mappings without the field {' and '.join(map(repr, lacking))}")
