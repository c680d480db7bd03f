"""Unwinding stacks without frame pointers, beside perf."""

import collections
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, benchmark

_NUMPY_WORK = """
import json, re, time
import numpy as np
start = time.perf_counter()
values = np.random.default_rng(0).random(100_000)
for _ in range({rounds}):
    np.fft.rfft(np.sort(values) * np.sin(values))
    text = json.dumps([{{"value": value}} for value in values[:3000].tolist()])
    sorted(re.findall("[0-9]+", text), key=lambda digits: int(digits) % 1000)
print(time.perf_counter() - start)
"""
_LOAD = "samples = perfev.symbolize(perfev.load({path!r})); result = int(samples.stacks.values.sum())"
_STREAM = """
symbolizer = perfev.analysis.Symbolizer()
result = sum(int(symbolizer(batch).stacks.values.sum()) for batch in perfev.stream({path!r}))
"""
_FILE_SAMPLES = 60_000
_PERF_DEPTH = 127  # perf cuts its stacks there


def _python(lab: Lab, rounds: int) -> list[str]:
    return [str(lab.python), "-c", _NUMPY_WORK.format(rounds=lab.scaled(rounds))]


def _cpp(lab: Lab, rounds: int) -> list[str]:
    inputs.need_program("c++")
    program = lab.folder / "containers"
    if not program.exists():
        lab.output_of("c++", "-O2", "-fomit-frame-pointer", Path(__file__).with_name("containers.cpp"), "-o", program)
    return [str(program), str(lab.scaled(rounds))]


def _perf_record(path: Path, frequency: int, call_graph: str = "dwarf") -> list[str]:
    inputs.need_program("perf")
    options = ["-e", "cpu-clock", "-F", str(frequency), "--call-graph", call_graph, "-o", str(path)]
    return ["perf", "record", "-q", "--no-buildid-cache", "--no-bpf-event", *options]


@benchmark
def complete(lab: Lab) -> Iterator[Row]:
    for name, argv in ("CPython with NumPy", _python(lab, 100)), ("C++ at `-O2`", _cpp(lab, 2000)):
        command = perfev.Command(argv, stdout=subprocess.DEVNULL)
        with perfev.Sampler("cpu-clock", target=command, call_graph="unwind") as sampler:
            pass
        samples = perfev.symbolize(sampler.recording)
        truncated = int(samples["truncated"].sum())
        yield Row(f'truncated stacks, `"unwind"`, {name}', "all its stacks", truncated, len(samples), 0.03, "stacks")


def _perfs_user_stacks(lab: Lab, path: Path) -> Iterator[list[tuple[str, int, str]]]:
    """The file, the offset and the function of each frame. Like perfev, perf gives a caller within its call."""
    text = lab.output_of("perf", "script", "--no-inline", "-F", "tid,ip,sym,dso", "-i", path)
    for sample in text.split("\n\n")[:-1]:
        frames = []
        for line in sample.strip("\n").splitlines()[1:]:
            address, _, rest = line.strip().partition(" ")
            symbol, _, file = rest.rpartition(" (")
            if int(address, 16) < 2**63:
                frames.append((file.removesuffix(")"), int(address, 16), symbol))
        yield frames


@benchmark
def agreement(lab: Lab) -> Iterator[Row]:
    path = lab.folder / "agreement.data"
    for name, argv in ("CPython with NumPy", _python(lab, 50)), ("C++ at `-O2`", _cpp(lab, 1000)):
        lab.output_of(*_perf_record(path, 2000, "dwarf,32768"), "-m", "16M", *argv)
        samples = perfev.symbolize(perfev.load(path))
        frames = list(zip(samples.frames["path"].tolist(), samples.frames["offset"].tolist(), strict=True))
        is_kernel = samples.frames["kernel"]
        outcomes = collections.Counter[bool]()
        for row, theirs in enumerate(_perfs_user_stacks(lab, path)):
            if theirs and theirs[-1][2] in ("_start", "clone3", "__clone3", "__clone") and len(theirs) < _PERF_DEPTH:
                ours = [frames[frame] for frame in samples.stacks[row] if not is_kernel[frame]]
                is_equal = ours == [frame[:2] for frame in theirs]
                outcomes[is_equal] += 1
                if not is_equal and outcomes[False] <= 3:
                    names = samples.frames["symbol"][samples.stacks[row]].tolist()
                    print(f"perf has {[frame[2] for frame in theirs]}\nperfev has {names}", file=sys.stderr)
        work = f"stacks that differ from perf's, {name}"
        yield Row(work, "those that `perf script` completes", outcomes[False], outcomes.total(), 0.01, "stacks")


@benchmark
def dwarf_file(lab: Lab) -> Iterator[Row]:
    recorded, path = lab.folder / "longer.data", lab.folder / "dwarf-stacks.data"
    lab.output_of(*_perf_record(recorded, 20_000), "-m", "64M", *_cpp(lab, 7000))
    recording = perfev.load(recorded)
    recording = recording.select(slice(lab.scaled(_FILE_SAMPLES)))
    perfev.save(recording, path)
    recorded.unlink()
    work = f"unwinding and naming a `dwarf` file, whole process, {len(recording.samples):,} samples"
    del recording
    loading, streaming = (lab.script("import perfev", code.format(path=str(path))) for code in (_LOAD, _STREAM))
    perf = "perf", "script", "--no-inline", "-i", path
    loaded, streamed, peer = lab.medians(
        loading.whole_process, streaming.whole_process, lambda: lab.seconds_of(*perf), rounds=3
    )
    yield Row(work, "`perf script --no-inline`", loaded, peer, 1 / 10)
    yield Row("the same, batch by batch", "the same", streamed, peer, 1 / 10)


@benchmark
def recording_at_1_khz(lab: Lab) -> Iterator[Row]:
    argv = _python(lab, 60)
    our_file, perfs_file = lab.folder / "unwound.data", lab.folder / "copied.data"
    record = *lab.perfev, "record", "-e", "cpu-clock", "-F", "1000", "--call-graph", "unwind", "-o", our_file
    lost = 0

    def under_perfev() -> float:
        nonlocal lost
        seconds = float(lab.output_of(*record, *argv))
        lost += perfev.load(our_file).lost
        return seconds

    times = lab.medians(under_perfev, lambda: float(lab.output_of(*_perf_record(perfs_file, 1000), *argv)), rounds=7)
    beside = "`perf record --call-graph dwarf`"
    yield Row('CPython with NumPy, sampled at 1 kHz with `"unwind"`', beside, *times, 1)
    yield Row(
        "samples lost in those runs", "the samples of one", lost, len(perfev.load(our_file).samples), 0, "samples"
    )
    yield Row("the size of that recording", beside, our_file.stat().st_size, perfs_file.stat().st_size, 1 / 20, "B")
