"""The recipes of what is cached: each guest's root and kernel, and the programs that the host runs."""

import lzma
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from . import cache, debian
from .guests import Guest
from .tools import run

_GUEST_SUITE = "bookworm"
GUEST_PYTHON = "python3.11"
# QEMU samples and records branches on POWER only from version 10.
_EMULATOR_SUITE = "trixie"
_EMULATOR_PACKAGES = ["qemu-system-arm", "qemu-system-ppc", "qemu-system-s390x", "qemu-system-x86"]
_GUEST_PACKAGES = [
    "busybox-static",
    "coreutils",
    "dash",
    "libpfm4",
    "libpython3-dev",
    "linux-perf",
    "python3",
    "python3-cffi-backend",
    "python3-numpy",
    "python3-pytest",
    "python3-pytest-timeout",
    "python3-typing-extensions",
]
_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    return cache.cached(name, [Path(file).read_bytes() for file in (__file__, debian.__file__)], make)


def _for_the_host(name: str, suite: str, packages: list[str]) -> Path:
    architecture = debian.host_architecture()

    def make(folder: Path) -> None:
        with debian.Archive(suite, architecture, folder / "apt") as archive:
            archive.unpack(packages, folder / "root")

    return cache.cached(name, [suite, packages, architecture], make) / "root"


def emulator(guest: Guest) -> list[str]:
    """The arguments that run QEMU."""
    root = _for_the_host("emulators", _EMULATOR_SUITE, _EMULATOR_PACKAGES)
    own_modules = f"QEMU_MODULE_DIR={next(root.glob('usr/lib/*/qemu'))}"
    firmware = ["-L", str(root / "usr/share/qemu"), "-L", str(root / "usr/share/seabios")]
    return ["env", own_modules, *debian.command_in(root, guest.emulator), *firmware]


def python() -> list[str]:
    """The arguments that run the guests' version of Python on the host, which compiles their bytecode far faster."""
    root = _for_the_host("host-python", _GUEST_SUITE, [GUEST_PYTHON])
    return ["env", "-i", f"PYTHONHOME={root}/usr", *debian.command_in(root, GUEST_PYTHON), "-s"]


def root(guest: Guest) -> Path:
    """The root file system, which all guests of one architecture share."""

    def make(folder: Path) -> None:
        with debian.Archive(_GUEST_SUITE, guest.debian_architecture, folder / "apt") as archive:
            archive.unpack(_GUEST_PACKAGES, folder / "root")
        _configure(folder / "root")

    return _cached(f"system-{guest.debian_architecture}", make) / "root"


def kernel(guest: Guest) -> tuple[Path, list[Path]]:
    """The kernel's image, and the modules that it needs to reach the root."""
    metapackage = guest.kernel
    if not isinstance(metapackage, str):
        return metapackage(), []

    def make(folder: Path) -> None:
        package = folder / "package"
        with debian.Archive(_GUEST_SUITE, guest.debian_architecture, folder / "apt") as archive:
            archive.unpack_kernel(metapackage, package)
        next(package.glob("boot/vmlinu[xz]-*")).rename(folder / "kernel")
        (folder / "modules").mkdir()
        for module in _MODULES:
            _copy_module(module, package, folder / "modules")
        shutil.rmtree(package)

    folder = _cached(f"package-{metapackage}", make)
    return folder / "kernel", sorted((folder / "modules").iterdir())


def _copy_module(name: str, package: Path, modules: Path) -> None:
    source = next(package.glob(f"usr/lib/modules/**/{re.sub('[-_]', '[-_]', name)}.ko*"), None)
    if source is None or any(modules.glob(f"*-{name}.ko")):  # built in, or copied already
        return
    content = lzma.decompress(source.read_bytes()) if source.suffix == ".xz" else source.read_bytes()
    for needed in re.findall(rb"\0depends=([\w,-]+)\0", content):
        for other in needed.decode().split(","):
            _copy_module(other, package, modules)
    (modules / f"{len(list(modules.iterdir())):02}-{name}.ko").write_bytes(content)


def _configure(root: Path) -> None:
    """What installing the packages would have done, and the mount points."""
    for name in "proc", "sys", "dev", "tmp", "run", "checkout", "results":
        (root / name).mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n")
    for library in [*root.glob("usr/lib/*/blas/*.so.3"), *root.glob("usr/lib/*/lapack/*.so.3")]:
        (library.parents[1] / library.name).symlink_to(library.relative_to(library.parents[1]))
    libraries = root / "usr/lib" / GUEST_PYTHON, root / "usr/lib/python3"
    run(*python(), "-m", "compileall", "-q", "-x", "/(tests?|lib2to3)/", "-s", root, "-p", "/", *libraries)
