"""Ctrl-C at each point in turn, where a random moment would hit only once in thousands."""

import itertools
import os
import sys
import threading
import time

import pytest

import perfev
from perfev.binary.files import open_regular
from perfev.records.parallel import in_threads

from support import needs, system

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


def interrupt_everywhere(work, within):
    """Runs `work` over and over, interrupted one point later inside the functions `within`. Yields after each run.

    The points are where Python runs signal handlers: on entering a function, and after a call to C.
    """

    def is_within(frame):
        return frame is not None and (frame.f_code.co_name in within or is_within(frame.f_back))

    def watch(frame, event, _):
        nonlocal points_left
        if event in ("call", "c_return") and is_within(frame):
            points_left -= 1
            if points_left == 0:
                raise KeyboardInterrupt

    work()  # for its imports
    for point in itertools.count(1):
        points_left = point
        sys.setprofile(watch)
        try:
            work()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        if points_left > 0:
            assert point > 5
            return
        yield


def helper_threads():
    for _ in range(500):
        names = [thread.name for thread in threading.enumerate() if thread.name.startswith("perfev-")]
        if not names:
            break
        time.sleep(0.01)
    return names


@needs("perf_event")
def test_no_thread_stays_behind_a_command():
    def work():
        perfev.Counters("task-clock", target=perfev.Command(["true"])).close()

    with system.no_leaks():
        for _ in interrupt_everywhere(work, {"_prepare"}):
            assert helper_threads() == []


def test_no_thread_stays_behind_shared_work():
    for _ in interrupt_everywhere(lambda: in_threads(abs, [1, 2, 3]), {"start", "start_thread"}):
        assert helper_threads() == []


@needs("perf_event")
def test_no_file_stays_behind_an_output(tmp_path):
    path = tmp_path / "perf.data"
    path.write_bytes(b"old")

    def work():
        perfev.Sampler("minor-faults", target=perfev.Thread(), track=(), output=path).close()

    for _ in interrupt_everywhere(work, {"create", "connect", "discard"}):
        assert (os.listdir(tmp_path), path.read_bytes()) == (["perf.data"], b"old")


@needs("perf_event", "x86_64")
def test_no_thread_stays_behind_live_unwinding():
    def work():
        perfev.Sampler("cpu-clock:u", call_graph="unwind", target=perfev.Command(["true"]), ring_size=1 << 20).close()

    for _ in interrupt_everywhere(work, {"start_thread", "begin", "flush"}):
        assert helper_threads() == []


def test_no_descriptor_stays_behind_the_opening_of_a_program():
    with system.no_leaks():
        for _ in interrupt_everywhere(lambda: open_regular(sys.executable).close(), {"open_regular"}):
            pass


@needs("perf_event")
def test_telling_a_thread_to_end_never_hangs():
    def work():
        with perfev.Sampler("minor-faults", target=perfev.Command(["true"])):
            pass

    for _ in interrupt_everywhere(work, {"set", "join"}):
        assert helper_threads() == []
