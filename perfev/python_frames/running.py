"""Finding the interpreter in a process that is running, from its files and its memory."""

import mmap
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from perfev._native import lib
from perfev.binary.elf import Elf, ElfError, SectionType, SegmentType
from perfev.binary.files import open_elf
from perfev.binary.symbols import symbol_section
from perfev.errors import Error
from perfev.host import files, tasks

# Py_Version came with 3.11, and Py_NewRef with 3.10. Only a free-threaded build has _Py_DecRefShared.
_SYMBOLS = rb"(_PyRuntime|PyCode_Type|PyType_Type|Py_Version|Py_NewRef|_Py_DecRefShared)"
_RELEASE_CANDIDATE = 0xC
_TOLD_OFFSETS_MARK = b"xdebugpy"
_MAX_THREADS = 1 << 16
_THREAD_HANDLE_SIZE = 1024
_TID_IN_GLIBC_HANDLE = {"x86_64": 720, "aarch64": 208}
_STARTING_SECONDS, _PAUSE_SECONDS, _ATTEMPTS = 2, 0.01, 3


class Unreadable(Error):
    """The Python frames of a process cannot be read. The text says why."""


class _NotYet(Unreadable):
    """It may be different in a moment, since the interpreter is starting, or its list of threads is changing."""


class Interpreter(NamedTuple):
    """All that a BPF program needs to read a process's frames. It is equal for processes that were forked apart."""

    minor: int
    is_free_threaded: bool
    path: str
    """The file that has its code."""
    code_type: int
    newest_interpreter: int
    """The address of the pointer to the list of interpreters. That has only one, apart from any subinterpreters."""
    interpreter_older: int
    interpreter_threads: int
    handle_tid: int = 0
    thread_list: int = 0
    """These two are as in python_layout.h."""

    @property
    def layout(self) -> Any:
        return lib.pe_python_layout_of(self.minor, self.is_free_threaded)

    def for_native(self) -> dict[str, int]:
        """As a ``struct pe_interpreter``."""
        names = "minor", "is_free_threaded", "code_type", "handle_tid", "thread_list"
        return {name: getattr(self, name) for name in names}


class Symbols(NamedTuple):
    path: str
    addresses: dict[str, int]


def find_symbols(pid: int) -> Symbols:
    """This much takes no privilege in a process of one's own."""
    while True:
        try:
            return _find_symbols(pid)
        except _NotYet:
            if not _is_starting(pid):
                raise
        time.sleep(_PAUSE_SECONDS)


def find_interpreter(pid: int, symbols: Symbols) -> Interpreter:
    """Raises Unreadable unless the process's memory is seen to have the layout of its version."""
    attempts = 0
    while True:
        try:
            with _Memory(pid) as memory:
                return _checked(_described(symbols, memory), symbols, memory, _inner_tids(pid))
        except _NotYet:
            attempts += 1
            if attempts >= _ATTEMPTS and not _is_starting(pid):
                raise
        time.sleep(_PAUSE_SECONDS)


def _is_starting(pid: int) -> bool:
    state = tasks.state(pid)
    if state is None or state.letter in "ZX":
        return False
    return time.clock_gettime(time.CLOCK_BOOTTIME) - state.start_time / os.sysconf("SC_CLK_TCK") < _STARTING_SECONDS


def _find_symbols(pid: int) -> Symbols:
    folder = tasks.folder(pid)
    try:
        program = os.readlink(f"{folder}/exe")
    except PermissionError:
        raise Unreadable("looking into another user's process takes root, or CAP_SYS_PTRACE") from None
    except OSError:
        program = ""  # its first thread has ended

    starts = [each for each in tasks.mappings(pid) if each.inode and not each.offset]
    libraries = [each for each in starts if os.path.basename(each.path).startswith("libpython")]
    # A program that embeds Python may have its own copy of a variable of the library, and then that is the one in use.
    programs = [each for each in starts if each.path == program or (not program and "python" in each.path)]
    addresses: dict[str, int] = {}
    path = ""
    for mapping in [*programs[:1], *libraries]:
        found = _symbols_of(folder, mapping)
        addresses = found | addresses
        if "_PyRuntime" in found:
            path = mapping.path
            if found.keys() & {"Py_Version", "Py_NewRef"}:
                break
    if addresses.keys() >= {"_PyRuntime", "PyCode_Type", "PyType_Type"}:
        return Symbols(path, addresses)
    may_load_it = "python" in os.path.basename(program)
    raise (_NotYet if may_load_it else Unreadable)("no CPython was found in it")


def _symbols_of(folder: str, mapping: tasks.Mapping) -> dict[str, int]:
    try:
        elf = _open_mapped(folder, mapping)
        if elf is None:
            raise Unreadable(f"its {mapping.path} cannot be opened")
        with elf:
            if elf.bits != 64:
                return {}
            lowest = min((segment.address for segment in elf.segments_of_type(SegmentType.LOAD)), default=0)
            bias = mapping.start - (lowest - lowest % mmap.PAGESIZE)
            for kind in SectionType.DYNSYM, SectionType.SYMTAB:
                table = symbol_section(elf, kind)
                if table and (symbols := table.matching(_SYMBOLS)):
                    return {symbol.name: bias + symbol.value for symbol in symbols}
    except ElfError as error:
        raise Unreadable(f"its {mapping.path} cannot be read: {error}") from None
    return {}


def _open_mapped(folder: str, mapping: tasks.Mapping) -> Elf | None:
    """Only root may follow map_files, which also leads to a file that an upgrade has replaced."""
    elf = open_elf(f"{folder}/map_files/{mapping.start:x}-{mapping.end:x}")
    return elf or open_elf(f"{folder}/root{mapping.path}")


