"""Folders that stand for other machines."""

import shutil
from pathlib import Path

import perfev

from support import CORPUS

SOFTWARE_TYPE = 1


class MadeUpMachine:
    """Builds a root for Host. A PMU with SOFTWARE_TYPE can really be opened: its config is a software event's."""

    def __init__(self, root, like=None):
        self.root = Path(root)
        if like:
            shutil.copytree(CORPUS / "sysfs" / like, self.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
            for folder in (self.root, *self.root.rglob("*/")):
                folder.chmod(0o755)

    def write(self, relative, text):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        return self

    def pmu(self, name, type=None, *, format=None, events=None, caps=None, **files):
        folder = f"sys/bus/event_source/devices/{name}"
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for subfolder, entries in ("", files), ("format/", format), ("events/", events), ("caps/", caps):
            for entry, text in (entries or {}).items():
                self.write(f"{folder}/{subfolder}{entry}", text)
        return self if type is None else self.write(f"{folder}/type", type)

    def packages(self, *cpus_of_each):
        """Those CPUs online, each a core of its own."""
        for package, cpus in enumerate(cpus_of_each):
            for core, cpu in enumerate(cpus):
                self.write(f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id", package)
                self.write(f"sys/devices/system/cpu/cpu{cpu}/topology/core_id", core)
        online = sorted(cpu for cpus in cpus_of_each for cpu in cpus)
        return self.write("sys/devices/system/cpu/online", ",".join(map(str, online)))

    def setting(self, name, value):
        return self.write(f"proc/sys/kernel/{name}", value)

    @property
    def host(self):
        return perfev.Host(self.root)
