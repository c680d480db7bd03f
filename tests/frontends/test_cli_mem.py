"""perfev mem and perfev c2c. Recording real loads and stores is tested in the x86 guests."""

import csv
import io
import re

import numpy as np
import pytest

import perfev
from perfev import SampleType
from perfev.frontends import cli as command_line
from perfev.frontends.cli import memory_record
from perfev.frontends.cli.reading import Input
from perfev.records.metadata import NumaNode

from support import CORPUS, needs
from support.accesses import CODE, DATA, HITM, L1_LOAD, L1_STORE, RAM_LOAD, TLB_MISS, Accesses
from support.hosts import MadeUpMachine
from support.programs import built, run

pytestmark = needs("perf_event")


@pytest.fixture
def perfev_says(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, and gives its output, or its message if it is to fail."""
    monkeypatch.chdir(tmp_path)

    def say(*arguments, status=0):
        assert command_line.main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return say


@pytest.fixture
def loads(tmp_path):
    script = Accesses(7).memory(7, 0x10000, 0x1000, "=cmd|\x1b[2J,x")
    script.access(7, DATA, RAM_LOAD | TLB_MISS, latency=300, phys=0x5000, times=2)
    script.access(7, 0x10000, L1_LOAD, latency=99, tid=8).access(7, 0x10008, L1_STORE, tid=8)
    script.access(7, 0x10010, HITM, latency=300, tid=9).access(7, 0, 1)
    return script.save(tmp_path / "loads.data")


@needs("program:cc", "x86_64")
def test_faults_are_recorded_and_reported_by_variable(cli):
    program = built("objects.c", "-pthread", "-no-pie")
    cli("mem", "record", "--data-page-size", "-e", "minor-faults", "--", "-o", "faults.data", program)
    report = cli("mem", "report", "--data-page-size", "-i", "faults.data").stdout
    assert re.search(r"^ *[\d.]+% +30  zeroed +touch +objects +4 KiB$", report, re.MULTILINE)
    assert "none of these samples is of a load or a store" in cli.fails("c2c", "faults.data")


def test_report_weighs_by_latency(perfev_says, loads):
    report = perfev_says("mem", "report", loads)
    assert re.search(r"^60.00% +2  \[anon\] +RAM +unknown +program +none +L2 miss$", report, re.MULTILINE)
    assert "1 samples without an address are left out" in report and "\x1b" not in report
    assert re.search(r"^100.00% +1  store$", perfev_says("mem", "-t", "Stores", "rep", "-s", "op", loads), re.MULTILINE)
    assert "0x5000" in perfev_says("mem", "report", "-p", "--sort=dcacheline,locked,blocked", loads)
    assert "[anon]" not in perfev_says("mem", "report", "-U", loads)


def test_report_as_csv_keeps_names_as_text(perfev_says, loads):
    rows = list(csv.reader(io.StringIO(perfev_says("mem", "report", "-x,", "-s", "symbol_daddr", loads))))
    assert [row[1:] for row in rows] == [
        ["share", "samples", "object"],
        ["60.00", "2", "[anon]"],
        ["40.00", "3", "'=cmd|\\x1b[2J,x"],
    ]
    dumped = list(csv.DictReader(io.StringIO(perfev_says("mem", "report", "-D", "-x", ";", loads)), delimiter=";"))
    assert [(int(row["addr"], 16), int(row["weight"])) for row in dumped[1:3]] == [(DATA, 300), (0x10000, 99)]


@needs("corpus", "program:perf")
def test_the_shares_of_levels_are_perfs(perfev_says):
    path = CORPUS / "perfdata/google+perf_data_converter/perf.data.weight_struct"
    theirs = run("perf", "mem", "report", "--stdio", "--sort=mem", "-i", path)
    pattern = r"^ *([\d.]+%) +(\d+) +(L\w+)"
    expected = re.findall(pattern, theirs, re.MULTILINE)
    assert len(expected) == 4
    assert re.findall(pattern, perfev_says("mem", "report", "--sort=mem", "-i", path), re.MULTILINE) == expected
    assert ": 4 samples" in perfev_says("mem", "report", "-C", "0,1", "-i", path)


def test_c2c_shows_lines_and_their_accesses(perfev_says, loads):
    report = perfev_says("c2c", loads)
    assert report == perfev_says("c2c", "report", "--stdio", "-i", loads) and "\x1b" not in report
    assert re.search(r"^ +0  =cmd\S+ +false +1 +100.0%", report, re.MULTILINE)
    assert re.findall(r"^ +(\d+)  =cmd\S+ +(\d)  ", report.partition("line 0 at 0x10000")[2], re.MULTILINE) == [
        ("0", "8"),
        ("8", "8"),
        ("16", "9"),
    ]
    assert "sharing" not in perfev_says("c2c", "--stats", loads)
    assert "lines of 128 bytes" in perfev_says("c2c", "--double-cl", loads)
    assert "are left out; see --show-all" in perfev_says("c2c", "-d", "rmt", loads)


def accesses_in(report):
    header, *rows = report.partition("line 0 at")[2].split("\n\n")[0].splitlines()[1:]
    return [dict(zip(header.split(), row.split(), strict=True)) for row in rows]


def test_c2c_coalesces_and_splits_by_node(perfev_says, monkeypatch):
    script = Accesses(7).access(7, DATA + 8, L1_STORE, tid=10)
    script.access(7, DATA, HITM, tid=8, latency=100, times=3).access(7, DATA, HITM, tid=9, latency=500)
    script.access(7, DATA, HITM, tid=9, ip=CODE + 4)
    nodes = NumaNode(0, 1, 1, (0, 1)), NumaNode(1, 1, 1, (2, 3))
    cpus = np.array([0, 0, 1, 1, 2, 2], np.uint32)
    assert "record with --sample-cpu" in perfev_says("c2c", "-N", script.save("perf.data"), status=1)
    monkeypatch.setattr(Input, "whole", lambda *_: script.recording(numa_nodes=nodes).with_columns(cpu=cpus))

    def shown(columns, *options):
        rows = accesses_in(perfev_says("c2c", "report", "-i", "perf.data", *options))
        return [" ".join(row[name] for name in columns.split()) for row in rows if row["offset"] == "0"]

    assert shown("pid loads sharing mean_latency dso", "-c", "pid,dso") == ["7 5 false 200.00 program"]
    assert shown("ip loads", "-c", "PID, iaddr") == ["0x400000 4", "0x400004 1"]
    assert shown("tid loads", "-c", "tid") == ["8 3", "9 2"]
    assert shown("node loads", "-N", "-c", "pid") == ["0 3", "1 2"]
    assert shown("node cpu loads", "-NN", "-c", "pid", "--full-symbols", "--stdio") == ["0 0 1", "0 1 2", "1 2 2"]
    assert "is not a list of pid" in perfev_says("c2c", "-c", "offset", status=2)


def test_a_file_is_shown_by_its_name_unless_its_path_is_asked_for(perfev_says):
    path = Accesses(7).memory(7, 0x10000, 0x1000, "/data/table.bin").access(7, 0x10000, L1_LOAD).save("perf.data")
    assert perfev_says("mem", "report", "-x,", "-s", "object,object_file", path).endswith(
        ",table.bin,/data/table.bin\n"
    )


def test_a_dump_says_what_it_leaves_out(loads, capsys):
    assert command_line.main(["mem", "report", "-D", str(loads)]) == 0
    assert "1 samples without an address" in capsys.readouterr().err


def test_mistakes(perfev_says, loads):
    with perfev.Sampler("minor-faults", output="plain.data"):
        pass
    for command in ["mem", "report"], ["c2c"]:
        assert "record with -d" in perfev_says(*command, "plain.data", status=1)
    assert "Did you mean 'object'" in perfev_says("mem", "report", "-s", "objet", loads, status=1)
    assert "--call-graph python" in perfev_says("mem", "report", "-s", "python_line", loads, status=1)
    assert "`record` or `report`" in perfev_says("mem", status=2)
    assert "--pid" in perfev_says("mem", "record", "-p", "1234", status=2)
    assert "not load, store or" in perfev_says("mem", "record", "-t", "1234", status=2)
    assert "cannot go with" in perfev_says("c2c", "record", "-u", "-k", "true", status=2)
    assert "--ldlat is for" in perfev_says("mem", "record", "-t", "store", "--ldlat", "9", "true", status=2)
    assert perfev_says("mem", "record", "-e", "list").startswith("ldlat-loads")


@needs("no_hardware_pmu")
def test_without_a_pmu_record_says_what_works(perfev_says):
    assert "minor-faults" in perfev_says("c2c", "record", "true", status=1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("mem record", [("mem-loads", 30, "uk"), ("mem-stores", 0, "uk")]),
        ("mem -t load record -U --ldlat 100", [("mem-loads", 100, "u")]),
        ("mem record -K -e ldlat-stores", [("mem-stores", 0, "k")]),
        ("c2c record -u -l 0", [("mem-loads", 3, "u"), ("mem-stores", 0, "u")]),
    ],
)
def test_the_events_that_perfs_flags_ask_for(arguments, expected, tmp_path, monkeypatch):
    machine = MadeUpMachine(tmp_path).packages([0])
    aliases = {"mem-loads": "event=0xcd,umask=0x1,ldlat=3", "mem-stores": "event=0xcd,umask=0x2"}
    terms = {"event": "config:0-7", "umask": "config:8-15", "ldlat": "config1:0-15"}
    machine.pmu("cpu", 4, events=aliases, format=terms, caps={"max_precise": 3})
    given = []
    monkeypatch.setattr(memory_record, "Host", lambda: machine.host)
    monkeypatch.setattr(memory_record, "record", lambda options: given.append(options) or 0)
    assert command_line.main([*arguments.split(), "true"]) == 0
    attrs = {event.name: event.attrs[0] for group in given[0].event for event in group.events}
    modes = {(False, False): "uk", (False, True): "u", (True, False): "k"}
    found = [(name, attr.config1, modes[attr.exclude_user, attr.exclude_kernel]) for name, attr in attrs.items()]
    assert found == expected
    assert all(attr.precise_ip and SampleType.DATA_SRC in attr.sample_type for attr in attrs.values())