class _Memory:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def __enter__(self) -> "_Memory":
        # A process whose first thread has ended shows its memory only through the others.
        running = [tid for tid in tasks.thread_ids(self._pid) if (state := tasks.state(tid)) and state.letter != "Z"]
        tid = self._pid if self._pid in running else min(running, default=self._pid)
        try:
            self._file = open(f"{tasks.folder(self._pid)}/task/{tid}/mem", "rb", buffering=0)
        except PermissionError:
            raise Unreadable("reading its memory takes root, or CAP_SYS_PTRACE") from None
        except OSError:
            raise _NotYet("it has ended") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def read(self, address: int, size: int) -> bytes:
        """What is not mapped reads as zeros."""
        try:
            return os.pread(self._file.fileno(), size, address).ljust(size, b"\0")
        except (OSError, OverflowError):
            return bytes(size)

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")


def _described(symbols: Symbols, memory: _Memory) -> Interpreter:
    addresses = symbols.addresses
    minor, version = 10, "3.10"
    if "Py_Version" in addresses:
        release, _, minor, major = memory.read(addresses["Py_Version"], 4)
        if not major:
            raise _NotYet("its interpreter has not started")
        is_released = release >> 4 >= _RELEASE_CANDIDATE
        version = f"{major}.{minor}" if is_released else f"{major}.{minor} as it was before its release"
        minor = minor if major == 3 and is_released else 0
    elif "Py_NewRef" not in addresses:
        minor, version = 0, "3.9 or older"
    is_free_threaded = "_Py_DecRefShared" in addresses
    layout = lib.pe_python_layout_of(minor, is_free_threaded)
    if not layout:
        raise Unreadable(f"it runs CPython {version}, and perfev reads the frames of 3.10 to 3.14")

    runtime = addresses["_PyRuntime"]
    offsets = [layout.runtime_interpreters, layout.interpreter_older, layout.interpreter_threads]
    if layout.are_offsets_told:
        if memory.read(runtime, len(_TOLD_OFFSETS_MARK)) != _TOLD_OFFSETS_MARK:
            raise _NotYet(_unknown_build(minor))
        offsets = [memory.number(runtime + offset) for offset in offsets]
    newest, older, threads = offsets
    return Interpreter(
        minor, is_free_threaded, symbols.path, addresses["PyCode_Type"], runtime + newest, older, threads
    )


def _unknown_build(minor: int) -> str:
    return f"its build of CPython 3.{minor} is not laid out as the usual ones are"


def _checked(interpreter: Interpreter, symbols: Symbols, memory: _Memory, tids: set[int]) -> Interpreter:
    """Code objects must have the known size, and the lists must lead to a thread of the process."""
    layout = interpreter.layout
    if not memory.number(interpreter.newest_interpreter):
        raise _NotYet("its interpreter has not started, or has ended")
    is_type = memory.number(interpreter.code_type + layout.object_type) == symbols.addresses["PyType_Type"]
    size = memory.number(interpreter.code_type + layout.type_size)
    if not is_type or size != layout.code_size:
        raise _NotYet(_unknown_build(interpreter.minor))

    threads = list(_thread_states(interpreter, memory))
    if threads:
        main = memory.number(threads[-1] + layout.thread_interpreter)
        interpreter = interpreter._replace(thread_list=main + interpreter.interpreter_threads)
    if layout.thread_id:
        if any(memory.number(thread + layout.thread_id, 4) in tids for thread in threads):
            return interpreter
    elif offset := _tid_in_handles([memory.number(thread + layout.thread_handle) for thread in threads], memory, tids):
        return interpreter._replace(handle_tid=offset)
    raise _NotYet(_unknown_build(interpreter.minor))


def _thread_states(interpreter: Interpreter, memory: _Memory) -> Iterator[int]:
    """Each must point back to the interpreter in whose list it is."""
    layout = interpreter.layout
    owner, older, thread = 0, memory.number(interpreter.newest_interpreter), 0
    for _ in range(_MAX_THREADS):
        if thread and memory.number(thread + layout.thread_interpreter) == owner:
            yield thread
            thread = memory.number(thread + layout.thread_older)
        elif older:
            owner, older = older, memory.number(older + interpreter.interpreter_older)
            thread = memory.number(owner + interpreter.interpreter_threads)
        else:
            return


def _tid_in_handles(handles: list[int], memory: _Memory, tids: set[int]) -> int:
    """Where the C library keeps a thread's id: the first place at which the most handles have different ones.

    In a container the only id may be 1, which is in other places too. So a tie goes to the place that glibc uses.
    """
    contents = [memoryview(memory.read(handle, _THREAD_HANDLE_SIZE)).cast("I") for handle in set(handles)]
    usual = _TID_IN_GLIBC_HANDLE.get(os.uname().machine, 0)
    offsets = [usual, *range(0, _THREAD_HANDLE_SIZE, 4)]
    found = {offset: len({numbers[offset // 4] for numbers in contents} & tids) for offset in offsets}
    best = max(found, key=found.__getitem__)
    return best if found[best] else 0


def _inner_tids(pid: int) -> set[int]:
    """The ids that the threads know themselves by, which differ in a pid namespace."""
    folder = tasks.folder(pid)
    tids = set()
    for tid in tasks.thread_ids(pid):
        ids = files.key_values(files.read_text(f"{folder}/task/{tid}/status")).get("NSpid", str(tid))
        tids.add(int(ids.split()[-1]))
    return tids
