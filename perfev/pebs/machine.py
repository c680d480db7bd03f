"""What a host's CPU and kernel allow. Each answer is True, False, or None where the host does not reveal it."""

import enum
import re
from typing import NamedTuple

from perfev.abi.enums import SampleType
from perfev.host import Host, Pmu, files
from perfev.kernel.features import max_precise

_S = SampleType
_INTEL_PMUS = ("cpu", "cpu_core", "cpu_atom", "cpu_lowpower")


class Answer(NamedTuple):
    value: bool | None
    reason: str = ""


YES = Answer(True)


class _Record(enum.Enum):
    """The layouts of a PEBS record that differ in what the kernel lets them buffer."""

    UNTIMED = "formats 0 to 2"
    TIMED = "format 3"
    ADAPTIVE = "formats 4 and 5"
    ADAPTIVE_WITH_COUNTERS = "format 5 or 6"
    ARCHITECTURAL = "each part has a CPUID bit"


_GENERATIONS = {
    _Record.UNTIMED: (
        "core2 bonnell nehalem westmere sandybridge ivybridge silvermont haswell broadwell knights-landing"
    ),
    _Record.TIMED: "skylake goldmont goldmont_plus",
    _Record.ADAPTIVE: (
        "icelake tremont sapphire_rapids granite_rapids gracemont crestmont alderlake_hybrid meteorlake_hybrid"
    ),
    _Record.ADAPTIVE_WITH_COUNTERS: "lunarlake_hybrid arrowlake_hybrid arrowlake_h_hybrid",
    _Record.ARCHITECTURAL: "pantherlake_hybrid darkmont panthercove novalake_hybrid",
}
_RECORD_OF = {name: record for record, names in _GENERATIONS.items() for name in names.split()}
# What an adaptive record loses without the "baseline" capability, which a hypervisor can hide.
_NEEDS_BASELINE = _S.TIME | _S.BRANCH_STACK | _S.ADDR | _S.DATA_SRC | _S.TRANSACTION | _S.REGS_USER | _S.REGS_INTR
_NEEDS_A_CPUID_BIT = _S.BRANCH_STACK | _S.DATA_SRC | _S.REGS_USER | _S.REGS_INTR
_SINCE_6_1 = _S.WEIGHT | _S.WEIGHT_STRUCT | _S.CODE_PAGE_SIZE
_ALWAYS = _S.IP | _S.TID | _S.ID | _S.CPU | _S.STREAM_ID | _S.IDENTIFIER | _S.PERIOD | _S.PHYS_ADDR
_NEVER = {
    _S.DATA_PAGE_SIZE: "the page may change before the buffer is drained; perfev.pages() looks sizes up afterwards",
    _S.CALLCHAIN: "the stack is gone by the time the buffer is drained",
    _S.STACK_USER: "the stack is gone by the time the buffer is drained",
}


