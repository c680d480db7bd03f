"""Objects and cache lines of sampled loads. These do not depend on the model, so one guest runs them."""

import dataclasses
import mmap
import re
import runpy
import sys

import pytest
from vm.simpmu import cpu
from vm.simpmu.cpu import Source
from vm.x86.common import Page, perf, record

import perfev
from perfev import mem
from perfev.frontends import cli
from perfev.records.metadata import NumaNode

from support import ROOT

PERIOD = 16


def test_loads_by_object():
    near, far = Page(), Page()
    steps = [cpu.load(cpu.IP, near.address + 8, Source.L2, 14, events=PERIOD)] * 5
    steps += [cpu.load(cpu.IP, far.address, Source.RAM, 300, events=PERIOD)] * 2
    recording = record(mem.loads(), steps, period=PERIOD, fields="ip,tid,time,phys_addr,data_page_size")
    table = mem.by_object(recording, {"near": near._array, "far": far._array})
    names = "object", "samples", "latency", "level", "cache_misses", "tlb_misses", "page_size"
    assert [tuple(row[name] for name in names) for row in table] == [
        ("far", 2, 600, "RAM", 2, 0, mmap.PAGESIZE),
        ("near", 5, 70, "L2", 0, 0, mmap.PAGESIZE),
    ]


def count_on_the_simulated_cpu(counter, events=1009):
    counter[0] = 1
    address = counter.ctypes.data
    load = cpu.load(cpu.IP, address, Source.MODIFIED_IN_ANOTHER_CORE, 200, events=events)
    cpu.execute([load, cpu.store(cpu.IP + 4, address, events=events)] * 10)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a fork beside the drain thread
def test_the_example_finds_its_false_sharing(capsys):
    runpy.run_path(str(ROOT / "examples/false_sharing.py"))["main"](count_on_the_simulated_cpu)
    lines, _, accesses = capsys.readouterr().out.partition("line 0 at")
    assert lines.splitlines()[2].split()[2:11] == ["false", "20", "100.0%", "200.00", "20", "20", "2", "2", "2"]
    assert [row.split()[:2] for row in accesses.splitlines()[2:]] == [["0", "first"]] * 2 + [["8", "second"]] * 2


# Two processes have one page at different addresses. Each has the simulated CPU load and store, as cpu.execute would.
_TWO_MAPPINGS = """
import ctypes, fcntl, mmap, os, struct
fd = os.memfd_create("counters")
os.truncate(fd, 4096)
first, second = mmap.mmap(fd, 4096), mmap.mmap(fd, 4096)
is_child = os.fork() == 0
word = ctypes.c_long.from_buffer(second if is_child else first, 8 * is_child)
word.value = 1
after_kind = 160, 0x401000, ctypes.addressof(word), 7, 99, 0, 0, 0
steps = (ctypes.c_uint64 * 18)(1, *after_kind, 2, *after_kind)
fcntl.ioctl(os.open("/proc/simpmu", os.O_RDWR), 0x4001, struct.pack("2Q", ctypes.addressof(steps), 2))
is_child or os.wait()
"""


def test_c2c_record_lets_processes_meet_at_a_physical_address(tmp_path):
    path = str(tmp_path / "perf.data")
    assert cli.main(["c2c", "record", "-u", "-c", "16", "-o", path, sys.executable, "-S", "-c", _TWO_MAPPINGS]) == 0
    recording = perfev.load(path)
    lines = mem.contention(recording)
    (line,) = lines
    assert (line["sharing"], line["processes"], line["hitm"], line["stores"]) == ("false", 2, 20, 20)
    assert line["phys_addr"] and len(set(lines.accesses["address"] >> 12)) == 2

    # perf c2c refuses a file without NUMA nodes, and the guest's kernel is built without them.
    node = NumaNode(0, 0, 0, tuple(range(recording.metadata.cpus_available)))
    recording.metadata = dataclasses.replace(recording.metadata, numa_nodes=(node,))
    perfev.save(recording, path)
    theirs = perf("c2c", "report", "--stats", "--no-source", "-i", path)
    for label, name in ("Load Local HITM", "local_hitm"), ("Store Operations", "stores"):
        assert re.search(rf"{label} +: +{lines.totals[name]}\n", theirs)
