"""Opening groups on CPUs: for the targets Cpus and Cgroup, and for PMUs that take no task."""

import contextlib
import errno
import os

from perfev.abi.enums import OpenFlag
from perfev.errors import AccessError, TargetError
from perfev.host import Host
from perfev.live.attach.limits import make_room_for
from perfev.live.attach.opener import Opened, Opener, Site
from perfev.live.plan.domains import cpus_to_open
from perfev.live.plan.groups import PlannedGroup
from perfev.targets import Cgroup, Cpus, Targets, cpu_list_text


def cgroup_folder(target: Cgroup, host: Host) -> str:
    path, root = os.fsdecode(target.path), host.cgroup_root
    candidates = [os.path.join(root, path.lstrip("/")), path] if root else [path]
    for folder in candidates:
        if os.path.exists(f"{folder}/cgroup.procs"):
            return folder
    where = f"there or under {root}" if root else "there, and no hierarchy with perf_event is mounted"
    raise TargetError(errno.ENOENT, f"there is no cgroup {path!r}: it is not {where}")


def open_on_cpus(
    groups: list[PlannedGroup], target: Targets, cgroup: str | None, opener: Opener, host: Host, into: list[Opened]
) -> None:
    """On each CPU of the target, or on every CPU for the tasks of the cgroup in that folder."""
    if not groups:
        return
    cpus = _chosen_cpus(target, host) or host.online_cpus
    with contextlib.ExitStack() as resources:
        site = Site(-1, -1)
        if cgroup is not None:
            site = Site(_open_cgroup(cgroup), -1, OpenFlag.FD_CLOEXEC | OpenFlag.PID_CGROUP)
            resources.callback(os.close, site.pid)
        _open_all([(group, site._replace(cpu=cpu)) for group in groups for cpu in group.cpus_among(cpus)], opener, into)


def open_shared(groups: list[PlannedGroup], target: Targets, opener: Opener, host: Host, into: list[Opened]) -> None:
    """Once for each package or other domain that the target touches."""
    if groups:
        chosen = _chosen_cpus(target, host)
        places = [(group, Site(-1, cpu)) for group in groups for cpu in cpus_to_open(group.pmu, chosen, host)]
        _open_all(places, opener, into)


def _open_all(places: list[tuple[PlannedGroup, Site]], opener: Opener, into: list[Opened]) -> None:
    for_rings = len({site.cpu for _, site in places})
    make_room_for(for_rings + sum(len(group.members) for group, _ in places))
    for group, site in places:
        if opened := opener.open(group, site):
            into.append(opened)


def _chosen_cpus(target: Targets, host: Host) -> tuple[int, ...] | None:
    if not (isinstance(target, Cpus) and target.cpus):
        return None
    online = host.online_cpus
    if missing := sorted(set(target.cpus) - set(online)):
        raise TargetError(errno.ENODEV, f"CPU {missing[0]} is not online; those that are: {cpu_list_text(online)}")
    return target.cpus


def _open_cgroup(folder: str) -> int:
    try:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError as error:
        raise AccessError(error.errno, f"this user may not open the cgroup {folder}") from None
