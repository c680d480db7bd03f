"""Each format, read by the program that it is for."""

import datetime
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import perfev
from perfev import Software, analysis
from perfev.analysis.exports import pprof as pprof_export
from perfev.records.metadata import ClockReference

from support import needs
from support.browser import browser_at
from support.programs import Script, run

NASTY = [
    "</script><script>window.hit=1</script>",
    "<img src=x onerror=window.hit=1>",
    "a;b \"c\" 'd' &lt; {{data}}",
    "\udcff\r\u2028é",
]
AS_SHOWN = [*NASTY[:3], r"\xff\r\u2028é"]
COMM, COMM_AS_SHOWN = "<!--x;\n1\udcfe", r"<!--x;\n1\xfe"
WRITERS = [getattr(analysis, name) for name in analysis.__all__ if name.startswith("write_")]


@pytest.fixture
def made_up(tmp_path):
    """For the clock, "main" calls each of NASTY, for 1, 2, 3 and 4 ms. One page fault is in "main" itself."""
    (tmp_path / "tmp").mkdir()
    lines = (f"{0x1000 + 16 * number:x} 10 {name}\n" for number, name in enumerate(["main", *NASTY]))
    (tmp_path / "tmp/perf-5.map").write_bytes(os.fsencode("".join(lines)))
    script = Script(Software.CPU_CLOCK, Software.PAGE_FAULTS).comm(5, COMM).mmap(5, 0x1000, 0x1000, "//anon")
    for number in range(1, 5):
        for offset in range(number):
            script.sample(5, ip := 0x1000 + 16 * number + offset, ip, 0x1001, period=10**6)
    return perfev.symbolize(script.sample(5, 0x1000, event=1, period=7).recording(), symfs=tmp_path)


def test_folded(made_up, tmp_path):
    with pytest.raises(perfev.EventError, match="one event"):
        analysis.write_folded(made_up, tmp_path / "out")
    analysis.write_folded(made_up, tmp_path / "out", event="cpu-clock")
    lines = (line.rpartition(" ") for line in (tmp_path / "out").read_text().splitlines())
    found = {tuple(name.replace(r"\x3b", ";") for name in stack.split(";")): int(n) for stack, _, n in lines}
    assert found == {(COMM_AS_SHOWN, "main", name): n * 10**6 for n, name in enumerate(AS_SHOWN, start=1)}


def test_folded_stacks_add_up_to_the_recording(recording, samples, tmp_path):
    analysis.write_folded(recording, tmp_path / "out")
    lines = [line.rpartition(" ") for line in (tmp_path / "out").read_text().splitlines()]
    assert sum(int(n) for _, _, n in lines) == samples["period"].sum()
    inner = sum(int(n) for stack, _, n in lines if stack.endswith(";inner"))
    assert inner == samples[samples["symbol"] == "inner"]["period"].sum() > 0


@needs("program:go")
def test_pprof(made_up, tmp_path):
    def pprof(*options):
        return run("go", "tool", "pprof", *options, tmp_path / "out.pb.gz")

    analysis.write_pprof(made_up, tmp_path / "out.pb.gz")
    table = re.findall(r"^ *(\w+) +\S+% +\S+% +(\w+) +\S+%  (.*)$", pprof("-top", "-unit=ms"), re.MULTILINE)
    expected = [(f"{n}ms", f"{n}ms", name) for n, name in enumerate(AS_SHOWN, start=1)]
    assert table == [*reversed(expected), ("0", "10ms", "main")]
    assert re.search(r" 7 +100% .* main", pprof("-top", "-sample_index=page-faults"))
    assert "of 10 total" in pprof("-top", "-sample_index=cpu-clock_samples")
    assert COMM_AS_SHOWN in pprof("-tags")
    analysis.write_pprof(made_up[:0], tmp_path / "out.pb.gz")
    assert "Samples:" in pprof("-raw")


@pytest.fixture
def speedscope():
    if "PERFEV_SPEEDSCOPE" not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the npm package speedscope, in PERFEV_SPEEDSCOPE")
    return Path(os.environ["PERFEV_SPEEDSCOPE"], "dist", "release")


