"""Loads and stores, sampled through PEBS."""

import dataclasses
import mmap
import re
import runpy
import sys

import pytest
from vm.inside import GUEST
from vm.simpmu import cpu
from vm.simpmu.cpu import Source
from vm.x86.common import CORE_TYPES, Page, bare_sampler, perf, record

import perfev
from perfev import mem
from perfev.frontends import cli
from perfev.records import Mmap2
from perfev.records.metadata import NumaNode

from support import ROOT
from support.system import pinned, unprivileged

PERIOD = 16
TIMES_STORES_AND_INSTRUCTIONS = GUEST not in ("skylake", "icelake")
LATENCIES = {Source.L1: 5, Source.L2: 14, Source.L3: 60, Source.RAM: 300}


@pytest.fixture(params=CORE_TYPES, ids="CPU {}".format)
def page(request):
    """It also moves the test to each type of core."""
    with pinned(request.param):
        yield Page()


def accesses(page):
    """A load from each level, each followed by a store."""
    steps = []
    for number, (source, latency) in enumerate(LATENCIES.items()):
        steps.append(cpu.load(cpu.IP + number, page.address + 64 * number, source, latency, events=PERIOD))
        steps.append(cpu.store(cpu.IP + 100, page.address + 8 * number, latency=9 + number, events=PERIOD))
    return steps


def test_loads_have_their_addresses_levels_and_latencies(page):
    samples = record(mem.loads(), accesses(page), period=PERIOD).samples
    assert samples["ip"].tolist() == [cpu.IP + n for n in range(4)]
    assert samples["addr"].tolist() == [page.address + 64 * n for n in range(4)]
    assert samples["weight"].tolist() == list(LATENCIES.values())
    assert [(source.op, source.where) for source in map(mem.DataSource, samples["data_src"].tolist())] == [
        ("load", level) for level in ("L1", "L2", "L3", "RAM")
    ]
    assert mem.latency_by_level(samples)["max"].tolist() == list(LATENCIES.values())


def test_loads_have_the_latency_of_the_instruction_where_the_core_measures_it(page):
    samples = record(mem.loads(), accesses(page), period=PERIOD).samples
    assert samples["weight2"].tolist() == [7 if TIMES_STORES_AND_INSTRUCTIONS else 0] * 4


def test_min_latency_reaches_the_hardware(page):
    assert record(mem.loads(30), accesses(page), period=PERIOD).samples["weight"].tolist() == [60, 300]


def test_stores(page):
    samples = record(mem.stores(), accesses(page), period=PERIOD).samples
    assert samples["addr"].tolist() == [page.address + 8 * n for n in range(4)]
    sources = map(mem.DataSource, samples["data_src"].tolist())
    assert [(source.op, source.where) for source in sources] == [("store", "L1")] * 4
    if TIMES_STORES_AND_INSTRUCTIONS:
        assert samples["weight"].tolist() == [9, 10, 11, 12]


def test_loads_and_stores_together(page):
    with bare_sampler(mem.loads(), mem.stores(), period=PERIOD) as sampler:
        cpu.execute(accesses(page))
    samples = sampler.recording.samples
    assert samples["addr"].tolist() == [step.addr for step in accesses(page)]
    assert samples.event_names.tolist() == ["mem-loads", "mem-stores"] * 4


def test_physical_addresses_of_buffered_loads(page):
    with bare_sampler(mem.loads(30), period=PERIOD, fields="ip,tid,time,phys_addr") as sampler:
        cpu.retire(2000 * PERIOD, addr=page.address + 24)
        assert cpu.last_record_was_buffered()
    assert sampler.recording.samples["phys_addr"].tolist() == [page.physical_address + 24] * 2000


def test_page_sizes(page):
    samples = record(mem.loads(), accesses(page), period=PERIOD, fields="ip,data_page_size").samples
    assert samples["data_page_size"].tolist() == [mmap.PAGESIZE] * 4


def test_the_mappings_of_data_are_recorded():
    earlier = Page()
    with perfev.Sampler(mem.loads(), period=PERIOD) as sampler:
        later = Page()
    mappings = list(sampler.recording.records(Mmap2))
    for each in earlier, later:
        assert any(mapping.addr <= each.address < mapping.addr + mapping.len for mapping in mappings)


@pytest.mark.filterwarnings("ignore::perfev.PerfevWarning")  # that kernel mode is left out
@pytest.mark.parametrize("user_only", [False, True])
def test_loads_need_no_privilege(user_only):
    def latencies():
        return record(mem.loads(user_only=user_only), accesses(Page()), period=PERIOD).samples["weight"].tolist()

    assert unprivileged(latencies) == list(LATENCIES.values())


# The analyses do not depend on the model, and describing a process takes a guest long.
in_one_guest = pytest.mark.skipif(GUEST != "icelake", reason="one model is enough")


@in_one_guest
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


@in_one_guest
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


@in_one_guest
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
