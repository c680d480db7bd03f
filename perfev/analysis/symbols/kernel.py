"""The names in the kernel and its modules, from kallsyms or from vmlinux."""

import os
import re
from typing import NamedTuple

import numpy as np

from perfev.analysis.symbols.functions import functions_of, symbol_table
from perfev.analysis.symbols.kallsyms import Kallsyms
from perfev.analysis.symbols.machine import KERNEL_NAME, is_this_kernel, kernel_build_id
from perfev.analysis.symbols.source import Names
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.build_id import build_id_in, build_id_in_notes, same_build
from perfev.binary.elf import Elf, ElfError, SectionType
from perfev.binary.files import open_regular, state_of
from perfev.binary.finders import Wanted, by_build_id
from perfev.binary.search import Search, Unusable
from perfev.binary.symbols import symbol_section
from perfev.errors import Message, Remedy
from perfev.host import files
from perfev.records.kinds import Mmap, Mmap2
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array

_RUNNING = "/proc/kallsyms"
_USUAL_ANCHORS = "_text", "_stext"
# The running kernel's own symbols never change, and reading them takes longer than all else for a small recording.
_running_cores: dict[str, tuple[SymbolTable, int | None]] = {}


def module_name(filename: str) -> str:
    """The name that kallsyms uses: "[snd_pcm]" for "/lib/modules/6.1/snd-pcm.ko.xz"."""
    found = re.fullmatch(r"(.*)\.ko(\.\w+)?", os.path.basename(filename))
    return f"[{found[1].replace('-', '_')}]" if found else filename


class Shifted(NamedTuple):
    """Symbols that are ``shift`` bytes away from where they were in the recording. Each boot moves the kernel."""

    table: SymbolTable
    shift: int

    def names(self, offsets: Array) -> Names:
        return Names(self.table.names(offsets + np.uint64(self.shift % 2**64)))


