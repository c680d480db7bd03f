"""uprobes and kprobes. They are made through their PMUs, so that nothing outlives the descriptor."""

import ctypes
import errno
import os
import re

from perfev.abi.attr import Attr
from perfev.abi.event import Encoding, Event
from perfev.binary.elf import Elf, ElfError, Machine
from perfev.binary.go import is_go
from perfev.binary.symbols import Symbol, SymbolType
from perfev.errors import EventError, UnsupportedError, warn
from perfev.events import loader, terms
from perfev.events.probed_function import find_function
from perfev.host import Host, tasks
from perfev.targets import Path


def uprobe(
    library: Path, symbol: str | int, retprobe: bool = False, *, name: str | None = None, host: Host | None = None
) -> Event:
    """An event that fires when a function of a library or a program is entered.

    :param library: a path, or a bare name such as "libc.so.6". A file in a container is ``/proc/PID/root/PATH``.
    :param symbol: a name as it is in the symbol table or as :func:`symbolize` shows it, "name@VERSION", or an offset
        in the file. An IFUNC such as ``strlen`` is probed at the implementation that this process got for it.
    :param retprobe: fire when the function returns instead.
    :param name: the event's name; by default "library:symbol".
    :param host: the machine whose uprobe PMU to use; by default this one.

    >>> with perfev.Counters(perfev.uprobe("libc.so.6", "malloc", name="mallocs")) as counters:
    ...     work()
    >>> counters.read()["mallocs"].value
    """
    attr = _probe_attr("uprobe", retprobe, host)
    path = loader.find_binary(os.fsdecode(library).strip())
    try:
        with open(path, "rb") as file:
            elf = Elf(file)
            offset = _file_offset(elf, path, symbol)
            if retprobe:
                _check_return_probe(elf, path, symbol)
    except (ElfError, OSError) as error:
        raise EventError(f"cannot probe {path}, which cannot be read as an ELF file: {error}") from None
    name = name or f"{os.path.basename(library)}:{_place_text(symbol, retprobe)}"
    return Event(name, (Encoding(attr.replace(probe_offset=offset), "uprobe"),), probe=path)


def kprobe(
    function: str | int, retprobe: bool = False, *, offset: int = 0, name: str | None = None, host: Host | None = None
) -> Event:
    """An event that fires when a kernel function is entered.

    :param function: its name, or an address.
    :param retprobe: fire when the function returns instead.
    :param offset: how many bytes into the function to put the probe.
    :param name: the event's name; by default "kprobe:function".
    :param host: the machine whose kprobe PMU to use; by default this one.

    >>> with perfev.Counters(perfev.kprobe("vfs_read", name="reads")) as counters:
    ...     work()
    >>> counters.read()["reads"].value
    """
    attr = _probe_attr("kprobe", retprobe, host)
    name = name or f"kprobe:{_place_text(function, retprobe)}"
    if isinstance(function, str):
        return Event(name, (Encoding(attr.replace(probe_offset=offset), "kprobe"),), probe=function.strip())
    return Event(name, (Encoding(attr.replace(kprobe_addr=function + offset), "kprobe"),))


def _place_text(place: str | int, retprobe: bool) -> str:
    text = place.strip() if isinstance(place, str) else hex(place)
    return f"{text}%return" if retprobe else text


def _probe_attr(kind: str, retprobe: bool, host: Host | None) -> Attr:
    host = host or Host()
    if kind not in host.pmus:
        raise UnsupportedError(
            errno.ENOENT, f"this kernel has no {kind} PMU: it was built without CONFIG_{kind.upper()}_EVENTS"
        )
    return terms.encode_terms(host.pmus[kind], [("retprobe", "1")] if retprobe else [], host).encoding.attr


def _file_offset(elf: Elf, path: str, symbol: str | int) -> int:
    """The kernel places a uprobe by its offset in the file, and does not check that there is code at it."""
    if not isinstance(symbol, str):
        if not any(segment.offset <= symbol < segment.offset + segment.size for segment in elf.code_segments):
            raise EventError(f"the offset {symbol:#x} is not in the code of {path}")
        return symbol

    name = symbol.strip()
    function = find_function(elf, path, name)
    if function.type == SymbolType.GNU_IFUNC:
        return _ifunc_offset(elf, path, function)
    address = function.value
    if elf.machine == Machine.PPC64:
        address += _local_entry_distance(function)
    offset = elf.code_offset(address)
    if offset is None:
        raise EventError(f"{name!r} is not in the code of {path}")
    return offset


def _local_entry_distance(function: Symbol) -> int:
    """On POWER, calls from within a file skip a function's first instructions, so the probe must go after them.

    The top three bits of ``st_other`` hold the distance as a power of two. The values 0 and 1 mean no distance.
    """
    exponent = function.other >> 5
    return 1 << exponent if exponent > 1 else 0


def _check_return_probe(elf: Elf, path: str, symbol: str | int) -> None:
    """The kernel catches a return by replacing the word on top of the stack, which it takes for a return address."""
    if isinstance(symbol, str) and re.search(r"\.cold[.\d]*$", symbol.strip()):
        raise EventError(f"{symbol!r} is jumped to and not called, so a return probe would corrupt its stack")
    if is_go(elf):
        warn(f"{path} is a Go program, which can crash when it moves a stack that has a return probe on it")


def _ifunc_offset(elf: Elf, path: str, function: Symbol) -> int:
    """An IFUNC's symbol is a resolver that picks an implementation. The dynamic loader knows which it picked."""
    name = function.name
    library = loader.if_loaded(path)
    if elf.machine == Machine.PPC64:
        reason = "on POWER the entry that all calls to its implementation pass cannot be found from it"
    elif library is None:
        reason = "this process has not loaded that file"
    elif function.is_hidden or not function.is_exported:
        reason = "the dynamic loader does not give it by that name"
    else:
        address = ctypes.cast(library[name], ctypes.c_void_p).value or 0
        for mapping in tasks.mappings(os.getpid()):
            if mapping.start <= address < mapping.end and mapping.path == path:
                return address - mapping.start + mapping.offset
        reason = "its implementation is outside that file"
    raise EventError(
        f"{name!r} in {path} is an IFUNC: the symbol is only a resolver, which runs once, and {reason}. "
        "Probe an implementation by its own name or offset"
    )
