"""Spawning a Command that cannot simply inherit its events and limits from a thread of ours."""

import errno
import marshal
import os
import socket
import sys

from perfev.errors import TargetError
from perfev.live.attach import limits
from perfev.live.attach.launcher import Launcher
from perfev.targets import Command

# It waits to be sent the command, undoes what Python did to the process, and becomes the command.
_GATE_PROGRAM = """
import marshal, os, resource, signal, sys
gate = int(sys.argv[1])
os.set_inheritable(gate, False)
os.set_blocking(gate, True)
os.write(gate, b".")
request = open(gate, "rb", closefd=False).read()
if request:
    argv, env, soft_limit = marshal.loads(request)
    if soft_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        os.write(gate, b"%d" % error.errno)
"""


class GateLauncher(Launcher):
    """The events are opened on a process that waits to exec the command."""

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
        env = self._environment()
        if env is None:
            env = os.environ
        argv = [os.fsencode(argument) for argument in self.command.argv]
        variables = {os.fsencode(name): os.fsencode(env[name]) for name in env}
        soft_limit = limits.USUAL_SOFT_LIMIT if limits.is_raised() else None
        self._gate.sendall(marshal.dumps((argv, variables, soft_limit)))
        self._gate.shutdown(socket.SHUT_WR)
        # The exec closes the socket. If it fails, its errno comes instead.
        if code := self._gate.recv(16):
            raise OSError(int(code), os.strerror(int(code)), self.command.argv[0])

    def close(self) -> None:
        super().close()
        if self._gate:
            self._gate.close()
