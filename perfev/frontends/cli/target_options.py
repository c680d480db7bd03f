"""The options of ``stat`` and ``record`` that say what to measure, and when."""

import argparse

from perfev.events.syntax import plain
from perfev.frontends.parsing import Collect, Parser, UsageError
from perfev.frontends.values import duration, positive_duration, task_ids
from perfev.targets import Cgroup, Cpus, Process, Targets, Thread, cpu_list_text


def cpu_list(text: str) -> list[int]:
    try:
        return list(Cpus(plain(text)).cpus or ())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of CPUs such as 0-3,8") from None


def _switch_times(text: str) -> list[float]:
    """The seconds at which measuring starts, stops, starts again and so on: perf's "500" or "10-20,30-40"."""
    text = plain(text).strip()
    if text == "-1":
        raise argparse.ArgumentTypeError("-1 waits for perf's --control, which perfev lacks, so it would never start")
    if "-" not in text:
        return [duration(text)]
    times = []
    for span in text.split(","):
        start, _, end = span.partition("-")
        times += [duration(start), duration(end)]
    if times != sorted(set(times)):
        raise argparse.ArgumentTypeError(f"the ranges in {text!r} must be in order and apart, as in 10-20,30-40")
    return times


def add_target_options(parser: Parser) -> None:
    group = parser.add_argument_group("what to measure", "With one of these, a command only sets the duration.")
    group.add_argument("-a", "--all-cpus", action="store_true", help="everything, on every CPU")
    add = group.add_mutually_exclusive_group().add_argument
    processes = "running processes, such as 12,34, with their threads and later children"
    add("-p", "--pid", action=Collect, type=task_ids, metavar="PIDS", help=processes)
    add("-t", "--tid", action=Collect, type=task_ids, metavar="TIDS", help="running threads")
    add("-C", "--cpu", action=Collect, type=cpu_list, metavar="CPUS", help="everything on some CPUs, such as 0-3,8")
    add("-G", "--cgroup", help="one cgroup, on every CPU")
    parser.add_argument("-i", "--no-inherit", action="store_true", help="leave out later threads and children")

    add = parser.add_argument_group("when to measure", "A time is milliseconds, or such as 1.5s.").add_argument
    add("-D", "--delay", type=_switch_times, metavar="MS", help="start after that time, or only in 10-20,30-40")
    add("--timeout", type=positive_duration, metavar="MS", help="end that long after the start, and end the command")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")


def named_target(options: argparse.Namespace) -> tuple[Targets, str] | None:
    """The target of -p, -t, -G, -C or -a, and its name for a title. None if the options name none."""
    if options.all_cpus and (options.pid or options.tid):
        raise UsageError("-a cannot go with -p or -t.")
    if options.pid:
        processes = [Process(pid, inherit=not options.no_inherit) for pid in options.pid]
        return processes, _ids_text("process", "processes", options.pid)
    if options.tid:
        return [Thread(tid) for tid in options.tid], _ids_text("thread", "threads", options.tid)
    if options.cgroup is not None:
        return Cgroup(options.cgroup), f"the cgroup {options.cgroup}"
    if options.cpu:
        return Cpus(options.cpu), f"CPU {cpu_list_text(sorted(options.cpu))}"
    if options.all_cpus:
        return Cpus(), "all CPUs"
    return None


def _ids_text(singular: str, plural: str, ids: list[int]) -> str:
    noun = singular if len(ids) == 1 else plural
    return f"{noun} {', '.join(map(str, ids))}"
