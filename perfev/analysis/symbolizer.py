"""``symbolize`` and ``Symbolizer``: replay the sideband, build the stacks, locate the addresses, and name them."""

import errno
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perfev.abi.enums import SampleType
from perfev.abi.record_enums import CpuMode
from perfev.analysis.members import Readings, member_names
from perfev.analysis.spaces.locate import locate
from perfev.analysis.spaces.replay import History, Tasks
from perfev.analysis.spaces.sideband import KERNEL, Sideband, sideband_of
from perfev.analysis.stacks.building import call_chains, never_empty, truncation_columns
from perfev.analysis.stacks.chains import Chains, modes_of
from perfev.analysis.stacks.interpreter import without_interpreter
from perfev.analysis.stacks.unwinder import Unwinder
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.analysis.symbols.frames import scattered_labels
from perfev.analysis.symbols.resolver import Resolved, Resolver
from perfev.analysis.symbols.sources import Options
from perfev.binary import excerpts
from perfev.binary.finders import Folders
from perfev.errors import EventError, StateError, warn
from perfev.records.columns import Columns
from perfev.records.grouping import distinct, look_up, look_up_labels
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Ragged
from perfev.targets import Path


class _Query(NamedTuple):
    """Addresses, and the number of the address space that each is in."""

    space_numbers: Array
    addresses: Array
    rows: Array | slice = slice(None)
    """The sample that each address is of."""


class Symbolizer:
    """Names the samples of one recording, batch after batch.

    Each mapping is announced in only one batch, so a Symbolizer remembers them. Give it every batch of
    :func:`perfev.stream` or :meth:`Sampler.batches`, in order. It reads a file again if that changes meanwhile.

    :param lines: whether frames get a file and a line, and each inlined call a frame. It needs the extra "lines".
    :param symfs: a folder that stands for the root of the recorded machine.
    :param debug_dirs: more folders like /usr/lib/debug or perf's build-id cache.
    :param kallsyms: a copy of the recorded machine's /proc/kallsyms.
    :param demangle: whether C++ and Rust names are made readable.
    :param interpreter: whether a stack that has Python frames keeps the interpreter's own native frames too.

    >>> symbolizer = perfev.analysis.Symbolizer()
    >>> for batch in perfev.stream("perf.data"):
    ...     print(perfev.analysis.top(symbolizer(batch)))
    """

    def __init__(
        self,
        *,
        lines: bool = False,
        symfs: Path | None = None,
        debug_dirs: Path | Iterable[Path] = (),
        kallsyms: Path | None = None,
        demangle: bool = True,
        interpreter: bool = False,
    ) -> None:
        folders = Folders(
            symfs=None if symfs is None else _existing_folder(symfs, "symfs").rstrip("/"),
            debug_dirs=existing_folders(debug_dirs, "debug_dirs"),
        )
        if kallsyms is not None and not os.path.isfile(kallsyms):
            raise FileNotFoundError(errno.ENOENT, "kallsyms= is not a file", os.fspath(kallsyms))
        self._options = Options(folders, None if kallsyms is None else os.path.abspath(kallsyms), demangle)
        if lines:
            from perfev.binary import libdw

            libdw.library()  # a missing library shows now, and not after a long recording has been read
        self._lines, self._shows_interpreter = lines, interpreter
        self._tasks = Tasks()
        self._readings = Readings()
        self._resolver: Resolver | None = None

    def __call__(self, recording: Recording) -> Symbolized:
        """Name the samples of the next batch."""
        check_is_recording(recording, "symbolize")
        samples = recording.samples
        if len(samples) and not any(name in samples for name in ("ip", "callchain", "branch_stack")):
            raise EventError("there is nothing to symbolize: sample and load 'ip', 'callchain' or 'branch_stack'")
        sideband = sideband_of(recording)
        if self._resolver is None:
            _warn_of_missing_mappings(recording, sideband)
            kept = tuple(excerpts.from_part(recording._parts.get(excerpts.TAG, b"")))
            self._options = self._options._replace(folders=self._options.folders._replace(excerpts=kept))
            self._resolver = Resolver(recording.metadata, self._options, lines=self._lines)
            self._unwinder = Unwinder(recording.metadata, self._options.folders, self._resolver.images)
        self._resolver.notice(recording.metadata, sideband.mappings)
        self._resolver.sources.jit.notice(recording, sideband.mappings)
        self._resolver.python.notice(recording)

        # Decoding these columns together takes one pass over the samples' bytes, instead of one for each.
        samples._prepare("pid", "tid", "ip", "cpumode")
        history = self._tasks.replay(sideband, samples)
        chains = call_chains(recording, history, self._unwinder)
        resolved, locations = _resolve_all(self._resolver, samples, history, _queries(samples, chains, history))
        columns = {"comm": history.comm, **_frame_columns(samples, chains, resolved, locations)}
        if chains and self._resolver.python.interpreters and not self._shows_interpreter:
            _hide_interpreter(columns, resolved.frames, self._resolver.python.interpreters)
        if member_names(samples):
            columns["read_delta"] = self._readings.deltas(recording)

        symbolized = Symbolized.__new__(Symbolized)
        vars(symbolized).update(samples.with_columns(valid=None, **columns).__getstate__())
        symbolized.frames = resolved.frames
        symbolized.problems = self._resolver.problems
        symbolized.has_lines = self._lines
        symbolized._image_numbers = resolved.image_numbers
        symbolized._placements = resolved.placements
        _warn_of_gaps(recording, symbolized)
        return symbolized

    def lookup(self, addresses: ArrayLike, pid: ArrayLike) -> Columns:
        """Name any addresses, by the mappings at the end of the last batch. The rows are like those of ``frames``.

        With lines, the row is that of the innermost inlined call.

        :param addresses: one address, or many.
        :param pid: one process, or one for each address. The kernel's addresses are found under any, and under -1.

        >>> edges = perfev.lbr.hot_edges(recording)
        >>> symbolizer.lookup(edges["to_ip"], edges["pid"])["symbol"]
        """
        if self._resolver is None:
            raise StateError("this Symbolizer knows no mappings yet; call it with a recording first")
        wanted = np.array(addresses, np.uint64, ndmin=1)
        is_kernel = (np.asarray(pid) == -1) | (modes_of(wanted) == CpuMode.KERNEL)
        pids = np.where(is_kernel, KERNEL, np.asarray(pid, np.int64))
        examples, space_numbers = distinct(pids)
        located = locate([self._tasks.space(each) for each in pids[examples].tolist()], space_numbers, wanted)
        located = self._resolver.jit_places.refined(located, None)
        resolved = self._resolver.resolve(located)
        return resolved.frames[resolved.innermost[located.locations]]

    def __repr__(self) -> str:
        return f"<Symbolizer: {self._tasks.process_count:,} processes>"


