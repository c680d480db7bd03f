"""The symbols of programs, libraries and the vDSO."""

import ctypes
import fcntl
import io
import os
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from perfev.analysis.symbols.elf import Elf, Segment, Symbols, symbol_table
from perfev.analysis.symbols.files import NoSymbols, Search, is_this_host, is_this_kernel, open_regular, same_build
from perfev.analysis.symbols.table import SymbolTable
from perfev.errors import Message, Remedy
from perfev.host import tasks
from perfev.records.kinds import Mmap, Mmap2
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Labels

VDSO = "[vdso]"
_LOW_HALF = 0xFFFFFFFF
_FS_IOC_GETVERSION = (0x4000_7601 if os.uname().machine.startswith("ppc") else 0x8000_7601) | struct.calcsize("l") << 16


class Binary(NamedTuple):
    code: list[Segment]
    table: SymbolTable

    def names(self, offsets: Array) -> Labels:
        addresses = np.full(len(offsets), ~np.uint64(0))
        for segment in self.code:
            into = offsets - np.uint64(segment.offset)
            inside = into < np.uint64(segment.size)
            addresses[inside] = into[inside] + np.uint64(segment.address)
        return self.table.names(addresses)


def load_binary(mapping: Mmap, build_id: bytes | None, metadata: Metadata, search: Search) -> Binary:
    """Raises NoSymbols unless the very file that was mapped is found."""
    path = mapping.filename.removesuffix(" (deleted)")
    problem = NoSymbols("the file is missing or cannot be read")
    for name, file in _copies(mapping, path, build_id, metadata, search):
        try:
            elf = Elf(file)
            if build_id and not same_build(build_id, elf.build_id):
                found = elf.build_id.hex() if elf.build_id else "none"
                raise NoSymbols(f"its build id is {found}, but {build_id.hex()} was recorded", is_mismatch=True)
            if not build_id and path != VDSO and search.symfs is None:
                _check_identity(mapping, file, metadata)
            if elf.code:
                debug = _debug_symbols(elf, path, search) if elf.is_stripped else []
                return Binary(elf.code, symbol_table([*debug, *elf.symbols()], demangled=search.demangle))
        except NoSymbols as error:
            problem = error if name == search.rooted(path) else problem
        except Exception as error:  # a damaged file can make the parser raise anything
            problem = NoSymbols(f"it is not a sound ELF file: {error}") if name == search.rooted(path) else problem
    raise problem


def opened(paths: Iterable[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """Those that are regular files, each open until the next is asked for."""
    for path in paths:
        if file := open_regular(path):
            with file:
                yield path, file


def _copies(
    mapping: Mmap, path: str, build_id: bytes | None, metadata: Metadata, search: Search
) -> Iterator[tuple[str, IO[bytes]]]:
    if path == VDSO:
        # A 32-bit process has another vDSO than a 64-bit one.
        is_like_ours = is_this_kernel(metadata) and (mapping.addr > _LOW_HALF) == (sys.maxsize > _LOW_HALF)
        for own in tasks.mappings(os.getpid()) if build_id or is_like_ours else ():
            if own.path == VDSO:
                yield "", io.BytesIO(ctypes.string_at(own.start, own.end - own.start))
    elif path.startswith("/"):
        yield from opened([search.rooted(path)])
    yield from opened(search.by_build_id(build_id, "elf", "vdso"))
    # The process may still run: in a container, or from a deleted file.
    if is_this_host(metadata) and (build_id or (search.symfs is None and getattr(mapping, "ino", None))):
        process = f"/proc/{mapping.pid}"
        span = f"{mapping.addr:x}-{mapping.addr + mapping.len:x}"
        yield from opened([f"{process}/root{path}", f"{process}/map_files/{span}"])


def _check_identity(mapping: Mmap, file: IO[bytes], metadata: Metadata) -> None:
    """Without a build id, the inode is the best evidence, and after it the name of the machine."""
    if isinstance(mapping, Mmap2) and mapping.ino:
        # overlayfs keeps the number of its layer in the high bits.
        is_same = (mapping.ino ^ os.fstat(file.fileno()).st_ino) & _LOW_HALF == 0
        if mapping.ino_generation:  # a new file often gets the inode of the one that it replaces
            is_same &= _generation(file) in (None, mapping.ino_generation & _LOW_HALF)
    else:
        is_same = is_this_host(metadata)
    if not is_same:
        raise NoSymbols(
            Message(
                "no build id was recorded, and this is not the file that was mapped; ",
                Remedy.SYMFS_ROOT,
                " uses it regardless",
            ),
            is_mismatch=True,
        )


def _generation(file: IO[bytes]) -> int | None:
    try:
        return int.from_bytes(fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))[:4], sys.byteorder)
    except OSError:
        return None


def _debug_symbols(stripped: Elf, path: str, search: Search) -> list[Symbols]:
    build_id, link = stripped.build_id, stripped.debug_link
    paths = list(search.by_build_id(build_id, "debug", "elf"))
    if link:
        folder, name = os.path.dirname(path), os.path.basename(link[0])
        paths += [search.rooted(f"{folder}/{name}"), search.rooted(f"{folder}/.debug/{name}")]
        paths += [f"{root}{within}/{name}" for root in search.debug_roots for within in (folder, "")]
    for _, file in opened(paths):
        try:
            elf = Elf(file)
            is_its_own = elf.build_id == build_id if build_id else link and _crc(file) == link[1]
            if is_its_own and not elf.is_stripped:
                return elf.symbols()
        except Exception:  # as above; the next place may have a sound one
            continue
    return []


def _crc(file: IO[bytes]) -> int:
    crc = file.seek(0)
    while block := file.read(1 << 20):
        crc = zlib.crc32(block, crc)
    return crc
