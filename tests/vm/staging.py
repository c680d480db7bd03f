"""A copy of the working tree, built for a guest."""

import shutil
import sys
import threading
from pathlib import Path

from . import images
from .guests import Guest
from .tools import run

CHECKOUT = Path(__file__).parents[2]
WORKLOAD = "workload.so"
CALLERS_BUILDS = {
    "plain": ["-fomit-frame-pointer"],
    "signed": ["-fno-omit-frame-pointer", "-mbranch-protection=pac-ret"],
    "static": ["-fomit-frame-pointer", "-mbranch-protection=pac-ret+leaf+b-key", "-static"],
}

_FOLDERS = "perfev", "tests", "examples"
_SHARED = "code", "layout", "stack"  # what the agent has in common with the extension
# Prints the compiler's arguments as the real build has them.
_EMIT_EXTENSION = """
import runpy, sys
builder = runpy.run_path("perfev/_build.py")["builder"]
builder.emit_c_code("_ffi.c")
options = builder._assigned_source[3]
print(
    "_ffi.c", *options["sources"], *options["extra_compile_args"], *options["extra_link_args"],
    *(f"-I{folder}" for folder in options["include_dirs"]),
    *(f"-D{name}={value}" for name, value in options["define_macros"]),
)
"""


class Copies:
    """One copy for each architecture, made in ``scratch`` when the first of its guests asks for it."""

    def __init__(self, scratch: Path, modules: dict[Guest, list[str]]) -> None:
        self.modules = modules
        self._scratch = scratch
        self._locks = {guest.architecture: threading.Lock() for guest in modules}
        self._finished: set[str] = set()

    def for_guest(self, guest: Guest) -> Path:
        architecture = guest.architecture
        copy = self._scratch / f"checkout-{architecture}"
        with self._locks[architecture]:
            if architecture not in self._finished:
                alike = [other for other in self.modules if other.architecture == architecture]
                modules = {module for other in alike for module in self.modules[other]}
                shutil.rmtree(copy, ignore_errors=True)
                _stage(guest, images.root(guest), copy, sorted(modules))
                self._finished.add(architecture)
        return copy


def _stage(guest: Guest, root: Path, copy: Path, modules: list[str]) -> None:
    """Fill ``copy``, which the guest with that ``root`` will see as /checkout, to run those test modules."""
    for name in _FOLDERS:
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.so", ".*"))
    shutil.copy(CHECKOUT / "pyproject.toml", copy)

    compiler = [guest.compiler, "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    # The root's headers come last: only Python's own configuration is wanted from them.
    python_headers = [f"-I{root}/usr/include/{images.GUEST_PYTHON}", "-idirafter", f"{root}/usr/include"]
    extension = run(sys.executable, "-c", _EMIT_EXTENSION, cwd=copy).decode().splitlines()[-1].split()
    run(*compiler, *python_headers, *extension, "-o", "perfev/_native/_ffi.abi3.so", cwd=copy)
    if guest.architecture in ("x86_64", "aarch64"):
        sources = [*copy.glob("perfev/_native/agent/*.c"), *(f"perfev/_native/python_{name}.c" for name in _SHARED)]
        flags = "-O2", "-D_GNU_SOURCE", "-pthread", "-fvisibility=hidden", "-Wl,-z,now"
        run(*compiler, *flags, *sources, "-o", "perfev/_native/_agent.abi3.so", cwd=copy)
    run(*compiler, "-O1", "-pthread", "-Wl,-z,now", "tests/support/workload.c", "-o", WORKLOAD, cwd=copy)
    if guest.architecture == "x86_64":
        run(*compiler, "tests/vm/simpmu/program.S", "-o", "tests/vm/simpmu/libprogram.so", cwd=copy)
    else:
        run(*compiler, "-O1", "tests/vm/marks.c", "-o", "tests/vm/libmarks.so", cwd=copy)
    if guest.architecture == "aarch64":
        for name, flags in CALLERS_BUILDS.items():
            source = "tests/analysis/programs/callers.c"
            run(guest.compiler, "-O2", "-pthread", *flags, source, "-o", f"tests/vm/callers-{name}", cwd=copy)

    run(
        *images.python(),
        "-m",
        "compileall",
        "-q",
        "-s",
        copy,
        "-p",
        "/checkout",
        copy / "perfev",
        copy / "tests/support",
        copy / "tests/vm",
    )
    rewritten = [*modules, *(path.relative_to(copy) for path in copy.glob("tests/**/conftest.py"))]
    run(*images.python(), "-B", "tests/vm/precompile.py", root / "usr/lib/python3/dist-packages", *rewritten, cwd=copy)
    run("chmod", "-R", "a+rX", copy)  # some tests drop their privileges
