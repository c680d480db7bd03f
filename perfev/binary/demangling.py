"""C++ and Rust names as people write them, without parameters, as perf shows them."""

import ctypes
import functools
import re
from collections.abc import Callable

from perfev.errors import warn

_RUST = re.compile(r"_R|_ZN.*17h[0-9a-f]{16}E")
_QUALIFIERS = re.compile(r"( const| volatile| &&?)+$")
_LONGEST_FOR_GNU = 1024  # libstdc++ refuses longer names, to protect its stack


def demangle(name: str) -> str:
    """The readable form of a symbol's name. A name that is not mangled comes back as it is."""
    if not (name.startswith(("_Z", "_R")) and name.isascii()):
        return name
    # A suffix such as "@plt" or "@@GLIBCXX_3.4" is not part of the mangled name.
    mangled, separator, suffix = name.partition("@")
    readable = None
    if not _RUST.match(mangled):
        readable = _cpp_name(mangled.encode())
    if readable is None:
        readable = _general_demangler()(mangled)
    return readable + separator + suffix


def _cpp_name(mangled: bytes) -> str | None:
    """Demangle with the C++ run-time library, which spells names as perf and gdb do.

    It has no switch to leave out parameters and return types. But those are mangled last, so the name alone is the
    shortest start of the mangled text that is valid by itself.
    """
    gnu_demangle = _gnu_demangler()
    if gnu_demangle is None:
        return None
    is_nested = mangled.startswith(b"_ZN")
    for end in range(3, min(len(mangled), _LONGEST_FOR_GNU) + 1):
        if mangled[end : end + 1] in (b"I", b"B"):
            continue  # template arguments or an ABI tag follow, and they belong to the name
        if is_nested and mangled[end - 1 : end] != b"E":
            continue  # a name with a scope always ends in E
        if name := gnu_demangle(mangled[:end]):
            return _QUALIFIERS.sub("", name)
    return None


@functools.cache
def _gnu_demangler() -> Callable[[bytes], str | None] | None:
    """``__cxa_demangle``, or None on a machine without libstdc++."""
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    function = library["__cxa_demangle"]
    free = ctypes.CDLL(None)["free"]
    function.restype = ctypes.c_void_p

    def call(mangled: bytes) -> str | None:
        if not (address := function(mangled, None, None, None)):
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        free(ctypes.c_void_p(address))
        return text

    return call


@functools.cache
def _general_demangler() -> Callable[[str], str]:
    """For Rust, and for C++ names that libstdc++ refuses. The package has wheels for x86-64 and arm64 only."""
    try:
        import multi_demangle
    except ImportError:
        warn("Rust and some C++ names stay mangled without multi-demangle: pip install multi-demangle")
        return str
    options = multi_demangle.DemangleOptions.name_only()
    return lambda mangled: str(multi_demangle.demangle_symbol(mangled, options))
