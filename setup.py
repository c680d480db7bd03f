"""The part of the build that pyproject.toml cannot express: the CFFI extension, its abi3 tag, and the agent."""

import sysconfig
from glob import glob

from setuptools import Extension, setup

# A free-threaded Python has no stable ABI, so its wheel is for that version alone.
wheel_options = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp310"}

# It is a plain library that uses nothing of Python's, so that any interpreter can load it.
agent = Extension(
    "perfev._native._agent",
    sources=[
        *sorted(glob("perfev/_native/agent/*.c")),
        *(f"perfev/_native/python_{name}.c" for name in ("code", "layout", "stack")),
    ],
    depends=sorted(glob("perfev/_native/**/*.h", recursive=True)),
    define_macros=[("_GNU_SOURCE", "1")],
    extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-pthread", "-fvisibility=hidden"],
    # A signal handler must not wait for the dynamic linker, nor be unloaded.
    extra_link_args=["-pthread", "-ldl", "-Wl,-z,now", "-Wl,-z,nodelete"],
    py_limited_api=bool(wheel_options),
)
setup(ext_modules=[agent], cffi_modules=["perfev/_build.py:builder"], options={"bdist_wheel": wheel_options})
