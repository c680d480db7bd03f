"""A plan opened on a target, and the life of that target."""

import contextlib
import errno
from typing import TYPE_CHECKING

from perfev.errors import TargetError, warn
from perfev.host import Host
from perfev.live.attach import cpu_wide
from perfev.live.attach.opener import Opened, Opener
from perfev.live.attach.tasks import TaskAttachment
from perfev.live.plan.groups import Purpose
from perfev.live.plan.plan import Plan
from perfev.targets import Cgroup, Cpus, Targets

if TYPE_CHECKING:
    from perfev.live.attach.launcher import Launcher


class Attachment:
    """``opened`` has every group of the plan at each of its sites. None is enabled, unless its site is always on."""

    def __init__(self, target: Targets, host: Host, *, for_rings: bool) -> None:
        self.target, self.host = target, host
        self.opened: list[Opened] = []
        self.opener = Opener(host)
        self.tasks = TaskAttachment(self.opener, host, self.opened, for_rings=for_rings)
        self.cgroup_folder: str | None = None
        self.covers_target = True

    @property
    def launcher(self) -> "Launcher | None":
        return self.tasks.launcher

    def of_purpose(self, *purposes: Purpose) -> list[Opened]:
        return [each for each in self.opened if each.group.purpose in purposes]

    def open(self, plan: Plan) -> None:
        """If this fails, :meth:`close` leaves nothing open."""
        for message in dict.fromkeys(plan.warnings):
            warn(message)
        shared = [group for group in plan.groups if group.pmu.shared]
        own = [group for group in plan.groups if not group.pmu.shared]
        gaps = []
        if isinstance(self.target, Cgroup):
            self.cgroup_folder = cpu_wide.cgroup_folder(self.target, self.host)
        if isinstance(self.target, Cpus | Cgroup):
            cpu_wide.open_on_cpus(own, self.target, self.cgroup_folder, self.opener, self.host, self.opened)
        else:
            gaps = self.tasks.open(own, self.target)
        cpu_wide.open_shared(shared, self.target, self.opener, self.host, self.opened)
        self._check_every_event_is_open(plan)
        self.warn_of_gaps(gaps)

    def warn_of_gaps(self, gaps: list[str]) -> None:
        """Say that some of the target's tasks were missed, and why."""
        if gaps:
            self.covers_target = False
        for gap in gaps:
            warn(gap)

    def close(self) -> None:
        with contextlib.ExitStack() as resources:
            for each in self.opened:
                resources.callback(each.close)
            if self.launcher:
                self.launcher.close()

    def _check_every_event_is_open(self, plan: Plan) -> None:
        opened_names = {member.event.name for each in self.of_purpose(Purpose.EVENTS) for member in each.group.members}
        for event in plan.events:
            left_out = [each for each in self.opener.left_out if each.member.event.name == event.name]
            if event.name not in opened_names and left_out:
                raise left_out[0].error
            if event.name not in opened_names:
                raise TargetError(errno.ENOENT, f"cannot open {event.name}: none of those CPUs has its PMU")
            if left_out and self.tasks.for_rings:  # a count shows this in its coverage, and samples have none
                lacking = " and ".join(str(each.member.encoding.pmu) for each in left_out)
                warn(f"{lacking} does not have {event.name}, so what runs on those cores is not sampled")
