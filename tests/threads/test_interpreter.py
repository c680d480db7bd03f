"""What perfev does to an interpreter, and the interpreter to it. Each test has a new process."""

import subprocess
import sys
import sysconfig

import pytest

from support import needs

pytestmark = needs("perf_event")


def run(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_gil_stays_off(tmp_path):
    code = """
import mmap, sys
from compression import zstd
import perfev
from perfev.binary.demangling import demangle

for name in perfev.__all__:
    getattr(perfev, name)
with perfev.Counters("task-clock") as counters, perfev.Sampler("minor-faults", output="perf.data"):
    mmap.mmap(-1, 10**6).write(bytes(10**6))
perfev.analysis.flamegraph_html(perfev.symbolize(perfev.load("perf.data")))
print(demangle("_RNvC4home4work"), sys._is_gil_enabled())
"""
    assert run(code, tmp_path) == ["home::work", "False"]


def test_threads_import_and_use_it_for_the_first_time_at_once(tmp_path):
    code = """
import concurrent.futures, mmap, threading
import perfev

def count():
    with perfev.Counters("minor-faults", target=perfev.Thread()) as counters:
        mmap.mmap(-1, 10**6).write(bytes(10**6))
    return counters.read()["minor-faults"].value

def sample(output=None):
    with perfev.Sampler("minor-faults", target=perfev.Thread(), output=output) as sampler:
        mmap.mmap(-1, 10**6).write(bytes(10**6))
    return len(perfev.symbolize(perfev.load(output) if output else sampler.recording))

def at_once(work):
    barrier.wait()
    return bool(work())

works = [count, count, sample, lambda: sample("perf.data"), lambda: perfev.Recording, lambda: perfev.analysis.top]
barrier = threading.Barrier(len(works))
with concurrent.futures.ThreadPoolExecutor(len(works)) as pool:
    print(*pool.map(at_once, works))
"""
    assert run(code, tmp_path) == ["True"] * 6


def test_a_finalizer_in_a_cycle_still_has_the_results(tmp_path):
    code = """
import gc, mmap
import perfev

class Report:
    def __del__(self):
        print(len(self.sampler.recording.samples), self.counters.read()["minor-faults"].value)

with perfev.Sampler("minor-faults") as sampler, perfev.Counters("minor-faults") as counters:
    memory = mmap.mmap(-1, 10_000 * mmap.PAGESIZE)
    for at in range(0, len(memory), mmap.PAGESIZE):
        memory[at] = 1
gc.collect()
report = Report()
report.sampler, report.counters, report.itself = sampler, counters, report
del sampler, counters, report
gc.collect()
"""
    sampled, counted = map(int, run(code, tmp_path))
    assert min(sampled, counted) >= 10_000


def test_a_read_only_ring_is_never_written_to(tmp_path):
    code = """
import perfev

attr = perfev.Attr(type=1, config=5, sample_period=1, exclude_kernel=True, write_backward=True)
with perfev.perf_event_open(attr) as fd:
    ring = fd.mmap(4096, overwrite=True)
    ring.overwrite = False
    try:
        ring.read()
    except perfev.StateError:
        print("refused")
"""
    assert run(code, tmp_path) == ["refused"]
