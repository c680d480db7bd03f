"""Which image a place belongs to. An image is something that holds code, however many processes map it."""

import enum
import os
from collections.abc import Iterable
from typing import NamedTuple

from perfev.analysis.spaces.locate import Place
from perfev.analysis.spaces.sideband import KERNEL, CopiedText, EarlierCode, PythonCode, is_anonymous
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.kernel import module_name
from perfev.analysis.symbols.machine import KERNEL_NAME
from perfev.binary.finders import DELETED, VDSO
from perfev.jit.places import map_path
from perfev.records.kinds import Ksymbol, Mmap, Mmap2
from perfev.records.metadata import Metadata

_KSYMBOL_TYPE_BPF = 1


class Kind(enum.Enum):
    NO_CODE = enum.auto()
    FILE = enum.auto()
    JIT = enum.auto()
    PYTHON = enum.auto()
    KERNEL = enum.auto()
    MODULE = enum.auto()
    KSYMBOL = enum.auto()


class Image(NamedTuple):
    """Places with equal images share their symbols."""

    kind: Kind
    dso: str
    path: str
    is_kernel: bool = False
    build_id: bytes | None = None
    identity: object = None
    """What else tells apart the images that have one path."""


class Images:
    """Sorts places into images, with the help of the build ids in a recording's header."""

    def __init__(self) -> None:
        self._header_ids: dict[str, bytes] = {}
        self._inodes: dict[str, tuple[int, int | None]] = {}
        self._ambiguous_paths: set[str] = set()

    def notice(self, metadata: Metadata, mappings: Iterable[Mmap]) -> None:
        """Learn from a batch. A header has one build id for each path, which is void if several files had that path."""
        self._header_ids |= {entry.filename: entry.build_id for entry in metadata.build_ids if any(entry.build_id)}
        for mapping in mappings:
            if isinstance(mapping, Mmap2) and mapping.ino and mapping.filename in self._header_ids:
                inode, generation = self._inodes.setdefault(mapping.filename, (mapping.ino, mapping.ino_generation))
                # Records that a tool made up from /proc have 0 for the generation.
                is_reused = generation and mapping.ino_generation and generation != mapping.ino_generation
                if inode != mapping.ino or is_reused:
                    self._ambiguous_paths.add(mapping.filename)

    def at(self, place: Place) -> Image:
        pid, region = place
        if region is None:
            return Image(Kind.NO_CODE, UNKNOWN, UNKNOWN, is_kernel=pid == KERNEL)
        if isinstance(region, Ksymbol):
            name = "[bpf]" if region.ksym_type == _KSYMBOL_TYPE_BPF else KERNEL_NAME
            return Image(Kind.KSYMBOL, name, name, is_kernel=True, identity=region.name)

        if isinstance(region, PythonCode):
            return Image(Kind.PYTHON, region.filename, region.filename)
        if isinstance(region, EarlierCode):
            return Image(Kind.JIT, "[jit]", map_path(pid), identity=region.filename)

        path = region.filename
        build_id = self._build_id(region)
        if pid == KERNEL and path.startswith(KERNEL_NAME):
            return Image(Kind.KERNEL, KERNEL_NAME, KERNEL_NAME, is_kernel=True, identity=region.pgoff)
        if pid == KERNEL:
            return Image(Kind.MODULE, module_name(path), path, is_kernel=True, build_id=build_id, identity=region.addr)
        if not region.executable:
            return Image(Kind.NO_CODE, UNKNOWN, UNKNOWN)  # a walk of the stack has strayed into data
        if is_anonymous(region) and not build_id:
            return Image(Kind.JIT, "[jit]", map_path(pid), identity=region.pid)

        identity: object = None
        if path == VDSO:
            identity = region.addr >= 2**32  # 32-bit processes have another vDSO
        elif isinstance(region, Mmap2) and not build_id:
            identity = region.ino, region.ino_generation
        dso = os.path.basename(path.removesuffix(DELETED)) or path
        return Image(Kind.FILE, dso, path, build_id=build_id, identity=identity)

    def may_hide_jit_code(self, place: Place) -> bool:
        """Whether it passes for a file, though nothing shows that its code comes from an ELF file."""
        pid, region = place
        if pid == KERNEL or not isinstance(region, Mmap) or not region.executable or is_anonymous(region):
            return False
        return isinstance(region, CopiedText) or (region.filename.startswith("/") and not self._build_id(region))

    def _build_id(self, mapping: Mmap) -> bytes | None:
        if isinstance(mapping, Mmap2) and mapping.build_id:
            return mapping.build_id
        if mapping.filename in self._ambiguous_paths:
            return None
        return self._header_ids.get(mapping.filename)


def bias_of(image: Image, place: Place) -> int:
    """What to subtract from an address to get its offset in the image, modulo 2**64."""
    if image.kind == Kind.FILE and isinstance(place.region, Mmap):
        return (place.region.addr - place.region.pgoff) % 2**64
    return 0
