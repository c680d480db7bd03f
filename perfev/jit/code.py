"""The table into which a perf map or a jitdump file is read."""

import enum
import fcntl
import os
import signal
import time
from array import array
from typing import IO

from perfev.binary.search import Unusable

MAX_ROWS = 5_000_000
MAX_NAME_BYTES = 512 << 20
# File times come from a coarse clock. Within this long of a change, another change may leave them as they are.
CLOCK_TICK_NS = 2 * 10**9
LAST_ADDRESS = 2**64 - 1


class Order(enum.IntEnum):
    """What decides between rows that cover the same address."""

    LAST_WINS = 0
    BY_TIME = 1
    UNKNOWN = 2


class Code:
    """A row for each piece of code that was announced. A row with an empty name says that the code there has gone."""

    def __init__(self, path: str, order: Order = Order.LAST_WINS) -> None:
        self.path = path
        self.order = order
        self.starts = array("Q")
        self.ends = array("Q")
        self.times = array("Q")
        self.names: list[bytes] = []
        self.problem = ""
        """Why it has fewer rows than it should."""

    def add(self, start: int, size: int, name: bytes, when: int = 0) -> None:
        self.starts.append(start)
        self.ends.append(min(start + size, LAST_ADDRESS))
        self.times.append(when)
        self.names.append(name)


def refusal(reason: str) -> Unusable:
    return Unusable(reason, is_mismatch=True)


def may_still_grow(file: IO[bytes]) -> bool:
    """Whether some process has the file open for writing. The kernel grants a read lease only if none has."""
    try:
        # A writer that came during the lease would cause SIGIO, which ends a process. This signal is ignored instead.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:  # the file is another user's, or its file system has no leases
        return time.time_ns() - os.fstat(file.fileno()).st_mtime_ns < CLOCK_TICK_NS
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
