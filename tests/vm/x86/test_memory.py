"""Loads and stores, sampled through PEBS."""

import mmap

import pytest
from vm.inside import GUEST
from vm.simpmu import cpu
from vm.simpmu.cpu import Source
from vm.x86.common import CORE_TYPES, Page, bare_sampler, record

import perfev
from perfev import mem
from perfev.records import Mmap2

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
