"""The programs that came with the release run unchanged on today's code."""

import re
import sys

import pytest

import perfev

from support import CORPUS, needs, workload
from support.manual import run_notebook, run_page
from support.programs import built, profile, run

pytestmark = needs("perf_event")

BRANCHES = CORPUS / "perfdata/google+perf_data_converter/perf.data.branch-4.14"
TOUCHES_MEMORY = workload.python("data = b'x' * (16 << 20)")
# For each: its arguments, a line of its output, and what it needs.
EXAMPLES = {
    "count_calls": ([], r"getppid was called 1,000 times", ["root", "pmu:uprobe"]),
    "cpu_profiler": (["./main"], r"main +inner +\d+.*", []),
    "fleet": (["recordings"], r"2 of 2 recordings", ["module:distributed", "module:pandas"]),
    "flight_recorder": ([], r"request 150 was slow.*", []),
    "hot_branches": ([BRANCHES], r".* 0x[0-9a-f]+ +0x[0-9a-f]+ +\d+ .*\+0x[0-9a-f]+", ["corpus"]),
    "huge_page_report": (TOUCHES_MEMORY, r" *4 KiB +\d+.*", ["huge_pages"]),
    "off_cpu": (["sleep", "0.2"], r".*nanosleep\S* +\d+ +\d{9}.*", ["root"]),
    "page_map": ([], r" +0x[0-9a-f]+ +\d+ +\d+ [KM]iB .*", []),
    "trace_syscalls": (["echo", "hello"], r".*wrote 6 bytes to descriptor 1.*", ["root", "tracefs"]),
    "watch_variable": ([], r".*written by transfer\(42, 3\).*", ["breakpoints"]),
}
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("branches", "cli", "counting", "descriptors", "events", "files", "ipython")),
    *(f"docs/{name}.md" for name in ("memory", "memory-sampling", "packages", "pebs", "permissions", "profiler")),
    *(f"docs/{name}.md" for name in ("quickstart", "sampling", "tracing")),
]


def test_none_is_left_out(release):
    assert {path.name for path in (release / "examples").iterdir()} == {f"{each}.py" for each in EXAMPLES} | {
        "tour.ipynb"
    }
    with_code = {str(page.relative_to(release)) for page in release.rglob("*.md") if "```python" in page.read_text()}
    assert with_code == set(PAGES)


@needs("program:cc")
@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(*EXAMPLES[name][2])) for name in EXAMPLES])
def test_an_example(release, name, tmp_path):
    arguments, line, _ = EXAMPLES[name]
    (tmp_path / "main").symlink_to(built("main.c"))
    if name == "fleet":
        (tmp_path / "recordings").mkdir()
        recording = profile(built("main.c"))
        for machine in "ab":
            perfev.save(recording, tmp_path / "recordings" / f"{machine}.data")
    output = run(sys.executable, release / "examples" / f"{name}.py", *arguments, cwd=tmp_path)
    assert re.search(f"^{line}$", output, re.MULTILINE), output


@needs("huge_pages", "module:nbclient", "module:ipykernel", "module:matplotlib")
def test_the_tour(release, tmp_path, monkeypatch):
    import nbformat

    outputs = run_notebook(nbformat.read(release / "examples/tour.ipynb", as_version=4), tmp_path, monkeypatch)
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page(release, page, tmp_path):
    run_page(release / page, tmp_path)
