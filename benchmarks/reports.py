"""From a file of samples to totals by symbol, beside perf report."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Lab, Row, benchmark
from benchmarks.table import count_text

# Page faults give millions of real samples in seconds, here from 2,000 functions in each of four processes.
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


def _record(lab: Lab, samples: int) -> Path:
    inputs.need_program("cc")
    names = [f"touch_{number}" for number in range(_FUNCTIONS)]
    source, program, path = (lab.folder / name for name in ("functions.c", "functions", "functions.data"))
    source.write_text(
        _PROGRAM.format(
            definitions="\n".join(f"void {name}(char *at) {{ *at = 1; }}" for name in names),
            names=", ".join(names),
            functions=_FUNCTIONS,
            pages=_PAGES,
            processes=_PROCESSES,
            faults=max(samples // _PROCESSES, _FUNCTIONS),
        )
    )
    lab.output_of("cc", source, "-o", program)
    inputs.record_faults([program], path)
    return path


@benchmark
def report_command(lab: Lab) -> Iterator[Row]:
    inputs.need_program("perf")
    count = lab.scaled(inputs.SAMPLES)
    path = _record(lab, count)

    def seconds_to_report(*argv: str | Path) -> float:
        start = time.perf_counter()
        report = lab.output_of(*argv, "report", "--stdio", "-i", path)
        seconds = time.perf_counter() - start
        if report.count(" touch_") != _FUNCTIONS:
            raise RuntimeError(f"the report of {argv[0]} does not name all {_FUNCTIONS} functions")
        return seconds

    times = lab.medians(lambda: seconds_to_report(*lab.perfev), lambda: seconds_to_report("perf"), rounds=7)
    yield Row(f"`perfev report`, whole process, {count_text(count)} samples", "`perf report --stdio`", *times, 1 / 4)
