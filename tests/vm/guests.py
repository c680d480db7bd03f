"""The machines, and what each is there for."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Guest:
    name: str  # as uname -m says it
    debian_architecture: str
    kernel_package: str
    triplet: str
    emulator: str
    machine: str
    console: str
    virtio_bus: str
    # The modules of tests/vm in which a skipped test is a failure.
    exists_for: tuple[str, ...]

    @property
    def compiler(self) -> str:
        return f"{self.triplet}-gcc"

    @property
    def host_needs(self) -> dict[str, str]:
        """The cross compiler and its C library, each with its Debian package."""
        if os.uname().machine == self.name:
            return {self.compiler: "gcc", "/usr/include/stdio.h": "libc6-dev"}
        return {
            self.compiler: f"gcc-{self.triplet}",
            f"/usr/{self.triplet}/include/stdio.h": f"libc6-dev-{self.debian_architecture}-cross",
        }


_EVERYWHERE = ("test_probes", "test_paranoid", "test_registers")

# They start in this order, one for each CPU. The first takes about as long as the other two together.
GUESTS = {
    guest.name: guest
    for guest in (
        Guest(
            name="s390x",
            debian_architecture="s390x",
            kernel_package="linux-image-s390x",
            triplet="s390x-linux-gnu",
            emulator="qemu-system-s390x",
            machine="-M s390-ccw-virtio -cpu max -smp 2",
            console="ttysclp0",
            virtio_bus="ccw",
            exists_for=("test_s390x", *_EVERYWHERE),
        ),
        Guest(
            name="aarch64",
            debian_architecture="arm64",
            kernel_package="linux-image-arm64",
            triplet="aarch64-linux-gnu",
            emulator="qemu-system-aarch64",
            # Instructions are counted only with -icount. The standard pointer authentication is slow to emulate.
            machine="-M virt -cpu max,pauth-impdef=on -smp 1 -icount shift=0",
            console="ttyAMA0",
            virtio_bus="pci",
            exists_for=("test_aarch64", "test_user_reads", *_EVERYWHERE),
        ),
        Guest(
            name="ppc64le",
            debian_architecture="ppc64el",
            kernel_package="linux-image-powerpc64le",
            triplet="powerpc64le-linux-gnu",
            emulator="qemu-system-ppc64",
            machine="-M pseries,x-vof=on -cpu power10 -smp 1",
            console="hvc0",
            virtio_bus="pci",
            exists_for=("test_ppc64le", *_EVERYWHERE),
        ),
    )
}
