"""Loading the source of names for each image, and loading it again when its files change."""

import contextlib
from typing import NamedTuple

from perfev._util.text import printable
from perfev.analysis.spaces.locate import Place
from perfev.analysis.spaces.sideband import EarlierCode
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.binaries import load_binary, wanted_file
from perfev.analysis.symbols.images import Image, Kind
from perfev.analysis.symbols.jit import JitCode, JitNames
from perfev.analysis.symbols.kernel import Kernel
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
        self.jit = JitNames(metadata, options.folders)
        self._metadata = metadata
        self._options = options
        self._attempts: dict[Image, _Attempt] = {}
        self._found_files: set[Image] = set()
        self._problems: dict[Image, str] = {}
        self._rejected_debug_files: dict[Image, dict[str, str]] = {}

    @property
    def problems(self) -> dict[str, str]:
        """For each file that cannot be used, the reason."""
        problems = {image.path: str(reason) for image, reason in self._problems.items()}
        for rejected in self._rejected_debug_files.values():
            problems |= rejected
        return problems | self.jit.problems

    def of(self, image: Image, place: Place) -> Source:
        """The source for an image, as its files are now. ``place`` is one where the image is mapped."""
        pid, region = place
        if isinstance(region, Ksymbol):
            return OneName(region.name)
        if region is None or image.kind == Kind.NO_CODE:
            return _NO_NAMES
        if isinstance(region, EarlierCode):
            return OneName(region.filename)
        if image.kind == Kind.JIT:
            return JitCode(self.jit, pid, region.pid)
        try:
            source = self._kept(image, pid, region)
        except Unusable as problem:
            self._report(image, problem)
            return _NO_NAMES
        if source is None:
            return _NO_NAMES
        self._problems.pop(image, None)
        return source

    def has_file(self, image: Image, place: Place) -> bool:
        """Whether the image is an ELF file that can be found. If it is not, that is not reported as a problem."""
        if image not in self._found_files and isinstance(place.region, Mmap):
            wanted = wanted_file(place.region, image.build_id, self._metadata)
            with contextlib.suppress(Unusable), Search(self._options.folders).binary(wanted):
                self._found_files.add(image)
        return image in self._found_files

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

    def _report(self, image: Image, problem: Unusable) -> None:
        """A missing file is common and gives no warning. A file that is there but cannot be used gives one."""
        is_new = image not in self._problems
        self._problems[image] = problem.reason
        if problem.is_mismatch and is_new:
            warn(Message(f"the symbols of {printable(image.path)} are unknown: ", problem.reason))
