"""Where ``user_time`` and ``system_time`` come from, for each kind of target."""

import argparse
import functools
import os
import resource
from collections.abc import Callable, Sequence

from perfev.frontends.parsing import UsageError
from perfev.frontends.time_events import CpuTimes, resource_usage
from perfev.host.files import read_text

Reader = Callable[[], CpuTimes | None]


def reader_for(options: argparse.Namespace) -> Reader:
    """A function that gives the target's CPU times so far, or None once they cannot be read."""
    if options.cgroup is not None or options.split or any(options.delay or ()) or options.no_inherit:
        raise UsageError("user_time and system_time cannot go with -G, -A, --per-socket, -D or -i; count task-clock.")
    if options.pid:
        return functools.partial(_of_tasks, [f"/proc/{pid}/stat" for pid in options.pid])
    if options.tid:
        return functools.partial(_of_tasks, [f"/proc/{tid}/task/{tid}/stat" for tid in options.tid])
    if options.cpu or options.all_cpus:
        return functools.partial(_of_cpus, [f"cpu{cpu}" for cpu in options.cpu] if options.cpu else ["cpu"])
    if options.interval_print:
        raise UsageError(
            "the user_time and system_time of a command are known only at its end, "
            "so they cannot go with -I; count task-clock."
        )
    return functools.partial(resource_usage, resource.RUSAGE_CHILDREN)


def _of_tasks(stat_files: Sequence[str]) -> CpuTimes | None:
    user = system = 0
    for path in stat_files:
        text = read_text(path)
        if not text:
            return None
        # utime and stime are fields 14 and 15. Field 2 is the name in parentheses, which may hold anything.
        fields = text.rpartition(")")[2].split()
        user += int(fields[11])
        system += int(fields[12])
    return _from_ticks(user, system)


def _of_cpus(names: Sequence[str]) -> CpuTimes | None:
    lines = {words[0]: words[1:] for words in map(str.split, (read_text("/proc/stat") or "").splitlines())}
    user = system = 0
    for name in names:
        if name not in lines:
            return None
        normal, nice, in_kernel = map(int, lines[name][:3])
        user += normal + nice
        system += in_kernel
    return _from_ticks(user, system)


def _from_ticks(user: int, system: int) -> CpuTimes:
    nanoseconds_in_a_tick = 10**9 // os.sysconf("SC_CLK_TCK")
    return CpuTimes(user * nanoseconds_in_a_tick, system * nanoseconds_in_a_tick)
