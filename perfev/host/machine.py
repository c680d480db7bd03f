"""The description of a machine."""

import errno
import os
import re
from typing import NamedTuple

from perfev._util.lazy import cached_property, copy_of_attributes
from perfev.errors import UnsupportedError
from perfev.host import files
from perfev.host.pmu import Pmu
from perfev.host.tracefs import Tracefs
from perfev.targets import Path, parse_cpu_list

_CPUS = "sys/devices/system/cpu"
_NODES = "sys/devices/system/node"
# From the narrowest domain to the widest, each with the older name of its file.
DOMAIN_FILES = {
    "core": ("core_cpus_list", "thread_siblings_list"),
    "cluster": ("cluster_cpus_list",),
    "die": ("die_cpus_list",),
    "package": ("package_cpus_list", "core_siblings_list"),
}


class Mount(NamedTuple):
    path: str
    type: str
    options: tuple[str, ...]


class Host:
    """A machine's PMUs, CPUs and perf settings, which are read from sysfs, procfs and tracefs when they are needed.

    What the folder lacks is None. Settings are read afresh each time, and PMUs and topology only once.

    :param root: the folder that holds ``sys`` and ``proc``. A copy of another machine's resolves events for it.
    :param tables: the vendors' event and metric tables: a kernel's source tree, an archive of one, or its folder
        ``tools/perf/pmu-events/arch``. By default ``PERFEV_TABLES``, or else whatever is installed.

    Example::

        host = perfev.Host()
        print(host.paranoid, list(host.pmus))
    """

    def __init__(self, root: Path = "/", tables: Path | None = None) -> None:
        self.root = os.path.abspath(root)
        named = os.fsdecode(tables or os.environ.get("PERFEV_TABLES", "").strip())
        self.tables = os.path.abspath(os.path.expanduser(named)) if named else None

    def path(self, relative: str) -> str:
        """The whole path of a file under the root.

        :param relative: its path on the machine, such as "proc/cpuinfo".
        """
        return os.path.join(self.root, relative.lstrip("/"))

    def read(self, relative: str) -> str | None:
        """The text of a file under the root, or None if it cannot be read.

        :param relative: as for :meth:`path`.
        """
        return files.read_text(self.path(relative))

    def setting(self, name: str) -> int | None:
        """The number that a sysctl is set to.

        :param name: its name after "kernel.", such as "perf_event_mlock_kb".
        """
        return files.read_int(self.path(f"proc/sys/kernel/{name}"))

    @property
    def paranoid(self) -> int | None:
        """``kernel.perf_event_paranoid``, which says what users without privilege may measure."""
        return self.setting("perf_event_paranoid")

    @property
    def max_sample_rate(self) -> int | None:
        """The most samples a second that the kernel takes before it throttles an event."""
        return self.setting("perf_event_max_sample_rate")

    @property
    def kernel_release(self) -> str | None:
        return self.read("proc/sys/kernel/osrelease")

    @property
    def kernel_version(self) -> tuple[int, int, int] | None:
        found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", self.kernel_release or "")
        return (int(found[1]), int(found[2]), int(found[3] or 0)) if found else None

    __getstate__ = copy_of_attributes

    @cached_property
    def pmus(self) -> dict[str, Pmu]:
        """Every PMU by its name, with numbered ones in the order of their numbers."""
        folder = self.path("sys/bus/event_source/devices")
        names = sorted(files.list_folder(folder), key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
        return {name: Pmu(f"{folder}/{name}") for name in names}

    @cached_property
    def core_pmus(self) -> tuple[Pmu, ...]:
        """The CPUs' own PMUs: none on most virtual machines, and several on a hybrid CPU.

        A core type whose CPUs are all offline stays in sysfs, and is left out here.
        """
        return tuple(pmu for pmu in self.pmus.values() if pmu.is_core and pmu.cpus != ())

    @property
    def online_cpus(self) -> tuple[int, ...]:
        text = self.read(f"{_CPUS}/online")
        if not text:
            raise UnsupportedError(errno.ENOENT, f"the online CPUs are unknown: cannot read {self.path(_CPUS)}/online")
        return parse_cpu_list(text)

    def topology_id(self, cpu: int, level: str) -> int | None:
        """The number of the part of the machine that a CPU is in.

        :param cpu: the CPU's number.
        :param level: "core", "cluster", "die" or "package".
        """
        _check_level(level, [*DOMAIN_FILES])
        name = "physical_package" if level == "package" else level
        return files.read_int(self.path(f"{_CPUS}/cpu{cpu}/topology/{name}_id"))

    def package_of(self, cpu: int) -> int | None:
        """The number of the package, or socket, that a CPU is in."""
        return self.topology_id(cpu, "package")

    def domains(self, level: str) -> tuple[tuple[int, ...], ...]:
        """The online CPUs of each part of the machine, or nothing if that is unknown.

        :param level: "core", "cluster", "die", "package", "cache" for the third-level caches, or "node" for NUMA.
        """
        if level not in self._domains:
            _check_level(level, [*DOMAIN_FILES, "cache", "node"])
            groups: dict[object, list[int]] = {}
            for cpu in self.online_cpus:
                groups.setdefault(self._domain_key(cpu, level), []).append(cpu)
            self._domains[level] = () if None in groups else tuple(map(tuple, groups.values()))
        return self._domains[level]

    @cached_property
    def numa_nodes(self) -> dict[int, tuple[int, ...]]:
        """The CPUs of each node."""
        nodes = sorted(int(name[4:]) for name in files.list_folder(self.path(_NODES)) if re.fullmatch(r"node\d+", name))
        return {node: parse_cpu_list(self.read(f"{_NODES}/node{node}/cpulist") or "") for node in nodes}

    @property
    def cgroup_root(self) -> str | None:
        """Where the hierarchy that has the perf_event controller is mounted."""
        mounts = self._mounts
        version_1 = [mount.path for mount in mounts if mount.type == "cgroup" and "perf_event" in mount.options]
        version_2 = [mount.path for mount in mounts if mount.type == "cgroup2"]
        return next(iter(version_1 + version_2), None)

    @property
    def _is_this_machine(self) -> bool:
        return self.root == "/"

    @property
    def _has_core_types(self) -> bool:
        """Whether it is a hybrid CPU, even if the CPUs of only one core type are online."""
        return sum(pmu.is_core for pmu in self.pmus.values()) > 1

    def _pmu_of_type(self, number: int) -> Pmu | None:
        return next((pmu for pmu in self.pmus.values() if pmu.type == number), None)

    @property
    def _mounts(self) -> list[Mount]:
        """The mount table, with each path under the root."""
        table = self.read("proc/self/mounts") or self.read("proc/mounts") or ""
        rows = (row for line in table.split("\n") if len(row := line.split(" ")) >= 4)
        return [Mount(self.path(_unescaped(row[1])), row[2], tuple(row[3].split(","))) for row in rows]

    @property
    def _tracefs(self) -> Tracefs:
        """Raises an error that says what to do if it is not mounted or not readable."""
        mounts = self._mounts
        places = [mount.path for mount in mounts if mount.type == "tracefs"]
        places += [f"{mount.path}/tracing" for mount in mounts if mount.type == "debugfs"]
        return Tracefs.find(places, usual_place=self.path("sys/kernel/tracing"))

    @cached_property
    def _domains(self) -> dict[str, tuple[tuple[int, ...], ...]]:
        return {}

    def _domain_key(self, cpu: int, level: str) -> object:
        if level == "node":
            return next((node for node, cpus in self.numa_nodes.items() if cpu in cpus), None)
        if level == "cache":
            return self.read(f"{_CPUS}/cpu{cpu}/cache/index3/shared_cpu_list")
        for name in DOMAIN_FILES[level]:
            if siblings := self.read(f"{_CPUS}/cpu{cpu}/topology/{name}"):
                return siblings
        ids = self.package_of(cpu), self.topology_id(cpu, level)
        return None if None in ids else ids

    def __repr__(self) -> str:
        hardware = ", ".join(pmu.name for pmu in self.core_pmus) or "none"
        return f"<Host {self.root!r}: {len(self.pmus)} PMUs, hardware PMU: {hardware}, paranoid: {self.paranoid}>"


def _check_level(level: str, known: list[str]) -> None:
    if level not in known:
        raise ValueError(f"{level!r} is no level of the topology; use one of {', '.join(known)}")


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
