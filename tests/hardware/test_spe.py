"""Arm SPE. No machine here has it, so the packets are made up, and the current perf reads the same ones."""

import errno
import io
import os
import pickle
import random
import re
import threading

import numpy as np
import pytest

import perfev
from perfev import AuxFlag, Cpus, Process, SampleType, Thread, mem
from perfev.host import Pmu
from perfev.live.plan.options import DEFAULT_TRACK, SamplingOptions
from perfev.live.plan.plan import make_plan
from perfev.live.sampling import trace_info
from perfev.live.sampling.metadata import describe
from perfev.perfdata import ordering, packets
from perfev.records import AuxTrace
from perfev.records.sideband import SidebandCodec

from support import current_perf, fuzz_targets, needs, spe
from support.spe import Operation, Trace, busy_machine, time_of

COLUMNS = "time", "cpu", "pid", "tid", "ip", "addr", "phys_addr", "weight", "data_src"
FORMAT = {
    "ts_enable": "config:0",
    "pa_enable": "config:1",
    "branch_filter": "config:32",
    "load_filter": "config:33",
    "store_filter": "config:34",
    "min_latency": "config2:0-11",
}
TIMES, PHYSICAL, LOADS, STORES = 1, 2, 1 << 33, 1 << 34


def loaded(trace):
    return perfev.load(io.BytesIO(trace.file()))


def rows(samples, names=COLUMNS):
    return list(zip(*(samples[name].tolist() for name in names), strict=True))


def saved(recording):
    file = io.BytesIO()
    perfev.save(recording, file)
    return file.getvalue()


def rows_of_all(recordings):
    return [row for each in recordings for row in rows(each.samples)]


def of_one_thread(*operations, **options):
    trace = Trace(**options)
    trace.thread(5, 6)
    trace.piece(-1, operations, tid=6)
    return trace


def read_by_perf(data, folder):
    """The COLUMNS of each load and store."""
    (folder / "perf.data").write_bytes(data)
    arguments = "script", "-i", folder / "perf.data", "--itrace=M", "--ns", "-F", ",".join(COLUMNS)
    pattern = r"(\d+)/(\d+) +\[(\d+)\] +([\d.]+): +(\w+) +(\w+) \|.* (\d+) +(\w+) +(\w+)"
    found = []
    for line in current_perf.output_of(*arguments).splitlines():
        pid, tid, cpu, time, addr, data_src, weight, ip, phys_addr = re.search(pattern, line).groups()
        ip, addr, phys_addr, data_src = (int(each, 16) for each in (ip, addr, phys_addr, data_src))
        where = map(int, (time.replace(".", ""), cpu, pid, tid))
        found.append((*where, ip, addr, phys_addr, int(weight), data_src))
    return found


def accesses(recording):
    return rows(recording.samples[recording.samples["data_src"] != 0])


@pytest.mark.parametrize("contexts", [True, False], ids=["context packets", "switches"])
@pytest.mark.parametrize("order", ["little", "big"])
def test_each_operation_is_one_sample(order, contexts):
    trace, expected = busy_machine(order=order, contexts=contexts)
    recording = loaded(trace)
    names = "time", "cpu", "pid", "tid", "ip", "addr", "phys_addr", "weight", "weight2", "weight3", "cpumode"
    assert rows(recording.samples, names) == [
        (*where, op.ip, op.addr or 0, op.phys_addr or 0, *op.latencies, 1 if op.ip >= spe.KERNEL else 2)
        for *where, op in expected
    ]
    assert set(rows(recording.samples, ["event", "period", "exact_ip"])) == {(0, spe.PERIOD, True)}
    assert rows(pickle.loads(pickle.dumps(recording)).samples) == rows(recording.samples)

    details = mem.spe_operations(recording)
    for row, (*_, op) in zip(details, expected, strict=True):
        assert (row["events"], row["source"], row["target_ip"]) == (op.events, op.source, op.target)
        assert row["op"] == ["other", "store" if op.kind[1] & 1 else "load", "branch"][op.kind[0]]


