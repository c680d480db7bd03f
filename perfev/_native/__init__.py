"""The C extension. Its headers describe each function."""

from typing import Any

from perfev._native._ffi import ffi, lib

__all__ = ["TYPES", "ffi", "lib"]

# CFFI cannot declare Python types, so row.c puts its own in here.
TYPES: dict[str, Any] = {}
if lib.pe_export_types(ffi.cast("void *", id(TYPES))):
    raise ImportError("perfev's C extension could not create its types")
