"""Spawning a Command so that its events are in place before its exec."""

import contextlib
import errno
import marshal
import os
import queue
import shutil
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

from perfev._util.threads import start_thread
from perfev.errors import AccessError, CommandNotFoundError, ResourceError, StateError, SystemCallError, TargetError
from perfev.host.files import read_int
from perfev.targets import Command

# Waits for the word, undoes what Python did to the process, and becomes the command.
_GATE_PROGRAM = """
import marshal, os, signal, sys
gate = int(sys.argv[1])
os.set_inheritable(gate, False)
os.write(gate, b".")
request = open(gate, "rb", closefd=False).read()
if request:
    argv, env = marshal.loads(request)
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        os.write(gate, b"%d" % error.errno)
"""

_FAILURES: dict[int, type[SystemCallError]] = {
    errno.ENOENT: CommandNotFoundError,
    errno.ESRCH: TargetError,
    errno.EACCES: AccessError,
    errno.EMFILE: ResourceError,
    errno.EAGAIN: ResourceError,
}


def _check_measurable(command: Command) -> None:
    """An exec that gains privilege, or of a file that cannot be read, ends every event: it would count 0."""
    name, search_path = command.argv[0], os.pathsep.join(os.get_exec_path(command.env))
    path = os.path.join(command.cwd or "", name) if "/" in name else shutil.which(name, path=search_path)
    if not (path and os.path.isfile(path) and os.access(path, os.X_OK)) or read_int("/proc/sys/fs/suid_dumpable") == 1:
        return
    status, gains = os.stat(path), not os.statvfs(path).f_flag & os.ST_NOSUID
    try:
        has_capabilities = "security.capability" in os.listxattr(path)
    except OSError:
        has_capabilities = False
    reasons = {
        "cannot be read by this user": not os.access(path, os.R_OK, effective_ids=True),
        "is set-user-ID": gains and status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid(),
        "is set-group-ID": gains and status.st_mode & stat.S_ISGID and status.st_gid != os.getegid(),
        "has file capabilities": gains and has_capabilities and os.geteuid() != 0,
    }
    for reason in filter(reasons.get, reasons):
        raise AccessError(
            errno.EACCES,
            f"cannot measure {path}: it {reason}, so the kernel would remove its events at the exec. "
            "Measure a plain copy of it, or as root use a Cgroup target",
        )


class Launcher:
    """Events are opened on the task ``tid``, to be enabled by an exec. :meth:`close` kills and reaps."""

    tid: int

    def __init__(self, command: Command) -> None:
        if command.process and command.returncode is None:
            raise StateError(f"{command} is still running; make another Command to run it twice at once")
        self.command = command
        self.process: subprocess.Popen[bytes] | None = None
        self._is_spent = False

    def prepare(self) -> None:
        """Make the task ``tid``."""
        _check_measurable(self.command)
        with self._explaining_failure():
            self._prepare()

    def spawn(self) -> None:
        """Run the command, unless that was done."""
        if self._is_spent:
            return
        self._is_spent = True
        with self._explaining_failure():
            self._spawn()
        self.command.process = self.process

    def finish(self) -> None:
        """Wait for the command, which first sees the end of its input if that is a pipe of ours."""
        if self.process and self.process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
        self.wait()

    @property
    def is_running(self) -> bool:
        return self._is_spent and not self.has_ended

    @property
    def has_ended(self) -> bool:
        return self._is_spent and (self.process is None or self.process.poll() is not None)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            if self._is_spent and self.process:
                self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        return True

    def close(self) -> None:
        self._is_spent = True
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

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
        return subprocess.Popen(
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

    Opening them on the caller would count its other children too, and preexec_fn is unsafe with threads.
    """

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._word: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._spawning = threading.RLock()
        self._is_wanted = False
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="perfev-spawn", daemon=True)

    def _prepare(self) -> None:
        start_thread(self._thread)
        assert self._thread.native_id
        self.tid = self._thread.native_id

    def _run(self) -> None:
        self._word.get()
        with self._spawning:
            try:
                if self._is_wanted:
                    self.process = self.command.process = self._popen(self.command.argv, self.command.env)
            except BaseException as failure:
                self._failure = failure

    def _spawn(self) -> None:
        self._is_wanted = True
        self._word.put(None)
        self._thread.join()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        # After a join that Ctrl-C has interrupted, another can return while the thread still spawns.
        with self._spawning:
            self._is_wanted = False
        self._word.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        super().close()


class GateLauncher(Launcher):
    """The events are opened on a process that waits to exec the command. It is for those that cannot be inherited."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._gate: socket.socket | None = None

    def _prepare(self) -> None:
        self._gate, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-I", "-S", "-c", _GATE_PROGRAM, str(theirs.fileno())]
            theirs.set_inheritable(True)
            self.process = self._popen(argv)
        if not self._gate.recv(1):
            raise TargetError(errno.ESRCH, f"{sys.executable}, which was to start the command, has ended")
        self.tid = self.process.pid

    def _spawn(self) -> None:
        assert self._gate
        env = os.environ if self.command.env is None else self.command.env
        encoded = list(map(os.fsencode, self.command.argv)), {os.fsencode(k): os.fsencode(v) for k, v in env.items()}
        self._gate.sendall(marshal.dumps(encoded))
        self._gate.shutdown(socket.SHUT_WR)
        if code := self._gate.recv(16):
            raise OSError(int(code), os.strerror(int(code)), self.command.argv[0])

    def close(self) -> None:
        super().close()
        if self._gate:
            self._gate.close()
