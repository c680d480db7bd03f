"""A perf_event_open that failed."""

from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag
from perfev.abi.event import Encoding
from perfev.errors import SystemCallError
from perfev.events.traits import HARDWARE_TYPES
from perfev.host import Host, Pmu
from perfev.kernel.syscall import errno_of


class Finding(NamedTuple):
    kind: type[SystemCallError]
    cause: str
    advice: str = ""


class Attempt(NamedTuple):
    """A call that failed. Diagnosis repeats it with changes, to see which change makes it work."""

    name: str
    attr: Attr
    host: Host
    pid: int = 0
    cpu: int = -1
    group_fd: int = -1
    flags: int = OpenFlag.FD_CLOEXEC
    encoding: Encoding | None = None
    probe: str | None = None

    @property
    def pmu(self) -> Pmu | None:
        if self.encoding and self.encoding.pmu in self.host.pmus:
            return self.host.pmus[self.encoding.pmu]
        if self.attr.type in HARDWARE_TYPES:
            return next(iter(self.host.core_pmus), None)
        return self.host._pmu_of_type(self.attr.type)

    @property
    def pmu_name(self) -> str:
        pmu = self.pmu
        return pmu.name if pmu else ""

    @property
    def is_cpu_wide(self) -> bool:
        return self.pid == -1 or bool(self.flags & OpenFlag.PID_CGROUP)

    def works(self, attr: Attr | None = None, *, alone: bool = False) -> bool:
        """Whether the call succeeds with another attr, or with ``alone`` outside its group."""
        group_fd = -1 if alone else self.group_fd
        attr = attr or self.attr
        if group_fd < 0:
            attr = attr.replace(disabled=True)  # it is opened only to see the answer, and must not run
        return errno_of(attr, self.pid, self.cpu, group_fd, self.flags) == 0
