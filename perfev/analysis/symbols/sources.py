"""Loading the source of names for each image, and loading it again when its files change."""

from typing import NamedTuple

from perfev._util.text import printable
from perfev.analysis.spaces.locate import Place
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.binaries import load_binary, wanted_file
from perfev.analysis.symbols.images import Image, Kind, jit_map_path
from perfev.analysis.symbols.jit import JitCode, JitMap
from perfev.analysis.symbols.kernel import Kernel
from perfev.analysis.symbols.machine import is_this_host
from perfev.analysis.symbols.source import OneName, Source
from perfev.binary.files import Watch
from perfev.binary.finders import Folders
from perfev.binary.search import Search, Unusable
from perfev.errors import Message, warn
from perfev.records.kinds import Ksymbol, Mmap
from perfev.records.metadata import Metadata

_NO_NAMES = OneName(UNKNOWN)


class Options(NamedTuple):
    """The keywords of :func:`symbolize`."""

    folders: Folders
    kallsyms: str | None
    demangle: bool


class _Attempt(NamedTuple):
    """The last attempt to load an image: what it gave, the files that it looked at, and for which mapping."""

    source: Source | None
    watch: Watch
    place: Place

    def is_outdated(self, place: Place) -> bool:
        # Another process may still be running, and so be a way to a file that was not found.
        return (self.source is None and self.place != place) or self.watch.has_changed()


class Sources:
    """The sources of one recording. Each is loaded when an address first falls in its image."""

    def __init__(self, metadata: Metadata, options: Options) -> None:
        self.kernel = Kernel(metadata, options.kallsyms, demangled=options.demangle)
        self._metadata = metadata
        self._options = options
        self._attempts: dict[Image, _Attempt] = {}
        self._jit_maps: dict[int, JitMap] = {}
        self._problems: dict[Image, str] = {}
        self._rejected_debug_files: dict[Image, dict[str, str]] = {}

    @property
    def problems(self) -> dict[str, str]:
        """For each file that cannot be used, the reason."""
        problems = {image.path: str(reason) for image, reason in self._problems.items()}
        for rejected in self._rejected_debug_files.values():
            problems |= rejected
        return problems

    def of(self, image: Image, place: Place) -> Source:
        """The source for an image, as its files are now. ``place`` is one where the image is mapped."""
        pid, region = place
        if isinstance(region, Ksymbol):
            return OneName(region.name)
        if region is None or image.kind == Kind.NO_CODE:
            return _NO_NAMES
        try:
            source = self._jit_code(pid, region) if image.kind == Kind.JIT else self._kept(image, pid, region)
        except Unusable as problem:
            self._report(image, problem)
            return _NO_NAMES
        if source is None:
            return _NO_NAMES
        self._problems.pop(image, None)
        return source

    def _kept(self, image: Image, pid: int, mapping: Mmap) -> Source | None:
        """None if the image could not be loaded before, and nothing has changed since."""
        last = self._attempts.get(image)
        if last is not None and not last.is_outdated(Place(pid, mapping)):
            return last.source
        # A process keeps running the old file after it was deleted or replaced. If loading fails now, what was
        # loaded before is therefore still right.
        source = last.source if last else None
        search = Search(self._options.folders)
        try:
            source = self._load(image, mapping, search)
        except Unusable:
            if source is None:
                self._attempts[image] = _Attempt(None, search.watch, Place(pid, mapping))
                raise
        self._attempts[image] = _Attempt(source, search.watch, Place(pid, mapping))
        self._rejected_debug_files[image] = search.rejected
        return source

    def _load(self, image: Image, mapping: Mmap, search: Search) -> Source:
        if image.kind == Kind.KERNEL:
            return self.kernel.core(mapping, search)
        if image.kind == Kind.MODULE:
            return self.kernel.module(mapping, image.build_id, search)
        wanted = wanted_file(mapping, image.build_id, self._metadata)
        return load_binary(wanted, search, demangled=self._options.demangle)

    def _jit_code(self, pid: int, mapping: Mmap) -> Source | None:
        # Nothing in a map says which process it is of, so those of this machine cannot serve for another's.
        if self._options.folders.symfs is None and not is_this_host(self._metadata):
            return None
        for each in {pid, mapping.pid}:
            if each not in self._jit_maps:
                self._jit_maps[each] = JitMap(self._options.folders.rooted(jit_map_path(each)))
            self._jit_maps[each].refresh()
        return JitCode(self._jit_maps[pid], self._jit_maps[mapping.pid])

    def _report(self, image: Image, problem: Unusable) -> None:
        """A missing file is common and gives no warning. A file that is there but cannot be used gives one."""
        is_new = image not in self._problems
        self._problems[image] = problem.reason
        if problem.is_mismatch and is_new:
            warn(Message(f"the symbols of {printable(image.path)} are unknown: ", problem.reason))
