"""The members of a group that only its leader samples, as with "{a,b}:S"."""

import collections
import gzip
import json
import re
import sys

import pytest

import perfev
from perfev import ReadFormat, SampleType, Software, analysis

from support import encoding, needs
from support.programs import Script, built, run

FAULTS = "page-faults"


class Group(Script):
    """The clock samples, and each sample carries the count of faults. Process 5 has the files a and b."""

    def __init__(self, **attr):
        read_format = ReadFormat.GROUP | ReadFormat.ID
        super().__init__(
            Software.CPU_CLOCK, Software.PAGE_FAULTS, sample_type=SampleType.READ, read_format=read_format, **attr
        )
        self.attrs[1] = self.attrs[1].replace(sample_period=0)
        self.mmap(5, 0x1000, 0x1000, "/no/a").mmap(5, 0x2000, 0x1000, "/no/b")

    def reading(self, ip, faults, tid=5):
        now = len(self.records) + 1
        words = encoding.words(1, ip, tid << 32 | 5, now, 0, 10, 2, 10 * now, 1, faults, 2, 0)
        self.records.append(encoding.record(9, words, misc=perfev.CpuMode.USER))
        return self


def rows(table):
    return [tuple(row.values())[:-1] for row in table]


@pytest.fixture
def group():
    return Group().reading(0x1000, 3).reading(0x2000, 103).reading(0x1000, 103).reading(0x1000, 107).recording()


def test_a_member_gets_the_growth_of_its_count(group):
    assert rows(analysis.top(group, "dso", event=FAULTS)) == [("b", 1, 100), ("a", 2, 7)]
    assert rows(analysis.top(group, "pid", event=FAULTS)) == [(5, 3, 107)]
    assert rows(analysis.top(group, "dso")) == [("a", 3, 30), ("b", 1, 10)]


def test_counts_of_samples_that_were_left_out_go_to_no_other(group):
    samples = perfev.symbolize(group)
    assert rows(analysis.top(samples[samples["dso"] == "a"], "dso", event=FAULTS)) == [("a", 2, 7)]
    with pytest.raises(perfev.EventError, match="before selecting"):
        analysis.top(group.samples[2:], "pid", event=FAULTS)
    with pytest.warns(perfev.PerfevWarning, match="select after symbolize"):
        analysis.top(group.select([2, 3]), "pid", event=FAULTS)


def test_counts_carry_on_from_batch_to_batch():
    script, symbolizer = Group(), analysis.Symbolizer()
    symbolizer(script.reading(0x1000, 50).batch())
    assert len(analysis.top(symbolizer(script.batch()), event=FAULTS)) == 0
    later = script.reading(0x2000, 52).reading(0x2000, 55).batch()
    assert rows(analysis.top(symbolizer(later), "dso", event=FAULTS)) == [("b", 2, 5)]
    later._is_later_batch = True
    with pytest.warns(perfev.PerfevWarning, match="first counts are left out"):
        assert rows(analysis.top(later, "pid", event=FAULTS)) == [(5, 1, 3)]


@pytest.mark.parametrize(("inherit", "expected"), [(True, [(6, 2, 25), (5, 2, 21)]), (False, [(6, 2, 14), (5, 2, 11)])])
def test_an_inherited_event_counts_each_thread_apart(inherit, expected):
    script = Group(inherit=inherit)
    for faults, tid in (10, 5), (20, 6), (21, 5), (25, 6):
        script.reading(0x1000, faults, tid)
    assert rows(analysis.top(script.recording(), "tid", event=FAULTS)) == expected


def test_every_export_has_the_member(group, tmp_path):
    out = tmp_path / "out"
    analysis.write_folded(group, out, event=FAULTS)
    assert out.read_text() == "unknown;unknown in a 7\nunknown;unknown in b 100\n"
    analysis.write_folded(group, out)
    assert out.read_text() == "unknown;unknown in a 30\nunknown;unknown in b 10\n"
    for event, expected in (None, {"cpu-clock": [30, 10], FAULTS: [7, 100]}), (FAULTS, {FAULTS: [7, 100]}):
        analysis.write_speedscope(group, out, event=event)
        assert {each["name"]: each["weights"] for each in json.loads(out.read_text())["profiles"]} == expected
        assert re.findall(r'"event":"(.*?)"', analysis.flamegraph_html(group, event=event)) == list(expected)
        analysis.write_pprof(group, out, event=event)
        assert b"page-faults_samples" in gzip.decompress(out.read_bytes())


@needs("perf_event", "program:perf", "program:cc")
def test_the_totals_and_the_report_are_those_of_perf(tmp_path):
    path = tmp_path / "perf.data"
    run(
        "perf",
        "record",
        "--no-bpf-event",
        "-e",
        "{cpu-clock,task-clock}:Su",
        "-c",
        "500000",
        "-o",
        path,
        built("main.c"),
    )
    expected = collections.Counter()
    count = 0
    for line in run("perf", "script", "-F", "event,period,ip", "-i", path).splitlines():
        period, event, ip = line.split()
        if event.startswith("task-clock"):
            expected[int(ip, 16)] += int(period)
            count += 1
    recording = perfev.load(path)
    name = recording.events[1].name
    table = analysis.top(recording, "ip", event=name)
    assert dict(zip(table["ip"].tolist(), table["period"].tolist(), strict=True)) == expected
    assert count > 10
    for keys in "symbol", "pid":
        assert f"{name}: {count:,} samples" in run(sys.executable, "-m", "perfev", "report", "-s", keys, path)
