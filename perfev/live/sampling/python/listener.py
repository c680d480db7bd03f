"""The socket on which the agents of other processes call a Sampler."""

import _socket
import array
import contextlib
import hmac
import os
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from perfev import _native
from perfev._util.text import decode
from perfev.kernel import forks
from perfev.python_frames.startup import perfev_agent

_CREDENTIALS = struct.Struct("iII")
_LONGEST_CALL = 16 << 10
_PATIENCE_SECONDS = 1


class Call(NamedTuple):
    """What an agent has said."""

    pid: int
    problem: str
    """Why it cannot work. If there is such a reason, the other fields mean nothing."""
    channel_fd: int = -1
    signal_data: int = 0
    interpreter: str = ""


def agent_library() -> str:
    folder = Path(_native.__file__).parent
    return str(min(folder.glob("_agent.*so"), default=folder / "_agent.abi3.so"))


class Listener:
    """The socket has no file. Any process can find its name, so a caller has to know the token too."""

    def __init__(self) -> None:
        self.name, self.token = f"perfev-{os.urandom(8).hex()}", os.urandom(16).hex()
        # This is the class that gevent leaves alone.
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        forks.register(self)
        self._socket.setblocking(False)
        self._socket.bind("\0" + self.name)
        self._socket.listen(_socket.SOMAXCONN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """What makes each Python that starts in that environment load the agent, and call."""
        folders = filter(None, [os.path.dirname(perfev_agent.__file__), env.get("PYTHONPATH")])
        return {
            "PYTHONPATH": os.pathsep.join(folders),
            perfev_agent.VARIABLE: f"{self.name} {self.token} {agent_library()}",
        }

    def take_call(self, accepts: Callable[[Call], bool]) -> bool:
        """Answer one caller, who waits meanwhile. Returns False if there is none."""
        try:
            fd, _ = self._socket._accept()  # type: ignore[attr-defined]
        except OSError:
            return False
        fds = array.array("i")
        with contextlib.closing(_socket.socket(fileno=fd)) as connection, contextlib.suppress(OSError):
            try:
                connection.settimeout(_PATIENCE_SECONDS)
                space = _socket.CMSG_LEN(fds.itemsize)
                message, rights, _, _ = connection.recvmsg(_LONGEST_CALL, space, _socket.MSG_CMSG_CLOEXEC)
                fds.frombytes(b"".join(data for _, _, data in rights))
                credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
                call = self._parsed(message, _CREDENTIALS.unpack(credentials)[0], fds.tolist())
                answer = perfev_agent.ACCEPTED if call and accepts(call) else perfev_agent.REFUSED
                connection.send(answer, _socket.MSG_NOSIGNAL)
            finally:
                for each in fds:
                    os.close(each)
        return True

    def _parsed(self, message: bytes, pid: int, fds: list[int]) -> Call | None:
        token, _, rest = message.partition(b"\0")
        if not hmac.compare_digest(token, self.token.encode()):
            return None
        problem, *fields = map(decode, rest.split(b"\0"))
        if problem:
            return Call(pid, problem)
        if not fds:
            return Call(pid, "this process has no descriptor left for its channel")
        own_pid, signal_data, interpreter = fields
        if int(own_pid) != pid:
            return Call(pid, "it is in a pid namespace of its own")
        return Call(pid, "", fds[0], int(signal_data), interpreter)

    def close(self) -> None:
        perfev_agent.stop_following_forks(self.name)
        self._socket.close()

    def _after_fork(self) -> None:
        self._socket.close()
