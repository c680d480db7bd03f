"""PMUs that count for a package, a core or a device: which CPU of the ``cpumask`` stands for which CPUs."""

import errno

from perfev.abi.event import Encoding
from perfev.errors import UnsupportedError
from perfev.host import Host

_LEVELS = "package", "die", "node", "cache", "cluster", "core"


def representatives(pmu: Encoding, host: Host) -> dict[int, int]:
    """For each online CPU that the PMU counts for, the CPU of the mask that is in the same domain.

    sysfs does not name the domain. It is the level of the topology at which each part has one CPU of the mask.
    """
    mask, online = set(pmu.cpus or ()), host.online_cpus
    if len(mask) == 1:
        return dict.fromkeys(_reach_of_lone_cpu(pmu, min(mask), host), min(mask))
    if mask >= set(online):
        return {cpu: cpu for cpu in online}
    for level in _LEVELS:
        domains = host.domains(level)
        chosen = [mask.intersection(domain) for domain in domains]
        if domains and all(len(each) == 1 for each in chosen):
            return {cpu: min(each) for domain, each in zip(domains, chosen, strict=True) for cpu in domain}
    raise UnsupportedError(
        errno.ENOENT,
        f"cannot tell which CPUs each CPU in the cpumask of {pmu.pmu} stands for: "
        f"it fits no level of the topology under {host.root}. Without a list of CPUs, all of its domains are measured",
    )


def _reach_of_lone_cpu(pmu: Encoding, cpu: int, host: Host) -> tuple[int, ...]:
    """One CPU in the mask usually means one domain for the whole machine.

    But AMD gives each memory controller a PMU of its own, whose mask has one CPU of the package that it is in. Such a
    PMU is known by others of its family whose masks are in other packages.
    """
    own = host.pmus.get(pmu.pmu or "")
    family = [each for each in host.pmus.values() if own and each.family == own.family]
    packages = {host.package_of(other) for each in family for other in each.cpumask or ()}
    if len(packages) < 2:
        return host.online_cpus
    return tuple(other for other in host.online_cpus if host.package_of(other) == host.package_of(cpu))


def cpus_to_open(pmu: Encoding, selected: tuple[int, ...] | None, host: Host) -> list[int]:
    """One CPU for each domain that the selected CPUs touch. A second would count the same hardware again."""
    if selected is None or set(selected) >= set(host.online_cpus):
        return list(pmu.cpus or ())
    stands_for = representatives(pmu, host)
    return sorted({stands_for[cpu] for cpu in selected if cpu in stands_for})