@needs("module:jsonschema")
def test_speedscope(made_up, speedscope, tmp_path):
    import jsonschema

    analysis.write_speedscope(made_up, tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    jsonschema.validate(document, json.loads((speedscope / "file-format-schema.json").read_text()))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    clock, faults = document["profiles"]
    stacks = {tuple(names[n] for n in stack): w for stack, w in zip(clock["samples"], clock["weights"], strict=True)}
    assert stacks == {(COMM_AS_SHOWN, "main", name): n * 10**6 for n, name in enumerate(AS_SHOWN, start=1)}
    assert (clock["unit"], clock["endValue"], faults["unit"], faults["weights"]) == ("nanoseconds", 10**7, "none", [7])


@needs("program:chromium", "module:playwright")
def test_the_flame_graph_in_a_browser(made_up, tmp_path):
    analysis.write_flamegraph(made_up, tmp_path / "out.html", title=NASTY[0])
    with browser_at(tmp_path / "out.html") as page:

        def widths():
            boxes = page.locator("#graph button").all()
            return {box.text_content(): round(box.bounding_box()["width"] / 100) for box in boxes}

        callers = dict.fromkeys(["all", COMM_AS_SHOWN, "main"], 10)
        whole = callers | {name: n for n, name in enumerate(AS_SHOWN, start=1)}
        assert widths() == whole
        page.get_by_text(AS_SHOWN[1], exact=True).click()
        assert widths() == callers | {AS_SHOWN[1]: 10}
        assert page.text_content("#details") == f"{AS_SHOWN[1]} ([jit]): 2.00 ms, 20.00%"
        page.keyboard.press("Escape")
        assert widths() == whole
        page.fill("#search", "WINDOW.hit")
        assert (page.text_content("#matched"), page.locator(".match").count()) == ("30.00% matched", 2)
        page.select_option("#event", "page-faults")
        assert widths() == callers
        assert page.title() == NASTY[0]
        assert page.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 2]


@needs("program:chromium", "module:playwright")
def test_a_flame_graph_of_nothing_says_so(made_up, tmp_path):
    analysis.write_flamegraph(made_up[:0], tmp_path / "out.html")
    with browser_at(tmp_path / "out.html") as page:
        assert page.text_content("#details") == "There are no samples."


