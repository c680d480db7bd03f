"""Samples of loads and stores by object and by cache line, beside perf mem and perf c2c."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, benchmark
from benchmarks.table import count_text

_NO_SOURCE = 0x1E05080021  # the data_src of every fault
_L1_LOAD, _RAM_LOAD, _L1_STORE, _HITM = 0x68100142, 0x50101042, 0x68080144, 0x68800842
_HOT_LINES = 32
# Each of two threads goes over a static array and over memory of its own.
_PROGRAM = """
#include <pthread.h>
#include <sys/mman.h>
enum {{ PAGE = 4096, PAGES = 20000, SIZE = PAGE * PAGES }};
__attribute__((aligned(PAGE))) char arrays[2][SIZE];
void touch(char *memory) {{
    madvise(memory, SIZE, MADV_NOHUGEPAGE);
    for (long page = 0; page < {pages}; page++) memory[page * PAGE] = 1;
    madvise(memory, SIZE, MADV_DONTNEED);
}}
void *work(void *array) {{
    char *own = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long done = 0; done < {faults}; done += 2 * {pages}) touch(array), touch(own);
    return 0;
}}
int main(void) {{
    pthread_t threads[2];
    for (int n = 0; n < 2; n++) pthread_create(&threads[n], 0, work, arrays[n]);
    for (int n = 0; n < 2; n++) pthread_join(threads[n], 0);
}}
"""
_SETUP = "import numpy, perfev; from perfev import load, mem, symbolize"
_ANALYSES = {
    "by_object": "assert 'arrays' in mem.by_object(load({path!r}))['object'].tolist()",
    "contention": f"assert len(mem.contention(load({{path!r}}))) == {_HOT_LINES}",
}


def _access_recording(lab: Lab, samples: int) -> Path:
    """Real faults, which are then made to look like loads and stores, so that no PMU is needed."""
    path = lab.folder / f"accesses-{samples}.data"
    if path.exists():
        return path
    inputs.need_program("cc")
    inputs.need_root()
    source, program = lab.folder / "accesses.c", lab.folder / f"accesses-{samples}"
    source.write_text(_PROGRAM.format(faults=samples // 2, pages=min(samples // 4, 20_000)))
    lab.output_of("cc", "-pthread", source, "-o", program)
    command = perfev.Command([program], stdout=subprocess.DEVNULL)
    fields = "ip,tid,time,addr,cpu,weight,data_src,phys_addr,data_page_size"
    with perfev.Sampler("minor-faults", fields=fields, target=command, output=path, ring_size=32 << 20):
        pass
    _disguise(path)
    return path


def _disguise(path: Path) -> None:
    """Give each sample a source, a latency and an offset in its page. One in twenty goes to a contended line."""
    words = np.memmap(path, np.uint64, "r+", shape=path.stat().st_size // 8)
    sources = np.flatnonzero(words == _NO_SOURCE)
    addresses, weights, physical = sources - 3, sources - 1, sources + 1
    rng = np.random.default_rng(1)
    words[sources] = rng.choice([_L1_LOAD, _RAM_LOAD, _L1_STORE], len(sources))
    words[weights] = rng.integers(4, 400, len(sources))
    offsets = rng.integers(0, 512, len(sources), np.uint64) * np.uint64(8)
    hot = np.flatnonzero(rng.random(len(sources)) < 0.05)
    words[sources[hot]] = rng.choice([_HITM, _L1_STORE], len(hot))
    offsets[hot] %= np.uint64(64 * _HOT_LINES)
    for column in addresses, physical:
        pages = words[column] & ~np.uint64(4095)
        pages[hot] = pages[len(pages) // 2]
        words[column] = pages + offsets
    words.flush()


@benchmark
def analyses(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = str(_access_recording(lab, count))
    scripts = [
        lab.script(_SETUP, work.format(path=path)) for work in (*_ANALYSES.values(), "symbolize(load({path!r}))")
    ]
    *times, peer = lab.medians(*(script.seconds for script in scripts), rounds=5)
    for name, seconds in zip(_ANALYSES, times, strict=True):
        yield Row(f"`load` and `mem.{name}`, {count_text(count)} samples", "`load` and `symbolize`", seconds, peer, 2)


@benchmark
def commands(lab: Lab) -> Iterator[Row]:
    inputs.need_program("perf")
    count = lab.scaled(inputs.SAMPLES)
    path = _access_recording(lab, count)
    # By default perf mem report has a row for each address and latency. These keys ask both for the same table.
    # perf c2c report takes half a minute, so it runs once.
    reports = ("mem", ["--sort=mem,sym,dso,dso_daddr,snoop,tlb"], 5), ("c2c", ["--no-source"], 1)
    for command, options, rounds in reports:
        argv = [command, "report", "--stdio", *options, "-i", path]
        times = lab.medians(
            lambda argv=argv: lab.seconds_of(*lab.perfev, *argv),
            lambda argv=argv: lab.seconds_of("perf", *argv),
            rounds=rounds,
        )
        work = f"`perfev {command} report`, whole process, {count_text(count)} samples"
        yield Row(work, f"`perf {command} report`", *times, 1)


@benchmark
def growth(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    paths = [str(_access_recording(lab, samples)) for samples in (10 * count, count)]
    for name, work in _ANALYSES.items():
        times = lab.medians(*(lab.script(_SETUP, work.format(path=path)).seconds for path in paths), rounds=3)
        yield Row(f"`load` and `mem.{name}`, {count_text(10 * count)} samples", count_text(count), *times, 12)
