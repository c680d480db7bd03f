"""What to measure."""

import errno
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from perfev._util.text import shortened
from perfev.errors import TargetError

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


@dataclass(frozen=True)
class Process:
    """Every thread of a process, present and future, and with ``children`` the processes that it starts later."""

    pid: int | None = None
    children: bool = True

    def __post_init__(self) -> None:
        _check_id("process", self.pid)


@dataclass(frozen=True)
class Thread:
    """One thread, by its kernel id (``Thread.native_id``). The default is the thread that opens the events."""

    tid: int | None = None

    def __post_init__(self) -> None:
        _check_id("thread", self.tid)


@dataclass(frozen=True, init=False)
class Cpus:
    """Everything on some CPUs: a number, numbers, or text such as "0-3,8". The default is every online CPU."""

    cpus: tuple[int, ...] | None

    def __init__(self, cpus: Iterable[int] | int | str | None = None) -> None:
        if isinstance(cpus, str):
            cpus = parse_cpu_list(cpus)
        elif cpus is not None:
            cpus = tuple(sorted(set(map(operator.index, cpus if isinstance(cpus, Iterable) else [cpus]))))
        if cpus == ():
            raise ValueError("Cpus needs at least one CPU; leave the list out for all of them")
        object.__setattr__(self, "cpus", cpus)

    def __repr__(self) -> str:
        return "Cpus()" if self.cpus is None else f"Cpus({shortened(cpu_list_text(self.cpus))!r})"


@dataclass(frozen=True)
class Cgroup:
    """One cgroup and those below it, on every CPU: its folder, or its name as in /proc/PID/cgroup."""

    path: Path


class Command:
    """A process that is spawned at ``start()`` and measured from its ``exec``.

    The keywords are those of :class:`subprocess.Popen`. A Command can be measured again once it has ended;
    ``pid``, ``returncode`` and ``process`` (the ``Popen``, for its pipes) are those of the latest run.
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
    ) -> None:
        if isinstance(argv, str | bytes | os.PathLike):
            raise TypeError(f"Command takes a list of arguments and runs no shell; try shlex.split({argv!r})")
        self.argv = tuple(map(os.fsdecode, argv))
        if not self.argv:
            raise ValueError("Command needs a program to run")
        self.env, self.cwd = env, cwd
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.process: Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """None until it is spawned."""
        return self.process.pid if self.process else None

    @property
    def returncode(self) -> int | None:
        """None until it has ended; negative if a signal ended it."""
        return self.process.poll() if self.process else None

    def __repr__(self) -> str:
        run = f", pid={self.pid}, returncode={self.returncode}" if self.process else ""
        return f"Command({shortened(repr(list(self.argv)))}{run})"


Target: TypeAlias = Process | Thread | Command | Cpus | Cgroup
THIS_PROCESS = Process()