class Machine:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._cpu = files.key_values((host.read("proc/cpuinfo") or "").partition("\n\n")[0])
        self._series, self._patch = _kernel_version(host)
        self._linux = f"Linux {host.kernel_release}" if self._series else "a kernel of unknown version"

    def has_pebs(self) -> Answer:
        pmus = self.host.core_pmus
        if not self.host.pmus:
            return Answer(None, "this host's PMUs cannot be read")
        if not pmus:
            return Answer(False, "this machine has no hardware PMU, as is usual in a virtual machine")
        is_other_vendor = (
            self._cpu.get("vendor_id", "GenuineIntel") != "GenuineIntel"
            or "ibs_op" in self.host.pmus
            or any(pmu.name not in _INTEL_PMUS or _generation(pmu).startswith("power") for pmu in pmus)
        )
        if is_other_vendor:
            return Answer(False, "only Intel CPUs have PEBS")
        if any(max_precise(pmu, self.host) == 0 for pmu in pmus):
            return Answer(False, "caps/max_precise is 0: the CPU, its hypervisor or the kernel offers no PEBS")
        if all(max_precise(pmu, self.host) or _is_known_to_have_pebs(pmu) for pmu in pmus):
            return YES
        return Answer(None, "the PMU's caps/ do not say whether it has PEBS")

    def buffers(self, field: SampleType, pmu: Pmu | None) -> Answer:
        """Whether one sample field can wait in the buffer."""
        if field in _ALWAYS:
            return YES
        if field in _SINCE_6_1:
            value = self._since((6, 1), lacking_up_to=(5, 10))
            return Answer(value, f"Linux 6.1 buffers it and 5.10 does not, and this is {self._linux}")
        if field not in _NEEDS_BASELINE | _S.READ:
            return Answer(False, _NEVER.get(field, "no PEBS record holds it"))

        name = _generation(pmu) if pmu else ""
        record = _RECORD_OF.get(name)
        if field == _S.READ:
            if record in (_Record.UNTIMED, _Record.TIMED, _Record.ADAPTIVE):
                return Answer(False, f"the PEBS records of {name} hold no counter values")
            if self._series and self._series <= (6, 12):
                return Answer(False, f"{self._linux} takes no counter values from PEBS records")
            return Answer(None, "it needs PEBS records with counter values, which sysfs does not show")
        if record is None:
            found = f"{name!r} is not one that perfev knows" if name else "caps/pmu_name is missing"
            return Answer(None, f"it depends on the CPU's generation, and {found}")
        if record in (_Record.UNTIMED, _Record.TIMED):
            if field == _S.BRANCH_STACK:
                return Answer(False, f"the PEBS records of {name} hold no branches; they do from Ice Lake on")
            if field == _S.TIME and record == _Record.UNTIMED:
                return Answer(False, f"the PEBS records of {name} hold no time; they do from Skylake on")
            return YES
        if "hypervisor" in self._cpu.get("flags", "").split():
            return Answer(None, "it needs adaptive PEBS, which a hypervisor can hide; the boot log says 'baseline'")
        if record == _Record.ARCHITECTURAL and field in _NEEDS_A_CPUID_BIT:
            return Answer(None, f"on {name} it needs a capability of architectural PEBS that sysfs does not show")
        return YES

    def tests_the_intr_mask(self) -> bool | None:
        """Whether it is sample_regs_intr that decides about regs_intr. Older kernels test sample_regs_user."""
        backports = {(6, 1): 160, (6, 12): 63}
        if self._series in backports:
            return self._has_patch(backports[self._series])
        return self._since((7, 3), lacking_up_to=(6, 11))

    def flushes_cpu_wide_events(self) -> Answer:
        """Whether the scheduler empties the buffer of an event that is bound to a CPU and not to a task."""
        series = self._series
        if series is None or series == (5, 11) or (series == (5, 10) and self._patch is None):
            return Answer(None, f"CPU-wide events need the scheduler callback of 5.10.24, and this is {self._linux}")
        if series < (5, 10) or (series == (5, 10) and not self._has_patch(24)):
            return Answer(False, f"{self._linux} has no scheduler callback for CPU-wide events")
        if series <= (6, 1) or series >= (7, 3) or (series == (6, 12) and self._has_patch(112)):
            return Answer(True, "the scheduler callback empties the buffer at each context switch")
        return Answer(None, f"{self._linux} may skip the scheduler callback for a task with perf events of its own")

    def has_sound_pebs_times(self) -> bool:
        """Whether the kernel is known to put the time of a PEBS record on the clock that its other records have.

        Before 6.1 it overwrites that time with the time of the drain. After that, and until commit 89e97eb8cec0, it
        leaves out the offset of the scheduler's clock, which can be tens of milliseconds.
        """
        backports = {(6, 1): 16, (6, 2): 3}
        if self._series in backports:
            return bool(self._has_patch(backports[self._series]))
        return self._series is not None and self._series >= (6, 3)

    def may_have_timed_pebs(self) -> bool:
        """Whether a precise sample may get its time from a PEBS record."""
        if self.has_pebs().value is False:
            return False
        return any(self.buffers(_S.TIME, pmu).value is not False for pmu in self.host.core_pmus)

    def _since(self, series: tuple[int, int], *, lacking_up_to: tuple[int, int]) -> bool | None:
        """Whether this kernel has what came after one series and by another. Between the two it is unknown."""
        if self._series is None or lacking_up_to < self._series < series:
            return None
        return self._series >= series

    def _has_patch(self, patch: int) -> bool | None:
        return None if self._patch is None else self._patch >= patch


def _is_known_to_have_pebs(pmu: Pmu) -> bool:
    """For a kernel that has no caps/max_precise, the CPU's generation has to do."""
    return "max_precise" not in pmu.caps and _generation(pmu) in _RECORD_OF


def _generation(pmu: Pmu) -> str:
    return pmu.caps.get("pmu_name", "").lower()


def _kernel_version(host: Host) -> tuple[tuple[int, int] | None, int | None]:
    """The series and its stable release. Distributions call theirs "6.1.0-28", and some give the truth elsewhere."""
    if host.kernel_version is None:
        return None, None
    major, minor, patch = host.kernel_version
    if patch or not re.match(r"\d+\.\d+\.0-\d", host.kernel_release or ""):
        return (major, minor), patch
    builds = f"{host.read('proc/sys/kernel/version')} {host.read('proc/version_signature')}"
    found = re.search(rf"\b{major}\.{minor}\.([1-9]\d*)", builds)
    return (major, minor), int(found[1]) if found else None
