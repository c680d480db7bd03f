import os
import re
import subprocess

import numpy as np
import pytest

import perfev
from perfev import Attr, SampleType, mem
from perfev.live.plan.options import SamplingOptions
from perfev.live.plan.plan import make_plan

from support import CORPUS, needs
from support.hosts import SOFTWARE_TYPE
from support.workload import Pages

S = SampleType
MEMORY = S.ADDR | S.DATA_SRC | S.WEIGHT_STRUCT
REAL_LOADS = CORPUS / "perfdata/google+perf_data_converter/perf.data.weight_struct"
IBS = {"cnt_ctl": "config:19", "l3missonly": "config:16"}
NEWER_IBS = IBS | {"swfilt": "config2:0", "ldlat": "config1:0-11"}
LOAD, STORE = 2, 4
HIT, MISS, L1, LFB, L2, L3, RAM, FAR_RAM_1, FAR_RAM_2, FAR_CACHE_1, FAR_CACHE_2, IO, UNCACHED = (
    2 << n for n in range(13)
)
NOT_AVAILABLE = 0x1E05080021


def word(op=LOAD, lvl=0, snoop=0, lock=0, tlb=0, num=0, remote=0, snoopx=0, blk=0, hops=0, region=0):
    parts = op, lvl, snoop, lock, tlb, num, remote, snoopx, blk, hops, region
    return sum(part << shift for part, shift in zip(parts, (0, 5, 19, 24, 26, 33, 37, 38, 40, 43, 46), strict=True))


def as_opened(event, host, **keywords):
    """The attrs of each group that a Sampler would open, by PMU."""
    plan = make_plan([event], SamplingOptions(**keywords), perfev.Process(), host)
    return {group.pmu.pmu: [member.attr for member in group.members] for group in plan.groups}


@needs("corpus")
def test_broadwell():
    host = perfev.Host(CORPUS / "sysfs/broadwell-ep")
    loads, stores = mem.loads(min_latency=30, host=host), mem.stores(user_only=True, host=host)
    assert loads.attrs == (Attr(type=4, config=0x1CD, config1=30, precise_ip=3, sample_type=MEMORY),)
    assert (stores.attrs[0].config, stores.attrs[0].exclude_kernel) == (0x82D0, True)
    assert (loads.name, stores.name, loads.max_precise, stores.max_precise) == ("mem-loads", "mem-stores", True, True)
    assert [mem.loads(least, host=host).attrs[0].config1 for least in (None, 0, 1, 65535)] == [3, 3, 3, 65535]


@needs("corpus")
def test_power10():
    host = perfev.Host(CORPUS / "sysfs/qemu-power10")
    assert mem.loads(host=host).attrs == (Attr(type=4, config=0x35340401E0, sample_type=MEMORY),)
    assert mem.stores(user_only=True, host=host).attrs[0].config == 0x353C0401E0
    with pytest.raises(perfev.UnsupportedError, match="no latency threshold"):
        mem.loads(30, host=host)


def test_sapphire_rapids_has_a_leader_that_never_samples(made_up_intel):
    host = made_up_intel("sapphire_rapids").host
    leader, loads = as_opened(mem.loads(50, user_only=True, host=host), host, period=1009)["cpu"]
    assert (leader.config, leader.precise_ip, leader.freq, leader.exclude_kernel) == (0x8203, 0, False, True)
    assert leader.sample_period > 2**60
    assert (loads.config, loads.config1, loads.sample_period, loads.exclude_kernel) == (0x1CD, 50, 1009, True)
    assert isinstance(mem.stores(host=host), perfev.Event)


def test_a_hybrid_cpu_has_the_leader_on_its_big_cores_only(made_up_intel):
    host = made_up_intel("alderlake_hybrid").host

    def codes(event):
        return {pmu: [(a.type, a.config, a.config1) for a in attrs] for pmu, attrs in as_opened(event, host).items()}

    assert codes(mem.loads(40, host=host)) == {
        "cpu_core": [(4, 0x8203, 0), (4, 0x1CD, 40)],
        "cpu_atom": [(10, 0x5D0, 40)],
    }
    assert codes(mem.stores(host=host)) == {"cpu_core": [(4, 0x2CD, 0)], "cpu_atom": [(10, 0x6D0, 0)]}


