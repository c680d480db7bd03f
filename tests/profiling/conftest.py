import subprocess

import pytest

import perfev

# Each argument is the number of faults that one function causes.
_PROGRAM = r"""
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#define TOUCHER(name) void name(long pages) { \
    long size = sysconf(_SC_PAGESIZE); \
    volatile char *memory = mmap(0, pages * size + 1, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); \
    for (long page = 0; page < pages; page++) memory[page * size] = 1; }
TOUCHER(grows) TOUCHER(steady) TOUCHER(goes) TOUCHER(comes)
int main(int count, char **pages) {
    grows(atol(pages[1])); steady(atol(pages[2])); goes(atol(pages[3])); comes(atol(pages[4]));
}
"""


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """Records one of two builds, "old" and "new", which have different names."""
    folder = tmp_path_factory.mktemp("builds")
    subprocess.run(["cc", "-O0", "-xc", "-", "-o", folder / "old"], input=_PROGRAM, text=True, check=True)
    (folder / "new").write_bytes((folder / "old").read_bytes())
    (folder / "new").chmod(0o755)

    def record(build, *pages, events=("minor-faults:u",), period=1):
        command = perfev.Command([folder / build, *map(str, pages)])
        with perfev.Sampler(*events, period=period, call_graph="fp", target=command) as sampler:
            pass
        return sampler.recording

    return record


@pytest.fixture(scope="session")
def old(record):
    return record("old", 1000, 2000, 500, 0)


@pytest.fixture(scope="session")
def new(record):
    return record("new", 3000, 2010, 0, 700)
