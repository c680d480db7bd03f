"""What a recording says of the machine that made it, and of whether its events followed tasks or were bound to CPUs."""

import re
from collections.abc import Mapping

from perfev._util.lazy import cached_property
from perfev.abi.record_enums import RecordType
from perfev.host import Host, Pmu
from perfev.records import kinds
from perfev.records.metadata import Metadata
from perfev.records.recording import Recording

# Older files lack caps/pmu_name. These are the models of Intel's family 6 that the driver gives each name to.
_MODELS = {
    "core2": (15, 22, 23, 29),
    "bonnell": (28, 38, 39, 53, 54),
    "nehalem": (26, 30, 46),
    "westmere": (37, 44, 47),
    "sandybridge": (42, 45),
    "ivybridge": (58, 62),
    "silvermont": (55, 74, 76, 77, 90),
    "haswell": (60, 63, 69, 70),
    "broadwell": (61, 71, 79, 86),
    "knights-landing": (87, 133),
    "goldmont": (92, 95),
    "goldmont_plus": (122,),
    "skylake": (78, 85, 94, 142, 158, 165, 166),
    "tremont": (134, 150, 156),
    "icelake": (106, 108, 125, 126, 140, 141, 167),
    "sapphire_rapids": (143, 207),
    "granite_rapids": (173, 174),
    "alderlake_hybrid": (151, 154, 183, 186, 191),
    "meteorlake_hybrid": (170, 172),
}
_X86_CPUID = re.compile(r"([^,\d]+)[,-](\d{1,3}),(\d{1,3})\b")
_X86 = re.compile(r"x86(_64)?|i[3-6]86|amd64", re.IGNORECASE)
_FIRST_THREAD = slice(8, 16)  # in the body of a THREAD_MAP record
_ANY_THREAD = b"\xff" * 8
# Short options of `perf record` can follow others that take no value, as in -ga.
_CPU_OPTION = re.compile(r"-[bdgnqRsTvW]*[aCG]|--(all-cpus|cpu|cgroup)(=|$)")
_TASK_OPTION = re.compile(r"-[bdgnqRsTvW]*[ptu]|--(pid|tid|uid|per-thread)(=|$)")


class _RecordedPmu(Pmu):
    def __init__(self, name: str, caps: Mapping[str, str]) -> None:
        super().__init__(name)
        self._caps = dict(caps)
        self.cpus = self.cpumask = None

    @property
    def caps(self) -> dict[str, str]:
        return self._caps


class RecordedHost(Host):
    """It answers from a recording's metadata what the rules of large PEBS ask of a Host, and reads no file."""

    def __init__(self, metadata: Metadata, *, is_virtual: bool = False) -> None:
        super().__init__("/dev/null")
        self._metadata = metadata
        self._cpuid = _X86_CPUID.match(metadata.cpuid or "")
        cpu = ["flags: hypervisor"] if is_virtual else []
        if self._cpuid:
            cpu.append(f"vendor_id: {self._cpuid[1]}")
        elif metadata.arch and not _X86.fullmatch(metadata.arch):
            cpu.append(f"vendor_id: {metadata.arch}")
        self._texts = {"proc/cpuinfo": "\n".join(cpu), "proc/sys/kernel/osrelease": metadata.kernel_release}

    def read(self, relative: str) -> str | None:
        return self._texts.get(relative)

    @cached_property
    def pmus(self) -> dict[str, Pmu]:
        metadata = self._metadata
        names = dict.fromkeys([*metadata.pmu_types, *metadata.pmu_caps])
        # A hardware event was opened, so there was a PMU for it, even if the file does not list it.
        if not any(_RecordedPmu(name, {}).is_core for name in names):
            names["cpu"] = None
        guessed = {"pmu_name": generation} if (generation := self._generation()) else {}
        return {name: _RecordedPmu(name, {**guessed, **metadata.pmu_caps.get(name, {})}) for name in names}

    def _generation(self) -> str | None:
        if not self._cpuid or self._cpuid.group(1, 2) != ("GenuineIntel", "6"):
            return None
        return next((name for name, models in _MODELS.items() if int(self._cpuid[3]) in models), None)


def was_cpu_wide(recording: Recording) -> bool | None:
    """No attr says it. perf since 4.15 and perfev list the threads of the target, and older files give other signs."""
    types = recording._other_types
    if RecordType.THREAD_MAP in types:
        threads = next(each for each in recording.records(kinds.Unknown) if each.type == RecordType.THREAD_MAP)
        return threads.data[_FIRST_THREAD] == _ANY_THREAD
    attrs = [event.attr for event in recording.events]
    if any(attr.enable_on_exec for attr in attrs):
        return False
    if RecordType.SWITCH_CPU_WIDE in types or _has_idle_samples(recording):
        return True
    if RecordType.SWITCH in types:
        return False
    if (recording.metadata.perf_version or "").startswith("perfev"):
        # Unlike perf, it sets this bit only on the events of tasks.
        return False if any(attr.inherit for attr in attrs) else None
    for word in recording.metadata.command_line:
        if word == "--":
            break
        if _CPU_OPTION.match(word):
            return True
        if _TASK_OPTION.match(word):
            return False
    return None


def _has_idle_samples(recording: Recording) -> bool:
    samples = recording.samples
    return "pid" in samples and bool((samples.valid("pid") & (samples["pid"] == 0)).any())