def test_a_core_type_without_the_event_is_reported(made_up_intel):
    host = made_up_intel("alderlake_hybrid").pmu("cpu_lowpower", 11, cpus="4").host
    with pytest.warns(perfev.PerfevWarning, match="cpu_lowpower has no mem-stores"):
        mem.stores(host=host)


def test_fields_add_to_the_memory_fields(made_up_intel):
    host = made_up_intel().host
    loads = mem.loads(host=host)
    assert MEMORY | S.IP | S.TID | S.TIME in as_opened(loads, host)["cpu"][0].sample_type
    chosen = as_opened(loads, host, fields="ip,weight_struct")["cpu"][0]
    assert chosen.sample_type == S.IP | S.ADDR | S.DATA_SRC | S.WEIGHT_STRUCT


def test_amd(made_up):
    older, newer = (made_up().pmu("cpu", 4).pmu("ibs_op", 11, format=terms).host for terms in (IBS, NEWER_IBS))
    assert mem.loads(host=older) == mem.stores(host=older)
    assert mem.loads(host=older).attrs == (Attr(type=11, sample_type=MEMORY),)
    (attr,) = mem.loads(256, user_only=True, host=newer).attrs
    assert (attr.config1, attr.config2, attr.exclude_kernel) == (256, 1, True)
    with pytest.raises(perfev.EventError, match="multiple of 128"):
        mem.loads(30, host=newer)
    with pytest.raises(perfev.UnsupportedError, match="no latency threshold"):
        mem.loads(128, host=older)
    with pytest.raises(perfev.UnsupportedError, match="cannot leave out the kernel"):
        mem.stores(user_only=True, host=older)


def test_loads_and_stores_together_open_ibs_once(made_up):
    host = made_up().pmu("cpu", 4).pmu("ibs_op", 11, format=IBS).host
    plan = make_plan([mem.loads(host=host), mem.stores(host=host)], SamplingOptions(), perfev.Thread(), host)
    assert [event.name for event in plan.events] == ["ibs_op"]


def test_machines_that_cannot(made_up, made_up_intel):
    machines = {
        "no hardware PMU.*minor-faults": made_up().pmu("software", 1),
        "cpu has no mem-loads": made_up().pmu("cpu", 4),
        "Arm SPE": made_up().pmu("arm_spe_0", 9, cpumask="0-3"),
        "needs PEBS": made_up_intel(max_precise=0),
    }
    for reason, machine in machines.items():
        with pytest.raises(perfev.UnsupportedError, match=reason):
            mem.loads(host=machine.host)


def test_bad_latencies(made_up_intel):
    host = made_up_intel().host
    for latency in -1, 65536:
        with pytest.raises(perfev.EventError, match=f"min_latency .* not {latency}"):
            mem.loads(latency, host=host)
    with pytest.raises(TypeError):
        mem.loads(30.5, host=host)


@needs("perf_event")
def test_the_default_group_opens_and_gives_the_memory_columns(made_up):
    """Here a load is a minor fault, and the leader a page fault, so it would sample as often if it could."""
    machine = made_up().packages(sorted(os.sched_getaffinity(0)))
    terms = {"event": "config:0-7", "ldlat": "config1:0-15"}
    host = machine.pmu(
        "cpu", SOFTWARE_TYPE, format=terms, events={"mem-loads": "event=5", "mem-loads-aux": "event=2"}
    ).host
    pages = Pages(200)
    with perfev.Sampler(mem.loads(host=host), host=host, period=1) as sampler:
        pages.touch()
    samples = sampler.recording.samples
    assert set(samples.event_names) == {"mem-loads"}
    assert pages.within(samples)["addr"].tolist() == pages.addresses
    assert samples.valid("weight").all()
    (row,) = mem.latency_by_level(samples)
    assert (row["level"], row["samples"], row["mean"]) == ("unknown", len(samples), None)