@pytest.mark.native
@pytest.mark.parametrize(
    "options",
    [
        {"cores": [spe.NEOVERSE_N1, spe.AMPERE_ONE, spe.HISILICON_12, spe.UNLISTED], "rounds": 40},
        {"cores": [spe.UNLISTED] * 4, "known_events": 1 << 23, "contexts": False},
        {"cores": None, "midr": spe.NEOVERSE_N1},
    ],
    ids=["four models", "switches", "older file"],
)
def test_the_samples_equal_those_of_perf(options, tmp_path):
    trace, _ = busy_machine(sample_type=spe.TRAILER | SampleType.IP | SampleType.PHYS_ADDR, **options)
    ours = accesses(loaded(trace))
    assert len(ours) > 500
    assert ours == read_by_perf(trace.file(), tmp_path)


@pytest.mark.native
def test_the_operations_equal_the_dump_of_perf(tmp_path):
    trace, _ = busy_machine(rounds=4)
    (tmp_path / "perf.data").write_bytes(trace.file())
    dump = current_perf.output_of("report", "-D", "-i", tmp_path / "perf.data")
    texts = {time_of(int(ticks)): text.split() for text, ticks in re.findall(r"(?s) PC (.*?) TS (\d+)", dump)}
    recording = loaded(trace)
    assert len(texts) == len(recording.samples)
    words = {"retired": "RETIRED", "atomic": "AT", "exclusive": "EXCL", "l1_miss": "L1D-REFILL", "indirect": "IND"}
    words |= {"llc_miss": "LLC-REFILL", "tlb_walk": "TLB-REFILL", "remote": "REMOTE-ACCESS"}
    words |= {"conditional": "COND", "mispredicted": "MISPRED"}
    for time, row in zip(recording.samples["time"].tolist(), mem.spe_operations(recording), strict=True):
        assert all(row[name] in (None, word in texts[time]) for name, word in words.items())
        assert row["taken"] == ("NOT-TAKEN" not in texts[time] if "B" in texts[time] else None)


@pytest.mark.native
def test_perf_reads_each_sample_of_a_saved_recording_once(tmp_path):
    recording = loaded(busy_machine()[0])
    assert read_by_perf(saved(recording), tmp_path) == accesses(recording)
    some = recording.select((recording.samples["tid"] == 101) & (recording.samples["data_src"] != 0))
    assert read_by_perf(saved(some), tmp_path) == rows(some.samples) != []


def test_the_bytes_are_still_there_also_after_saving():
    trace, expected = busy_machine()
    recording = loaded(trace)
    chunks = list(recording.aux_chunks())
    for _, cpu, _, _, operation in expected:
        assert any(bytes(operation) in each.data for each in chunks if each.record.cpu == cpu)
    (only_batch,) = perfev.stream(io.BytesIO(trace.file()))
    for each in recording, recording.select(slice(None)), only_batch:
        again = perfev.load(io.BytesIO(saved(each)))
        assert list(again.aux_chunks()) == chunks
        assert (rows(again.samples), again.events) == (rows(recording.samples), recording.events)


def test_changed_samples_are_saved_in_place_of_the_packets():
    recording = loaded(busy_machine()[0])
    anonymous = recording.with_columns(addr=np.zeros(len(recording.samples), np.uint64))
    for changed in anonymous, recording.select(slice(5, 50)), recording.select([]):
        again = perfev.load(io.BytesIO(saved(changed)))
        assert rows(again.samples) == rows(changed.samples)
        assert not list(again.records(AuxTrace))


def through_a_pipe(data):
    reading, writing = os.pipe()

    def write():
        with open(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=write).start()
    return open(reading, "rb")


