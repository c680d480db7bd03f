"""Building the shim that stands between the firmware and Debian's kernel."""

from pathlib import Path

from ..tools import require, run

_HERE = Path(__file__).parent
_COMPILER = [
    *("powerpc64le-linux-gnu-gcc", "-O1", "-Wall", "-Wextra", "-Werror"),
    # Linux saves no floating-point or vector register when it calls the firmware.
    *("-mbig-endian", "-mabi=elfv2", "-msoft-float", "-mno-altivec", "-mno-vsx"),
    *("-ffreestanding", "-fno-pie", "-static", "-nostdlib", "-Wl,--build-id=none"),
]


def around(kernel: Path, folder: Path) -> Path:
    """An image that the firmware starts like a kernel, and that holds the real one."""
    require({"dtc": "device-tree-compiler"})
    folder.mkdir()
    (folder / "vmlinux").symlink_to(kernel)
    run("dtc", "--quiet", "--out", folder / "catalog.dtb", _HERE / "catalog.dts")
    sources = _HERE / "entry.S", *sorted(_HERE.glob("*.c"))
    run(*_COMPILER, "-T", _HERE / "shim.ld", *sources, "-o", "image", cwd=folder)
    return folder / "image"
