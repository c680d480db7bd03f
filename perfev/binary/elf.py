"""The ELF reader, for files of either class and either byte order.

A recording can name any file, so every offset and size is checked before it is used. Damage always shows as
:class:`ElfError`. Nothing but the file header is read until it is asked for.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import IO, Any, NamedTuple

from perfev._util.lazy import cached_property
from perfev._util.text import decode, size_text

MAX_SECTION_SIZE = 2 << 30
MAX_HEADERS = 1 << 20
_LONGEST_SECTION_NAME = 256

_MAGIC = b"\x7fELF"
_IDENT_SIZE = 16
_BITS = {1: 32, 2: 64}
_PREFIXES = {1: "<", 2: ">"}
_FILE_HEADER = {32: "2xH8xII6xHHHHH", 64: "2xH12xQQ6xHHHHH"}
_SECTION_HEADER = {32: "IIIIIIIIII", 64: "IIQQQQIIQQ"}
_PROGRAM_HEADER = {32: "IIIIIIII", 64: "IIQQQQQQ"}
_COMPRESSION_HEADER = {32: "II4x", 64: "I4xQ8x"}
# A number that does not fit in the file header has this value there, and is kept in the first section header.
_SEE_FIRST_SECTION = 0xFFFF
_SHF_WRITE = 0x1
_SHF_EXECINSTR = 0x4
_SHF_COMPRESSED = 0x800
_PF_X = 0x1
_ELFCOMPRESS_ZLIB = 1


class ElfError(ValueError):
    """The file is not ELF, is damaged, or is over a limit."""


class Machine(IntEnum):
    """The values of ``e_machine`` that need handling of their own."""

    PPC64 = 21
    ARM = 40
    X86_64 = 62
    AARCH64 = 183


class SectionType(IntEnum):
    """Values of ``sh_type``."""

    SYMTAB = 2
    STRTAB = 3
    RELA = 4
    DYNAMIC = 6
    NOTE = 7
    NOBITS = 8
    DYNSYM = 11
    GNU_VERDEF = 0x6FFFFFFD
    GNU_VERSYM = 0x6FFFFFFF


class SegmentType(IntEnum):
    """Values of ``p_type``."""

    LOAD = 1
    NOTE = 4
    GNU_EH_FRAME = 0x6474E550


class Section(NamedTuple):
    """A section header."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _SHF_EXECINSTR)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _SHF_WRITE)


class Segment(NamedTuple):
    """A program header. ``size`` counts the bytes that are in the file."""

    type: int
    flags: int
    offset: int
    address: int
    size: int
    alignment: int
    memory_size: int = 0

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _PF_X)


class DebugLink(NamedTuple):
    """What ``.gnu_debuglink`` says about the file that holds the debug information."""

    name: str
    crc: int


class _Table(NamedTuple):
    """Where a table of headers lies."""

    offset: int
    entry_size: int
    entries: int