@pytest.mark.parametrize("form", ["file", "pipe", "saved"])
def test_stream_gives_the_same_samples_in_order(form, monkeypatch):
    # The file is then several times longer than what is held back.
    monkeypatch.setattr(packets, "_LOOK_AHEAD", 10_000)
    monkeypatch.setattr(packets, "_USUAL_AREA_SIZE", 25_000)
    monkeypatch.setattr(ordering, "WINDOW", 1)
    trace, _ = busy_machine(rounds=40, contexts=False)
    whole = loaded(trace)
    with through_a_pipe(trace.pipe()) if form == "pipe" else io.BytesIO(trace.file()) as source:
        batches = list(perfev.stream(io.BytesIO(saved(whole)) if form == "saved" else source, batch_size=8000))
    assert len(batches) > 10
    assert rows_of_all(batches) == rows(whole.samples)
    assert sum(len(list(batch.records())) for batch in batches) == len(list(whole.records()))
    assert rows_of_all(perfev.load(io.BytesIO(saved(each))) for each in batches) == rows(whole.samples)


def test_joined_recordings_have_each_sample_once():
    trace, _ = busy_machine()
    whole = loaded(trace)
    joined = perfev.concat(perfev.stream(io.BytesIO(trace.file()), batch_size=8000))
    assert rows_of_all(perfev.stream(io.BytesIO(saved(joined)))) == rows(whole.samples)
    other = loaded(busy_machine(1, midr=spe.AMPERE_ONE)[0])
    both = perfev.load(io.BytesIO(saved(perfev.concat([whole, other]))))
    assert sorted(both.samples["addr"]) == sorted([*whole.samples["addr"], *other.samples["addr"]])


def test_a_pipe_loads_like_a_file():
    trace, _ = busy_machine()
    with through_a_pipe(trace.pipe()) as pipe:
        assert rows(perfev.load(pipe, fields=COLUMNS).samples) == rows(loaded(trace).samples)


def test_samples_take_their_place_among_mappings_and_other_samples():
    trace = Trace()
    trace.attrs[1] = trace.attrs[1].replace(config=5)
    trace.thread(5, 6)
    trace.mapping(5, 0x40_0000, 0x2000, 0, "/first", time=time_of(1))
    trace.mapping(5, 0x40_0000, 0x2000, 0, "/second", time=time_of(20))
    trace.records.append(spe.record(9, trace._pack("QQiiQi4x", 2, 0x40_1000, 5, 6, time_of(25), 0), misc=2))
    trace.piece(0, [Operation(ticks, context=6) for ticks in (10, 30)])
    samples = perfev.symbolize(loaded(trace))
    assert rows(samples, ["event", "dso"]) == [(0, "first"), (1, "second"), (0, "second")]


def test_objects_and_contended_lines_are_found():
    trace = Trace()
    trace.thread(5, 6)
    trace.thread(5, 7)
    trace.mapping(5, 0x10_0000, 0x2000, 0, "/table")
    hit, walk = spe.TLB_ACCESS, spe.TLB_ACCESS | spe.TLB_WALK
    for cpu, tid, addr in (0, 6, 0x10_0000), (1, 7, 0x10_0008):
        load = Operation(1, addr=addr, events=hit, source=9, context=tid)  # from the other core's cache
        store = Operation(2, kind=spe.STORE, addr=addr, events=walk, context=tid)
        trace.piece(cpu, [load, load, store, Operation(3, kind=spe.BRANCH, context=tid)])
    recording = loaded(trace)
    assert rows(mem.by_object(recording), ["object", "samples", "tlb_misses"]) == [("/table", 6, 2)]
    print(mem.contention(recording))
    assert rows(mem.contention(recording), ["sharing"]) == [("false",)]


def test_a_load_without_a_source_packet_is_judged_by_its_events():
    """perf takes the missing number for 0, and so calls such a load a hit in L1."""
    missed = Operation(1, events=spe.L1_ACCESS | spe.L1_MISS)
    recording = loaded(of_one_thread(missed, Operation(2, source=14), Operation(3, kind=spe.BRANCH)))
    assert mem.levels(recording).tolist() == ["L1 miss", "RAM", "unknown"]


