"""What to measure."""

import errno
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from perfev._util.text import shortened
from perfev._util.values import Frozen
from perfev.errors import StateError, TargetError

if TYPE_CHECKING:
    from subprocess import Popen

MAX_CPUS = 1 << 16

Path: TypeAlias = str | os.PathLike[str]
Stream: TypeAlias = int | IO[Any] | None


def parse_cpu_list(text: str) -> tuple[int, ...]:
    """The kernel's "0-3,8" as sorted numbers."""
    cpus: set[int] = set()
    for span in filter(str.strip, text.split(",")):
        first, dash, last = (part.strip() for part in span.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) < MAX_CPUS):
            raise ValueError(f"{text!r} is not a list of CPUs such as '0-3,8'")
        cpus.update(range(int(first), int(last) + 1))
    return tuple(sorted(cpus))


def cpu_list_text(cpus: Iterable[int]) -> str:
    """Sorted numbers as the kernel's "0-3,8"."""
    spans: list[list[int]] = []
    for cpu in cpus:
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _check_id(kind: str, number: int | None) -> None:
    if number is not None and not 0 < operator.index(number) < 1 << 31:
        raise TargetError(errno.ESRCH, f"{number} is not a {kind} id; leave it out for the calling {kind}")


class Process(Frozen):
    """Every thread of a process, present and future.

    :param pid: the process; by default the caller's.
    :param children: follow the processes that it starts later, too.
    :param inherit: with False, only the threads that it has at the opening are measured, as by ``perf stat -i``.

    Example::

        perfev.Counters("task-clock", target=perfev.Process(1234))
    """

    pid: int | None
    children: bool
    inherit: bool

    def __init__(self, pid: int | None = None, children: bool = True, *, inherit: bool = True) -> None:
        _check_id("process", pid)
        self._set(pid=pid, children=children, inherit=inherit)

    def __repr__(self) -> str:
        inherit = "" if self.inherit else ", inherit=False"
        return f"Process(pid={self.pid}, children={self.children}{inherit})"


class Thread(Frozen):
    """One thread.

    :param tid: its id in the kernel, which is ``native_id`` in Python. The default is the thread that opens the events.

    Example::

        perfev.Counters("task-clock", target=perfev.Thread(worker.native_id))
    """

    tid: int | None

    def __init__(self, tid: int | None = None) -> None:
        _check_id("thread", tid)
        self._set(tid=tid)


class Cpus(Frozen):
    """Everything that runs on some CPUs.

    :param cpus: a number, numbers, or text such as "0-3,8". The default is every online CPU.

    Example::

        perfev.Counters("context-switches", target=perfev.Cpus("0-3"))
    """

    cpus: tuple[int, ...] | None

    def __init__(self, cpus: Iterable[int] | int | str | None = None) -> None:
        if isinstance(cpus, str):
            cpus = parse_cpu_list(cpus)
        elif cpus is not None:
            cpus = tuple(sorted(set(map(operator.index, cpus if isinstance(cpus, Iterable) else [cpus]))))
        if cpus == ():
            raise ValueError("Cpus needs at least one CPU; leave the list out for all of them")
        self._set(cpus=cpus)

    def __repr__(self) -> str:
        return "Cpus()" if self.cpus is None else f"Cpus({shortened(cpu_list_text(self.cpus))!r})"


class Cgroup(Frozen):
    """One cgroup and those below it, on every CPU.

    :param path: its folder, or its name as in /proc/PID/cgroup.

    Example::

        perfev.Counters("cpu-clock", target=perfev.Cgroup("system.slice/nginx.service"))
    """

    path: Path

    def __init__(self, path: Path) -> None:
        self._set(path=path)


class Command:
    """A process that is spawned at ``start()`` and measured from its ``exec``.

    It can be measured again once it has ended. ``pid``, ``returncode`` and ``process``, which is the ``Popen`` with
    its pipes, are those of the latest run.

    :param argv: the program and its arguments. No shell is run.
    :param env: as for :class:`subprocess.Popen`, like ``cwd``, ``stdin``, ``stdout`` and ``stderr``.
    :param inherit: with False, only its first thread is measured, as by ``perf stat -i``.

    Example::

        command = perfev.Command(["gzip", "-k", "big.txt"])
        with perfev.Counters("task-clock", target=command) as counters:
            pass  # leaving the block waits for the command
    """

    def __init__(
        self,
        argv: Sequence[Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        inherit: bool = True,
    ) -> None:
        if isinstance(argv, str | bytes | os.PathLike):
            raise TypeError(f"Command takes a list of arguments and runs no shell; try shlex.split({argv!r})")
        self.argv = tuple(map(os.fsdecode, argv))
        if not self.argv:
            raise ValueError("Command needs a program to run")
        self.env, self.cwd = env, cwd
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.inherit = inherit
        self.process: Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """None until it is spawned."""
        return self.process.pid if self.process else None

    @property
    def returncode(self) -> int | None:
        """None until it has ended; negative if a signal ended it."""
        code = self.process.poll() if self.process else None
        if self._is_status_lost:
            raise StateError(
                f"the exit status of {self.argv[0]} is lost: this process ignores SIGCHLD, or something else in it "
                "has waited for the command. Call signal.signal(signal.SIGCHLD, signal.SIG_DFL) before the start"
            )
        return code

    @property
    def _is_status_lost(self) -> bool:
        return getattr(self.process, "is_status_lost", False)

    def __repr__(self) -> str:
        run = ""
        if self.process:
            code = self.process.poll()
            run = f", pid={self.pid}, returncode={'unknown' if self._is_status_lost else code}"
        return f"Command({shortened(repr(list(self.argv)))}{run})"


Target: TypeAlias = Process | Thread | Command | Cpus | Cgroup
Targets: TypeAlias = Target | Sequence[Process | Thread]
"""One target, or several processes and threads that are measured together."""
THIS_PROCESS = Process()


def check_targets(target: Targets) -> None:
    if isinstance(target, Target):
        return
    if not isinstance(target, list | tuple):
        hint = f"; for a pid use Process({target})" if isinstance(target, int) else ""
        raise TypeError(f"the target is a Process, Thread, Command, Cpus or Cgroup, not {target!r}{hint}")
    if not target or not all(isinstance(each, Process | Thread) for each in target):
        raise TypeError(f"a list of targets holds one or more of Process and Thread, unlike {shortened(repr(target))}")


def is_cpu_wide(target: Targets) -> bool:
    """Whether its events are bound to CPUs, and do not follow tasks."""
    return isinstance(target, Cpus | Cgroup)
