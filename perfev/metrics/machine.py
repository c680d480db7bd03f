"""What a formula can ask about the machine and the target: ``#smt_on`` and its kin."""

import errno
import os

from perfev._util.lazy import cached_property
from perfev.errors import EventError, UnsupportedError
from perfev.events.vendor.cpus import cpu_ids, is_same_or_later
from perfev.host import Host, Pmu, files
from perfev.targets import Cpus, Targets, parse_cpu_list

_CPUS = "sys/devices/system/cpu"
_LEVELS = {"#num_cores": "core", "#num_dies": "die", "#num_packages": "package"}


class Machine:
    """A host, and the part of it that a target covers."""

    def __init__(self, host: Host, target: Targets) -> None:
        self.host, self.target = host, target
        self._chosen_cpus = target.cpus if isinstance(target, Cpus) else None
        self._literals: dict[tuple[str, str | None], float] = {}

    @cached_property
    def core_types(self) -> tuple[str, ...]:
        """The PMUs of a hybrid CPU that the target can run on. On any other CPU there are none."""
        if not self.host._has_core_types:
            return ()
        chosen = set(self._chosen_cpus or ())
        pmus = [pmu for pmu in self.host.core_pmus if not chosen or pmu.cpus is None or chosen.intersection(pmu.cpus)]
        return tuple(pmu.name for pmu in sorted(pmus, key=lambda pmu: pmu.cpus or ()))

    def core_pmu(self, core_type: str | None) -> Pmu | None:
        if core_type is not None:
            return self.host.pmus[core_type]
        return next(iter(self.host.core_pmus), None)

    @cached_property
    def has_smt(self) -> bool:
        active = files.read_int(self.host.path(f"{_CPUS}/smt/active"))
        if active is not None:
            return active == 1
        return any(len(threads) > 1 for threads in self._domains("core"))

    @property
    def has_watchdog(self) -> bool:
        """Whether the NMI watchdog keeps one counter of each CPU for its cycles."""
        return self.host.setting("nmi_watchdog") == 1

    @property
    def is_core_wide(self) -> bool:
        """Whether the target is whole cores, with all that runs on any of their threads."""
        if not isinstance(self.target, Cpus):
            return False
        if self._chosen_cpus is None or not self.has_smt:
            return True
        chosen = set(self._chosen_cpus)
        return all(chosen.issuperset(core) or chosen.isdisjoint(core) for core in self._domains("core"))

    @property
    def covers_every_package(self) -> bool:
        """Whether a shared event is counted all over the machine."""
        if self._chosen_cpus is None:
            return True
        return all(set(self._chosen_cpus).intersection(package) for package in self._domains("package"))

    def literal(self, name: str, core_type: str | None) -> float:
        if (name, core_type) not in self._literals:
            value = self._literal(name, core_type)
            if value is None:
                raise UnsupportedError(errno.ENOENT, f"{name} is unknown: this machine does not say it")
            self._literals[name, core_type] = float(value)
        return self._literals[name, core_type]

    def is_cpu_at_least(self, wanted: str, core_type: str | None) -> bool:
        """perf's ``strcmp_cpuid_str``: whether the cores are of that Arm design, in that revision or a later one."""
        try:
            least = int(wanted, 16)
        except ValueError:
            raise EventError(f"strcmp_cpuid_str takes an Arm core's MIDR, such as 0x410fd493, not {wanted!r}") from None
        return is_same_or_later(self._midr(core_type), least)

    def _literal(self, name: str, core_type: str | None) -> float | None:
        host = self.host
        if name == "#smt_on":
            return self.has_smt
        if name == "#core_wide":
            return self.is_core_wide
        if name == "#has_pmem":
            return os.path.exists(host.path("sys/firmware/acpi/tables/NFIT"))
        if name == "#system_tsc_freq":
            return self._tsc_frequency()
        if name == "#slots":
            pmu = self.core_pmu(core_type)
            return (files.read_int(f"{pmu.path}/caps/slots") or None) if pmu else None
        if name == "#num_cpus":
            return max(parse_cpu_list(host.read(f"{_CPUS}/present") or "") or host.online_cpus) + 1
        if name == "#num_cpus_online":
            return len(host.online_cpus)
        if name == "#num_dies" and not host.domains("die"):  # most architectures have no level below the package
            return len(self._domains("package"))
        return len(self._domains(_LEVELS[name]))

    def _domains(self, level: str) -> tuple[tuple[int, ...], ...]:
        domains = self.host.domains(level)
        if not domains:
            raise UnsupportedError(errno.ENOENT, f"sysfs does not say which CPUs share a {level}")
        return domains

    def _tsc_frequency(self) -> float | None:
        """x86 times its delay loop with the TSC, so BogoMIPS are twice the TSC's megahertz."""
        cpu = files.key_values((self.host.read("proc/cpuinfo") or "").partition("\n\n")[0])
        if "tsc" not in cpu.get("flags", "").split() or "bogomips" not in cpu:
            return None
        return float(cpu["bogomips"]) / 2 * 1e6

    def _midr(self, core_type: str | None) -> int:
        """0 on a CPU that is not Arm's."""
        pmu = self.core_pmu(core_type)
        ids = {number: cpu for number, cpu in cpu_ids(self.host).items() if cpu.architecture == "arm64"}
        own = [cpu for number, cpu in ids.items() if not (pmu and pmu.cpus) or number in pmu.cpus]
        return int(own[0].text, 16) if own else 0
