"""What ``stat`` and ``record`` measure, and for how long."""

import argparse
import contextlib
import errno
import math
import os
import queue
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from types import FrameType

from typing_extensions import Self

from perfev.errors import Error
from perfev.events.syntax import plain
from perfev.frontends.options import Parser, UsageError, positive
from perfev.live.session import POLL_SECONDS, Session
from perfev.targets import Cgroup, Command, Cpus, Process, Target, Thread, cpu_list_text


class CannotRun(Error):
    """The command could not be started. The exit status is a shell's."""

    def __init__(self, program: str, code: int) -> None:
        super().__init__(f"cannot run {program}: {os.strerror(code)}")
        self.exit_status = 127 if code == errno.ENOENT else 126


def _task_id(text: str) -> int:
    if len(text.replace(",", " ").split()) > 1:
        raise argparse.ArgumentTypeError(f"it takes one id, not {text!r}; a cgroup (-G) covers several processes")
    return positive(text)


def _cpus(text: str) -> Cpus:
    try:
        return Cpus(plain(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of CPUs such as 0-3,8") from None


def add_target_options(parser: Parser) -> None:
    group = parser.add_argument_group("what to measure", "With one of these, a command only sets the duration.")
    group.add_argument("-a", "--all-cpus", action="store_true", help="everything, on every CPU")
    one_of = group.add_mutually_exclusive_group()
    one_of.add_argument("-p", "--pid", type=_task_id, help="a running process, with its threads and later children")
    one_of.add_argument("-t", "--tid", type=_task_id, help="one running thread")
    one_of.add_argument("-C", "--cpu", type=_cpus, metavar="CPUS", help="everything on some CPUs, such as 0-3,8")
    one_of.add_argument("-G", "--cgroup", help="one cgroup, on every CPU")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")


def _named_target(options: argparse.Namespace) -> tuple[Target, str] | None:
    if options.all_cpus and (options.pid or options.tid):
        raise UsageError("-a cannot go with -p or -t.")
    if options.pid:
        return Process(options.pid), f"process {options.pid}"
    if options.tid:
        return Thread(options.tid), f"thread {options.tid}"
    if options.cgroup is not None:
        return Cgroup(options.cgroup), f"the cgroup {options.cgroup}"
    if options.cpu:
        return options.cpu, f"CPU {cpu_list_text(options.cpu.cpus)}"
    return (Cpus(), "all CPUs") if options.all_cpus else None


def _check_program(program: str) -> None:
    """Before anything is opened, so that a slip of the finger replaces no file."""
    if shutil.which(program):
        return
    if plain(program).startswith("-") and not program.startswith("-"):
        raise UsageError(f"{program!r} starts with a typographic dash; options take the plain '-'.")
    exists = shutil.which(program, os.F_OK) or ("/" in program and os.path.exists(program))
    raise CannotRun(program, errno.EACCES if exists else errno.ENOENT)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Workload:
    """The target that the options name, and the command, if there is one.

    Inside its ``with`` block, a signal ends the measurement and not perfev, so that the results are kept.
    """

    target: Target

    def __init__(self, options: argparse.Namespace, stdout: int | None = None) -> None:
        self.argv: list[str] = options.command[options.command[:1] == ["--"] :]
        named = _named_target(options)
        if not (named or self.argv):
            raise UsageError("give a command to run, or one of -p, -t, -a, -C and -G.")
        if self.argv:
            _check_program(self.argv[0])
        self.target, self.title = named or (Command(self.argv, stdout=stdout), shlex.join(self.argv))
        self.interruption: int | None = None
        self.status = 0
        """The latest run's, as a shell would give it."""
        self._stdout = stdout
        self._process: subprocess.Popen[bytes] | None = None
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGCHLD]
        numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # as under nohup
        self._handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def seconds(self) -> float:
        """Since the latest run began."""
        return time.monotonic() - self._began

    @contextlib.contextmanager
    def running(self, session: Session) -> Iterator[None]:
        """Start the session and the command, and afterwards close the one and make sure that the other has ended."""
        self._session, self._process = session, None
        with contextlib.closing(session):
            self._start(session)
            try:
                yield
            finally:
                code = self._process.poll() if self._process else -(self.interruption or 0)
                if code is None and self._process:  # it was there to set the duration, and the target ended first
                    self._end(self._process)
                self.status = 128 - code if code and code < 0 else code or 0

    def wait(self, timeout: float = math.inf) -> bool:
        """Until the run is over. False after ``timeout`` seconds."""
        deadline = time.monotonic() + timeout
        while not self._is_over():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            with contextlib.suppress(queue.Empty):
                self._act_on(self._signals.get(timeout=min(left, POLL_SECONDS)))
        while not self._signals.empty():
            self._act_on(self._signals.get())
        return True

    def _start(self, session: Session) -> None:
        self._began = time.monotonic()
        if not isinstance(self.target, Command):
            session.start()
        try:
            if isinstance(self.target, Command):
                session.start()
                self._process = self.target.process
            elif self.argv:
                self._process = subprocess.Popen(self.argv, stdout=self._stdout, close_fds=False)
        except OSError as error:
            if error.filename is None:
                raise
            raise CannotRun(self.argv[0], error.errno or errno.ENOEXEC) from None

    def _is_over(self) -> bool:
        has_ended = self._process.poll() is not None if self._process else self.interruption is not None
        return has_ended or self._session.wait(0)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.put(number)  # SIGCHLD only wakes wait(), so that the elapsed time is not rounded up

    def _act_on(self, number: int) -> None:
        if number == signal.SIGCHLD:
            return
        if self._process and self.interruption == number == signal.SIGINT:
            self._process.kill()
        # The terminal sends Ctrl-C to the command too, and a second one could cut its cleaning up short.
        elif self._process and not (number == signal.SIGINT and _is_in_foreground()):
            self._process.send_signal(number)
        self.interruption = number

    @staticmethod
    def _end(process: "subprocess.Popen[bytes]") -> None:
        process.terminate()
        try:
            process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