class Elf:
    """An ELF file. It takes over ``file``, which it closes at the end of a ``with`` block.

    ``bits`` is 32 or 64, and ``prefix`` is the byte order as :mod:`struct` and NumPy spell it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)
        ident = self.read(0, min(self.size, _IDENT_SIZE))
        if len(ident) < _IDENT_SIZE or not ident.startswith(_MAGIC):
            raise ElfError("it does not start as an ELF file does")
        if ident[4] not in _BITS or ident[5] not in _PREFIXES:
            raise ElfError("its class or byte order is unknown")
        self.bits = _BITS[ident[4]]
        self.prefix = _PREFIXES[ident[5]]

        layout = self._layout(_FILE_HEADER)
        machine, phoff, shoff, phentsize, phnum, shentsize, shnum, shstrndx = layout.unpack(
            self.read(_IDENT_SIZE, layout.size)
        )
        self.machine: int = machine
        self._segment_table = _Table(phoff, phentsize, phnum)
        self._section_table = _Table(shoff, shentsize, shnum)
        self._names_index: int = shstrndx

    def __enter__(self) -> "Elf":
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    @cached_property
    def segments(self) -> list[Segment]:
        """The program headers, in order."""
        table = self._segment_table
        if table.entries == _SEE_FIRST_SECTION and self.sections:
            table = table._replace(entries=self.sections[0].info)
        segments = []
        for fields in self._headers(table, _PROGRAM_HEADER):
            if self.bits == 64:
                kind, flags, offset, address, _, size, memory_size, alignment = fields
            else:
                kind, offset, address, _, size, memory_size, flags, alignment = fields
            segments.append(Segment(kind, flags, offset, address, size, alignment, memory_size))
        return segments

    @cached_property
    def sections(self) -> list[Section]:
        """The section headers, in order. A program can run without any."""
        table = self._section_table
        if not table.offset:
            return []
        first = Section(*next(self._headers(table._replace(entries=1), _SECTION_HEADER)))
        headers = list(self._headers(table._replace(entries=table.entries or first.size), _SECTION_HEADER))

        names_index = first.link if self._names_index == _SEE_FIRST_SECTION else self._names_index
        names = b""
        if 0 < names_index < len(headers):
            names = self.contents(Section("", *headers[names_index][1:]))
        return [Section(decode(names[at : at + _LONGEST_SECTION_NAME]), *rest) for at, *rest in headers]

    @property
    def header_spans(self) -> list[tuple[int, int]]:
        """The offset and size of the file header, the program headers and the section headers."""
        return [
            (0, _IDENT_SIZE + self._layout(_FILE_HEADER).size),
            (self._segment_table.offset, len(self.segments) * self._segment_table.entry_size),
            (self._section_table.offset, len(self.sections) * self._section_table.entry_size),
        ]

    def section_header_offset(self, number: int) -> int:
        return self._section_table.offset + number * self._section_table.entry_size

    def section(self, name: str) -> Section | None:
        """The first section with that name."""
        return next((section for section in self.sections if section.name == name), None)

    def section_of_type(self, kind: int) -> Section | None:
        """The first section of that type."""
        return next((section for section in self.sections if section.type == kind), None)

    def segments_of_type(self, kind: int) -> list[Segment]:
        """All segments of that type."""
        return [segment for segment in self.segments if segment.type == kind]

    def linked_section(self, section: Section) -> Section:
        """The section that ``sh_link`` points to, such as the strings of a symbol table."""
        if section.link >= len(self.sections):
            raise ElfError(f"the section {section.name!r} refers to a section that is not there")
        return self.sections[section.link]

    def contents(self, section: Section | None) -> bytes:
        """The bytes of a section, decompressed. A section that is absent, or only a placeholder, has none."""
        if section is None or section.type == SectionType.NOBITS:
            return b""
        data = self.read(section.offset, section.size)
        if section.flags & _SHF_COMPRESSED:
            return self._decompressed(data, section.name)
        return data

    def read(self, offset: int, size: int) -> bytes:
        """Exactly ``size`` bytes of the file."""
        if offset + size > self.size:
            raise ElfError("it is cut short")
        _check_size(size)
        try:
            self.file.seek(offset)
            data = self.file.read(size)
        except OSError as error:
            raise ElfError(f"it cannot be read: {error.strerror}") from None
        if len(data) < size:
            raise ElfError("it shrank while it was being read")
        return data

    @cached_property
    def code_segments(self) -> list[Segment]:
        """The segments that are mapped as executable."""
        return [segment for segment in self.segments_of_type(SegmentType.LOAD) if segment.is_code]

    def code_offset(self, address: int) -> int | None:
        """Where the code at that address is in the file; None if there is no code at that address."""
        for segment in self.code_segments:
            if segment.address <= address < segment.address + segment.size:
                return address - segment.address + segment.offset
        return None

    @property
    def is_debug_file(self) -> bool:
        """Whether its code was taken out. Its offsets are then not those of the file that runs."""
        return any(section.is_code and section.type == SectionType.NOBITS for section in self.sections)

    @property
    def is_stripped(self) -> bool:
        """Whether it lacks the full symbol table."""
        return self.section_of_type(SectionType.SYMTAB) is None

    @property
    def symbols_size(self) -> int:
        """The size of its full symbol table. A file that was stripped only in part has less than its debug file."""
        section = self.section_of_type(SectionType.SYMTAB)
        return section.size if section else 0

    @property
    def debug_link(self) -> DebugLink | None:
        """The section holds a name, padding, and then a CRC-32 in its last four bytes."""
        data = self.contents(self.section(".gnu_debuglink"))
        if len(data) <= 4:
            return None
        (crc,) = struct.unpack(self.prefix + "I", data[-4:])
        return DebugLink(decode(data), crc)

    def mini_debug_info(self) -> "Elf | None":
        """The small ELF file of symbols that Fedora and Android keep in ``.gnu_debugdata``, compressed with xz."""
        packed = self.contents(self.section(".gnu_debugdata"))
        if not packed:
            return None
        import lzma

        limit = 256 << 20
        try:
            return Elf(io.BytesIO(lzma.LZMADecompressor(memlimit=limit).decompress(packed, limit)))
        except lzma.LZMAError as error:
            raise ElfError(f"its .gnu_debugdata cannot be decompressed: {error}") from None

    def _layout(self, by_bits: dict[int, str]) -> struct.Struct:
        return struct.Struct(self.prefix + by_bits[self.bits])

    def _headers(self, table: _Table, layouts: dict[int, str]) -> Iterator[tuple[Any, ...]]:
        layout = self._layout(layouts)
        if table.entries > MAX_HEADERS:
            raise ElfError(f"its {table.entries:,} headers are over the limit of {MAX_HEADERS:,}")
        if table.entries and table.entry_size != layout.size:
            raise ElfError(f"its headers have {table.entry_size} bytes each instead of {layout.size}")
        return layout.iter_unpack(self.read(table.offset, table.entries * layout.size))

    def _decompressed(self, data: bytes, name: str) -> bytes:
        header = self._layout(_COMPRESSION_HEADER)
        try:
            method, size = header.unpack_from(data)
            if method != _ELFCOMPRESS_ZLIB:
                raise ElfError(f"the section {name!r} is compressed with method {method}, and not with zlib")
            _check_size(size)
            # One byte more than was announced is enough to see that the size is wrong.
            plain = zlib.decompressobj().decompress(data[header.size :], size + 1)
        except (struct.error, zlib.error) as error:
            raise ElfError(f"the section {name!r} cannot be decompressed: {error}") from None
        if len(plain) != size:
            raise ElfError(f"the section {name!r} does not decompress to the size that it announces")
        return plain


def _check_size(size: int) -> None:
    if size > MAX_SECTION_SIZE:
        raise ElfError(f"a section of {size_text(size)} is over the limit of {size_text(MAX_SECTION_SIZE)}")
