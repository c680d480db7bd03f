"""Running what ``stat`` and ``record`` measure, until it ends, a signal arrives or the time is up."""

import argparse
import contextlib
import errno
import math
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from perfev.events.syntax import plain
from perfev.frontends.cli.inheritance import DescriptorLimit, callers_environment
from perfev.frontends.cli.messages import CannotRun, say
from perfev.frontends.cli.schedule import Schedule
from perfev.frontends.cli.signals import Signals, is_in_foreground
from perfev.frontends.cli.target_options import named_target
from perfev.frontends.parsing import UsageError
from perfev.targets import Command, Targets

if TYPE_CHECKING:
    from perfev import Counters, Sampler

# No signal tells of the end of a process that is not our child, so it is looked for this often.
_POLL_SECONDS = 0.02
_SECONDS_TO_CLEAN_UP = 2


class Workload:
    """The target that the options name, and the command if there is one.

    The command is the target unless an option names another, and then it only sets the duration. Inside the
    ``with`` block a signal ends the measurement and not perfev, so that the results are kept.

    :param stdout: the descriptor for the command's standard output, if that is not perfev's own.
    """

    target: Targets

    def __init__(self, options: argparse.Namespace, stdout: int | None = None) -> None:
        self.argv: list[str] = list(options.command)
        if self.argv[:1] == ["--"]:
            del self.argv[0]
        named = named_target(options)
        if not (named or self.argv):
            raise UsageError("give a command to run, or one of -p, -t, -a, -C and -G.")
        if self.argv:
            _check_program(self.argv[0], follows_ids=bool(options.pid or options.tid))
        self._environment = callers_environment()
        if named:
            self.target, self.title = named
        else:
            self.target = Command(self.argv, env=self._environment, stdout=stdout, inherit=not options.no_inherit)
            self.title = shlex.join(self.argv)

        self.interruption: int | None = None
        """The latest signal that asked perfev to end."""
        self.status = 0
        """The exit status of the latest run, as a shell would give it."""
        self._stdout = stdout
        self._switch_times: list[float] = options.delay or [0]
        self._timeout: float | None = options.timeout
        self._descriptor_limit = DescriptorLimit()
        self._signals = Signals()
        self._process: subprocess.Popen[bytes] | None = None
        self._unmeasured_runs = 0

    def __enter__(self) -> "Workload":
        self._signals.catch()
        return self

    def __exit__(self, *exception: object) -> None:
        self._signals.release()

    @property
    def seconds(self) -> float:
        """For how long the latest run has been measured."""
        return self._schedule.measured_seconds

    @property
    def is_measuring(self) -> bool:
        return self._schedule.is_measuring

    @property
    def has_measured(self) -> bool:
        """False while the latest run is in its delay, and afterwards if it ended there."""
        return self._schedule.has_measured

    def notes(self) -> list[str]:
        """What the user should know about the runs so far."""
        if self._unmeasured_runs:
            return ["a run ended within the delay of -D, so nothing of it was measured"]
        return []

    @contextlib.contextmanager
    def running(self, session: "Counters | Sampler") -> Iterator[None]:
        """One run. It starts the session and the command, and afterwards closes the one and ends the other."""
        self._session, self._process = session, None
        with contextlib.closing(session):
            self._begin()
            try:
                yield
            finally:
                self.status = self._end_command()
                if not self._schedule.has_measured:
                    self._unmeasured_runs += 1

    def wait(self, timeout: float = math.inf) -> bool:
        """Block until the run is over, and then stop the session. False if ``timeout`` seconds pass first."""
        deadline = time.monotonic() + timeout
        while not self._is_over():
            if self._schedule.is_switch_due:
                self._switch()
                continue
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                return False
            self._act_on(self._signals.next(min(seconds_left, self._schedule.seconds_until_due, _POLL_SECONDS)))
        if self.is_measuring:
            self._switch()
        while number := self._signals.next(0):
            self._act_on(number)
        return True

    def wait_for_delay(self) -> None:
        """Block until measuring has started, or the run is over."""
        while not self.has_measured:
            if self.wait(self._schedule.seconds_until_due):
                return

    def _begin(self) -> None:
        self._schedule = Schedule(self._switch_times, self._timeout)
        is_target = isinstance(self.target, Command)
        if self._schedule.is_switch_due and not is_target:
            self._switch()
        if not self.argv:
            return
        try:
            with self._signals.as_the_caller_set_them():
                self._process = self._spawn()
        except OSError as error:
            if error.filename is None:  # it is about the events, and not about the program
                raise
            raise CannotRun(self.argv[0], error.errno or errno.ENOEXEC) from None

    def _spawn(self) -> "subprocess.Popen[bytes] | None":
        if not isinstance(self.target, Command):
            return subprocess.Popen(
                self.argv,
                env=self._environment,
                stdout=self._stdout,
                close_fds=False,
                preexec_fn=self._descriptor_limit.restorer(),
            )
        if self._schedule.is_switch_due:
            self._switch()
        else:
            self._session.spawn()
        return self.target.process

    def _switch(self) -> None:
        """Start measuring if it is stopped, or stop it. The measured time encloses all that the session sees."""
        if self.is_measuring:
            self._session.stop()
            self._schedule.note_stop()
        else:
            self._schedule.note_start()
            self._session.start()

    def _is_over(self) -> bool:
        if self._process is not None:
            if self._process.poll() is not None:
                return True
        elif self.interruption or not self._schedule.will_measure:
            return True
        has_target_ended = self.is_measuring and self._session.wait(0)
        return has_target_ended or self._schedule.has_timed_out

    def _act_on(self, number: int | None) -> None:
        """Pass a signal on to the command, which is then measured until it ends."""
        if number is None or number == signal.SIGCHLD:
            return
        is_second_ctrl_c = number == signal.SIGINT and self.interruption == signal.SIGINT
        self.interruption = number
        if self._process is None:
            return
        if is_second_ctrl_c:
            self._process.kill()
        elif number in self._signals.ignored_by_caller:
            # The command ignores this signal too, so it takes another to end it.
            self._process.send_signal(signal.SIGTERM if number == signal.SIGINT else signal.SIGKILL)
        elif number != signal.SIGINT or not is_in_foreground():
            # A Ctrl-C has reached the command from the terminal, and a second one could cut its cleaning up short.
            self._process.send_signal(number)

    def _end_command(self) -> int:
        """End the command if it still runs, and give the run's exit status."""
        if self._process is None:
            return 128 + self.interruption if self.interruption else 0
        code = self._process.poll()
        if code is not None:
            # A shell would say so. Like a shell, this keeps quiet about Ctrl-C and a closed pipe.
            if code < 0 and not self.interruption and -code not in (signal.SIGINT, signal.SIGPIPE):
                say(f"perfev: the command was ended by signal {-code}: {signal.strsignal(-code)}")
            return 128 - code if code < 0 else code
        # The time is up, or the target has ended before the command that set the duration. Neither is a failure.
        self._process.terminate()
        try:
            self._process.wait(timeout=_SECONDS_TO_CLEAN_UP)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        return 0


def _check_program(program: str, *, follows_ids: bool) -> None:
    """Refuse a program that cannot run before anything is opened, so that a typing mistake replaces no file."""
    # This is shutil.which(), which is not used because shutil is slow to import.
    paths = [program] if "/" in program else [os.path.join(folder, program) for folder in os.get_exec_path()]
    files = [path for path in paths if os.path.isfile(path)]
    if any(os.access(path, os.X_OK) for path in files):
        return
    if plain(program).startswith("-") and not program.startswith("-"):
        raise UsageError(f"{program!r} starts with a typographic dash; options take the plain '-'.")
    if follows_ids and program.rstrip(",").isdecimal():
        raise UsageError(f"{program} is not a command; join ids with commas alone, or put the list in quotes.")
    exists = bool(files) or ("/" in program and os.path.exists(program))
    raise CannotRun(program, errno.EACCES if exists else errno.ENOENT)
