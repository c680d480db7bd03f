"""Spawning a Command so that its events are in place before its exec."""

import contextlib
import errno
import os
import queue
import selectors
import stat
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from perfev._util.threads import start_thread
from perfev.errors import AccessError, CommandNotFoundError, ResourceError, StateError, SystemCallError, TargetError
from perfev.host.files import read_int
from perfev.targets import Command

_PATIENCE_SECONDS = 1
_FAILURES: dict[int, type[SystemCallError]] = {
    errno.ENOENT: CommandNotFoundError,
    errno.ESRCH: TargetError,
    errno.EACCES: AccessError,
    errno.EMFILE: ResourceError,
    errno.EAGAIN: ResourceError,
}


def _find_program(command: Command) -> str | None:
    name = command.argv[0]
    for folder in [""] if "/" in name else os.get_exec_path(command.env):
        path = os.path.join(command.cwd or "", folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _why_exec_ends_events(path: str) -> str | None:
    if not os.access(path, os.R_OK, effective_ids=True):
        return "cannot be read by this user"
    if os.statvfs(path).f_flag & os.ST_NOSUID:
        return None
    status = os.stat(path)
    if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
        return "is set-user-ID"
    if status.st_mode & stat.S_ISGID and status.st_gid != os.getegid():
        return "is set-group-ID"
    with contextlib.suppress(OSError):
        if os.geteuid() != 0 and "security.capability" in os.listxattr(path):
            return "has file capabilities"
    return None


def _check_measurable(command: Command) -> None:
    """The kernel ends every event at an exec that makes the process undumpable, so it would count 0."""
    path = _find_program(command)
    if path and read_int("/proc/sys/fs/suid_dumpable") != 1 and (reason := _why_exec_ends_events(path)):
        raise AccessError(
            errno.EACCES,
            f"cannot measure {path}: it {reason}, so the kernel would remove its events at the exec. "
            "Measure a plain copy of it, or as root use a Cgroup target",
        )


@contextlib.contextmanager
def _waiting_for_exec() -> Iterator[None]:
    """Popen can return before the exec has enabled the events, which would then undo a stop that came in between.

    The child inherits this pipe, and the kernel closes it as the last step of the exec. The wait has a limit, because
    a child that another thread forks meanwhile keeps the pipe open too.
    """
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0), selectors.PollSelector() as selector:
        with open(write_end, "wb", buffering=0):
            yield
        selector.register(read_end, selectors.EVENT_READ)
        selector.select(_PATIENCE_SECONDS)


class _Child(subprocess.Popen[bytes]):
    """Where the kernel or other code has already reaped a child, Popen says that it ended with 0. This notes it."""

    is_status_lost = False

    def poll(self) -> int | None:
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def _try_wait(self, flags: int) -> tuple[int, int]:
        try:
            return os.waitpid(self.pid, flags)
        except ChildProcessError:
            self.is_status_lost = True
            return self.pid, 0


class Launcher:
    """Events are opened on the task ``tid``, to be enabled by an exec. :meth:`close` kills and reaps."""

    tid: int

    def __init__(self, command: Command) -> None:
        if command.process and command.process.poll() is None:
            raise StateError(f"{command} is still running; make another Command to run it twice at once")
        self.command = command
        self.process: subprocess.Popen[bytes] | None = None
        self.added_variables: Callable[[Mapping[str, str]], Mapping[str, str]] | None = None
        """Given the command's environment, it says what to set there."""
        self._has_had_its_turn = False  # it was spawned, failed to be, or was closed first
        self._is_spawning = False

    def prepare(self) -> None:
        """Make the task ``tid``."""
        _check_measurable(self.command)
        with self._explaining_failure():
            self._prepare()

    def spawn(self) -> None:
        """Run the command, unless that was done."""
        if self._has_had_its_turn:
            return
        try:
            self._is_spawning = self._has_had_its_turn = True
            with self._explaining_failure():
                self._spawn()
        finally:
            self._is_spawning = False
        self.command.process = self.process

    def finish(self) -> None:
        """Wait for the command, which first sees the end of its input if that is a pipe of ours."""
        if self.process and self.process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
        self.wait()

    @property
    def is_waiting(self) -> bool:
        """Whether the command is still to be spawned."""
        return not self._has_had_its_turn

    @property
    def is_running(self) -> bool:
        return self._has_had_its_turn and not self.has_ended

    @property
    def has_ended(self) -> bool:
        """Any thread may ask, even while another is spawning the command."""
        if not self._has_had_its_turn or self._is_spawning:
            return False
        return self.process is None or self.process.poll() is not None

    def wait(self, timeout: float | None = None) -> bool:
        try:
            if self._has_had_its_turn and self.process:
                self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        return True

    def close(self) -> None:
        self._has_had_its_turn = True
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def _environment(self) -> Mapping[str, str] | None:
        """None stands for this process's own."""
        if self.added_variables is None:
            return self.command.env
        env = os.environ if self.command.env is None else self.command.env
        return {**env, **self.added_variables(env)}

    def _prepare(self) -> None:
        raise NotImplementedError

    def _spawn(self) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        command = self.command
        try:
            yield
        except OSError as error:
            kind = _FAILURES.get(error.errno or 0, SystemCallError)
            is_about_cwd = command.cwd is not None and error.filename == command.cwd
            where = f" in {os.fspath(command.cwd or '')}" if is_about_cwd else ""
            raise kind(error.errno, f"cannot run {command.argv[0]}{where}: {error.strerror}", error.filename) from None

    def _popen(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
        """As under perf, the command gets every inheritable descriptor: `<(...)` and make's job server need theirs."""
        command = self.command
        return _Child(
            argv,
            env=env,
            cwd=command.cwd,
            stdin=command.stdin,
            stdout=command.stdout,
            stderr=command.stderr,
            close_fds=False,
        )


class ThreadLauncher(Launcher):
    """The command inherits the events from a thread that does nothing but spawn it.

    Opening them on the caller would count its other children too, and preexec_fn is unsafe with threads. The thread
    stays until :meth:`close`, because the kernel sends a child its PR_SET_PDEATHSIG when the spawning thread ends.
    """

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True to spawn, and False to end
        self._outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._spawning = threading.RLock()
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._run, name="perfev-spawn", daemon=True)

    def _prepare(self) -> None:
        start_thread(self._thread)
        assert self._thread.native_id
        self.tid = self._thread.native_id

    def _run(self) -> None:
        while self._requests.get():
            with self._spawning:
                try:
                    if not self._is_cancelled:
                        with _waiting_for_exec():
                            self.process = self.command.process = self._popen(self.command.argv, self._environment())
                    self._outcome.put(None)
                except BaseException as failure:
                    self._outcome.put(failure)

    def _spawn(self) -> None:
        self._requests.put(True)
        if failure := self._outcome.get():
            raise failure

    def close(self) -> None:
        # After Ctrl-C in _spawn, the thread may be spawning the command at this moment.
        with self._spawning:
            self._is_cancelled = True
        super().close()
        self._requests.put(False)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
            self._wait_for_the_kernel()

    def _wait_for_the_kernel(self) -> None:
        """A thread that has been joined still has its events, until the kernel has finished with it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(ProcessLookupError):
            while self._thread.native_id != threading.get_native_id() and time.monotonic() < deadline:
                os.sched_getscheduler(self._thread.native_id or 0)
                time.sleep(0)
