"""The machines, and what each is there for."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import linux
from .imc import shim
from .simpmu import kernel as simpmu


@dataclass(frozen=True)
class Guest:
    name: str
    architecture: str  # as uname -m says it
    debian_architecture: str
    # The name of one of Debian's packages, or a function that builds an image; see linux.py.
    kernel: str | Callable[[], Path]
    triplet: str
    emulator: str
    machine: str
    console: str
    virtio_bus: str
    # The modules of tests/vm in which a skipped test is a failure.
    exists_for: tuple[str, ...]
    runs_ordinary_tests: bool = True
    leaves_out: tuple[str, ...] = ()
    kernel_arguments: str = ""
    accelerator: str = "tcg"
    # Further arguments of QEMU's, which name files that have to be made first.
    made_arguments: Callable[[], list[str]] = list
    # Takes the kernel's image and the name of a new folder, and makes the image that is started in its place.
    wrap_kernel: Callable[[Path, Path], Path] | None = None

    @property
    def compiler(self) -> str:
        return f"{self.triplet}-gcc"

    @property
    def host_needs(self) -> dict[str, str]:
        """The compiler, its C library and the tools that build a kernel, each with its Debian package."""
        needs = {} if isinstance(self.kernel, str) else linux.HOST_NEEDS
        if os.uname().machine == self.architecture:
            return needs | {self.compiler: "gcc", "/usr/include/stdio.h": "libc6-dev"}
        return needs | {
            self.compiler: f"gcc-{self.triplet.replace('_', '-')}",
            f"/usr/{self.triplet}/include/stdio.h": f"libc6-dev-{self.debian_architecture}-cross",
        }


def _simulated(name: str, cpu: str, modules: str, *, cpus: str = "2", kernel_arguments: str = "tsc=reliable") -> Guest:
    """An x86 guest with the PMU of simpmu/, which takes its model from the CPU's vendor and model number."""
    return Guest(
        name=name,
        architecture="x86_64",
        debian_architecture="amd64",
        kernel=simpmu.build,
        triplet="x86_64-linux-gnu",
        emulator="qemu-system-x86_64",
        machine=f"-cpu max,{cpu},stepping=7,-hypervisor,-la57 -smp {cpus}",
        console="ttyS0",
        virtio_bus="pci",
        exists_for=tuple(f"x86/test_{module}" for module in modules.split()),
        runs_ordinary_tests=False,
        # The tests run on one CPU at a time, and a thread for each would double the host's work.
        accelerator="tcg,thread=single",
        # Emulated interrupts are slow, so the kernel would lower the sampling rate.
        kernel_arguments=f"simpmu reboot=t sysctl.kernel.perf_cpu_time_max_percent=0 {kernel_arguments}",
    )


_SKYLAKE = "vendor=GenuineIntel,family=6,model=85"
_ICE_LAKE = "vendor=GenuineIntel,family=6,model=106"
_SAPPHIRE_RAPIDS = "vendor=GenuineIntel,family=6,model=143"
_ALDER_LAKE = "vendor=GenuineIntel,family=6,model=151"
_ZEN_4 = "vendor=AuthenticAMD,family=25,model=17"

# after_boot comes first, since it needs a kernel that has not opened a hardware event yet.
_INTEL = "after_boot counting regions sampling rdpmc large_pebs attribution memory branches"
_EVERYWHERE = ("test_probes", "test_paranoid", "test_registers")
# These are slow to emulate, and depend on neither byte order nor page size. The aarch64 guest runs them on its kernel.
_THE_SAME_EVERYWHERE = (
    "tests/kernel/test_diagnosis.py",
    "tests/live/test_lifetime.py",
    "tests/live/test_targets.py",
    "tests/records/test_memory.py",
)

# They start in this order, one for each CPU. The first takes the longest.
GUESTS = {
    guest.name: guest
    for guest in (
        Guest(
            name="s390x",
            architecture="s390x",
            debian_architecture="s390x",
            kernel="linux-image-s390x",
            triplet="s390x-linux-gnu",
            emulator="qemu-system-s390x",
            machine="-M s390-ccw-virtio -cpu max -smp 2",
            console="ttysclp0",
            virtio_bus="ccw",
            exists_for=("test_s390x", *_EVERYWHERE),
            leaves_out=_THE_SAME_EVERYWHERE,
        ),
        Guest(
            name="aarch64",
            architecture="aarch64",
            debian_architecture="arm64",
            kernel="linux-image-arm64",
            triplet="aarch64-linux-gnu",
            emulator="qemu-system-aarch64",
            # Instructions are counted only with -icount. The standard pointer authentication is slow to emulate.
            machine="-M virt -cpu max,pauth-impdef=on -smp 1 -icount shift=0",
            console="ttyAMA0",
            virtio_bus="pci",
            exists_for=(
                "test_aarch64",
                "test_aarch64_running",
                "test_aarch64_stacks",
                "test_aarch64_python",
                "test_user_reads",
                *_EVERYWHERE,
            ),
        ),
        Guest(
            name="ppc64le",
            architecture="ppc64le",
            debian_architecture="ppc64el",
            kernel="linux-image-powerpc64le",
            triplet="powerpc64le-linux-gnu",
            emulator="qemu-system-ppc64",
            machine="-M pseries,x-vof=on -cpu power10 -smp 1",
            console="hvc0",
            virtio_bus="pci",
            exists_for=("test_ppc64le", *_EVERYWHERE),
            leaves_out=_THE_SAME_EVERYWHERE,
        ),
        Guest(
            name="powernv",
            architecture="ppc64le",
            debian_architecture="ppc64el",
            kernel="linux-image-powerpc64le",
            triplet="powerpc64le-linux-gnu",
            emulator="qemu-system-ppc64",
            machine="-M powernv10 -smp 8,sockets=2,cores=2,threads=2",
            console="hvc0",
            virtio_bus="pci,bus=pcie.{number}",  # each bus has one slot
            exists_for=("test_imc",),
            runs_ordinary_tests=False,
            # With a thread for each, the CPUs race to boot, and Linux hangs if one of the second chip wins.
            accelerator="tcg,thread=single",
            # The tests start the other CPUs. A busy host would look like a lock-up.
            kernel_arguments="maxcpus=1 nowatchdog",
            wrap_kernel=shim.around,
        ),
        _simulated("skylake", _SKYLAKE, f"{_INTEL} energy", cpus="4,sockets=2"),
        _simulated("icelake", _ICE_LAKE, f"{_INTEL} topdown metrics branch_trace python_frames memory_objects"),
        _simulated("sapphire", _SAPPHIRE_RAPIDS, f"{_INTEL} topdown metrics read_by_perf"),
        _simulated("hybrid", _ALDER_LAKE, f"{_INTEL} topdown metrics hybrid vendor_names"),
        _simulated(
            "hybrid_one_cpu",
            _ALDER_LAKE,
            "after_boot counting sampling memory",
            kernel_arguments="tsc=reliable maxcpus=1",
        ),
        _simulated("unstable_tsc", _ICE_LAKE, "unstable_tsc", kernel_arguments="tsc=unstable"),
        _simulated("zen4", _ZEN_4, "counting regions sampling rdpmc ibs"),
    )
}
