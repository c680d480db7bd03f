"""What live sampling costs, and what it keeps up with."""

import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, Unavailable, benchmark
from benchmarks.table import count_text
from tests.support import workload
from tests.support.system import mount_tracefs_privately, pinned

_FAULT_OPTIONS = ["-e", "minor-faults", "-c", "1", "--sample-cpu", "-d", "--phys-data", "--data-page-size"]
_TRACEPOINT = "syscalls:sys_enter_getppid"
# PyDLL keeps the GIL during a call. Once a large block has been freed, as in any long-running program, malloc grows
# blocks up to that size by copying them, which is the harder case for the drain thread.
_CALLS_WITH_THE_GIL_HELD = """
library = ctypes.PyDLL({library!r})
bytearray(31 << 20)
with perfev.Sampler({tracepoint!r}) as sampler:
    start = time.perf_counter()
    library.relay_start({threads}, 0, ctypes.c_size_t({calls_each}))
    library.relay_finish({threads})
    seconds = time.perf_counter() - start
result = len(sampler.recording.samples), seconds
"""
# Debian's python3-perf binding reads only live rings, so it is timed on draining a ring that is already full.
_PERF_BINDING = """
import mmap, os, perf, time
cpu = min(os.sched_getaffinity(0))
os.sched_setaffinity(0, {cpu})
cpus, threads = perf.cpu_map(str(cpu)), perf.thread_map(os.getpid())
fields = perf.SAMPLE_IP | perf.SAMPLE_TID | perf.SAMPLE_TIME | perf.SAMPLE_ADDR
faults = {"type": perf.TYPE_SOFTWARE, "config": perf.COUNT_SW_PAGE_FAULTS_MIN}
event = perf.evsel(**faults, freq=0, sample_period=1, sample_type=fields)
event.open(cpus=cpus, threads=threads)
events = perf.evlist(cpus, threads)
events.add(event)
events.mmap(pages=2048)
memory = mmap.mmap(-1, 100_000 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
for at in range(0, len(memory), mmap.PAGESIZE):
    memory[at] = 1
start, read = time.perf_counter(), events.read_on_cpu
for _ in range(100_000):
    sample = read(cpu)
    _ = sample.sample_ip, sample.sample_tid, sample.sample_time, sample.sample_addr
print((time.perf_counter() - start) / 100_000)
"""


def _own_seconds(lab: Lab, *argv: str | Path) -> float:
    return float(lab.output_of(*argv))


@benchmark
def slowdown(lab: Lab) -> Iterator[Row]:
    """The program times itself, so that neither tool's start and end count."""
    inputs.need_root()
    inputs.need_program("perf")
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        command = inputs.faulter(lab, lab.scaled(400_000), threads)
        options = ["-q", "-o", "slowdown.data", *_FAULT_OPTIONS, "--", *command]
        ours = functools.partial(_own_seconds, lab, *lab.perfev, "record", *options)
        peer = functools.partial(_own_seconds, lab, "perf", "record", "-N", "-B", "--no-bpf-event", *options)
        program = "one busy thread" if threads == 1 else f"{threads} busy threads"
        times = lab.medians(ours, peer, rounds=7)
        yield Row(f"a program of {program}, every fault sampled", "under `perf record`", *times, goal=1.05)


@benchmark
def loss(lab: Lab) -> Iterator[Row]:
    inputs.need_root()
    inputs.need_program("cc")
    mount_tracefs_privately()
    if _TRACEPOINT not in perfev.list_events(_TRACEPOINT):
        raise Unavailable(f"needs the tracepoint {_TRACEPOINT}")
    threads = len(os.sched_getaffinity(0))
    calls_each = lab.scaled(10_000_000) // threads
    calls = calls_each * threads
    work = _CALLS_WITH_THE_GIL_HELD.format(
        library=workload.library_path(), tracepoint=_TRACEPOINT, threads=threads, calls_each=calls_each
    )
    kept, seconds = lab.script("import ctypes, perfev", work).run().result
    title = f"tracepoint samples lost with the GIL held and every CPU busy, at {calls / seconds / 1e6:.1f} M a second"
    yield Row(title, "all", calls - kept, calls, 0, "samples")


@benchmark
def perf_binding(lab: Lab) -> Iterator[Row]:
    system_python = "/usr/bin/python3"
    inputs.need_program(system_python)
    if subprocess.run([system_python, "-c", "import perf"], capture_output=True, check=False).returncode:
        raise Unavailable("needs perf's Python binding")
    count = 100_000
    # Decoding is part of the work, as it is of the peer's. Reading the file is not.
    script = lab.script(
        f"import perfev; recording = perfev.load({str(inputs.fault_recording(lab, count))!r})",
        "for sample in recording.samples:\n    _ = sample.ip, sample.tid, sample.time, sample.addr",
    )
    # The peer keeps to one CPU, and virtual CPUs can differ in speed for seconds on end.
    with pinned():
        times = lab.medians(
            lambda: script.seconds() / count, lambda: _own_seconds(lab, system_python, "-c", _PERF_BINDING), rounds=7
        )
    yield Row("four fields of one `Sample`", "`import perf`", *times, goal=1)


@benchmark
def flat_memory(lab: Lab) -> Iterator[Row]:
    many, few = lab.scaled(5_000_000), lab.scaled(500_000)

    def peak(faults: int, keywords: str, body: str) -> int:
        target = f"perfev.Command({inputs.faulter(lab, faults, 1)}, stdout=subprocess.DEVNULL)"
        work = f"with perfev.Sampler('minor-faults', target={target}, {keywords}) as sampler:\n    {body}"
        return lab.script("import subprocess, perfev", work).run().peak_memory

    uses = {
        "`batches()`": ("", "for batch in sampler.batches(): batch.samples['ip'].sum()"),
        "`output=`": ("output='flat.data'", "pass"),
    }
    for name, use in uses.items():
        work = f"peak memory of {name}, {count_text(many)} samples"
        yield Row(work, count_text(few), peak(many, *use), peak(few, *use), 1.2, "B")