def symbolize(
    recording: Recording,
    *,
    lines: bool = False,
    symfs: Path | None = None,
    debug_dirs: Path | Iterable[Path] = (),
    kallsyms: Path | None = None,
    demangle: bool = True,
    interpreter: bool = False,
) -> Symbolized:
    """Give the samples the columns ``comm``, ``dso`` and ``symbol``, and frames for call chains and branch stacks.

    Each address is looked up in what was mapped at its sample's time. A file that is not the one that was recorded
    gives "unknown" and a warning.

    :param recording: from a :class:`Sampler` or from :func:`load`. For batches, use a :class:`Symbolizer`.
    :param lines: whether frames get a file and a line, and each inlined call a frame. It needs the extra "lines".
    :param symfs: a folder that stands for the root of the recorded machine.
    :param debug_dirs: more folders like /usr/lib/debug or perf's build-id cache.
    :param kallsyms: a copy of the recorded machine's /proc/kallsyms.
    :param demangle: whether C++ and Rust names are made readable.
    :param interpreter: whether a stack that has Python frames keeps the interpreter's own native frames too.

    >>> samples = perfev.symbolize(perfev.load("perf.data"))
    >>> samples["symbol"][0], samples["dso"][0]
    ('malloc', 'libc.so.6')
    """
    symbolizer = Symbolizer(
        lines=lines, symfs=symfs, debug_dirs=debug_dirs, kallsyms=kallsyms, demangle=demangle, interpreter=interpreter
    )
    return symbolizer(recording)


def check_is_recording(recording: object, function: str) -> None:
    if not isinstance(recording, Recording):
        hint = "; recording.select(mask) keeps its mappings" if isinstance(recording, Samples) else ""
        raise TypeError(f"{function}() takes a Recording, not {type(recording).__name__}{hint}")


