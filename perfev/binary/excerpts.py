"""Excerpts of ELF files, which a recording keeps of the files that cannot be found again by their paths.

An excerpt has the headers, the symbols and the rules for unwinding, each at its own offset. The rest reads as zeros,
so the usual reader takes it. ``docs/files.md`` specifies how they are stored.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from perfev._util.text import decode, encode, size_text
from perfev.binary.build_id import build_id_in
from perfev.binary.elf import Elf, ElfError, Section, SectionType, SegmentType
from perfev.binary.go import go_sections

TAG = "files"
MAX_SIZE = 256 << 20
_MAX_PIECES = 1024
_ENTRY = struct.Struct("<QQIIQ")
_PIECE = struct.Struct("<QQ")
_KEPT_TYPES = (
    SectionType.SYMTAB,
    SectionType.STRTAB,
    SectionType.RELA,
    SectionType.NOTE,
    SectionType.DYNSYM,
    SectionType.GNU_VERSYM,
)
_KEPT_NAMES = ".plt", ".eh_frame", ".debug_frame", ".gnu_debuglink", ".gnu_debugdata"
_SECTION_TYPE_AT = 4


class Excerpt(NamedTuple):
    """``path`` and ``inode`` are those of the mapping. ``packed`` has the pieces, compressed."""

    path: str
    inode: int
    build_id: bytes
    size: int
    packed: bytes

    def open(self) -> IO[bytes]:
        """Raises ElfError if it is damaged."""
        try:
            data = zlib.decompressobj().decompress(self.packed, MAX_SIZE + _MAX_PIECES * _PIECE.size)
            pieces: list[tuple[int, memoryview]] = []
            position = 0
            while position < len(data) and len(pieces) < _MAX_PIECES:
                offset, size = _PIECE.unpack_from(data, position)
                position += _PIECE.size + size
                pieces.append((offset, memoryview(data)[position - size : position]))
        except (zlib.error, struct.error) as error:
            raise ElfError(f"its excerpt in the recording is damaged: {error}") from None
        if position != len(data) or self.size >= 2**63:
            raise ElfError("its excerpt in the recording is damaged")
        return io.BufferedReader(_SparseFile(pieces, self.size))


def excerpt_of(elf: Elf, path: str, inode: int) -> Excerpt:
    """Raises ElfError for a file that is damaged, or whose excerpt would be over the limit."""
    for_go = go_sections(elf)

    def is_kept(section: Section) -> bool:
        return section.type in _KEPT_TYPES or section.name.startswith(_KEPT_NAMES) or section in for_go

    spans = elf.header_spans
    spans += [(segment.offset, segment.size) for segment in elf.segments_of_type(SegmentType.NOTE)]
    spans += [(each.offset, each.size) for each in elf.sections if each.type != SectionType.NOBITS and is_kept(each)]
    # Debug information that is left out must read as absent, and not as zeros.
    absent = [n for n, each in enumerate(elf.sections) if each.name.startswith(".debug") and not is_kept(each)]
    if sum(size for _, size in spans) > MAX_SIZE or len(spans) + len(absent) > _MAX_PIECES:
        raise ElfError(f"its symbols are over the limit of {size_text(MAX_SIZE)} or {_MAX_PIECES:,} sections")

    pieces = [(offset, elf.read(offset, size)) for offset, size in spans if offset + size <= elf.size]
    no_bits = struct.pack(elf.prefix + "I", SectionType.NOBITS)
    pieces += [(elf.section_header_offset(number) + _SECTION_TYPE_AT, no_bits) for number in absent]
    packed = zlib.compress(b"".join(_PIECE.pack(offset, len(data)) + data for offset, data in pieces), 1)
    return Excerpt(path, inode, build_id_in(elf) or b"", elf.size, packed)


def to_part(excerpts: list[Excerpt]) -> bytes:
    pieces = []
    for each in excerpts:
        path = encode(each.path)
        header = _ENTRY.pack(each.inode, each.size, len(path), len(each.build_id), len(each.packed))
        pieces += [header, path, each.build_id, each.packed]
    return b"".join(pieces)


def from_part(part: bytes) -> Iterator[Excerpt]:
    """An entry that is cut short ends the list."""
    position = 0
    while position + _ENTRY.size <= len(part):
        inode, size, *lengths = _ENTRY.unpack_from(part, position)
        position += _ENTRY.size
        fields = []
        for length in lengths:
            fields.append(part[position : position + length])
            position += length
        if position <= len(part):
            yield Excerpt(decode(fields[0]), inode, fields[1], size, fields[2])


class _SparseFile(io.RawIOBase):
    """Zeros, with some pieces laid over them in order."""

    def __init__(self, pieces: list[tuple[int, memoryview]], size: int) -> None:
        self._pieces = pieces
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = max(min(len(buffer), self._size - start), 0)
        buffer[:count] = bytes(count)
        for offset, data in self._pieces:
            first, after = max(start, offset), min(start + count, offset + len(data))
            if first < after:
                buffer[first - start : after - start] = data[first - offset : after - offset]
        self._position += count
        return count
