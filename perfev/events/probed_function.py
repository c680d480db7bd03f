"""Which function a uprobe's name stands for, and which of its calls the probe would miss."""

import contextlib
import itertools
import re

from perfev._util.text import did_you_mean, encode
from perfev.binary.elf import Elf, ElfError, SectionType
from perfev.binary.files import open_elf
from perfev.binary.lookup import FunctionIndex, needed_libraries
from perfev.binary.symbols import Symbol, symbol_section
from perfev.errors import EventError, warn
from perfev.events import loader

# Comparing a misspelt name with every function of a huge library would take many seconds.
_MOST_NAMES_COMPARED = 20_000
_MOST_LIBRARIES = 200
_MOST_LISTED = 8
_IN_CONTAINER = re.compile(r"(/proc/\d+/root)(/.*)", re.DOTALL)


def find_function(elf: Elf, path: str, name: str) -> Symbol:
    """The one function with that name. It warns if calls by that name can also go elsewhere in the file."""
    inside = _IN_CONTAINER.fullmatch(path)
    index = FunctionIndex(elf, inside[2], inside[1]) if inside else FunctionIndex(elf, path)
    functions, copies = index.named(name), index.copies_of(name)
    if not (functions or copies):
        forms = index.mangled_forms(name)
        if len(forms) > 1:
            raise EventError(f"{path} has {len(forms)} functions named {name!r}; give one of {_listed(forms)}")
        if not forms:
            raise EventError(f"{path} has no function {name!r}.{_hint(index, elf, name)}")
        functions, copies = index.named(forms[0]), index.copies_of(forms[0])
    if not functions:
        raise EventError(
            f"{path} has no function {name!r} itself, but only what the compiler made of it: "
            f"{_listed([copy.name for copy in copies])}. Probe by such a name; its arguments may differ"
        )

    # Where a function has several versions, programs are linked against the one that is not hidden.
    current = [symbol for symbol in functions if not symbol.is_hidden] or functions
    chosen = [symbol for symbol in current if symbol.is_exported] or current
    if len(chosen) > 1:
        places = _listed([_description(symbol, elf) for symbol in chosen])
        raise EventError(f"{path} has {len(chosen)} functions named {name!r}; give the file offset of one: {places}")
    function = chosen[0]
    if others := [symbol for symbol in functions + copies if symbol.value != function.value]:
        warn(
            f"the probe on {name!r} misses the calls that go to its other versions or copies in {path}: "
            f"{_listed([_description(symbol, elf) for symbol in others])}. Probe those too, by name or offset"
        )
    return function


def _description(symbol: Symbol, elf: Elf) -> str:
    name = f"{symbol.name}@{symbol.version}" if symbol.version else symbol.name
    offset = elf.code_offset(symbol.value)
    return name if offset is None else f"{name} at {offset:#x}"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def _hint(index: FunctionIndex, elf: Elf, name: str) -> str:
    if library := _library_that_has(name, elf):
        return f" It is in {library}, which that file needs; probe it there."
    if index.exported and index.exported.imports(encode(name)):
        return " It only calls a function of that name; probe the library that has it."
    names = (known for known in index.names() if len(known) <= 2 * len(name) + 2)
    if hint := did_you_mean(name, itertools.islice(names, _MOST_NAMES_COMPARED)):
        return hint
    for path, reason in index.rejected_debug_files.items():
        return f" There is {path}, but {reason}."
    if not index.full_tables:
        return " It is stripped; install its debug file, or a file offset would do."
    return ""


def _library_that_has(name: str, elf: Elf) -> str | None:
    """Go through the libraries that a file needs, and those that they need, in the dynamic loader's order."""
    waiting = needed_libraries(elf)
    for needed in itertools.islice(waiting, _MOST_LIBRARIES):
        with contextlib.suppress(EventError, ElfError):
            if library := open_elf(loader.find_binary(needed)):
                with library:
                    exported = symbol_section(library, SectionType.DYNSYM)
                    if exported and exported.named(encode(name)):
                        return needed
                    waiting += [each for each in needed_libraries(library) if each not in waiting]
    return None
