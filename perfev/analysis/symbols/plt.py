"""The stubs of the procedure linkage table, through which a file calls the functions of other files.

Stubs have no symbols. Each jumps through a slot of the global offset table, and the relocation that fills that slot
names the function.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from perfev.binary.elf import Elf, ElfError, Machine, Section, SectionType
from perfev.binary.symbols import string_at, symbol_section
from perfev.tables.arrays import Array

_JUMP_THROUGH_SLOT = b"\xff\x25"  # jmp *distance(%rip), followed by the distance in 4 bytes
_JUMP_SIZE = 6
_AARCH64_HEADER_SIZE = 32
_USUAL_STUB_SIZE = 16


class Stub(NamedTuple):
    start: int
    end: int
    callee: bytes


class _Jump(NamedTuple):
    """A stub, and the address of its slot."""

    start: int
    end: int
    slot: int


def stubs_of(elf: Elf) -> list[Stub]:
    """The stubs whose function has a name. There are none for a machine whose stubs are not understood."""
    if elf.bits != 64 or elf.machine not in _JUMP_FINDERS:
        return []
    jumps = list(_JUMP_FINDERS[elf.machine](elf))
    callees = _callees(elf, {jump.slot for jump in jumps}) if jumps else {}
    return [Stub(jump.start, jump.end, callees[jump.slot]) for jump in jumps if callees.get(jump.slot)]


def _callees(elf: Elf, slots: set[int]) -> dict[int, bytes]:
    symbols = symbol_section(elf, SectionType.DYNSYM)
    if symbols is None:
        return {}
    # An entry is six 32-bit words, of which the first says where its name is.
    name_offsets = np.frombuffer(symbols.entries, elf.prefix + "u4")[::6]
    callees = {}
    for section in elf.section(".rela.dyn"), elf.section(".rela.plt"):
        relocations = _relocations(elf, section)
        # Most relocations of a large library only add its base address, and have no symbol.
        numbers = relocations["info"] >> np.uint64(32)
        named = (numbers > 0) & (numbers < len(name_offsets))
        for slot, number in zip(relocations["slot"][named].tolist(), numbers[named].tolist(), strict=True):
            if slot in slots:
                callees[slot] = string_at(symbols.strings, int(name_offsets[number]))
    return callees


def _relocations(elf: Elf, section: Section | None) -> Array:
    entry_type = np.dtype([(name, elf.prefix + "u8") for name in ("slot", "info", "addend")])
    is_plain = section is not None and section.type == SectionType.RELA  # Android packs them in another form
    data = elf.contents(section) if is_plain else b""
    if len(data) % entry_type.itemsize:
        raise ElfError("it does not hold a whole number of relocations")
    return np.frombuffer(data, entry_type)


def _x86_64_jumps(elf: Elf) -> Iterator[_Jump]:
    """Linkers lay stubs out in several ways, but each stub has the same jump somewhere in it."""
    for name in ".plt", ".plt.sec", ".plt.got":
        section = elf.section(name)
        if section is None:
            continue
        code = elf.contents(section)
        size = 8 if section.entry_size == 8 else _USUAL_STUB_SIZE
        for offset in range(0, len(code), size):
            jump = code.find(_JUMP_THROUGH_SLOT, offset, offset + size - 4)
            if jump >= 0:
                distance = int.from_bytes(code[jump + 2 : jump + _JUMP_SIZE], "little", signed=True)
                start = section.address + offset
                yield _Jump(start, start + size, section.address + jump + _JUMP_SIZE + distance)


def _aarch64_jumps(elf: Elf) -> Iterator[_Jump]:
    """The usual layout is a header, and then a stub for each slot in order. Other layouts are left unnamed."""
    section = elf.section(".plt")
    slots = sorted(_relocations(elf, elf.section(".rela.plt"))["slot"].tolist())
    if section is None or section.size != _AARCH64_HEADER_SIZE + _USUAL_STUB_SIZE * len(slots):
        return
    for number, slot in enumerate(slots):
        start = section.address + _AARCH64_HEADER_SIZE + _USUAL_STUB_SIZE * number
        yield _Jump(start, start + _USUAL_STUB_SIZE, slot)


_JUMP_FINDERS: dict[int, Callable[[Elf], Iterator[_Jump]]] = {
    Machine.X86_64: _x86_64_jumps,
    Machine.AARCH64: _aarch64_jumps,
}
