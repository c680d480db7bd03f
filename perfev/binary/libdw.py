"""The few calls of elfutils' libdw that source lines need. Whatever libdw refuses shows as :class:`ElfError`."""

import ctypes
import functools
import importlib.util
import os
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from enum import IntEnum
from typing import IO, Any

from perfev.binary.elf import ElfError

_ELF_VERSION = 1
_ELF_C_READ = 1
_ELF_C_FDDONE = 6
_DWARF_C_READ = 0


class Tag(IntEnum):
    """Values of ``DW_TAG_*``."""

    CLASS = 0x02
    ENUMERATION = 0x04
    LEXICAL_BLOCK = 0x0B
    STRUCTURE = 0x13
    UNION = 0x17
    INLINED_SUBROUTINE = 0x1D
    MODULE = 0x1E
    CATCH_BLOCK = 0x25
    SUBPROGRAM = 0x2E
    TRY_BLOCK = 0x32
    NAMESPACE = 0x39


class Attribute(IntEnum):
    """Values of ``DW_AT_*``."""

    NAME = 0x03
    COMP_DIR = 0x1B
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    LINKAGE_NAME = 0x6E
    DWO_NAME = 0x76
    MIPS_LINKAGE_NAME = 0x2007
    GNU_DWO_NAME = 0x2130


class _RawAttribute(ctypes.Structure):
    """``Dwarf_Attribute``."""

    _fields_ = (("code", c_uint), ("form", c_uint), ("value", c_void_p), ("unit", c_void_p))


