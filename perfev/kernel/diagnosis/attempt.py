"""A perf_event_open that failed."""

from dataclasses import dataclass, field

from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag
from perfev.abi.event import Encoding
from perfev.errors import SystemCallError
from perfev.events.traits import HARDWARE_TYPES
from perfev.host import Host, Pmu
from perfev.kernel.syscall import errno_of

Finding = tuple[type[SystemCallError], str]


@dataclass
class Attempt:
    """A call that failed. Diagnosis repeats it with changes, to see which of them it hangs on."""

    name: str
    attr: Attr
    pid: int = 0
    cpu: int = -1
    group_fd: int = -1
    flags: int = OpenFlag.FD_CLOEXEC
    host: Host = field(default_factory=Host)
    encoding: Encoding | None = None
    probe: str | None = None

    @property
    def pmu(self) -> Pmu | None:
        if self.encoding and self.encoding.pmu in self.host.pmus:
            return self.host.pmus[self.encoding.pmu]
        if self.attr.type in HARDWARE_TYPES:
            return next(iter(self.host.core_pmus), None)
        return next((pmu for pmu in self.host.pmus.values() if pmu.type == self.attr.type), None)

    @property
    def pmu_name(self) -> str:
        return pmu.name if (pmu := self.pmu) else ""

    @property
    def is_cpu_wide(self) -> bool:
        return self.pid == -1 or bool(self.flags & OpenFlag.PID_CGROUP)

    def works(self, attr: Attr | None = None, *, alone: bool = False) -> bool:
        group_fd = -1 if alone else self.group_fd
        attr = attr or self.attr
        return (
            errno_of(attr.replace(disabled=True) if group_fd < 0 else attr, self.pid, self.cpu, group_fd, self.flags)
            == 0
        )