def test_the_switches_of_single_tasks_say_who_ran():
    trace = Trace(context_switch=True)
    trace.sideband(12, trace._pack("ii", 5, 6), 5, 6, time_of(1))  # the trace starts, in a thread that then exits
    trace.own_switch(0, time_of(10), (5, 7), out=False)
    trace.own_switch(0, time_of(20), (5, 7), out=True)
    trace.own_switch(0, time_of(30), (8, 8), out=False)
    trace.own_switch(0, time_of(40), (9, 9), out=True)  # it came while the sampling was paused
    trace.piece(0, [Operation(ticks) for ticks in (5, 15, 29, 35, 41)], tid=6)
    assert rows(loaded(trace).samples, ["pid", "tid"]) == [(5, 6), (5, 7), (8, 8), (9, 9), (9, 9)]


def test_a_tid_that_is_used_again_and_one_of_another_namespace():
    trace = Trace()
    trace.thread(5, 6)
    trace.sideband(7, trace._pack("iiiiQ", 9, 1, 6, 1, time_of(10)), 1, 1, time_of(10))
    trace.switch(0, time_of(20), (9, 6), (3, 4))
    trace.piece(0, [Operation(5, context=6), Operation(15, context=6), Operation(25, context=70_000)])
    assert rows(loaded(trace).samples, ["pid", "tid"]) == [(5, 6), (9, 6), (3, 4)]


def test_an_unknown_thread_is_not_guessed():
    trace = Trace()
    trace.announce(0, 0, 1000, (5, 6), time_of(9), 0)
    trace.piece(0, [Operation(5)])
    with pytest.warns(perfev.PerfevWarning, match="which thread ran"):
        assert rows(loaded(trace).samples, ["pid", "tid"]) == [(-1, -1)]


@pytest.mark.parametrize(("ticks", "attr"), [(None, {}), (3, {"use_clockid": True, "clockid": 1})])
def test_without_times_a_sample_has_that_of_its_aux_record(ticks, attr):
    trace, operation = Trace(**attr), bytes(Operation(ticks))
    trace.announce(-1, 0, len(operation), (5, 6), 700, cpu=2)
    trace.announce(-1, len(operation), len(operation), (5, 6), 800, cpu=3)
    trace.thread(1, 1, time=900)
    trace.piece(-1, operation * 3, tid=6)
    with pytest.warns(perfev.PerfevWarning, match="ts_enable=1"):
        assert rows(loaded(trace).samples, ["time", "cpu", "pid"]) == [(700, 2, 5), (800, 3, 5), (900, -1, 5)]


def test_a_recording_without_times_keeps_the_order_of_writing():
    trace = of_one_thread(Operation(None, 8), Operation(None, 4), sample_type=SampleType.TID | SampleType.IDENTIFIER)
    samples = loaded(trace).samples
    assert (rows(samples, ["ip", "pid"]), "time" in samples) == ([(8, 5), (4, 5)], False)


def test_packets_that_change_nothing():
    extended = b"\x21\x98\x63\x00" + b"\x20\xb4" + bytes(8)  # a maker's own counter, and the branch before
    data = b"\x22\x00" + b"\xff" * 6 + extended + bytes(Operation(1))  # it starts with a skip to the next word
    assert rows(loaded(of_one_thread(data)).samples, ["ip", "weight"]) == [(0x40_1000, 7)]


def test_a_record_can_go_on_in_the_next_piece():
    data = bytes(Operation(1, addr=0x5000))
    trace = of_one_thread(data[:9])
    trace.piece(-1, data[9:], tid=6)
    assert rows(loaded(trace).samples, ["ip", "addr"]) == [(0x40_1000, 0x5000)]


