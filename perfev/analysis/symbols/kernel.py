"""The symbols of the kernel and its modules, from kallsyms or vmlinux."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfev._util.lazy import cached_property
from perfev._util.text import decode, encode
from perfev.analysis.symbols.files import (
    KERNEL_NAME,
    NoSymbols,
    Search,
    is_this_kernel,
    open_regular,
    recorded_build_id,
    same_build,
)
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.build_id import build_id_in_notes
from perfev.errors import Message, Remedy
from perfev.host import files
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Labels

_RUNNING = "/proc/kallsyms"
_PAGE = np.uint64(4096)
_ENDS_OF_CODE = b"_etext", b"_einittext"


def module_name(filename: str) -> str:
    """The name in kallsyms: "[snd_pcm]" for "/lib/modules/6.1/snd-pcm.ko.xz"."""
    found = re.fullmatch(r"(.*)\.ko(\.\w+)?", os.path.basename(filename))
    return f"[{found[1].replace('-', '_')}]" if found else filename


class Kallsyms:
    """Lines of "address type name", which for a module go on with a tab and "[module]"."""

    def __init__(self, text: bytes) -> None:
        self._text = text = text.replace(b"\r", b"").rstrip(b"\n") + b"\n"
        data = np.frombuffer(text, np.uint8)
        self._width = width = text.find(b" ")
        ends = np.flatnonzero(data == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        whole = ends - starts > width + 3
        self._starts, self._ends = starts[whole], ends[whole]
        try:
            digits = np.lib.stride_tricks.sliding_window_view(data, width)[self._starts].tobytes().decode()
            self._addresses = np.frombuffer(bytes.fromhex(digits), f">u{width // 2}").astype(np.uint64)
        except (ValueError, TypeError):
            raise NoSymbols("its kallsyms is not in the form of /proc/kallsyms", is_mismatch=True) from None
        if not self._addresses.any():
            raise NoSymbols("kallsyms hides its addresses from this user; see kernel.kptr_restrict")
        self._is_code = np.isin(data[self._starts + width + 1], list(b"tTwW"))
        self._is_core = data[self._ends - 1] != ord("]")

    def address_of(self, name: str) -> int | None:
        lines = self._lines_ending(b" " + encode(name))
        return int(self._addresses[lines[0]]) if len(lines) else None

    def table(self, module: str | None = None) -> SymbolTable:
        lines = self._lines_ending(b"\t" + encode(module)) if module else np.flatnonzero(self._is_core)
        starts = self._addresses[lines]
        # There are no sizes: a symbol reaches to the next, and the last to the end of its page.
        bounds = np.sort(np.append(starts, (starts.max(initial=0) // _PAGE + np.uint64(1)) * _PAGE))
        ends = bounds[np.minimum(bounds.searchsorted(starts, "right"), len(bounds) - 1)]
        markers = np.concatenate([self._lines_ending(b" " + name) for name in _ENDS_OF_CODE])
        keep = self._is_code[lines] & ~np.isin(lines, markers)
        lines = lines[keep]
        return SymbolTable(starts[keep], ends[keep], lambda aliases: self._name(lines[aliases[-1]]))

    def _name(self, line: int) -> str:
        return decode(self._text[self._starts[line] + self._width + 3 : self._ends[line]].partition(b"\t")[0])

    def _lines_ending(self, ending: bytes) -> Array:
        data, lines = np.frombuffer(self._text, np.uint8), np.flatnonzero(self._ends - self._starts > len(ending))
        for distance, byte in enumerate(reversed(ending), start=1):
            lines = lines[data[self._ends[lines] - distance] == byte]
        return lines


class Shifted(NamedTuple):
    """Symbols that are ``shift`` bytes from where they were in the recording, as after a reboot."""

    table: SymbolTable
    shift: int

    def names(self, addresses: Array) -> Labels:
        return self.table.names(addresses + np.uint64(self.shift % 2**64))


class Kernel:
    """The kernel of one recording."""

    def __init__(self, metadata: Metadata, search: Search) -> None:
        self._metadata, self._search = metadata, search
        self.text: Mmap | None = None

    def core(self, mapping: Mmap) -> Shifted:
        """The mapping's name ends in that of a symbol, and its ``pgoff`` is where that symbol was."""
        if not mapping.pgoff:
            raise NoSymbols("its address was hidden from the user who recorded; see kernel.kptr_restrict")
        table, address_of = self._vmlinux() if self._path is None else (self._symbols.table(), self._symbols.address_of)
        anchor = mapping.filename.removeprefix(KERNEL_NAME) or "_text"
        if (address := address_of(anchor)) is None:
            raise NoSymbols(f"its symbols lack {anchor}, by which they are placed", is_mismatch=True)
        return Shifted(table, address - mapping.pgoff)

    def module(self, mapping: Mmap, build_id: bytes | None) -> Shifted:
        name = module_name(mapping.filename)
        if self._path == _RUNNING:
            notes = files.read_bytes(f"/sys/module/{os.path.basename(name[1:-1])}/notes/.note.gnu.build-id")
            if build_id and notes and not same_build(build_id, build_id_in_notes(notes)):
                raise NoSymbols("the module that is loaded now has another build id", is_mismatch=True)
        # Modules move at each load, so only a list of modules from the time of the kallsyms can place one.
        listing = self._path and files.read_text(os.path.join(os.path.dirname(self._path), "modules"))
        for words in map(str.split, (listing or "").split("\n")):
            if len(words) >= 6 and f"[{words[0]}]" == name and re.fullmatch("0x[0-9a-f]+", words[5]):
                return Shifted(self._symbols.table(name), int(words[5], 16) - mapping.addr)
        if self._search.kallsyms and self.text and self.core(self.text).shift == 0:  # it is from the recorded boot
            return Shifted(self._symbols.table(name), 0)
        raise NoSymbols(
            Message("the module is not loaded here; give the kallsyms of the recorded boot with ", Remedy.KALLSYMS)
        )

    @property
    def _build_id(self) -> bytes | None:
        return getattr(self.text, "build_id", None) or recorded_build_id(self._metadata, KERNEL_NAME)

    @cached_property
    def _path(self) -> str | None:
        """That of the recorded kernel's kallsyms."""
        search = self._search
        if search.kallsyms:
            return search.kallsyms
        if is_this_kernel(self._metadata, self._build_id):
            return _RUNNING
        copies = [path for path in search.by_build_id(self._build_id, "kallsyms") if path.endswith("kallsyms")]
        copies += [search.rooted(_RUNNING)] if search.symfs is not None else []
        for path in copies:
            if file := open_regular(path):
                file.close()
                return path
        return None

    @cached_property
    def _symbols(self) -> Kallsyms:
        if not (text := self._path and files.read_bytes(self._path)):
            raise NoSymbols(f"{self._path} cannot be read")
        return Kallsyms(text)

    def _vmlinux(self) -> tuple[SymbolTable, Callable[[str], int | None]]:
        from perfev.analysis.symbols.binaries import opened
        from perfev.analysis.symbols.elf import Elf, symbol_table

        release = self._metadata.kernel_release
        places = f"/boot/vmlinux-{release}", f"/lib/modules/{release}/vmlinux", f"/lib/modules/{release}/build/vmlinux"
        paths = [*self._search.by_build_id(self._build_id, "elf"), *map(self._search.rooted, places)]
        paths += [root + place for root in self._search.debug_roots for place in places]
        for _, file in opened(paths):
            try:
                elf = Elf(file)
                if self._build_id and same_build(self._build_id, elf.build_id) and not elf.is_stripped:
                    anchors = {name: elf.address_of(name) for name in ("_text", "_stext")}
                    return symbol_table(elf.symbols(), demangled=self._search.demangle), anchors.get
            except Exception:  # a damaged file can make the parser raise anything
                continue
        raise NoSymbols(
            Message(
                "the recording is from another kernel; give its symbols with ", Remedy.KALLSYMS, " or ", Remedy.SYMFS
            )
        )
