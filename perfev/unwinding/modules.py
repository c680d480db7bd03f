"""Reading what the unwinder needs of a program or library."""

import bisect
import contextlib
import struct
from collections.abc import Iterator
from typing import Any

from perfev._native import ffi, lib
from perfev.binary.elf import Elf, ElfError, SectionType, SegmentType
from perfev.binary.finders import VDSO, Folders, Wanted
from perfev.binary.search import Search, Unusable
from perfev.binary.symbols import symbol_section
from perfev.unwinding.machines import Architecture

_STUB_SECTIONS = ".plt", ".plt.sec", ".plt.got", ".iplt"
_GO_SECTIONS = ".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo"
_ENTRY_POINT_AT = 24  # in the file header
# .eh_frame_hdr starts with its version, and with the encoding of the address of .eh_frame: 4 bytes, counted from there.
_USUAL_HEADER = b"\x01\x1b"


class Modules:
    """Makes each ``struct pe_module``, and owns the memory that those point into."""

    def __init__(self, architecture: Architecture, folders: Folders) -> None:
        self._architecture = architecture
        self._folders = folders
        self._owned: list[Any] = []
        # A module may be copied, but its array of segments stays where it is.
        self._wanted_by_segments: dict[Any, Wanted] = {}

    def new(self, state: int, **fields: Any) -> Any:
        module = ffi.new("struct pe_module *", {"state": state, **fields})
        self._owned.append(ffi.gc(module, lib.pe_module_free_indexes))
        return self._owned[-1]

    def read(self, wanted: Wanted) -> Any:
        """None unless the very file that was mapped is found."""
        search = Search(self._folders)
        try:
            with search.binary(wanted) as elf:
                if (elf.machine, elf.bits) != (self._architecture.elf_machine, 64):
                    return None
                fields = self._described(elf, wanted, search)
        except (Unusable, ElfError):
            return None
        self._wanted_by_segments[fields["segments"]] = wanted
        return self.new(lib.PE_MODULE_READ, **fields)

    def read_framed_code(self, module: Any) -> None:
        """Complete a module that has been read. This takes all of its code, so it waits until a walk is in doubt."""
        spans: list[tuple[int, int]] = []
        wanted = self._wanted_by_segments[module.segments]
        with contextlib.suppress(Unusable, ElfError), Search(self._folders).binary(wanted) as elf:
            spans = sorted(self._framed_code(elf))
        self._owned.append(native_spans := ffi.new("struct pe_span[]", spans))
        module.framed_code, module.n_framed_spans, module.is_framed_code_read = native_spans, len(spans), True

    def _framed_code(self, elf: Elf) -> Iterator[tuple[int, int]]:
        """Spans of offsets in the file. Symbols, as far as it has them, say exactly where a function ends."""
        symbols = symbol_section(elf, SectionType.SYMTAB) or symbol_section(elf, SectionType.DYNSYM)
        functions = sorted(symbols.function_spans()) if symbols else []
        for segment in elf.code_segments:
            offsets = [address - segment.address for address, _ in functions]
            for start, end in self._architecture.find_framed_code(elf.read(segment.offset, segment.size)):
                following = bisect.bisect_left(offsets, start)
                if following and (own_end := offsets[following - 1] + functions[following - 1][1]) >= start:
                    end = min(own_end, segment.size)
                if following < len(offsets):
                    end = min(end, offsets[following])
                yield segment.offset + start, segment.offset + end

    def _described(self, elf: Elf, wanted: Wanted, search: Search) -> dict[str, Any]:
        segments = [(segment.offset, segment.size, segment.address) for segment in elf.code_segments]
        self._owned.append(native_segments := ffi.new("struct pe_code_segment[]", segments))
        return {
            "segments": native_segments,
            "n_segments": len(segments),
            "tables": [
                self._table(elf, *_eh_frame(elf), is_debug_frame=False),
                self._table(elf, _debug_frame(elf, wanted, search), 0, is_debug_frame=True),
            ],
            "stubs": _stubs(elf),
            "signal_return": self._signal_return(elf) if wanted.path == VDSO else (0, 0),
            "entry_point": struct.unpack(elf.prefix + "Q", elf.read(_ENTRY_POINT_AT, 8))[0],
            "keeps_frame_pointers": wanted.path == VDSO or any(map(elf.section, _GO_SECTIONS)),
        }

    def _table(self, elf: Elf, contents: bytes, address: int, *, is_debug_frame: bool) -> dict[str, Any]:
        self._owned.append(buffer := ffi.from_buffer("unsigned char[]", contents))
        return {
            "bytes": buffer,
            "size": len(contents),
            "address": address,
            "is_debug_frame": is_debug_frame,
            "big_endian": elf.prefix == ">",
        }

    def _signal_return(self, vdso: Elf) -> tuple[int, int]:
        """The span starts one byte early, since that is where a return address is looked up."""
        code = self._architecture.signal_return_code
        for segment in vdso.code_segments if code else ():
            position = vdso.read(segment.offset, segment.size).find(code)
            if position > 0:
                return _span(segment.address + position - 1, len(code) + 1)
        return 0, 0


def _span(start: int, size: int) -> tuple[int, int]:
    return start % 2**64, (start + size) % 2**64


def _stubs(elf: Elf) -> list[tuple[int, int]]:
    """_init and _fini have no rules either, and their first instruction is often the first to touch its page."""
    whole = filter(None, map(elf.section, _STUB_SECTIONS))
    only_start = filter(None, map(elf.section, (".init", ".fini")))
    return [_span(each.address, each.size) for each in whole] + [_span(each.address, 1) for each in only_start]


def _eh_frame(elf: Elf) -> tuple[bytes, int]:
    """Its bytes and its address. In a file without section headers, only .eh_frame_hdr says where it is."""
    if section := elf.section(".eh_frame"):
        return elf.contents(section), section.address
    for header in elf.segments_of_type(SegmentType.GNU_EH_FRAME)[:1]:
        start, distance = struct.unpack(elf.prefix + "2s2xi", elf.read(header.offset, 8))
        address = header.address + 4 + distance
        for segment in elf.segments_of_type(SegmentType.LOAD):
            into_segment = address - segment.address
            if start == _USUAL_HEADER and 0 <= into_segment < segment.size:
                # The table marks its own end.
                return elf.read(segment.offset + into_segment, segment.size - into_segment), address % 2**64
    return b"", 0


def _has_debug_frame(elf: Elf) -> bool:
    section = elf.section(".debug_frame")
    return section is not None and section.type != SectionType.NOBITS


def _debug_frame(elf: Elf, wanted: Wanted, search: Search) -> bytes:
    """From the file itself or from its debug file. Damage here leaves .eh_frame usable."""
    with contextlib.suppress(ElfError):
        if _has_debug_frame(elf):
            return elf.contents(elf.section(".debug_frame"))
        if debug := search.debug_file(wanted, elf, _has_debug_frame):
            with debug:
                return debug.contents(debug.section(".debug_frame"))
    return b""