@needs("module:pyarrow", "module:duckdb")
def test_parquet_of_symbolized_samples(made_up, tmp_path):
    import duckdb
    import pyarrow.parquet

    analysis.write_parquet([made_up[:3], made_up[:0], made_up[3:]], tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["stack"][-1][0]["symbol"].as_py() == "main"
    table = duckdb.read_parquet(str(tmp_path / "out.parquet"))
    query = (
        "select comm, symbol, stack[2].symbol, sum(period) n from t where event = 'cpu-clock' group by all order by n"
    )
    names = [*NASTY[:3], "\\xff\r\u2028é"]
    assert table.query("t", query).fetchall() == [
        ("<!--x;\n1\\xfe", name, "main", n * 10**6) for n, name in enumerate(names, start=1)
    ]


@needs("perf_event", "module:pyarrow", "module:duckdb")
def test_parquet_streams_in_bounded_memory(tmp_path):
    import duckdb

    batch = Script().mmap(5, 0x1000, 0x1000, "/no/a")
    for number in range(2000):
        batch.sample(5, 0x1000 + number, *range(1, 100))
    perfev.save(batch.recording(), tmp_path / "perf.data")
    program = """if True:
        import perfev, re, sys
        perfev.analysis.write_parquet((perfev.load("perf.data") for _ in range(int(sys.argv[1]))), "out.parquet")
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    few, many = (int(run(sys.executable, "-c", program, count, cwd=tmp_path)) << 10 for count in (10, 110))
    assert many - few < 100 * (tmp_path / "perf.data").stat().st_size / 4
    table = duckdb.read_parquet(str(tmp_path / "out.parquet"))
    assert table.aggregate("count(*), sum(len(callchain))").fetchall() == [(220_000, 220_000 * 99)]


@needs("module:pyarrow")
def test_a_failure_leaves_the_old_file(made_up, tmp_path):
    def batches():
        yield made_up
        raise KeyboardInterrupt

    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "old").write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        analysis.write_parquet(batches(), folder / "old")
    for source, message in ([made_up, analysis.top(made_up)], "other columns"), ([], "no batch"):
        with pytest.raises(perfev.EventError, match=message):
            analysis.write_parquet(source, folder / "old")
    for write in WRITERS:
        with pytest.raises(TypeError):
            write("perf.data", folder / "old")
        with pytest.raises(IsADirectoryError):
            write(made_up[:1], folder)
    with pytest.raises(perfev.EventError, match="whole numbers"):
        analysis.write_pprof(made_up.with_columns(cost=np.full(len(made_up), -1)), folder / "old", weight="cost")
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("old", "precious")]


def test_importing_loads_no_library_that_may_go_unused():
    code = "import sys, perfev.analysis; print(*{'gzip', 'multi_demangle', 'pyarrow', 'pandas'} & set(sys.modules))"
    assert run(sys.executable, "-c", code).strip() == ""


@needs("module:pyarrow")
@pytest.mark.parametrize("write", WRITERS)
def test_file_objects_and_pipes_get_what_a_path_does(write, made_up, tmp_path):
    samples = made_up[made_up["event"] == 0]
    write(samples, tmp_path / "named")
    write(samples, in_memory := io.BytesIO())
    found = [in_memory.getvalue()]
    for options in {"mode": "w"}, {"mode": "wb", "buffering": 0}:
        with open(tmp_path / "opened", **options) as file:
            write(samples, file)
        found.append((tmp_path / "opened").read_bytes())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        write(samples, f"/dev/fd/{cat.stdin.fileno()}")
        found.append(cat.communicate()[0])
    assert found == [(tmp_path / "named").read_bytes()] * 4
    with pytest.raises(TypeError, match="takes bytes, not StringIO"):
        write(samples, io.StringIO())


@pytest.mark.parametrize("name", ["block 42", "block 4.2", "block 42 ", "block  -1", "42", "v 2 of it"])
def test_a_folded_line_has_one_number_and_is_no_comment(name, tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp/perf-5.map").write_text(f"1000 10 {name}\n")
    script = Script().comm(5, "# 1").mmap(5, 0x1000, 0x1000, "//anon").sample(5, 0x1000, period=7)
    analysis.write_folded(perfev.symbolize(script.recording(), symfs=tmp_path), tmp_path / "out")
    stack, weight = (tmp_path / "out").read_text().rsplit(maxsplit=1)
    assert not re.search(r"^#|\s-?[\d.]+$", stack)
    assert (stack.encode().decode("unicode_escape"), weight) == (f"# 1;{name}", "7")


@needs("program:go")
def test_pprof_has_the_time_the_period_and_the_addresses(tmp_path):
    build_id, script = b"\xab" * 20, Script()
    script.mmap(5, 0x70000000, 0x4000, "/no/a", 0x3000, build_id=build_id)
    script.sample(5, 0x70001234, period=900).sample(5, 0x70002468, period=1100)
    start = datetime.datetime(2020, 2, 3, tzinfo=datetime.timezone.utc)
    clock = ClockReference(clockid=1, wall_time=int(start.timestamp()) * 10**9, sample_time=2)
    analysis.write_pprof(script.recording(clock=clock), tmp_path / "out.pb.gz")
    raw = run("go", "tool", "pprof", "-raw", tmp_path / "out.pb.gz", env=os.environ | {"TZ": "UTC"})
    assert "PeriodType: cpu-clock nanoseconds\nPeriod: 1000\nTime: 2020-02-03 00:00:00 +0000 UTC\nDuration: 1ns" in raw
    assert sorted(re.findall(r"(0x\w+) M=1 unknown in a", raw)) == ["0x70001234", "0x70002468"]
    assert f"0x70001000/0x70003000/0x4000 /no/a {build_id.hex()}" in raw


def test_pprof_refuses_more_events_than_its_format_suits(tmp_path):
    script = Script(*range(100, 100 + pprof_export.MAX_EVENTS + 1)).mmap(5, 0x1000, 0x1000, "/no/a")
    for number in range(len(script.attrs)):
        script.sample(5, 0x1000, event=number)
    samples = perfev.symbolize(script.recording())
    with pytest.raises(perfev.EventError, match=r"257 events are over the limit of 256.*event="):
        analysis.write_pprof(samples, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    analysis.write_pprof(samples[1:], tmp_path / "out")
    analysis.write_pprof(samples, tmp_path / "out", event=samples.events[7].name)
