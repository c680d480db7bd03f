"""The CFFI API-mode build of perfev._native._ffi."""

import re
import sysconfig
from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).parent / "_native"
# The headers that Python sees. Apart from preprocessor lines they hold only what cdef() can parse.
API_HEADERS = [
    "system.h",
    "ring.h",
    "counters.h",
    "python_layout.h",
    "python_frames.h",
    "python_bpf.h",
    "drain.h",
    "places.h",
    "decode.h",
    "order.h",
    "distinct.h",
    "codes.h",
    "scan.h",
    "row.h",
    "spe.h",
    "unwind.h",
    "python_standby.h",
    "wall.h",
    "live_unwind.h",
]

# A free-threaded Python has no stable ABI, so it gets an extension of its own.
IS_ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")
MACROS = [("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")]
if IS_ABI3:
    MACROS.append(("Py_LIMITED_API", "0x030A0000"))


def _in_project(pattern: str) -> list[str]:
    return sorted(f"perfev/_native/{path.name}" for path in NATIVE.glob(pattern))


builder = FFI()
for header in API_HEADERS:
    builder.cdef(re.sub(r"(?m)^#.*$", "", (NATIVE / header).read_text()))
builder.set_source(
    "perfev._native._ffi",
    "".join(f'#include "{header}"\n' for header in API_HEADERS),
    sources=_in_project("*.c"),
    depends=_in_project("*.h"),
    include_dirs=["perfev/_native"],
    define_macros=MACROS,
    # No -fno-plt: on POWER, GNU ld 2.40 then links thread-local variables so that reading one crashes.
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-Wall", "-Wextra", "-pthread"],
    extra_link_args=["-pthread"],
    py_limited_api=IS_ABI3,
)