class Entry(ctypes.Structure):
    """``Dwarf_Die``, one node of the tree that describes a program. It is of use only while its Dwarf is alive."""

    _fields_ = (("address", c_void_p), ("unit", c_void_p), ("abbreviation", c_void_p), ("padding", ctypes.c_long))

    def children(self) -> Iterator[tuple[int, "Entry"]]:
        """Each entry right below this one, with its tag."""
        calls = library()
        child = Entry()
        is_past_end = _checked(calls.dwarf_child(self, child))
        while not is_past_end:
            yield _tag_of(child), child
            previous, child = child, Entry()
            is_past_end = _checked(calls.dwarf_siblingof(previous, child))

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The start and end of each piece of its code."""
        base, start, end = c_uint64(), c_uint64(), c_uint64()
        position = 0
        while position := _checked(library().dwarf_ranges(self, position, base, start, end)):
            yield start.value, end.value

    def text(self, *attributes: Attribute) -> str | None:
        """The first of those attributes that it has, or that the declaration to which it refers has."""
        for attribute in attributes:
            raw = _RawAttribute()
            if library().dwarf_attr_integrate(self, attribute, raw):
                return os.fsdecode(_present(library().dwarf_formstring(raw)))
        return None

    def number(self, attribute: Attribute) -> int | None:
        raw, value = _RawAttribute(), c_uint64()
        if not library().dwarf_attr(self, attribute, raw):
            return None
        _checked(library().dwarf_formudata(raw, value))
        return value.value

    def line_at(self, address: int) -> tuple[bytes, int] | None:
        """For the entry of a unit, the file and line that its line table has for an address."""
        calls = library()
        # dwarf_getsrc_die fails alike for a damaged table and for an address that is not in it.
        _checked(calls.dwarf_getsrclines(self, c_void_p(), c_size_t()))
        row = calls.dwarf_getsrc_die(self, address)
        if not row:
            return None
        line = c_int()
        _checked(calls.dwarf_lineno(row, line))
        return _present(calls.dwarf_linesrc(row, None, None)), line.value

    def file_name(self, number: int) -> bytes:
        """For the entry of a unit, the file that has that number in its line table."""
        files = c_void_p()
        _checked(library().dwarf_getsrcfiles(self, files, c_size_t()))
        name: bytes = _present(library().dwarf_filesrc(files, number, None, None))
        return name

    def split_unit(self) -> "Entry | None":
        """For the entry of a skeleton unit, that of the unit in its .dwo file. libdw itself opens the file."""
        split = Entry()
        _checked(library().dwarf_cu_info(self.unit, None, None, None, split, None, None, None))
        return split if split.address else None


class Dwarf:
    """The debug sections of one file. They are read at once, so the file may be closed or changed afterwards.

    :param shared: the file to which ``dwz`` has moved what several files have in common.
    """

    def __init__(self, file: IO[bytes], shared: "Dwarf | None" = None) -> None:
        calls = library()
        elf = calls.elf_begin(file.fileno(), _ELF_C_READ, None)
        if not elf:
            raise ElfError("libelf cannot read it")
        self._handle = calls.dwarf_begin_elf(elf, _DWARF_C_READ, None)
        # At exit, another thread may still be reading.
        weakref.finalize(self, _free, self._handle, elf).atexit = False
        _present(self._handle)
        calls.elf_cntl(elf, _ELF_C_FDDONE)
        self._shared = shared
        if shared is not None:
            calls.dwarf_setalt(self._handle, shared._handle)

    def units(self) -> Iterator[Entry]:
        """The top entry of each unit. A unit is what one run of the compiler made."""
        unit, entry = c_void_p(), Entry()
        while not _checked(library().dwarf_get_units(self._handle, unit, unit, None, None, entry, None)):
            if not entry.address:
                raise ElfError("a unit is of an unknown version or type")
            _tag_of(entry)
            yield entry
            entry = Entry()


_ENTRY = POINTER(Entry)
_ATTRIBUTE = POINTER(_RawAttribute)
_WORD = POINTER(c_uint64)
# Each function's result, and then its parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "elf_version": (c_uint, c_uint),
    "elf_begin": (c_void_p, c_int, c_int, c_void_p),
    "elf_cntl": (c_int, c_void_p, c_int),
    "elf_end": (c_int, c_void_p),
    "dwarf_begin_elf": (c_void_p, c_void_p, c_int, c_void_p),
    "dwarf_end": (c_int, c_void_p),
    "dwarf_errmsg": (c_char_p, c_int),
    "dwarf_setalt": (None, c_void_p, c_void_p),
    "dwarf_get_units": (c_int, c_void_p, c_void_p, POINTER(c_void_p), c_void_p, c_void_p, _ENTRY, _ENTRY),
    "dwarf_cu_info": (c_int, c_void_p, c_void_p, c_void_p, _ENTRY, _ENTRY, c_void_p, c_void_p, c_void_p),
    "dwarf_child": (c_int, _ENTRY, _ENTRY),
    "dwarf_siblingof": (c_int, _ENTRY, _ENTRY),
    "dwarf_tag": (c_int, _ENTRY),
    "dwarf_ranges": (c_ssize_t, _ENTRY, c_ssize_t, _WORD, _WORD, _WORD),
    "dwarf_attr": (c_void_p, _ENTRY, c_uint, _ATTRIBUTE),
    "dwarf_attr_integrate": (c_void_p, _ENTRY, c_uint, _ATTRIBUTE),
    "dwarf_formstring": (c_char_p, _ATTRIBUTE),
    "dwarf_formudata": (c_int, _ATTRIBUTE, _WORD),
    "dwarf_getsrclines": (c_int, _ENTRY, POINTER(c_void_p), POINTER(c_size_t)),
    "dwarf_getsrcfiles": (c_int, _ENTRY, POINTER(c_void_p), POINTER(c_size_t)),
    "dwarf_getsrc_die": (c_void_p, _ENTRY, c_uint64),
    "dwarf_lineno": (c_int, c_void_p, POINTER(c_int)),
    "dwarf_linesrc": (c_char_p, c_void_p, c_void_p, c_void_p),
    "dwarf_filesrc": (c_char_p, c_void_p, c_size_t, c_void_p, c_void_p),
}


@functools.cache
def library() -> ctypes.PyDLL:
    """Load libdw, or raise ImportError.

    libdw has no wheel of its own. drgn's wheel brings a current one, and a name that is looked up in drgn's extension
    module is also found in the libraries to which that is linked. Without drgn, the distribution's libdw serves.
    """
    drgn = importlib.util.find_spec("_drgn")
    try:
        # The calls are many and short. If each gave up the GIL, each could wait for a busy thread to give it back.
        calls = ctypes.PyDLL(drgn.origin if drgn else "libdw.so.1")
    except OSError as error:
        raise ImportError(
            "source lines need elfutils' libdw: on x86-64, pip install 'perfev[lines]'; "
            "anywhere, install the system's package libdw1 or elfutils-libs"
        ) from error
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(calls, name)
        function.restype, function.argtypes = result, parameters
    calls.elf_version(_ELF_VERSION)
    return calls


def _free(dwarf: int | None, elf: int) -> None:
    library().dwarf_end(dwarf)
    library().elf_end(elf)


def _tag_of(entry: Entry) -> int:
    """Other calls take an entry whose layout is damaged for one without attributes. This one refuses it."""
    tag: int = library().dwarf_tag(entry)
    if not tag:
        raise _last_error()
    return tag


def _last_error() -> ElfError:
    return ElfError(library().dwarf_errmsg(-1).decode(errors="replace"))


def _checked(status: int) -> int:
    if status < 0:
        raise _last_error()
    return status


def _present(pointer: Any) -> Any:
    if pointer is None:
        raise _last_error()
    return pointer
