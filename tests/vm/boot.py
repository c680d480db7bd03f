"""Running one command in a guest."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import images
from .guests import Guest
from .tools import run

HOST_NEEDS = {"cpio": "cpio"}
# With programs always at the same addresses, QEMU translates their code only once.
_FASTER = "norandmaps nokaslr mitigations=off init_on_alloc=0 apparmor=0"


def boot(guest: Guest, checkout: Path, results: Path, command: Sequence[str], seconds: float) -> bool:
    """Whether the guest ended in time. It leaves console.log in ``results``, and pytest.log and status if it can."""
    (results / "job.sh").write_text(f"cd /checkout && exec {shlex.join(command)}\n")
    root, (kernel, modules) = images.root(guest), images.kernel(guest)
    if guest.wrap_kernel:
        kernel = guest.wrap_kernel(kernel, checkout.parent / f"kernel-{guest.name}")
    arguments = [
        *images.emulator(guest),
        *f"-accel {guest.accelerator} {guest.machine} -m 2G -no-reboot".split(),
        *guest.made_arguments(),
        *("-nic", "none", "-monitor", "none", "-vga", "none", "-display", "none", "-serial", "stdio"),
        *("-kernel", str(kernel), "-initrd", str(_initramfs(root, modules, checkout.parent / guest.name))),
        *("-append", f"console={guest.console} quiet oops=panic panic=-1 {_FASTER} {guest.kernel_arguments}"),
        *_shared(guest, 0, "root", root, writable=False),
        *_shared(guest, 1, "checkout", checkout, writable=False),
        *_shared(guest, 2, "results", results, writable=True),
    ]
    with open(results / "console.log", "wb") as console:
        try:
            subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=console, stderr=console, timeout=seconds)
        except subprocess.TimeoutExpired:
            return False
    return True


def _shared(guest: Guest, number: int, tag: str, folder: Path, *, writable: bool) -> list[str]:
    path = str(folder).replace(",", ",,")
    return [
        "-fsdev",
        f"local,id={tag},path={path},security_model=none,multidevs=remap,readonly={'off' if writable else 'on'}",
        "-device",
        f"virtio-9p-{guest.virtio_bus.format(number=number)},fsdev={tag},mount_tag={tag}",
    ]


def _initramfs(root: Path, modules: list[Path], scratch: Path) -> Path:
    content, archive = scratch / "initramfs", scratch / "initramfs.cpio"
    (content / "modules").mkdir(parents=True)
    for module in modules:
        shutil.copy(module, content / "modules")
    (content / "bin").mkdir()
    shutil.copy(root / "usr/bin/busybox", content / "bin")
    shutil.copy(Path(__file__).with_name("init.sh"), content / "init")
    (content / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(content)) for path in sorted(content.rglob("*")))
    archive.write_bytes(run("cpio", "--create", "--format=newc", "--quiet", cwd=content, stdin=names.encode()))
    return archive
