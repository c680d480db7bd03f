"""The names of the code that each process compiled at run time: from the recording, or else from its files."""

import copy
from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.binaries import wanted_file
from perfev.analysis.symbols.jit_tables import names_in
from perfev.analysis.symbols.machine import is_this_host
from perfev.analysis.symbols.source import Names
from perfev.binary.finders import DELETED, Folders
from perfev.binary.search import Unusable
from perfev.errors import Message, warn
from perfev.jit import saved
from perfev.jit.clock import on_sample_clock
from perfev.jit.code import Code, Order
from perfev.jit.places import is_dump
from perfev.jit.process import JitFiles
from perfev.records.kinds import Fork, Mmap
from perfev.records.metadata import Metadata
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Labels

_OF_UNKNOWN_ORDER = (
    "some addresses held different code in turn, and its times cannot be related to the samples', so those have no "
    "names; record with the clock CLOCK_MONOTONIC"
)


class JitNames:
    """The tables of each process are loaded when they are first needed, and at most once for each batch."""

    def __init__(self, metadata: Metadata, folders: Folders) -> None:
        self._metadata = metadata
        self._folders = folders
        self._saved: dict[int, list[saved.SavedCode]] | None = None
        self._files: dict[int, JitFiles] = {}
        self._tables: dict[int, list[Code]] = {}
        self._timed_pids: set[int] = set()
        self._births: dict[int, int] = {}
        self._clockid: int | None = None
        self._has_times = True
        self._warned: set[str] = set()
        self._problems: dict[int, dict[str, str]] = {}

    @property
    def problems(self) -> dict[str, str]:
        return {path: reason for each in self._problems.values() for path, reason in each.items()}

    def notice(self, recording: Recording, mappings: list[Mmap]) -> None:
        """Learn from a batch."""
        if self._saved is None:
            self._saved = {}
            for entry in saved.from_part(recording._parts.get(saved.TAG, b"")):
                self._saved.setdefault(entry.pid, []).append(entry)
                if entry.order == Order.BY_TIME:
                    self._timed_pids.add(entry.pid)
            self._clockid = next((each.attr.clockid for each in recording.events if each.attr.use_clockid), None)
        if len(recording.samples):
            self._has_times = "time" in recording.samples
        for mapping in mappings:
            if mapping.filename.removesuffix(DELETED).endswith(".dump") and is_dump(mapping.filename):
                self._files_of(mapping.pid).add_dump(wanted_file(mapping, None, self._metadata))
                self._timed_pids.add(mapping.pid)
        if self._timed_pids:
            forks = recording.records(Fork)
            self._births |= {fork.pid: fork.time for fork in forks if fork.pid != fork.ppid and fork.time}

    def look_again(self) -> None:
        """Files may have grown since they were read."""
        self._tables = {pid: tables for pid, tables in self._tables.items() if pid in (self._saved or ())}

    def depends_on_time(self, pid: int, creator: int) -> bool:
        return not self._timed_pids.isdisjoint((pid, creator))

    def names(self, pid: int, creator: int, addresses: Array, times: Array | None = None) -> Labels:
        """Code from before a fork is named only by ``creator``, the process that made its mapping."""
        found = Labels(np.zeros(len(addresses), np.int32), [UNKNOWN])
        for owner in dict.fromkeys((pid, creator)):
            if owner != pid and times is not None and pid in self._births:
                times = np.minimum(times, np.uint64(self._births[pid]))
            tables = self._tables_of(owner)
            # A perf map has no times. Beside a jitdump, it is used only where that never had any code.
            is_open = found == UNKNOWN
            for code in tables:
                names = self._names_in(owner, code, addresses, times)
                found = Labels(
                    np.where(is_open, names.codes + len(found.names), found.codes), found.names + names.names
                )
                if code is not tables[-1]:
                    is_open &= (names == UNKNOWN) & (self._ever_named(owner, code, addresses) == UNKNOWN)
        return found

    def _ever_named(self, pid: int, code: Code, addresses: Array) -> Labels:
        regardless_of_time = copy.copy(code)
        regardless_of_time.order = Order.LAST_WINS
        return self._names_in(pid, regardless_of_time, addresses, None)

    def _names_in(self, pid: int, code: Code, addresses: Array, times: Array | None) -> Labels:
        try:
            names, is_in_doubt = names_in(code, addresses, times)
        except Unusable as problem:
            self._report(pid, code.path, problem)
            return Labels(np.zeros(len(addresses), np.int32), [UNKNOWN])
        if is_in_doubt:
            self._problems[pid][code.path] = _OF_UNKNOWN_ORDER
        return names

    def _tables_of(self, pid: int) -> list[Code]:
        if pid not in self._tables:
            self._problems[pid] = {}
            tables = self._from_recording(pid) if pid in (self._saved or ()) else self._from_files(pid)
            self._problems[pid] |= {code.path: code.problem for code in tables if code.problem}
            dumps = [code for code in tables if code.order != Order.LAST_WINS]
            maps = [code for code in tables if code.order == Order.LAST_WINS]
            self._tables[pid] = [self._merged(dumps), *maps] if dumps else maps
        return self._tables[pid]

    def _merged(self, dumps: list[Code]) -> Code:
        """A process has several if it runs several compilers, or after an exec."""
        is_timed = self._has_times and all(code.order == Order.BY_TIME for code in dumps)
        merged = Code(dumps[0].path, Order.BY_TIME if is_timed else Order.UNKNOWN)
        for code in dumps:
            merged.starts += code.starts
            merged.ends += code.ends
            merged.times += code.times
            merged.names += code.names
        return merged

    def _from_recording(self, pid: int) -> list[Code]:
        tables = []
        for entry in (self._saved or {})[pid]:
            try:
                tables.append(entry.unpacked())
            except Unusable as problem:
                self._report(pid, entry.path, problem)
        return tables

    def _from_files(self, pid: int) -> list[Code]:
        files = self._files_of(pid)
        is_local = is_this_host(self._metadata)
        # Nothing in a map says which process it is of, so those of this machine cannot serve for another's.
        if is_local or self._folders.symfs is not None:
            files.refresh_map(self._folders)
        files.refresh_dumps(self._folders)
        for path, problem in files.unusable.items():
            self._report(pid, path, problem)
        start = self._metadata.clock if is_local else None
        return [on_sample_clock(code, self._clockid, start) for code in files.tables]

    def _files_of(self, pid: int) -> JitFiles:
        if pid not in self._files:
            self._files[pid] = JitFiles(pid)
        return self._files[pid]

    def _report(self, pid: int, path: str, problem: Unusable) -> None:
        self._problems[pid][path] = str(problem.reason)
        if problem.is_mismatch and path not in self._warned:
            self._warned.add(path)
            warn(Message(f"the symbols of {printable(path)} are unknown: ", problem.reason))


class JitCode(NamedTuple):
    """The source for the anonymous code of one process. It gives the name that each address had last."""

    jit: JitNames
    pid: int
    creator: int

    def names(self, offsets: Array) -> Names:
        return Names(self.jit.names(self.pid, self.creator, offsets))
