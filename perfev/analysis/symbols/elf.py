"""What an ELF file says about its code. pyelftools finds the sections, and NumPy reads the big ones whole."""

import io
import lzma
from typing import IO, Any, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from perfev._util.text import decode
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.build_id import build_id_in_notes
from perfev.binary.demangling import demangle
from perfev.tables.arrays import Array

_SYMBOL_FIELDS = {
    32: "name:u4 value:u4 size:u4 info:u1 other:u1 section:u2",
    64: "name:u4 info:u1 other:u1 section:u2 value:u8 size:u8",
}
_RELOCATION_FIELDS = "slot:u8 info:u8 addend:i8"
_NOTYPE, _FUNC, _IFUNC = 0, 2, 10
_LOCAL, _GLOBAL, _WEAK = 0, 1, 2
_SHF_EXECINSTR, _PF_X = 4, 1
_MAX_MINI_DEBUG_INFO = 1 << 28


class Symbols(NamedTuple):
    """Functions. Each name is at its offset in ``strings``."""

    starts: Array
    ends: Array
    bindings: Array
    names: Array
    strings: bytes


class Segment(NamedTuple):
    offset: int
    size: int
    address: int


class Elf:
    """Damage shows as any exception at all, from here or from pyelftools."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._elf: Any = ELFFile(file)
        self._prefix = "<" if self._elf.little_endian else ">"
        # Headers alone: making pyelftools' section objects would parse hash tables word by word.
        structs, head = self._elf.structs, self._elf.header
        self._sections = self._headers(structs.Elf_Shdr, head.e_shoff, head.e_shentsize, self._elf.num_sections())
        self._segments = self._headers(structs.Elf_Phdr, head.e_phoff, head.e_phentsize, head.e_phnum)
        titles = self._data(self._sections[self._elf.get_shstrndx()]) if self._sections else b""
        self._by_name = {_string(titles, section.sh_name): section for section in self._sections}

    @property
    def build_id(self) -> bytes | None:
        notes = [(s.sh_offset, s.sh_size, s.sh_addralign) for s in self._sections if s.sh_type == "SHT_NOTE"]
        notes = notes or [(s.p_offset, s.p_filesz, s.p_align) for s in self._segments if s.p_type == "PT_NOTE"]
        ids = (build_id_in_notes(self._read(at, size), self._prefix, 8 if to == 8 else 4) for at, size, to in notes)
        return next(filter(None, ids), None)

    @property
    def code(self) -> list[Segment]:
        """Empty for a debug file, whose offsets are not those of the file that was mapped."""
        if any(s.sh_flags & _SHF_EXECINSTR and s.sh_type == "SHT_NOBITS" for s in self._sections):
            return []
        loaded = (s for s in self._segments if s.p_type == "PT_LOAD" and s.p_flags & _PF_X)
        return [Segment(s.p_offset, s.p_filesz, s.p_vaddr) for s in loaded]

    @property
    def debug_link(self) -> tuple[str, int] | None:
        """The name of the debug file, and its CRC-32."""
        data = self._data(self._by_name.get(".gnu_debuglink"))
        return (decode(data), int.from_bytes(data[-4:], "little" if self._prefix == "<" else "big")) if data else None

    @property
    def is_stripped(self) -> bool:
        return not any(section.sh_type == "SHT_SYMTAB" for section in self._sections)

    def symbols(self) -> list[Symbols]:
        found = [self._functions(s) for s in self._sections if s.sh_type in ("SHT_SYMTAB", "SHT_DYNSYM")]
        if packed := self._data(self._by_name.get(".gnu_debugdata")):
            inner = Elf(io.BytesIO(lzma.LZMADecompressor().decompress(packed, _MAX_MINI_DEBUG_INFO)))
            found += [inner._functions(s) for s in inner._sections if s.sh_type == "SHT_SYMTAB"]
        return [*found, self._stubs()]

    def address_of(self, name: str) -> int | None:
        for section in self._sections:
            if section.sh_type == "SHT_SYMTAB":
                entries, strings = self._symbol_entries(section)
                wanted, at = name.encode(errors="replace") + b"\0", -1
                while (at := strings.find(wanted, at + 1)) >= 0:
                    if len(values := entries["value"][entries["name"] == at]):
                        return int(values[0])
        return None

    def _functions(self, table: Any) -> Symbols:
        entries, strings = self._symbol_entries(table)
        code_ends = [s.sh_addr + s.sh_size if s.sh_flags & _SHF_EXECINSTR else 0 for s in self._sections]
        limits = np.array([*code_ends, 0], np.uint64)[np.minimum(entries["section"], len(code_ends))]
        kinds = entries["info"] & 15
        initials = np.frombuffer(strings + b"\0", np.uint8)[np.minimum(entries["name"], len(strings))]
        is_label = (kinds == _NOTYPE) & ~np.isin(initials, list(b"$."))  # those are the assembler's own marks
        keep = ((kinds == _FUNC) | (kinds == _IFUNC) | is_label) & (limits > 0) & (initials != 0)
        entries, limits = entries[keep], limits[keep]
        starts, sizes = entries["value"].astype(np.uint64), entries["size"].astype(np.uint64)
        if self._elf["e_machine"] == "EM_ARM":
            starts &= ~np.uint64(1)  # the bit marks Thumb code
        ends = starts + sizes
        # Assembly often has no sizes. Only a full table shows where the next function starts.
        if table.sh_type == "SHT_SYMTAB" and len(starts):
            order = np.argsort(starts)
            after = starts[order].searchsorted(starts, "right")
            is_free = np.maximum.accumulate(ends[order])[after - 1] <= starts
            following = np.append(starts[order], ~np.uint64(0))[after]
            ends = np.where(is_free, np.minimum(following, limits), ends)
        real = ends > starts
        return Symbols(starts[real], ends[real], entries["info"][real] >> 4, entries["name"][real], strings)

    def _stubs(self) -> Symbols:
        """The entries of the procedure linkage table, as "name@plt"."""
        stubs = self._stub_slots()
        callees: dict[int, bytes] = {}
        for section in self._sections if stubs else ():
            if section.sh_type == "SHT_RELA" and self._sections[section.sh_link].sh_type == "SHT_DYNSYM":
                entries, strings = self._symbol_entries(self._sections[section.sh_link])
                relocations = self._entries(section, _RELOCATION_FIELDS)
                wanted = np.isin(relocations["slot"], np.array([slot for _, _, slot in stubs], np.uint64))
                for slot, info, _ in relocations[wanted].tolist():
                    callees[slot] = _bytes(strings, int(entries["name"][info >> 32]))
        named = [(start, end, callees[slot] + b"@plt\0") for start, end, slot in stubs if callees.get(slot)]
        starts, ends = (np.array([stub[n] for stub in named], np.uint64) for n in (0, 1))
        offsets = np.cumsum([0, *(len(name) for _, _, name in named)])[:-1]
        return Symbols(starts, ends, np.full(len(named), _GLOBAL), offsets, b"".join(name for _, _, name in named))

    def _stub_slots(self) -> list[tuple[int, int, int]]:
        """The start and end of each stub, and the slot of the global offset table that it jumps through."""
        found = []
        machine = self._elf["e_machine"] if self._elf.elfclass == 64 else None
        for name in (".plt", ".plt.sec", ".plt.got") if machine == "EM_X86_64" else ():
            section = self._by_name.get(name)
            code = self._data(section)
            size = 8 if section and section.sh_entsize == 8 else 16
            for at in range(0, len(code), size):
                if section and (jump := code.find(b"\xff\x25", at, at + size - 4)) >= 0:  # jmp *distance(%rip)
                    distance = int.from_bytes(code[jump + 2 : jump + 6], "little", signed=True)
                    start = section.sh_addr + at
                    found.append((start, start + size, (section.sh_addr + jump + 6 + distance) % 2**64))
        if machine == "EM_AARCH64" and (section := self._by_name.get(".plt")):
            slots = np.sort(self._entries(self._by_name.get(".rela.plt"), _RELOCATION_FIELDS)["slot"]).tolist()
            if section.sh_size == 32 + 16 * len(slots):  # a header, then a stub for each slot in order
                starts = range(section.sh_addr + 32, section.sh_addr + section.sh_size, 16)
                found = [(start, start + 16, slot) for start, slot in zip(starts, slots, strict=True)]
        return found

    def _symbol_entries(self, table: Any) -> tuple[Array, bytes]:
        return self._entries(table, _SYMBOL_FIELDS[self._elf.elfclass]), self._data(self._sections[table.sh_link])

    def _entries(self, section: Any, fields: str) -> Array:
        dtype = np.dtype([(name, self._prefix + code) for name, code in (f.split(":") for f in fields.split())])
        return np.frombuffer(self._data(section), dtype)

    def _headers(self, layout: Any, offset: int, size: int, count: int) -> list[Any]:
        table = self._read(offset, size * count)
        return [layout.parse(table[at : at + size]) for at in range(0, len(table), size or 1)]

    def _data(self, section: Any) -> bytes:
        is_absent = section is None or section.sh_type == "SHT_NOBITS"
        return b"" if is_absent else self._read(section.sh_offset, section.sh_size)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise ValueError("it is cut short")
        self._file.seek(offset)
        return self._file.read(size)


def _bytes(strings: bytes, offset: int) -> bytes:
    return strings[offset : strings.find(b"\0", offset)]


def _string(strings: bytes, offset: int) -> str:
    return decode(_bytes(strings, offset))


def symbol_table(parts: list[Symbols], *, demangled: bool) -> SymbolTable:
    bindings, offsets = (np.concatenate([part[field] for part in parts]) for field in (2, 3))
    sources = np.repeat(np.arange(len(parts)), [len(part.starts) for part in parts])

    def text(number: int) -> str:
        raw = _string(parts[sources[number]].strings, int(offsets[number]))
        return demangle(raw) if demangled else raw

    def best_name(aliases: list[int]) -> str:
        """The alias that perf chooses: strong, then global, then with few leading underscores, then long."""

        def rank(alias: tuple[int, str]) -> tuple[bool, bool, int, int]:
            binding, name = alias
            return binding == _WEAK, binding == _LOCAL, len(name) - len(name.lstrip("_")), -len(name)

        return min(((bindings[number], text(number)) for number in aliases), key=rank)[1]

    return SymbolTable(np.concatenate([p.starts for p in parts]), np.concatenate([p.ends for p in parts]), best_name)
