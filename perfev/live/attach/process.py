"""Covering each thread of a running process exactly once.

Events are opened on each thread, and later threads inherit them. A thread that is born meanwhile may have
inherited all, some or none, so opening on it too could count it twice, and not doing so could miss it.
"""

import contextlib
import time

from perfev.errors import ResourceError
from perfev.live.attach.threads import Coverage, OpenOnThread, Threads

PLAIN_ATTEMPTS = 3
PATIENCE_SECONDS = 10


def attach(pid: int, open_on: OpenOnThread) -> Coverage:
    """Usually no thread is born during the attempt. If one is each time, markers show what each has inherited."""
    with contextlib.closing(Threads(pid, open_on)) as threads:
        for _ in range(PLAIN_ATTEMPTS):
            if threads.open_all():
                return threads.hand_over()
            threads.close()
        from perfev.live.attach.markers import Markers

        try:
            with contextlib.closing(Markers(threads)) as markers:
                if markers.cover_all(time.monotonic() + PATIENCE_SECONDS):
                    return threads.hand_over()
            problem = "its threads come and go too fast"
        except ResourceError as error:
            problem = f"its threads come and go, and telling them apart ran out of room: {error.strerror}"
        threads.close()
        threads.open_all()
        return threads.hand_over(problem)
