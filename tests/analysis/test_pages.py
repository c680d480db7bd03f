"""Pages as they are now, and as samples saw them."""

import mmap
import os
import subprocess

import numpy as np
import pytest

import perfev
from perfev import PerfevWarning, SampleType, analysis
from perfev.analysis.memory import page_tables
from perfev.records.metadata import MemoryTopology

from support import needs, system, workload
from support.programs import Script, profile
from support.workload import HUGE_PAGE, PAGE, Pages

FIELDS = ["tid", "time", "addr", "data_page_size"]


def faults(*memories, fields=FIELDS, event="minor-faults", **options):
    with perfev.Sampler(event, target=perfev.Thread(), fields=fields, **options) as sampler:
        for memory in memories:
            memory.touch()
    return sampler.recording


def rows(table, *names):
    return [tuple(row[name] for name in names) for row in table]


def test_only_touched_pages_are_present_and_asking_touches_none():
    memory = Pages(6)
    memory.array[[PAGE, 4 * PAGE]] = 1
    for _ in range(2):
        table = perfev.pages(memory.array)
        assert table["address"].tolist() == memory.addresses
        assert rows(table, "present", "page_size") == [(n in (1, 4), PAGE if n in (1, 4) else None) for n in range(6)]
    assert rows(table.by_page_size(), "page_size", "pages", "bytes", "share") == [(PAGE, 2, 2 * PAGE, 1)]
    assert len(perfev.pages(memory.array[PAGE - 1 : PAGE + 1])) == 2
    assert len(perfev.pages(b"")) == len(perfev.pages(range(5, 5)).by_node()) == 0
    assert not perfev.pages(range(2**64 - 2 * PAGE, 2**64 - 1))["present"].any()


@needs("huge_pages")
@pytest.mark.parametrize("can_scan", [True, False], ids=["this kernel", "before PAGEMAP_SCAN"])
def test_a_huge_page_is_one_row(can_scan, monkeypatch):
    if not can_scan:
        monkeypatch.setattr(page_tables, "_PAGEMAP_SCAN", 0)
    memory = Pages(3, huge=True)
    memory.array[[0, 2 * HUGE_PAGE]] = 1
    table = perfev.pages(memory.array[PAGE:])
    assert rows(table[table["present"]], "address", "page_size") == [(at, HUGE_PAGE) for at in memory.addresses[::2]]
    assert len(table) == 2 + HUGE_PAGE // PAGE
    assert not (table["phys_addr"] % HUGE_PAGE).any()


@needs("perf_event", "root", "huge_pages")
@pytest.mark.parametrize("huge", [False, True])
def test_the_page_tables_agree_with_the_samples(huge):
    memory = Pages(4, huge=huge)
    samples = analysis.within(faults(memory, fields=[*FIELDS, "phys_addr"]).samples, memory.array)
    table = perfev.pages(memory.array)
    assert rows(table, "address", "phys_addr", "page_size") == [
        (s.addr, s.phys_addr, s.data_page_size) for s in samples
    ]
    assert table.valid("node").all()
    assert sorted(rows(table.by_node(), "node", "pages")) == sorted(rows(analysis.by_node(samples), "node", "samples"))


@needs("root")
def test_an_unprivileged_user_gets_no_physical_address_and_no_other_process():
    def look():
        memory = Pages(2)
        memory.touch()
        with pytest.raises(perfev.AccessError, match="CAP_SYS_PTRACE"):
            perfev.pages(range(PAGE), os.getppid())
        return rows(perfev.pages(memory.array), "present", "page_size", "phys_addr")

    assert system.unprivileged(look) == [(True, PAGE, None)] * 2