class Kernel:
    """The kernel of one recording. ``text`` is the mapping of its own code, once that has been seen."""

    def __init__(self, metadata: Metadata, kallsyms: str | None, *, demangled: bool) -> None:
        self.text: Mmap | None = None
        self._metadata = metadata
        self._given_path = kallsyms
        self._demangled = demangled
        self._last_read: tuple[object, Kallsyms] | None = None

    def core(self, mapping: Mmap, search: Search) -> Shifted:
        """The symbols of the kernel itself.

        The mapping is called "[kernel.kallsyms]" and then the name of a symbol, such as "_text". Its ``pgoff`` is
        where that symbol was, which tells how far the kernel has moved.
        """
        if not mapping.pgoff:
            raise Unusable("its address was hidden from the user who recorded; see kernel.kptr_restrict")
        anchor = mapping.filename.removeprefix(KERNEL_NAME) or "_text"
        path = self._kallsyms_path(search)
        if path is None:
            table, address = self._from_vmlinux(anchor, search)
        elif path == _RUNNING:
            table, address = _running_cores.get(anchor) or self._from_kallsyms(path, anchor, search)
            if anchor in _USUAL_ANCHORS:
                _running_cores[anchor] = table, address
        else:
            table, address = self._from_kallsyms(path, anchor, search)
        if address is None:
            raise Unusable(f"its symbols lack {anchor}, by which they are placed", is_mismatch=True)
        return Shifted(table, address - mapping.pgoff)

    def module(self, mapping: Mmap, build_id: bytes | None, search: Search) -> Shifted:
        """The symbols of a module, which is somewhere else each time that it is loaded."""
        name = module_name(mapping.filename)
        path = self._kallsyms_path(search)
        if path == _RUNNING:
            _check_loaded_module(name, build_id)
        if path is not None:
            address = _module_addresses(path, search).get(name)
            if address is not None:
                return Shifted(self._kallsyms(path, search).table(name), address - mapping.addr)
        # If the kernel has not moved, the user's kallsyms is from the recorded boot, and nothing else has either.
        if self._given_path and self.text and self.core(self.text, search).shift == 0:
            return Shifted(self._kallsyms(self._given_path, search).table(name), 0)
        raise Unusable(
            Message("the module is not loaded here; give the kallsyms of the recorded boot with ", Remedy.KALLSYMS)
        )

    @property
    def _build_id(self) -> bytes | None:
        if isinstance(self.text, Mmap2) and self.text.build_id:
            return self.text.build_id
        return kernel_build_id(self._metadata)

    def _kallsyms_path(self, search: Search) -> str | None:
        """Where the kallsyms of the recorded kernel is."""
        if self._given_path:
            return self._given_path
        if is_this_kernel(self._metadata, self._build_id):
            return _RUNNING
        copies = [f"{entry}/kallsyms" for entry in search.folders.build_id_entries(self._build_id)]
        if search.folders.symfs is not None:
            copies.append(search.folders.rooted(_RUNNING))
        for path in copies:
            search.watch.add(path)
            if file := open_regular(path):
                file.close()
                return path
        return None

    def _kallsyms(self, path: str, search: Search) -> Kallsyms:
        """Reading takes long, so it is done again only if the file or the list of modules has changed."""
        search.watch.add(path)
        version = path, state_of(path), _module_addresses(path, search)
        if self._last_read is None or self._last_read[0] != version:
            text = files.read_bytes(path)
            if not text:
                raise Unusable(f"{path} cannot be read")
            self._last_read = version, Kallsyms(text)
        return self._last_read[1]

    def _from_kallsyms(self, path: str, anchor: str, search: Search) -> tuple[SymbolTable, int | None]:
        kallsyms = self._kallsyms(path, search)
        return kallsyms.table(), kallsyms.address_of(anchor)

    def _from_vmlinux(self, anchor: str, search: Search) -> tuple[SymbolTable, int | None]:
        """The symbols of a vmlinux with the recorded build id, and the address that ``anchor`` has there."""
        build_id = self._build_id
        release = self._metadata.kernel_release
        usual = f"/boot/vmlinux-{release}", f"/lib/modules/{release}/vmlinux", f"/lib/modules/{release}/build/vmlinux"
        paths = list(by_build_id(Wanted(KERNEL_NAME, build_id), search.folders))
        paths += [search.folders.rooted(path) for path in usual]
        paths += [root + path for root in search.folders.debug_roots for path in usual]

        def is_right(elf: Elf) -> bool:
            return build_id is not None and same_build(build_id, build_id_in(elf)) and not elf.is_stripped

        elf = search.first(paths, is_right)
        if elf is None:
            advice = Message("give its symbols with ", Remedy.KALLSYMS, " or ", Remedy.SYMFS)
            raise Unusable(Message("the recording is from another kernel; ", advice))
        try:
            with elf:
                symbols = symbol_section(elf, SectionType.SYMTAB)
                anchors = symbols.named(os.fsencode(anchor)) if symbols else []
                table = symbol_table(functions_of(elf), demangled=self._demangled)
        except ElfError as error:
            raise Unusable.damaged(error) from None
        return table, anchors[0].value if anchors else None


def _check_loaded_module(name: str, build_id: bytes | None) -> None:
    notes = files.read_bytes(f"/sys/module/{os.path.basename(name[1:-1])}/notes/.note.gnu.build-id")
    if build_id and notes and not same_build(build_id, build_id_in_notes(notes)):
        raise Unusable("the module that is loaded now has another build id", is_mismatch=True)


def _module_addresses(kallsyms_path: str, search: Search) -> dict[str, int]:
    """Where each module starts, from the file "modules" beside a kallsyms. The address is a line's sixth word."""
    path = os.path.join(os.path.dirname(kallsyms_path), "modules")
    search.watch.add(path)
    if state_of(path) is None:
        return {}
    addresses = {}
    for line in (files.read_text(path) or "").split("\n"):
        words = line.split()
        if len(words) >= 6 and re.fullmatch("0x[0-9a-f]+", words[5]):
            addresses[f"[{words[0]}]"] = int(words[5], 16)
    return addresses
