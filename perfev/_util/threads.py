"""Starting a thread so that Ctrl-C cannot break it."""

import _thread
import queue
import threading


def start_thread(thread: threading.Thread) -> None:
    """An exception inside ``Thread.start`` can leave the thread stuck on a lock, or turn into a RuntimeError.

    Only the main thread runs signal handlers, so another makes the call. After Ctrl-C the thread may still start.
    """
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def start() -> None:
        try:
            thread.start()
            outcome.put(None)
        except Exception as failure:
            outcome.put(failure)

    _thread.start_new_thread(start, ())
    if failure := outcome.get():
        raise failure
