"""What live sampling costs, and what it keeps up with."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import perfev
from benchmarks import tools
from benchmarks.harness import Result, Unavailable, medians
from tests.support import workload
from tests.support.system import mount_tracefs_privately, pinned

FAULTS = 400_000
CALLS = 10_000_000
# Debian's python3-perf binding reads only live rings, so it is timed on draining a ring that is already full.
PERF_BINDING = """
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


def bench_slowdown(scratch: Path) -> Iterator[Result]:
    """The program times itself, so that neither tool's start and end count."""
    tools.need_root()
    tools.perf("version")
    output = scratch / "slowdown.data"
    for threads in 1, len(os.sched_getaffinity(0)):
        argv = tools.faulter(scratch, FAULTS, threads)

        def ours(argv: list[str] = argv) -> float:
            command = perfev.Command(argv, stdout=subprocess.PIPE)
            # perf's -d brings data_src with it.
            with perfev.Sampler(
                "minor-faults", fields=[*tools.FAULT_FIELDS, "data_src"], target=command, output=output
            ):
                assert command.process
                return float(command.process.communicate()[0])

        def peer(argv: list[str] = argv) -> float:
            record = [
                "perf",
                "record",
                "-q",
                "-N",
                "-B",
                "--no-bpf-event",
                "-o",
                output,
                *tools.PERF_FAULT_OPTIONS,
                "--",
            ]
            return float(subprocess.run([*record, *argv], stdout=subprocess.PIPE, check=True).stdout)

        yield Result(
            f"a program of {threads} busy thread{'s' * (threads > 1)}, every fault sampled",
            "under `perf record`",
            *medians(ours, peer, rounds=11),
            1.05,
        )


def bench_gil_held(scratch: Path) -> Iterator[Result]:
    tools.need_root()
    mount_tracefs_privately()
    library, cpus = workload.library(holding_the_gil=True), len(os.sched_getaffinity(0))
    calls_each = -(-CALLS // cpus)
    calls = calls_each * cpus
    bytearray(31 << 20)  # as in any long-running program: once it is freed, malloc copies blocks up to that size
    try:
        sampler = perfev.Sampler("syscalls:sys_enter_getppid")
    except perfev.UnsupportedError as error:
        raise Unavailable(error.strerror) from None
    with sampler:
        start = time.perf_counter()
        library.relay_start(cpus, 0, calls_each)
        library.relay_finish(cpus)
        rate = calls / (time.perf_counter() - start)
    work = f"tracepoint samples lost with the GIL held and every CPU busy, at {rate / 1e6:.1f} M a second"
    yield Result(work, "all", calls - len(sampler.recording.samples), calls, 0, "samples")


def bench_perf_binding(scratch: Path) -> Iterator[Result]:
    recording = perfev.load(tools.fault_recording(scratch))

    def ours() -> float:
        samples, start = recording.samples[:100_000], time.perf_counter()
        for sample in samples:
            _ = sample.ip, sample.tid, sample.time, sample.addr
        return (time.perf_counter() - start) / len(samples)

    def peer() -> float:
        done = subprocess.run(["/usr/bin/python3", "-c", PERF_BINDING], capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(f"needs perf's Python binding: {done.stderr.strip().splitlines()[-1:]}")
        return float(done.stdout)

    # The peer keeps to one CPU, and virtual CPUs can differ in speed for seconds on end.
    with pinned():
        times = medians(ours, peer, rounds=7)
    yield Result("four fields of one `Sample`", "`import perf`", *times, 1.0)


def bench_flat_memory(scratch: Path) -> Iterator[Result]:
    def peak(faults: int, keywords: str, body: str) -> int:
        target = f"perfev.Command({tools.faulter(scratch, faults, 1)}, stdout=-3)"
        return tools.peak_memory(
            f"with perfev.Sampler('minor-faults', target={target}, {keywords}) as sampler:\n    {body}"
        )

    uses = {
        "`batches()`": ("", "for _ in sampler.batches(): pass"),
        "`output=`": (f"output={str(scratch / 'flat.data')!r}", "pass"),
    }
    for name, use in uses.items():
        yield Result(
            f"peak memory of {name}, 5 M samples", "0.5 M", peak(5_000_000, *use), peak(500_000, *use), 1.2, "B"
        )
