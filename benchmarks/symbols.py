"""From a file of samples to totals by symbol, beside perf report."""

import compileall
import functools
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import perfev
from benchmarks.harness import Result, Unavailable, race

SAMPLES = 2_000_000
# Page faults make that many real samples in seconds, here from 2,000 functions in each of four processes.
_FUNCTIONS, _PROCESSES, _PAGES = 2000, 4, 1000
_PROGRAM = """
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
{definitions}
static void (*const functions[])(char *) = {{{names}}};
int main(void) {{
    long page = sysconf(_SC_PAGESIZE), calls = 0;
    char *memory = mmap(0, {pages} * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, {pages} * page, MADV_NOHUGEPAGE);
    for (int n = 1; n < {processes} && fork(); n++) {{}}
    while (calls < {faults}) {{
        for (int n = 0; n < {pages}; n++) functions[calls++ * 7 % {functions}](memory + n * page);
        madvise(memory, {pages} * page, MADV_DONTNEED);
    }}
    while (wait(0) > 0) {{}}
}}
"""
_OURS = """
import sys, perfev
totals = perfev.analysis.top(perfev.symbolize(perfev.load(sys.argv[1])), by=("dso", "symbol"))
for row in totals: print(row["share"], row["dso"], row["symbol"])
"""


def _record(folder: Path) -> Path:
    names = [f"touch_{number}" for number in range(_FUNCTIONS)]
    source = _PROGRAM.format(
        definitions="\n".join(f"void {name}(char *at) {{ *at = 1; }}" for name in names),
        names=", ".join(names),
        functions=_FUNCTIONS,
        pages=_PAGES,
        processes=_PROCESSES,
        faults=SAMPLES // _PROCESSES,
    )
    program, path = folder / "faults", folder / "faults.data"
    subprocess.run(["cc", "-x", "c", "-", "-o", program], input=source, text=True, check=True)
    with perfev.Sampler("minor-faults", target=perfev.Command([program]), output=path, ring_size=32 << 20):
        pass
    return path


def _check(report: str) -> None:
    if report.count(" touch_") != _FUNCTIONS:
        raise RuntimeError(f"a report does not name all {_FUNCTIONS} functions")


def bench_totals_by_symbol(folder: Path) -> Iterator[Result]:
    if not (shutil.which("perf") and shutil.which("cc")):
        raise Unavailable("perf and a C compiler")
    path = _record(folder)
    count = len(perfev.load(path, fields=()).samples)

    def in_this_process() -> None:
        totals = perfev.analysis.top(perfev.symbolize(perfev.load(path)), by=("dso", "symbol"))
        _check("".join(f" {name}" for name in totals["symbol"]))

    def run(*argv: str | Path) -> None:
        _check(subprocess.run(argv, check=True, capture_output=True, text=True).stdout)

    # An installed package has its bytecode compiled.
    compileall.compile_dir(Path(perfev.__file__).parent, quiet=2)
    ours, with_start, perf = race(
        in_this_process,
        functools.partial(run, sys.executable, "-c", _OURS, path),
        functools.partial(run, "perf", "report", "--stdio", "--sort", "dso,sym", "-i", path),
        rounds=5,
    )
    work, peer = f"load, symbolize and total {count:,} samples", "`perf report --stdio --sort dso,sym`"
    yield Result(work, peer, ours, perf, 1 / 2)
    yield Result(f"{work}, starting Python and importing too", peer, with_start, perf, None)
