"""C++ and Rust names as people write them, without parameters, as perf shows them."""

import ctypes
import functools
import re
from collections.abc import Callable

from perfev.errors import warn

_RUST = re.compile(r"_R|_ZN.*17h[0-9a-f]{16}E")
_QUALIFIERS = re.compile(r"( const| volatile| &&?)+$")
_LONGEST_FOR_GNU = 1024  # it refuses more, to protect its stack


def demangle(name: str) -> str:
    if not (name.startswith(("_Z", "_R")) and name.isascii()):
        return name
    mangled, at, version = name.partition("@")
    readable = None if _RUST.match(mangled) else _cpp_name(mangled.encode())
    return (readable or _any_language()(mangled)) + at + version


def _cpp_name(mangled: bytes) -> str | None:
    """By the C++ run-time library's demangler, which spells names as perf and gdb do.

    It has no switch to leave out parameters and return types. But they are mangled last, so the name alone is the
    shortest start that is valid, and that no template arguments (I) or ABI tag (B) continue.
    """
    if (gnu := _gnu_demangler()) is None:
        return None
    is_nested = mangled.startswith(b"_ZN")
    for end in range(3, min(len(mangled), _LONGEST_FOR_GNU) + 1):
        could_end = mangled[end : end + 1] not in (b"I", b"B") and (not is_nested or mangled[end - 1 : end] == b"E")
        if could_end and (name := gnu(mangled[:end])):
            return _QUALIFIERS.sub("", name)
    return None


@functools.cache
def _gnu_demangler() -> Callable[[bytes], str | None] | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    function, free = library["__cxa_demangle"], ctypes.CDLL(None)["free"]
    function.restype = ctypes.c_void_p

    def call(mangled: bytes) -> str | None:
        if not (address := function(mangled, None, None, None)):
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        free(ctypes.c_void_p(address))
        return text

    return call


@functools.cache
def _any_language() -> Callable[[str], str]:
    try:
        import multi_demangle
    except ImportError:
        warn("Rust and some C++ names stay mangled without multi-demangle: pip install multi-demangle")
        return str
    options = multi_demangle.DemangleOptions.name_only()
    return lambda mangled: str(multi_demangle.demangle_symbol(mangled, options))
