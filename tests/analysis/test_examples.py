"""The examples, run as a user would run them."""

import csv
import re
import subprocess
import sys

import pytest

import perfev

from support import CORPUS, ROOT, needs, workload
from support.programs import built, run


@pytest.fixture
def example(tmp_path):
    return lambda name, *arguments: run(sys.executable, ROOT / "examples" / f"{name}.py", *arguments, cwd=tmp_path)


@needs("perf_event", "program:cc")
def test_cpu_profiler(example, tmp_path):
    assert re.search(r"^main +inner +\d+", example("cpu_profiler", built("main.c")), re.MULTILINE)
    assert '["outer","main","native","",0]' in (tmp_path / "flamegraph.html").read_text()


@needs("perf_event", "huge_pages")
def test_huge_page_report(example):
    code = """if True:
        import mmap
        for advice in mmap.MADV_HUGEPAGE, mmap.MADV_NOHUGEPAGE:
            memory = mmap.mmap(-1, 21 << 20, flags=mmap.MAP_PRIVATE | 0x4000 * (advice == mmap.MADV_HUGEPAGE))
            memory.madvise(advice)
            for at in range(0, len(memory), 4096): memory[at] = 1
            globals()[advice] = memory"""
    report = example("huge_page_report", *workload.python(code))
    assert int(re.search(r"^ *2 MiB +(\d+)", report, re.MULTILINE)[1]) >= 9
    gains = re.findall(
        r"^\[anon\] +anonymous +\d+ +(\d+) +(\d+) +100.0%", report.partition("would gain")[2], re.MULTILINE
    )
    assert gains in ([("4608", "9")], [("5120", "10")])


@needs("perf_event", "huge_pages")
def test_which_array(example):
    objects, _, gains = example("which_array").partition("would gain")
    assert re.search(r"^object .*\nscratch +buffer +8192 ", objects, re.MULTILINE)
    assert re.findall(r"^(\w+) +buffer", gains, re.MULTILINE) == ["scratch"]


@needs("perf_event", "root")
def test_off_cpu(example, tmp_path):
    report = example("off_cpu", "sleep", "0.3")
    assert int(re.search(r"nanosleep\S* +\d+ +(\d+)", report)[1]) >= 0.29e9
    assert '"unit":"nanoseconds"' in (tmp_path / "off_cpu.html").read_text()


@needs("corpus")
def test_hot_branches(example):
    path = CORPUS / "perfdata/google+perf_data_converter/perf.data.branch-4.14"
    hottest = perfev.lbr.hot_edges(perfev.load(path))[0]
    first_row = example("hot_branches", path).splitlines()[2].split()
    assert first_row[1:4] == [hex(hottest["from_ip"]), hex(hottest["to_ip"]), str(hottest["count"])]
    assert all(re.fullmatch(r"\S+\+0x[0-9a-f]+", place) and "unknown" not in place for place in first_row[-2:])


@needs("module:distributed", "module:pandas")
def test_fleet(recording, samples, tmp_path):
    for machine in "abc":
        (tmp_path / machine).mkdir()
        perfev.save(recording, tmp_path / machine / "perf.data")
    (tmp_path / "damaged.data").write_bytes(b"PERFILE2")
    argv = [sys.executable, ROOT / "examples/fleet.py", tmp_path, "--output", tmp_path / "totals.csv"]
    argv += ["--flame", tmp_path / "fleet.html"]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.partition("\n")[0]) == (1, "3 of 4 recordings"), done.stderr
    assert f"left out {tmp_path}/damaged.data" in done.stderr
    assert f'"note":"{3 * len(samples):,} samples' in (tmp_path / "fleet.html").read_text()
    with open(tmp_path / "totals.csv") as file:
        totals = {(row["dso"], row["symbol"]): int(row["period"]) for row in csv.DictReader(file)}
    assert totals == {(row["dso"], row["symbol"]): 3 * row["period"] for row in perfev.analysis.top(samples)}
