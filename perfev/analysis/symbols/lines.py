"""The source lines of each image. A file is read when an address first falls in it, and then kept."""

from typing import NamedTuple

import numpy as np

from perfev.analysis.spaces.locate import Place
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.binaries import wanted_file
from perfev.analysis.symbols.frames import Frames
from perfev.analysis.symbols.images import Image
from perfev.analysis.symbols.sources import Options
from perfev.binary.debug_data import load_lines
from perfev.binary.files import Watch
from perfev.binary.lines import Lines, SourceFrame
from perfev.binary.search import Search, Unusable
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Labels


class _Failure(NamedTuple):
    """Why an image has no lines, and the files that were looked at."""

    reason: str
    watch: Watch


class LineSources:
    """The lines of one recording."""

    def __init__(self, metadata: Metadata, options: Options) -> None:
        self._metadata = metadata
        self._options = options
        self._lines: dict[Image, Lines] = {}
        self._known: dict[Image, dict[int, list[SourceFrame]]] = {}
        self._failures: dict[Image, _Failure] = {}

    @property
    def problems(self) -> dict[str, str]:
        """For each file that lacks some or all of its lines, the reason."""
        problems = {image.path: lines.problem for image, lines in self._lines.items() if lines.problem}
        return problems | {image.path: failure.reason for image, failure in self._failures.items()}

    def frames(self, image: Image, place: Place, addresses: Array, symbols: Labels) -> Frames:
        """The frames at some addresses of an image's ELF file, which are in those symbols."""
        lines = self._of(image, place)
        if lines is None:
            return Frames(symbols)
        known = self._known.setdefault(image, {})
        wanted = addresses.tolist()
        for address in wanted:
            if address not in known:
                known[address] = lines.frames_at(address)
        found = [known[address] for address in wanted]
        rows = [(symbol, frame) for symbol, frames in zip(symbols, found, strict=True) for frame in frames]
        return Frames(
            symbols=Labels.of([frame.inlined or symbol for symbol, frame in rows]),
            depths=np.array([len(frames) for frames in found], np.int64),
            files=Labels.of([frame.file or UNKNOWN for _, frame in rows]),
            lines=np.array([frame.line for _, frame in rows], np.int32),
        )

    def _of(self, image: Image, place: Place) -> Lines | None:
        # An image is one build of a file, so its lines stay right whatever becomes of that file.
        if image in self._lines:
            return self._lines[image]
        failure = self._failures.get(image)
        if (failure and not failure.watch.has_changed()) or not isinstance(place.region, Mmap):
            return None
        search = Search(self._options.folders)
        wanted = wanted_file(place.region, image.build_id, self._metadata)
        try:
            self._lines[image] = load_lines(wanted, search, demangled=self._options.demangle)
        except Unusable as problem:
            self._failures[image] = _Failure(str(problem.reason), search.watch)
            return None
        self._failures.pop(image, None)
        return self._lines[image]