@pytest.mark.parametrize("damaged", [b"\xff", bytes(Operation(2, 8))[:9], bytes(Operation(2, 8))[9:]])
def test_damage_costs_only_its_own_record(damaged):
    with pytest.warns(perfev.PerfevWarning, match="damaged"):
        samples = loaded(of_one_thread(Operation(1, 4), damaged, Operation(3, 12))).samples
    assert samples["ip"].tolist() == [4, 12]


def test_a_record_that_the_hardware_cut_short_does_not_swallow_the_next():
    trace, cut = Trace(), bytes(Operation(1, 4)) + bytes(Operation(2, 8))[:-5]
    trace.announce(-1, 0, len(cut), (5, 6), time_of(2), 0, AuxFlag.PARTIAL | AuxFlag.TRUNCATED | AuxFlag.COLLISION)
    trace.piece(-1, cut + bytes(Operation(3, 12)), tid=6)
    with pytest.warns(perfev.PerfevWarning) as caught:
        assert loaded(trace).samples["ip"].tolist() == [4, 12]
    assert re.search("was full.*busy with another.*damaged", " ".join(str(each.message) for each in caught))


def test_the_records_of_an_overwritten_area_are_not_given_the_next_bytes():
    trace, size = Trace(), len(bytes(Operation(1)))
    for cpu in range(3):  # the driver gives the end of the new bytes as their offset
        trace.announce(-1, (cpu + 1) * size, size, (5, 6), time_of(cpu + 1), cpu, AuxFlag.OVERWRITE)
    trace.piece(-1, [Operation(1), Operation(2), Operation(3)], tid=6)
    recording = loaded(trace)
    assert recording.samples["cpu"].tolist() == [-1] * 3 and recording.samples["tid"].tolist() == [6] * 3
    assert [chunk.data for chunk in recording.aux_chunks()] == [b""] * 3


def test_overlapping_snapshots_are_reported():
    trace = of_one_thread(Operation(1))
    trace.records.append(trace.records[-1])
    with pytest.warns(perfev.PerfevWarning, match="overlap"):
        loaded(trace)


def test_the_bytes_of_another_trace_are_not_taken_for_packets():
    trace = of_one_thread(Operation(1))
    trace.sideband(11, spe.words(0, 64, 0), 5, 6, 1, id=2)
    with pytest.warns(perfev.PerfevWarning, match="another hardware trace"):
        recording = loaded(trace)
    assert (len(recording.samples), len(list(recording.records(AuxTrace)))) == (0, 1)


def test_any_change_to_a_file_gives_a_result_or_a_format_error():
    rng, data = random.Random(0), busy_machine(rounds=1, most=3, contexts=False)[0].file()
    for _ in range(40):
        changed = bytearray(data)
        for _ in range(8):
            at = rng.randrange(400, len(data)) // 8 * 8
            changed[at + rng.randrange(8)] = rng.choice([0, 1, 0xFF, rng.randrange(256)])
        fuzz_targets.perfdata(bytes(changed))


def test_the_details_need_spe_and_its_raw_column():
    with pytest.raises(perfev.EventError, match="the column raw"):
        mem.spe_operations(perfev.load(io.BytesIO(of_one_thread(Operation(1)).file()), fields="ip"))
    with pytest.raises(perfev.EventError, match="not from Arm SPE"):
        mem.spe_operations(perfev.load(fuzz_targets.STORED))


@pytest.fixture
def arm(made_up):
    machine = made_up().packages([0, 1, 2, 3])
    machine.write("sys/devices/system/cpu/cpu0/regs/identification/midr_el1", f"{spe.NEOVERSE_N1:#018x}")
    return machine.pmu("arm_spe_0", 9, cpumask="0-3", format=FORMAT, caps={"min_interval": 1024})


def planned(host, *events, target=None, **options):
    return make_plan(events, SamplingOptions(track=DEFAULT_TRACK, **options), target or Process(), host)


