"""Reading a process from outside brings in the pages that it meets, so a stale address would take a fault away."""

from support import needs
from support.pythons import needs_python_frames, profiling_itself

pytestmark = needs_python_frames

# On one CPU, the program gets to unmap and map memory while a reading is under way.
PRELUDE = """
    import ctypes
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    mincore = ctypes.CDLL(None).mincore
    def brought_in(count, pages):
        untouched = [fresh(pages) for _ in range(count)]
        time.sleep(0.015)
        return sum(map(resident_pages, untouched))
    def resident_pages(memory):
        states = ctypes.create_string_buffer(len(memory) // mmap.PAGESIZE)
        assert mincore(ctypes.byref(ctypes.c_char.from_buffer(memory)), ctypes.c_size_t(len(memory)), states) == 0
        return states.raw.count(1)
"""


@needs("root")
def test_frames_that_return_during_a_reading_are_left_alone(tmp_path):
    """A stack this deep takes milliseconds to read, and Python unmaps its frames as they return."""
    code = """
    def nap(depth, seconds):
        return nap(depth - 1, seconds) if depth else time.sleep(seconds)
    sys.setrecursionlimit(3000)
    total = 0
    with sampler("context-switches") as own:
        for turn in range(60):
            nap(2000, 0.005 + turn % 12 / 1000)
            total += brought_in(32, pages=4)
    print(total, "nap" in perfev.symbolize(own.recording).frames["symbol"].tolist())
    """
    result = profiling_itself(PRELUDE + code, tmp_path)
    assert result.stdout == "0 True\n", result.stderr


def test_the_stack_of_a_thread_that_has_ended_is_left_alone(tmp_path):
    """The threads never answer their traps, and their stacks are too large for the C library to keep."""
    code = """
    def work():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTRAP])
        touch(1)
    total = 0
    with sampler() as own:
        threading.stack_size(64 << 20)
        for _ in range(20):
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
                thread.join()
            total += brought_in(4, pages=(64 << 20) // mmap.PAGESIZE)
    print(total, len(set(own.recording.samples["tid"].tolist())) > 80)
    """
    result = profiling_itself(PRELUDE + code, tmp_path)
    assert result.stdout == "0 True\n", result.stderr
