"""uprobes and kprobes, made through their PMUs, so that nothing outlives the descriptor."""

import ctypes
import errno
import os
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerSymSection
from elftools.elf.sections import SymbolTableSection

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.event import Encoding, Event
from perfev.errors import EventError, UnsupportedError
from perfev.events import loader, terms
from perfev.host import Host, tasks
from perfev.targets import Path

_IFUNC = "STT_LOOS"  # pyelftools' name for STT_GNU_IFUNC
_HIDDEN_VERSION = 0x8000
_EXECUTABLE = 1


def uprobe(
    library: Path, symbol: str | int, retprobe: bool = False, *, name: str | None = None, host: Host | None = None
) -> Event:
    """An event that fires when a function of a library or program is entered, or with ``retprobe`` returns.

    ``library`` is a path, or a bare name such as "libc.so.6". ``symbol`` is a name as in the symbol table, or an
    offset in the file. An IFUNC such as ``strlen`` is probed at the implementation that this process got for it.
    """
    base = _probe_attr("uprobe", retprobe, host)
    path = loader.find_binary(os.fsdecode(library).strip())
    try:
        with open(path, "rb") as file:
            offset = _file_offset(ELFFile(file), path, symbol.strip() if isinstance(symbol, str) else symbol)
    except (ELFError, OSError) as error:
        raise EventError(f"cannot probe {path}, which cannot be read as an ELF file: {error}") from None
    default_name = f"{os.path.basename(library)}:{_place_text(symbol, retprobe)}"
    return Event(name or default_name, (Encoding(base.replace(probe_offset=offset), "uprobe"),), probe=path)


def kprobe(
    function: str | int, retprobe: bool = False, *, offset: int = 0, name: str | None = None, host: Host | None = None
) -> Event:
    """An event that fires when a kernel function, by name or address, is entered, or with ``retprobe`` returns."""
    base = _probe_attr("kprobe", retprobe, host)
    name = name or f"kprobe:{_place_text(function, retprobe)}"
    if isinstance(function, str):
        return Event(name, (Encoding(base.replace(probe_offset=offset), "kprobe"),), probe=function.strip())
    return Event(name, (Encoding(base.replace(kprobe_addr=function + offset), "kprobe"),))


def _place_text(place: str | int, retprobe: bool) -> str:
    return (place.strip() if isinstance(place, str) else hex(place)) + "%return" * retprobe


def _probe_attr(kind: str, retprobe: bool, host: Host | None) -> Attr:
    host = host or Host()
    if kind not in host.pmus:
        raise UnsupportedError(
            errno.ENOENT, f"this kernel has no {kind} PMU: it was built without CONFIG_{kind.upper()}_EVENTS"
        )
    return terms.encode_terms(host.pmus[kind], [("retprobe", "1")] if retprobe else [], host).encoding.attr


def _file_offset(elf: Any, path: str, symbol: str | int) -> int:
    code = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_flags"] & _EXECUTABLE]
    if not isinstance(symbol, str):
        if not any(0 <= symbol - segment["p_offset"] < segment["p_filesz"] for segment in code):
            raise EventError(f"the offset {symbol:#x} is not in the code of {path}")
        return symbol
    found = _function(elf, path, symbol)
    if found["st_info"]["type"] == _IFUNC:
        return _ifunc_target(path, symbol, has_two_entries=elf["e_machine"] == "EM_PPC64")
    address = found["st_value"]
    if elf["e_machine"] == "EM_PPC64":
        # Calls from within the file skip the first instructions, so the probe goes after them.
        address += (1 << found["st_other"]["local"]) >> 2 << 2
    for segment in code:
        if 0 <= address - segment["p_vaddr"] < segment["p_filesz"]:
            return int(address - segment["p_vaddr"] + segment["p_offset"])
    raise EventError(f"{symbol!r} is not in the code of {path}")


def _function(elf: Any, path: str, name: str) -> Any:
    tables = {s["sh_type"]: s for s in elf.iter_sections() if isinstance(s, SymbolTableSection)}
    versions = next((s for s in elf.iter_sections() if isinstance(s, GNUVerSymSection)), None)
    known = []
    for kind in filter(tables.__contains__, ("SHT_DYNSYM", "SHT_SYMTAB")):
        matches = {}
        for number, symbol in enumerate(tables[kind].iter_symbols()):
            if symbol["st_shndx"] == "SHN_UNDEF" or symbol["st_info"]["type"] not in ("STT_FUNC", _IFUNC, "STT_NOTYPE"):
                continue
            known.append(symbol.name)
            if symbol.name == name:
                version = versions.get_symbol(number)["ndx"] if versions and kind == "SHT_DYNSYM" else 0
                matches[symbol["st_value"]] = symbol, isinstance(version, int) and bool(version & _HIDDEN_VERSION)
        # Of several versions, programs are linked against the one that is not hidden.
        current = [symbol for symbol, hidden in matches.values() if not hidden] or [s for s, _ in matches.values()]
        if len(current) > 1:
            raise EventError(f"{path} has {len(current)} functions named {name!r}; give the file offset of one")
        if current:
            return current[0]
    hint = did_you_mean(name, known) or ("" if "SHT_SYMTAB" in tables else " It is stripped; a file offset would do.")
    raise EventError(f"{path} has no function {name!r}.{hint}")


def _ifunc_target(path: str, name: str, *, has_two_entries: bool) -> int:
    library = loader.if_loaded(path)
    address = (ctypes.cast(library[name], ctypes.c_void_p).value or 0) if library else 0
    for mapping in tasks.mappings(os.getpid()):
        if mapping.start <= address < mapping.end and mapping.path == path and not has_two_entries:
            return address - mapping.start + mapping.offset
    reason = "its implementation is outside that file" if library else "this process has not loaded that file"
    if has_two_entries:
        reason = "on POWER the entry that all calls to its implementation pass cannot be found from it"
    raise EventError(
        f"{name!r} in {path} is an IFUNC: the symbol is only a resolver, which runs once, and {reason}. "
        "Probe an implementation by its own name or offset"
    )
