"""From located addresses to a table of frames."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis.grouping import distinct, groups
from perfev.analysis.spaces import KERNEL, UNKNOWN, Located, Place
from perfev.analysis.symbols.files import KERNEL_NAME, NoSymbols, Search, is_this_host
from perfev.analysis.symbols.jit import JitMap
from perfev.analysis.symbols.kernel import Kernel, module_name
from perfev.analysis.symbols.table import unknown
from perfev.errors import Message, warn
from perfev.records.kinds import Ksymbol, Mmap, Mmap2
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Labels
from perfev.tables.columns import Columns

_Namer = Callable[[Array], Labels]
_ANONYMOUS = "//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV", "[anon", "[heap]", "[stack"
_KSYMBOL_BPF = 1


class Image(NamedTuple):
    """Something that holds code. ``identity`` tells apart those with one path."""

    dso: str
    path: str
    is_kernel: bool = False
    identity: object = None


class Resolver:
    """Reads the symbols of each image once, when an address first falls in it."""

    def __init__(self, metadata: Metadata, search: Search) -> None:
        self._metadata, self._search = metadata, search
        self._build_ids = {entry.filename: entry.build_id for entry in metadata.build_ids if any(entry.build_id)}
        self._inodes: dict[str, tuple[int, int | None]] = {}
        self._kernel = Kernel(metadata, search)
        self._namers: dict[Image, _Namer | None] = {}
        self._jit_maps: dict[int, JitMap] = {}
        self.problems: dict[str, str] = {}

    def notice(self, records: Iterable[object]) -> None:
        """Learn from all mappings, whether or not they are sampled."""
        for record in records:
            if isinstance(record, Mmap) and record.filename.startswith(KERNEL_NAME):
                self._kernel.text = record
            # A perf.data header has one build id for each path. It is void if several files were mapped under that.
            if isinstance(record, Mmap2) and record.ino and record.filename in self._build_ids:
                inode, generation = self._inodes.setdefault(record.filename, (record.ino, record.ino_generation))
                if inode != record.ino or (generation and record.ino_generation not in (0, generation)):
                    del self._build_ids[record.filename]

    def frames(self, located: Located) -> tuple[Columns, Array]:
        """A row for each distinct place in an image, and the row of each of ``located.addresses``."""
        seen: dict[Image, tuple[int, Place]] = {}
        numbers, biases = [], []
        for place in located.places:
            image, bias = self._image(place)
            numbers.append(seen.setdefault(image, (len(seen), place))[0])
            biases.append(bias % 2**64)
        in_image = np.array(numbers, np.int32)[located.where]
        offsets = located.addresses - np.array(biases, np.uint64)[located.where]
        examples, codes = distinct(in_image, offsets)
        in_image, offsets, images = in_image[examples], offsets[examples], list(seen)

        symbols, names = np.zeros(len(examples), np.int32), list[str]()
        for number, rows in groups(in_image):
            found = self._names(images[number], seen[images[number]][1], offsets[rows])
            symbols[rows] = found.codes + len(names)
            names += found.names
        columns = {
            "dso": Labels(in_image, [image.dso for image in images]),
            "symbol": Labels(symbols, names),
            "offset": offsets,
            "kernel": np.array([image.is_kernel for image in images], bool)[in_image],
            "path": Labels(in_image, [image.path for image in images]),
        }
        return Columns(columns, title="frames", formats={"offset": "hex"}), codes.astype(np.int32)  # type: ignore[arg-type]

    def _image(self, place: Place) -> tuple[Image, int]:
        """The image, and what to take from an address to get its offset there."""
        pid, region = place
        if isinstance(region, Ksymbol):
            name = "[bpf]" if region.ksym_type == _KSYMBOL_BPF else KERNEL_NAME
            return Image(name, name, True, region.name), 0
        if region is None:
            return Image(UNKNOWN, UNKNOWN, pid == KERNEL), 0
        path = region.filename
        if pid == KERNEL and path.startswith(KERNEL_NAME):
            return Image(KERNEL_NAME, KERNEL_NAME, True, region.pgoff), 0
        if pid == KERNEL:
            return Image(module_name(path), path, True, region.addr), 0
        if not region.executable:
            return Image(UNKNOWN, UNKNOWN), 0  # a stack walk that has strayed into data
        if self._is_jit(region):
            return Image("[jit]", f"/tmp/perf-{pid}.map", False, region.pid), 0
        inode = (region.ino, region.ino_generation) if isinstance(region, Mmap2) else None
        identity = self._build_id(region) or inode, path == "[vdso]" and region.addr >> 32 > 0
        dso = os.path.basename(path.removesuffix(" (deleted)")) or path
        return Image(dso, path, False, identity), region.addr - region.pgoff

    def _is_jit(self, mapping: Mmap) -> bool:
        return mapping.filename.startswith(_ANONYMOUS) and not self._build_id(mapping)

    def _build_id(self, mapping: Mmap) -> bytes | None:
        return getattr(mapping, "build_id", None) or self._build_ids.get(mapping.filename)

    def _names(self, image: Image, place: Place, offsets: Array) -> Labels:
        pid, region = place
        if isinstance(region, Ksymbol):
            return Labels(np.zeros(len(offsets), np.int32), [region.name])
        if region is None or image.path == UNKNOWN:
            return unknown(len(offsets))
        if self._is_jit(region):
            return self._jit_names(pid, region.pid, offsets)
        if image not in self._namers:
            try:
                self._namers[image] = self._load(image, region)
            except NoSymbols as error:
                self._namers[image], self.problems[image.path] = None, str(error)
                if error.is_mismatch:
                    warn(Message(f"the symbols of {printable(image.path)} are unknown: ", error.args[0]))
        namer = self._namers[image]
        return namer(offsets) if namer else unknown(len(offsets))

    def _load(self, image: Image, mapping: Mmap) -> _Namer:
        if image.path == KERNEL_NAME and image.is_kernel:
            return self._kernel.core(mapping).names
        if image.is_kernel:
            return self._kernel.module(mapping, self._build_id(mapping)).names
        from perfev.analysis.symbols.binaries import load_binary  # pyelftools is slow to import

        return load_binary(mapping, self._build_id(mapping), self._metadata, self._search).names

    def _jit_names(self, pid: int, creator: int, addresses: Array) -> Labels:
        """Code from before a fork is named only in the map of the process that created the mapping."""
        if self._search.symfs is None and not is_this_host(self._metadata):
            return unknown(len(addresses))
        own, inherited = (
            self._jit_maps.setdefault(each, JitMap(self._search.rooted(f"/tmp/perf-{each}.map"))).names(addresses)
            for each in (pid, creator)
        )
        codes = np.where(own == UNKNOWN, inherited.codes + len(own.names), own.codes)
        return Labels(codes, own.names + inherited.names)
