"""From bytes and from perf.data to columns and objects."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perfev
from benchmarks import tools
from benchmarks.harness import Result, race
from perfev.records.recording import decode_recording

PRINTED = "pid,tid,time,ip,addr,cpu,phys_addr,data_page_size"
BRANCH_SAMPLES = 500_000


def _beside_perf_script(work: str, path: Path, printed: str, speedup: float) -> Iterator[Result]:
    """A hypervisor may take idle memory back while perf runs, so the first load after it is timed apart."""

    def load() -> object:
        return perfev.load(path)

    first, again, peer = race(load, load, lambda: tools.perf("script", "-i", path, "-F", printed), rounds=3)
    yield Result(work, "`perf script -F`", again, peer, 1 / speedup)
    yield Result("the same, into memory that has lain idle", "`perf script -F`", first, peer, None)


def bench_copy(scratch: Path) -> Iterator[Result]:
    path = tools.fault_recording(scratch)
    recording = perfev.load(path)
    data = recording._decoder.data
    decode, load, huge_copy, plain_copy = race(
        lambda: decode_recording([data], recording.events, recording.metadata),
        lambda: perfev.load(path),
        data.copy,
        lambda: bytearray(data),
        rounds=15,
    )
    yield Result("2 M samples in memory to columns", "a copy into fresh memory", decode, plain_copy, 4)
    yield Result("`load`, 2 M samples", "a copy into fresh memory", load, plain_copy, 3)
    # The fastest copy that there is. Reading the file and zeroing the columns' pages alone take over twice as long.
    yield Result("2 M samples in memory to columns", "a copy into huge pages", decode, huge_copy, None)
    yield Result("`load`, 2 M samples", "a copy into huge pages", load, huge_copy, None)


def bench_perf_script(scratch: Path) -> Iterator[Result]:
    yield from _beside_perf_script("`load`, 2 M samples", tools.fault_recording(scratch), PRINTED, 40)
    yield from _beside_perf_script(
        "`load`, 2 M samples with call chains", tools.fault_recording(scratch, callchains=True), PRINTED, 20
    )
    path = tools.branch_recording(scratch, BRANCH_SAMPLES)
    yield from _beside_perf_script("`load`, 0.5 M samples of 32 branches", path, "pid,tid,time,ip,cpu,brstack", 20)
    path.unlink()


def bench_objects(scratch: Path) -> Iterator[Result]:
    recording = perfev.load(tools.fault_recording(scratch))
    data = recording._decoder.data.tobytes()

    def objects() -> None:
        for sample in recording.samples:
            _ = sample.ip, sample.tid, sample.time, sample.addr

    def by_hand() -> None:
        header, body, at = struct.Struct("IHH").unpack_from, struct.Struct("Q4xiQQ").unpack_from, 0
        while at < len(data):
            kind, _, size = header(data, at)
            if kind == 9:
                _ip, _tid, _time, _addr = body(data, at + 8)
            at += size

    yield Result(
        "four fields of 2 M `Sample` objects", "a `struct.unpack_from` loop", *race(objects, by_hand, rounds=5), 1.0
    )


def bench_growth(scratch: Path) -> Iterator[Result]:
    small, large = tools.fault_recording(scratch), tools.fault_recording(scratch, 10 * tools.SAMPLES)
    samples = perfev.load(small).samples
    allowed = 2 * small.stat().st_size + sum(np.asarray(samples[name]).nbytes for name in samples.columns)
    yield Result(
        "peak memory of `load`, 2 M samples",
        "twice the file plus the columns",
        tools.peak_memory(f"perfev.load({str(small)!r})"),
        allowed,
        1,
        "B",
    )
    yield Result(
        "`load`, 20 M samples", "2 M", *race(lambda: perfev.load(large), lambda: perfev.load(small), rounds=5), 12
    )

    def stream(path: Path) -> int:
        return sum(len(batch.samples) for batch in perfev.stream(path))

    yield Result("`stream`, 20 M samples", "2 M", *race(lambda: stream(large), lambda: stream(small), rounds=5), 12)
    peaks = [tools.peak_memory(f"for _ in perfev.stream({str(path)!r}): pass") for path in (large, small)]
    yield Result("peak memory of `stream`, 20 M samples", "300 MB", peaks[0], 300e6, 1, "B")
    yield Result("peak memory of `stream`, 20 M samples", "2 M", *peaks, 1.2, "B")
    large.unlink()
