"""Spawning a Command so that its events are in place before its exec."""

import errno
import marshal
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from perfev.errors import AccessError, CommandNotFoundError, StateError, SystemCallError, TargetError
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
        raise NotImplementedError

    def spawn(self) -> None:
        """Run the command, unless that was done."""
        if self._is_spent:
            return
        self._is_spent = True
        try:
            self._spawn()
        except OSError as error:
            kind = {errno.ENOENT: CommandNotFoundError, errno.EACCES: AccessError}.get(
                error.errno or 0, SystemCallError
            )
            raise kind(error.errno, f"cannot run {self.command.argv[0]}: {error.strerror}", error.filename) from None
        self.command.process = self.process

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

    def _spawn(self) -> None:
        raise NotImplementedError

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

    def prepare(self) -> None:
        self._thread.start()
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

    def prepare(self) -> None:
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
