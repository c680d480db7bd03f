"""AMD's instruction-based sampling. In Linux 6.12 it cannot leave out a mode, and it rounds a period to 16s."""

import mmap
import re

import pytest
from vm.inside import sysctl
from vm.simpmu import cpu
from vm.simpmu.cpu import Source
from vm.x86.common import Page, bare_sampler, perf, record

import perfev
from perfev import Cpus, Process, Sampler, Thread, mem, pebs

from support.system import unprivileged

PERIOD = 160
LATENCIES = {Source.L1: 5, Source.L2: 14, Source.L3: 60, Source.RAM: 300, Source.REMOTE_RAM: 500}


@pytest.mark.parametrize("target", [Thread(), Process(), Cpus([0])], ids=["Thread", "Process", "Cpus"])
@pytest.mark.parametrize("event", ["ibs_op//", "ibs_op/cnt_ctl=1/", "cycles:pp", "cycles:P"])
def test_each_period_gives_an_exact_sample(event, target):
    ips = [cpu.IP + 4 * n for n in range(10)]
    samples = record(event, [cpu.instruction(ip, events=PERIOD) for ip in ips], period=PERIOD, target=target).samples
    assert samples["ip"].tolist() == ips
    assert samples["exact_ip"].all()


def test_loads_have_their_addresses_levels_and_latencies():
    page = Page()
    steps = [
        cpu.load(cpu.IP, page.address + 64 * number, source, latency, events=PERIOD)
        for number, (source, latency) in enumerate(LATENCIES.items())
    ]
    samples = record(mem.loads(), steps, period=PERIOD, fields="ip,phys_addr,data_page_size").samples
    assert samples["addr"].tolist() == [step.addr for step in steps]
    assert samples["phys_addr"].tolist() == [page.physical_address + 64 * n for n in range(5)]
    assert samples["data_page_size"].tolist() == [mmap.PAGESIZE] * 5
    assert mem.levels(samples).tolist() == ["L1", "L2", "L3", "RAM", "remote RAM"]
    assert samples["weight"].tolist() == [0, 14, 60, 300, 500]  # only a miss is timed


def test_the_raw_registers_give_typed_columns(tmp_path):
    page = Page()
    steps = [
        cpu.load(cpu.IP + number, page.address + 64 * number, source, latency, events=PERIOD)
        for number, (source, latency) in enumerate(LATENCIES.items())
    ]
    for event in "cycles:pp", "ibs_op//":
        recording = record(event, steps, period=PERIOD, fields="ip,raw")
        table = mem.ibs_op(recording)
        assert table["ip"].tolist() == [step.ip for step in steps]
        assert table["addr"].tolist() == [step.addr for step in steps]
        assert table["phys_addr"].tolist() == [page.physical_address + 64 * n for n in range(5)]
        assert table["source"].tolist() == ["unknown", "unknown", "local cache", "DRAM", "DRAM"]
        assert [row["remote_node"] for row in table] == [None, None, False, False, True]
        assert table["miss_latency"].tolist() == [0, 14, 60, 300, 500]

    perfev.save(recording, tmp_path / "perf.data")
    dump = perf("report", "-D", "-i", tmp_path / "perf.data")
    for label, name in ("DcMiss", "l1_miss"), ("L2Miss", "l2_miss"), ("DcMissLat", "miss_latency"):
        assert list(map(int, re.findall(rf" {label} +(\d+)", dump))) == table[name].tolist()


def test_every_kind_of_instruction_is_sampled():
    page = Page()
    steps = [
        cpu.load(cpu.IP, page.address, events=PERIOD),
        cpu.store(cpu.IP, page.address, events=PERIOD),
        cpu.instruction(events=PERIOD),
    ]
    samples = record(mem.stores(), steps, period=PERIOD).samples
    assert [mem.DataSource(word).op for word in samples["data_src"].tolist()] == ["load", "store", None]


@pytest.mark.parametrize("make", [lambda: "ibs_op//", lambda: "cycles:pp", mem.loads], ids=["ibs_op", "pp", "loads"])
def test_the_default_rate_is_one_that_ibs_takes(make):
    assert len(record(make(), [cpu.instruction(events=110_000)], target=Thread()).samples) > 0


@pytest.mark.filterwarnings("ignore::perfev.PerfevWarning")
def test_samples_have_the_period_that_the_driver_rounded_down_to():
    samples = record("ibs_op//", [cpu.instruction(events=9920)], period=1001, target=Thread()).samples
    assert samples["period"].tolist() == [992] * 10


def test_leaving_out_the_kernel_is_refused_and_not_ignored():
    with pytest.raises(perfev.UnsupportedError, match="kernel"):
        Sampler(mem.loads(user_only=True))
    with pytest.raises(perfev.Error, match="ibs_op"):
        Sampler("ibs_op//u", period=PERIOD)


def test_without_privilege_the_refusal_names_the_setting():
    with pytest.raises(perfev.AccessError, match="perf_event_paranoid"):
        unprivileged(lambda: Sampler(mem.loads(), period=PERIOD).close())


def test_a_threshold_is_refused():
    with pytest.raises(perfev.UnsupportedError, match="threshold"):
        mem.loads(128)


def test_there_is_no_large_pebs():
    assert pebs.check("cycles:pp").large is False


@pytest.mark.parametrize("event", ["instructions:P", "cycles:uP"])
def test_an_event_that_cannot_be_precise_gets_the_rate_of_an_ordinary_one(event):
    with bare_sampler(event, target=Thread()) as sampler:
        (attr,) = sampler.attrs
    assert (attr.precise_ip, attr.freq, attr.sample_period) == (0, True, 4000)


@pytest.mark.filterwarnings("ignore::perfev.PerfevWarning")
def test_that_rate_keeps_to_the_maximum():
    # The kernel lets the maximum be changed only while it may also lower it by itself.
    with sysctl("kernel.perf_cpu_time_max_percent", 25), sysctl("kernel.perf_event_max_sample_rate", 1000):
        with bare_sampler("instructions:P", target=Thread()) as sampler:
            (attr,) = sampler.attrs
    assert (attr.precise_ip, attr.freq, attr.sample_period) == (0, True, 1000)