def test_loads_and_stores_are_sampled_with_spe(arm):
    host = arm.host
    (loads,) = planned(host, mem.loads(50, user_only=True, host=host), fields="ip,phys_addr", period=5000).members
    assert (loads.attr.config, loads.attr.config2, loads.attr.exclude_kernel) == (LOADS | TIMES | PHYSICAL, 50, True)
    assert (loads.event.name, loads.attr.sample_period) == ("mem-loads", 4864)
    (stores,) = planned(host, mem.stores(host=host)).members
    assert (stores.attr.config, stores.attr.sample_period) == (STORES | TIMES, 1024)
    with pytest.raises(perfev.EventError, match="up to 4095"):
        mem.loads(4096, host=host)


def test_the_period_is_the_one_that_the_driver_uses(arm):
    periods = [planned(arm.host, "arm_spe//", period=asked).members[0].attr.sample_period for asked in (1, 1009, 1300)]
    assert periods == [1024, 1024, 1280]


def test_each_type_of_core_has_its_own_pmu(arm):
    host = arm.pmu("arm_spe_1", 10, cpumask="4-5", format=FORMAT).host
    assert [attr.type for attr in mem.loads(host=host).attrs] == [9, 10]


def test_loads_and_stores_together_are_one_event(arm):
    host = arm.host
    plan = planned(host, mem.loads(host=host), "minor-faults", mem.stores(host=host))
    assert [event.name for event in plan.events] == ["mem-loads+mem-stores", "minor-faults"]
    assert (plan.members[0].attr.config, plan.warnings) == (LOADS | STORES | TIMES, ())
    plan = planned(host, mem.loads(30, host=host), mem.stores(host=host))
    assert plan.members[0].attr.config2 == 0 and "one min_latency" in plan.warnings[0]
    with pytest.raises(perfev.ResourceError, match="one event at a time") as caught:
        planned(host, mem.loads(host=host), mem.stores(user_only=True, host=host))
    assert caught.value.errno == errno.EBUSY


@pytest.mark.parametrize(("target", "tracks"), [(Process(), True), (Cpus(), True), (Thread(), False)])
def test_switches_are_tracked_where_threads_share_an_area(arm, target, tracks):
    plan = planned(arm.host, "arm_spe//", target=target)
    assert any(group.members[0].attr.context_switch for group in plan.groups) == tracks


def test_a_live_recording_names_the_model_of_the_cpu(arm):
    assert int(describe(arm.host).cpuid, 16) == spe.NEOVERSE_N1


@needs("perf_event")
@pytest.mark.native
@pytest.mark.parametrize("way", ["recording", "batches", "output"])
def test_live(way, arm, monkeypatch, tmp_path):
    """A software event that never fires stands for SPE, and the test hands its Sampler what the drain thread would."""
    monkeypatch.setattr(Pmu, "has_aux", False)
    host = arm.pmu("arm_spe_0", 1, format={"event": "config:0-7"}).host
    output = tmp_path / "perf.data" if way == "output" else None
    trace = Trace()
    with perfev.Sampler("arm_spe/event=7/", target=Thread(), host=host, track=(), output=output) as sampler:
        codec, sink = SidebandCodec(sampler.attrs[0], "little"), sampler._engine._sink
        sink.append(trace.records[0] + trace_info._info(4, spe.words(1, 1)))
        sink.append(codec.build(14, "", pid=5, tid=6, time=time_of(1), cpu=2))
        parts = []
        for ticks in 10, 20:
            trace.piece(2, [Operation(ticks, addr=ticks, source=14)])
            sink.append(trace.records[-1])
            if way == "batches":
                parts.append(next(sampler.batches()))
    parts = parts or [perfev.load(output) if output else sampler.recording]
    found = [row for part in parts for row in rows(part.samples, ["time", "cpu", "pid", "tid", "addr"])]
    assert found == [(time_of(10), 2, 5, 6, 10), (time_of(20), 2, 5, 6, 20)]
    assert {level for part in parts for level in mem.levels(part).tolist()} == {"RAM"}
