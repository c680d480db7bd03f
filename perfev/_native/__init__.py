"""The C extension. Its headers describe each function."""

from typing import Any

from perfev._native._ffi import ffi, lib

__all__ = ["OBJECTS", "address_of", "ffi", "lib"]

# CFFI cannot declare Python types, so the C puts them in here.
OBJECTS: dict[str, Any] = {}
if lib.pe_export(ffi.cast("void *", id(OBJECTS))):
    raise ImportError("perfev's C extension could not create its types")


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))