# As the drivers of Intel, AMD and POWER fill it: the word, then where, hit, remote and hops.
SOURCES = [
    (word(lvl=HIT | L1, num=1), "L1", True, False, None),
    (word(lvl=HIT | LFB), "LFB", True, False, None),
    (word(lvl=MISS, num=3), "L3 miss", False, False, None),
    (word(STORE, MISS | L1, num=15), "L1 miss", False, False, None),
    (word(lvl=HIT | RAM, num=13), "RAM", True, False, None),
    (word(lvl=HIT | FAR_RAM_1, num=3, remote=1), "remote RAM", True, True, 1),
    (word(lvl=HIT | FAR_CACHE_1, num=3, remote=1), "remote L3", True, True, 1),
    (word(lvl=HIT, num=11, remote=1), "remote cache", True, True, None),
    (word(lvl=HIT | FAR_CACHE_2), "remote cache", True, True, 2),
    (word(lvl=HIT | L3 | FAR_CACHE_1), "cache", True, None, None),
    (word(lvl=HIT | L2, num=2, remote=1, hops=1), "remote L2", True, True, 0),
    (word(lvl=HIT | FAR_RAM_2, num=13, remote=1, hops=4), "remote RAM", True, True, 3),
    (word(num=9, remote=1, hops=2), "remote CXL", None, True, 1),
    (word(lvl=HIT, num=14), "PMEM", True, False, None),
    (word(lvl=HIT | IO, num=15), "I/O", True, False, None),
    (word(lvl=HIT | UNCACHED, num=15), "uncached", True, False, None),
    (word(lvl=HIT, num=7), "L0", True, False, None),
    (NOT_AVAILABLE, "unknown", None, None, None),
]


@pytest.mark.parametrize(("value", "where", "hit", "remote", "hops"), SOURCES)
def test_levels(value, where, hit, remote, hops):
    source = mem.DataSource(np.uint64(value))
    assert (source.where, source.hit, source.remote, source.hops, int(source)) == (where, hit, remote, hops, value)


def test_the_other_parts():
    source = mem.DataSource(word(STORE, HIT | L3, snoop=16, snoopx=2, lock=2, tlb=4 | 16, blk=6, region=9))
    assert repr(source) == (
        "<DataSource: store, L3, snoop hitm or peer, TLB L2 miss, blocked by data and address, region memory 1, locked>"
    )
    for nothing in map(mem.DataSource, (0, NOT_AVAILABLE)):
        assert {nothing.op, nothing.level, nothing.snoop, nothing.tlb, nothing.tlb_hit, nothing.locked} == {None}
    assert "region 31" in repr(mem.DataSource(2**64 - 1))
    with pytest.raises(TypeError, match="no data_src"):
        mem.DataSource(None)
    with pytest.raises(ValueError, match="64 bits"):
        mem.DataSource(-1)


WEIGHTED = Attr(sample_type=S.WEIGHT | S.DATA_SRC)


@pytest.mark.parametrize("byteorder", ["little", "big"])
def test_the_columns_equal_the_objects(made_up_recording, byteorder):
    made = made_up_recording(WEIGHTED, Attr(), byteorder=byteorder)
    for value, *_ in SOURCES:
        made.sample(1, value)
    recording = made.sample(event=1).recording()
    assert mem.levels(recording).tolist() == [where for _, where, *_ in SOURCES] + ["unknown"]
    for row, value in zip(mem.data_sources(recording), recording.samples["data_src"], strict=True):
        assert row == {name: getattr(mem.DataSource(value), name) for name in row}


