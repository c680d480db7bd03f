"""Which program or library a mapping of data belongs to, and where that was loaded."""

from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis.memory.data_map import SMALLEST_PAGE, DataMap, end_of, is_private_memory
from perfev.analysis.spaces.locate import Place
from perfev.analysis.spaces.sideband import is_anonymous
from perfev.analysis.symbols.binaries import wanted_file
from perfev.analysis.symbols.images import Image, Images
from perfev.analysis.symbols.sources import Options
from perfev.analysis.symbols.table import SymbolTable
from perfev.analysis.symbols.variables import Variables, load_variables
from perfev.binary.search import Search, Unusable
from perfev.errors import Message, warn
from perfev.records.kinds import Mmap
from perfev.tables.arrays import Array


class Module(NamedTuple):
    """A loaded ELF file."""

    path: str
    bias: int
    start: int
    end: int
    variables: SymbolTable | None

    def own(self, addresses: Array) -> Array:
        """Addresses in memory as those that its symbols use."""
        return addresses - np.uint64(self.bias % 2**64)


class Modules:
    """Reads each file once, when an address first falls in it."""

    def __init__(self, data: DataMap, options: Options) -> None:
        self._data = data
        self._options = options
        self._images = Images()
        self._images.notice(data.recording.metadata, data.sideband.mappings)
        self._variables: dict[Image, Variables | None] = {}
        # Often only the mapping of a file's code has its build id. Several files may have had one path.
        self._code_by_path: dict[str, dict[Image, Mmap]] = {}
        for mapping in data.sideband.mappings:
            is_file = mapping.filename.startswith("/") and not is_anonymous(mapping)
            if is_file and mapping.executable and mapping.pid >= 0:
                self._code_by_path.setdefault(mapping.filename, {})[self._image(mapping)] = mapping

    def at(self, place: int) -> Module | None:
        """The module that holds a place, or the start of it."""
        mapping = self._data.mappings[place]
        if mapping is None:
            return None
        if not is_private_memory(mapping):
            return self._of_file(place, mapping)
        # The variables that start as zero are in anonymous memory, straight after the last part of the file.
        below = self._data.neighbour(place, mapping.addr - 1)
        if below is None or end_of(below) != mapping.addr:
            return None
        module = self._of_file(place, below)
        return module if module and mapping.addr < module.end else None

    def _of_file(self, place: int, mapping: Mmap) -> Module | None:
        """Two segments can share a page of the file, so an offset does not tell which of them was mapped.

        The right one is that by which the file's code is where it was really mapped. A file that was mapped as plain
        data has no code beside it.
        """
        for image, example in self._code_by_path.get(mapping.filename, {}).items():
            variables = self._read(image, example)
            if variables is None:
                continue
            code = next(segment for segment in variables.segments if segment.is_code)
            for segment in variables.segments:
                bias = mapping.addr - mapping.pgoff + segment.offset - segment.address
                found = self._data.neighbour(place, bias + code.address)
                if found is None or found.addr - found.pgoff != bias + code.address - code.offset:
                    continue
                if found.executable and self._image(found) == image:
                    start = bias + min(each.address for each in variables.segments)
                    end = bias + max(each.address + each.memory_size for each in variables.segments)
                    if 0 <= start < end < 2**64 - SMALLEST_PAGE:
                        return Module(mapping.filename, bias, start, end + -end % SMALLEST_PAGE, variables.table)
        return None

    def _image(self, code: Mmap) -> Image:
        return self._images.at(Place(code.pid, code))

    def _read(self, image: Image, code: Mmap) -> Variables | None:
        if image not in self._variables:
            wanted = wanted_file(code, image.build_id, self._data.recording.metadata)
            try:
                search = Search(self._options.folders)
                self._variables[image] = load_variables(wanted, search, demangled=self._options.demangle)
            except Unusable as problem:
                self._variables[image] = None
                if problem.is_mismatch:
                    warn(Message(f"the variables of {printable(image.path)} are unknown: ", problem.reason))
        return self._variables[image]