def test_another_process_and_bad_arguments():
    code = "import ctypes; b = ctypes.create_string_buffer(b'x'); print(ctypes.addressof(b), flush=True); input()"
    with subprocess.Popen(workload.python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        address = int(child.stdout.readline())
        assert perfev.pages(range(address, address + 1), child.pid)["present"].tolist() == [True]
        child.communicate(b"\n")
    with pytest.raises(perfev.TargetError, match=f"no process {child.pid}"):
        perfev.pages(range(1), child.pid)
    with pytest.raises(TypeError, match="range"):
        perfev.pages((0, 4096))
    for wrong in range(2**62), range(-1, 5), np.zeros(9)[::2]:
        with pytest.raises(perfev.EventError):
            perfev.pages(wrong)


@needs("perf_event", "huge_pages")
def test_summaries():
    small, huge = Pages(50), Pages(2, huge=True)
    recording = faults(small, huge, track="mmap,mmap_data")
    ours = recording.select(np.isin(recording.samples["addr"], small.addresses + huge.addresses))
    sizes = rows(analysis.by_page_size(ours), "data_page_size", "samples", "pages", "bytes")
    assert sizes == [(PAGE, 50, 50, 50 * PAGE), (HUGE_PAGE, 2, 2, 2 * HUGE_PAGE)]
    assert analysis.by_page(analysis.within(recording, huge.array))["address"].tolist() == huge.addresses
    mappings = analysis.by_mapping(ours)
    assert rows(mappings, "mapping", "samples", "huge_samples") == [("//anon", 50, 0), ("//anon", 2, 2)]
    assert mappings["address"][1] <= huge.address < mappings["address"][1] + mappings["bytes"][1]


def test_summaries_keep_processes_and_unknowns_apart():
    script = Script(sample_type=SampleType.PHYS_ADDR | SampleType.DATA_PAGE_SIZE)
    script.mmap(5, 0, 1 << 20, "[heap]", data=True).sample(5, 0, addr=8, more=[1 << 30, 1 << 16])
    script.mmap(5, 0, 1 << 21, "[heap]", data=True).sample(5, 0, addr=1 << 15, more=[1 << 30, 1 << 16])
    script.sample(6, 0, addr=8, more=[16, 1 << 16]).sample(6, 0, addr=1 << 30, more=[0, 0])
    recording = script.recording(memory_topology=MemoryTopology(1 << 30, {0: 0b01, 1: 0b10}))
    assert rows(analysis.by_page_size(recording), "data_page_size", "samples", "pages") == [
        (1 << 16, 3, 2),
        (None, 1, None),
    ]
    assert rows(analysis.by_page(recording), "pid", "address", "samples") == [(5, 0, 2), (6, 0, 1), (6, 1 << 30, 1)]
    assert set(rows(analysis.by_node(recording), "node", "samples")) == {(1, 2), (0, 1), (None, 1)}
    assert rows(analysis.by_mapping(recording), "mapping", "samples", "bytes") == [
        ("[heap]", 2, 1 << 21),
        ("unknown", 2, None),
    ]
    assert [len(analysis.within(recording.samples, range(9), pid)) for pid in (None, 6)] == [2, 1]
    with pytest.raises(perfev.StateError, match="NUMA"):
        analysis.by_node(script.recording())
    with pytest.raises(perfev.StateError, match="another machine"):
        analysis.fill_page_sizes(recording)


@needs("perf_event")
def test_a_childs_faults_are_not_in_this_processs_array():
    memory = Pages(10)
    with perfev.Sampler("minor-faults", fields=FIELDS) as sampler:
        system.in_child(memory.touch)
    assert len(analysis.within(sampler.recording.samples, memory.array)) == 0
    assert len(analysis.within(sampler.recording.samples, range(memory.address, memory.address + memory.size))) == 10


@needs("perf_event", "huge_pages")
@pytest.mark.parametrize("how", [{"fields": FIELDS[:3]}, {"event": "page-faults"}], ids=["not sampled", "too early"])
@pytest.mark.filterwarnings("ignore:page-faults fires before")
def test_filling_in_page_sizes(how):
    small, huge, gone = Pages(5), Pages(2, huge=True), Pages(3)
    recording = faults(small, huge, gone, **how)
    snapshot = perfev.pages(gone.array)
    gone._mapping.madvise(mmap.MADV_DONTNEED)

    def sizes(filled):
        return [[s.data_page_size for s in analysis.within(filled.samples, each.array)] for each in (small, huge, gone)]

    assert sizes(analysis.fill_page_sizes(recording)) == [[PAGE] * 5, [HUGE_PAGE] * 2, [None] * 3]
    assert sizes(analysis.fill_page_sizes(recording, snapshot)) == [[None] * 5, [None] * 2, [PAGE] * 3]


@needs("perf_event")
def test_what_a_recording_lacks_is_said():
    recording = profile("true", event="minor-faults", fields=FIELDS[:3])
    with pytest.raises(perfev.EventError, match="fill_page_sizes"):
        analysis.by_page_size(recording)
    with pytest.warns(PerfevWarning, match="have ended"):
        assert not analysis.fill_page_sizes(recording).samples.valid("data_page_size").any()
    with pytest.warns(PerfevWarning, match="mmap_data"):
        analysis.by_mapping(recording)


@needs("perf_event")
def test_populating_hides_faults_from_samples_but_not_from_pages():
    with perfev.Sampler("minor-faults", target=perfev.Thread(), fields=FIELDS) as sampler:
        memory = mmap.mmap(-1, 20 * PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        memory[::PAGE] = bytes(20)
    assert len(analysis.within(sampler.recording.samples, memory)) == 0
    assert perfev.pages(memory)["present"].all()


@needs("perf_event", "huge_pages")
def test_samples_go_stale_when_pages_are_collapsed():
    memory = Pages(2 * HUGE_PAGE // PAGE)
    samples = analysis.within(faults(memory).samples, memory.array)
    try:
        memory._mapping.madvise(mmap.MADV_HUGEPAGE)
        memory._mapping.madvise(25)  # MADV_COLLAPSE
    except OSError:
        pytest.skip("needs MADV_COLLAPSE")
    assert set(samples["data_page_size"]) == {PAGE}
    assert HUGE_PAGE in perfev.pages(memory.array)["page_size"]


def test_a_guard_region_is_not_in_swap():
    guard_install = 102
    with mmap.mmap(-1, 3 * PAGE, flags=mmap.MAP_PRIVATE) as memory:
        memory[:] = bytes(3 * PAGE)
        try:
            memory.madvise(guard_install, PAGE, PAGE)
        except OSError:
            pytest.skip("needs a kernel with guard regions")
        table = analysis.pages(memory)
    assert (table["present"].tolist(), table["swapped"].any()) == ([True, False, True], False)


def test_swap_entries_and_markers_as_root_and_others_see_them():
    swapped, guard = 1 << 62, 1 << 58
    entries = np.array([swapped, swapped | 77 << 5 | 1, swapped | guard, swapped | 0x9F, 1 << 63 | 0x1F], np.uint64)
    assert page_tables.is_swapped(entries).tolist() == [True, True, False, False, False]