def existing_folders(paths: Path | Iterable[Path], keyword: str) -> tuple[str, ...]:
    """The value of a keyword that takes one folder or several, as absolute paths."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return tuple(_existing_folder(path, keyword) for path in paths)


def _existing_folder(path: Path, keyword: str) -> str:
    if not os.path.isdir(path):
        raise FileNotFoundError(errno.ENOENT, f"{keyword}= is not a folder", os.fspath(path))
    return os.path.abspath(path)


def _queries(samples: Samples, chains: Chains | None, history: History) -> dict[str, _Query]:
    """The addresses behind each column of frames."""
    queries = {"frame": _own_addresses(samples, chains, history)}
    if chains:
        rows = chains.addresses.rows
        queries["stack"] = _Query(history.space_numbers(chains.modes, rows), chains.addresses.values, rows)
    if "branch_stack" in samples:
        branches = samples.ragged("branch_stack")
        rows = branches.rows
        is_guest = samples["cpumode"][rows] >= CpuMode.GUEST_KERNEL
        for end in "from", "to":
            addresses = np.ascontiguousarray(branches.values[f"{end}_ip"])
            modes = np.where(is_guest, np.uint8(CpuMode.GUEST_USER), modes_of(addresses))
            queries[f"branch_{end}"] = _Query(history.space_numbers(modes, rows), addresses, rows)
    return queries


def _own_addresses(samples: Samples, chains: Chains | None, history: History) -> _Query:
    """Where each sample was taken. If ``ip`` was not sampled, the call chain starts there."""
    if "ip" in samples:
        return _Query(history.space_numbers(samples["cpumode"]), samples["ip"])
    addresses = np.zeros(len(samples), np.uint64)
    modes = samples["cpumode"].copy()
    if chains:
        filled = chains.addresses.lengths > 0
        firsts = chains.addresses.offsets[:-1][filled]
        addresses[filled] = chains.addresses.values[firsts]
        modes[filled] = chains.modes[firsts]
    return _Query(history.space_numbers(modes), addresses)


def _resolve_all(
    resolver: Resolver, samples: Samples, history: History, queries: dict[str, _Query]
) -> tuple[Resolved, dict[str, Array]]:
    """One table of frames for all queries, and for each query the location of each of its addresses."""
    whole, *others = queries.values()
    if others:
        whole = _Query(
            np.concatenate([query.space_numbers for query in queries.values()]),
            np.concatenate([query.addresses for query in queries.values()]),
        )
    located = locate(history.spaces, whole.space_numbers, whole.addresses)

    def times() -> Array:
        return np.concatenate([samples["time"][query.rows] for query in queries.values()])

    located = resolver.jit_places.refined(located, times if "time" in samples else None)
    located = resolver.python.refined(located)
    ends = np.cumsum([len(query.addresses) for query in queries.values()])
    return resolver.resolve(located), dict(zip(queries, np.split(located.locations, ends[:-1]), strict=True))


def _frame_columns(
    samples: Samples, chains: Chains | None, resolved: Resolved, locations: dict[str, Array]
) -> dict[str, Column]:
    own = locations["frame"]
    dso_of_location = resolved.frames["dso"][resolved.innermost]
    symbol_of_location = resolved.frames["symbol"][resolved.outermost]
    columns: dict[str, Column] = {
        "dso": look_up_labels(dso_of_location, own),
        "symbol": look_up_labels(symbol_of_location, own),
        "frame": look_up(resolved.innermost, own),
    }
    if chains:
        stacks = Ragged(chains.addresses.offsets, locations["stack"])
        columns["stack"] = resolved.stacks(never_empty(stacks, locations["frame"]))
        columns |= truncation_columns(chains, look_up(dso_of_location == UNKNOWN, locations["stack"]))
    if "branch_stack" in samples:
        for name in "branch_from", "branch_to":
            columns[name] = Ragged(samples.ragged("branch_stack").offsets, look_up(resolved.innermost, locations[name]))
    return columns


def _hide_interpreter(columns: dict[str, Any], frames: Columns, interpreters: set[str]) -> None:
    """A sample that was taken in the interpreter counts as one in the frame that is now its innermost."""
    whole = columns["stack"]
    shown = columns["stack"] = without_interpreter(whole, frames, interpreters)
    innermost = shown.values[shown.offsets[:-1]]
    has_moved = innermost != whole.values[whole.offsets[:-1]]
    columns["frame"] = np.where(has_moved, innermost, columns["frame"])
    for name in "dso", "symbol":
        columns[name] = scattered_labels(
            len(shown), [(~has_moved, columns[name][~has_moved]), (has_moved, frames[name][innermost[has_moved]])]
        )


def _warn_of_missing_mappings(first: Recording, sideband: Sideband) -> None:
    if not len(first.samples):
        return
    if first._is_later_batch:
        warn("the mappings of this batch are in earlier ones; give every batch to one perfev.analysis.Symbolizer")
    elif not sideband.mappings:
        warn("this recording has no mappings, so its addresses have no names; a Sampler needs 'mmap' in track=")


def _warn_of_gaps(recording: Recording, symbolized: Symbolized) -> None:
    if recording.lost_sideband:
        warn(f"{recording.lost_sideband:,} sideband records were lost, so some names may be wrong; use a larger ring")
    lacking = []
    if "pid" not in symbolized:
        lacking.append("'tid'")
    if not all(SampleType.TIME in event.attr.sample_type for event in recording.events):
        lacking.append("'time'")
    if lacking and (symbolized["dso"] == UNKNOWN).any():
        warn(f"some samples cannot be matched to their mappings without the field {' and '.join(lacking)}")