def test_latency_by_level(made_up_recording):
    made = made_up_recording(WEIGHTED, Attr())
    for latency in range(100, 0, -1):
        made.sample(latency, word(lvl=HIT | RAM, snoop=2 << latency % 2))
    made.sample(0, word(STORE, HIT | L1)).sample(0, word(lvl=HIT | L2)).sample(4950, word(lvl=HIT | L2))
    table = mem.latency_by_level(made.sample(event=1).recording())
    assert table.columns == (
        *("op", "level", "samples", "share", "timed"),
        *("mean", "median", "p90", "p99", "max", "latency_share"),
    )
    assert [tuple(row.values()) for row in table] == [
        ("load", "L2", 2, 2 / 103, 1, 4950.0, 4950, 4950, 4950, 4950, 0.495),
        ("load", "RAM", 100, 100 / 103, 100, 50.5, 50, 90, 99, 100, 0.505),
        ("store", "L1", 1, 1 / 103, 0, *[None] * 6),
    ]


@pytest.mark.parametrize("helper", [mem.levels, mem.data_sources, mem.latency_by_level])
def test_empty_and_unsuitable_input(made_up_recording, helper):
    assert len(helper(made_up_recording(WEIGHTED).recording())) == 0
    with pytest.raises(perfev.EventError, match="no data_src"):
        helper(made_up_recording(Attr()).recording())
    with pytest.raises(TypeError, match="Recording or Samples, not str"):
        helper("perf.data")


def agree_with_perf(path):
    text = subprocess.run(["perf", "script", "-fi", path, "-F", "data_src"], capture_output=True, text=True, check=True)
    lines = re.findall(r"(\w+) \|OP (.*)\|LVL (.*)\|SNP (.*)\|TLB (.*)\|LCK (.*)\|BLK +(.*?) *$", text.stdout, re.M)
    samples = perfev.load(path).samples
    assert len(lines) == len(samples) > 10
    for line, value, row in zip(lines, samples["data_src"].tolist(), mem.data_sources(samples), strict=True):
        word_text, op, level, snoop, tlb, lock, blocked = (part.lower().replace("pfetch", "prefetch") for part in line)
        outcomes = {True: " hit", False: " miss", None: ""}
        assert (int(word_text, 16), op, snoop) == (value, row["op"] or "n/a", row["snoop"] or "n/a")
        assert tlb == (row["tlb"] or "n/a").lower() + outcomes[row["tlb_hit"]]
        assert lock == {True: "yes", False: "no", None: "n/a"}[row["locked"]]
        assert blocked == (row["blocked"] or "n/a").replace("address", "addr").replace(" and", "")
        assert (row["level"] or "n/a").lower() in level and level.endswith(outcomes[row["hit"]])
        assert "remote" in level if row["remote"] else not level.startswith("remote")


@needs("corpus", "program:perf")
def test_real_loads_agree_with_perf_script():
    agree_with_perf(REAL_LOADS)
    recording = perfev.load(REAL_LOADS)
    table = mem.latency_by_level(recording)
    assert dict(zip(table["level"], table["max"], strict=True)) == {"L1": 168, "LFB": 249, "L2": 77, "L3": 240}


@needs("perf_event", "program:perf")
def test_made_up_words_agree_with_perf_script(tmp_path):
    """For all that the real recording lacks."""
    choices = {
        "op": (1, 2, 4, 8, 16),
        "snoop": (2, 4, 8, 10, 16),
        "snoopx": (1, 2),
        "lock": (1, 2),
        "tlb": (1, 2 | 8, 4 | 16, 2 | 8 | 16, 2 | 32, 2 | 64),
        "blk": (1, 2, 4, 6),
    }
    words = [word(lvl=HIT | L2, **{part: value}) for part, values in choices.items() for value in values]
    # Not the levels that are newer than perf 6.1, or that it prints as a choice of two.
    words += [value for value, where, *_ in SOURCES if where not in ("L0", "cache")]
    pages = Pages(len(words))
    with perfev.Sampler("minor-faults", fields="ip,tid,addr,data_src") as sampler:
        pages.touch()
    recording = sampler.recording.select(slice(len(words)))
    perfev.save(recording.with_columns(data_src=np.array(words, np.uint64)), tmp_path / "made-up.data")
    agree_with_perf(tmp_path / "made-up.data")
