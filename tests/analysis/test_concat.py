"""concat: what is joined must say what its parts said."""

import dataclasses
import io
import itertools
import json
import os
import pickle
import warnings
from collections import Counter

import numpy as np
import pytest

import perfev
from perfev import CpuMode, Software, analysis, records
from perfev.jit import saved
from perfev.jit.code import Code, Order
from perfev.records.metadata import BuildId, ClockReference

from support import CORPUS, needs
from support.made_up_stacks import samples_with
from support.programs import Script, built, profile, run, stack_names
from support.workload import Pages

KERNEL_TEXT = 0xFFFFFFFF81000000


def reloaded(recording):
    perfev.save(recording, file := io.BytesIO())
    return perfev.load(io.BytesIO(file.getvalue()))


def named(*recordings):
    """How often each combination of names occurs, when each recording is symbolized alone."""
    found = Counter()
    for samples in map(perfev.symbolize, recordings):
        columns = samples.event_names, samples["comm"], samples["dso"], map(tuple, stack_names(samples))
        found.update(zip(*columns, strict=True))
    return found


def elsewhere(recording, hostname, started=0, **changes):
    """The same bytes, as if from a machine that was started that many nanoseconds later."""
    clock = recording.metadata.clock or ClockReference(None, 10**18, 0)
    other = recording.select(slice(None))
    metadata = dataclasses.replace(
        recording.metadata, hostname=hostname, clock=clock._replace(wall_time=clock.wall_time + started), **changes
    )
    other.metadata = other.samples.metadata = metadata
    return other


def machine(name, *configs, started=0):
    """Every machine has the pid 5, the ids from 1 and the same addresses, and a program of its own there."""
    script = Script(*configs).comm(5, name).mmap(5, 0x1000, 0x1000, f"/no/{name}").fork(5, 6)
    for number in range(6):
        script.sample(5 + number % 2, 0x1000, 0x1000, 0x1001, event=number % len(script.attrs))
    return elsewhere(script.recording(), name, started)


@needs("perf_event", "workload")
def test_live_batches():
    memory, batches = Pages(900), []
    with perfev.Sampler("minor-faults:u", target=perfev.Thread(), fields=["ip", "tid", "time", "addr"]) as sampler:
        source = sampler.batches(timeout=0)
        batches.append(next(source))
        memory.touch()
        sampler.flush()
        batches.append(next(source))
        sampler.stop()
        batches += source
    whole = perfev.concat(batches)
    for joined in whole.samples, reloaded(whole).samples, perfev.concat(batch.samples for batch in batches):
        assert len(joined) == sum(len(batch.samples) for batch in batches)
        assert np.count_nonzero(joined["addr"] - memory.address < 900 * os.sysconf("SC_PAGESIZE")) == 900
    assert (whole.events, whole.metadata) == (batches[0].events, batches[0].metadata)
    assert "unknown" not in set(perfev.symbolize(whole)["dso"])


def test_the_batches_of_a_file_are_the_file(recording, samples, tmp_path):
    perfev.save(recording, tmp_path / "perf.data")
    batches = list(perfev.stream(tmp_path / "perf.data", batch_size=(tmp_path / "perf.data").stat().st_size // 8))
    symbolizer = analysis.Symbolizer()
    for joined in perfev.symbolize(perfev.concat(batches)), perfev.concat(map(symbolizer, batches)):
        assert stack_names(joined) == stack_names(samples)
        assert joined["time"].tolist() == samples["time"].tolist()
    assert perfev.concat(batches).lost_exact == recording.lost_exact


def test_selections_share_their_sideband_and_keep_changed_columns():
    recording = machine("a")
    recording._loss = dataclasses.replace(recording._loss, samples=7)
    recording = recording.with_columns(addr=np.arange(6), note=np.arange(6) / 2)
    joined = perfev.concat([recording.select(slice(1, None, 2)), recording.select(slice(0, None, 2))])
    assert list(joined.records(records.Record)) == list(recording.records(records.Record))
    assert (joined.lost, (joined.samples["note"] * 2).tolist()) == (7, [0, 1, 2, 3, 4, 5])
    assert reloaded(joined).samples["addr"].tolist() == [0, 1, 2, 3, 4, 5]


def test_machines_whose_pids_ids_and_clocks_collide():
    faults, clock = Software.PAGE_FAULTS, Software.CPU_CLOCK
    parts = [machine("a", clock, faults, started=2), machine("b", faults, clock), machine("c", started=10**9)]
    joined = perfev.concat(parts)
    for each in joined, reloaded(joined), pickle.loads(pickle.dumps(joined)):
        assert named(each) == named(*parts)
        assert each.wall_time().tolist() == sorted(np.concatenate([part.wall_time() for part in parts]).tolist())
        assert (len(set(each.samples["pid"])), each.metadata.hostname) == (6, None)
    assert joined.samples["host"].tolist() == perfev.symbolize(joined)["comm"].tolist()
    assert set(joined.samples[joined.samples["host"] == "a"]["pid"]) == {5, 6}
    assert named(perfev.concat([joined, machine("d")])) == named(*parts, machine("d"))


def test_without_every_clock_there_is_no_wall_time():
    unrelated = Script().sample(5, 1).recording()
    with pytest.raises(perfev.StateError, match="wall time"):
        perfev.concat([machine("a"), unrelated]).wall_time()


@needs("perf_event", "program:cc", "program:perf")
def test_real_runs_of_different_events_here_and_elsewhere(tmp_path):
    first = profile(built("main.c"), event="cpu-clock:u")
    faults = profile(built("main.c"), event="minor-faults:u", fields=["ip", "tid", "time", "addr"])
    here = perfev.concat([first, faults])
    assert set(here.samples["pid"]) == {*first.samples["pid"], *faults.samples["pid"]}
    assert here.metadata.hostname == first.metadata.hostname
    assert here.samples.valid("addr").sum() == len(faults.samples)

    perfev.save(perfev.concat([first, faults, elsewhere(first, "other", 10**6)]), tmp_path / "perf.data")
    expected = named(first, faults, first)
    assert named(perfev.load(tmp_path / "perf.data")) == expected
    by_perf = run("perf", "script", "-i", tmp_path / "perf.data", "-G", "-F", "ip,sym").split()
    assert by_perf.count("inner") == sum(count for key, count in expected.items() if key[3][0] == "inner") > 0


@pytest.mark.parametrize("moved_by", [0, 0x200000])
def test_kernels_keep_their_names_only_if_they_agree(moved_by, tmp_path):
    def with_kernel(name, text):
        script = Script().mmap(-1, text, 1 << 24, "[kernel.kallsyms]_text", text)
        return elsewhere(script.sample(5, text + 0x10, mode=CpuMode.KERNEL).recording(), name)

    (tmp_path / "kallsyms").write_text(f"{KERNEL_TEXT:x} T _text\n{KERNEL_TEXT + 16:x} T work\n{2**64 - 9:x} T end\n")
    parts = [with_kernel("a", KERNEL_TEXT), with_kernel("b", KERNEL_TEXT + moved_by)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        joined = perfev.symbolize(perfev.concat(parts), kallsyms=tmp_path / "kallsyms")
    assert joined["symbol"].tolist() == ["unknown" if moved_by else "work"] * 2
    assert any("different kernels" in str(each.message) for each in caught) == bool(moved_by)
    apart = perfev.concat(perfev.symbolize(part, kallsyms=tmp_path / "kallsyms") for part in parts)
    assert apart["symbol"].tolist() == ["work", "work"]


def test_one_path_with_two_builds():
    recording = Script().mmap(5, 0x1000, 0x1000, "/no/lib", inode=9).sample(5, 0x1000).recording()
    parts = [elsewhere(recording, name, build_ids=(BuildId("/no/lib", name.encode() * 20),)) for name in "ab"]
    joined = reloaded(perfev.concat(parts))
    assert [mapping.build_id for mapping in joined.records(records.Mmap2)] == [b"a" * 20, b"b" * 20]


def test_jit_names_follow_their_process():
    def with_code(name, started):
        code = Code("/tmp/jit-5.dump", Order.BY_TIME)
        for time, function in (0, f"old {name}"), (3, f"new {name}"):
            code.starts.append(0x1000), code.ends.append(0x1010), code.times.append(time)
            code.names.append(function.encode())
        script = Script().mmap(5, 0x1000, 0x1000, "//anon").sample(5, 0x1000).comm(5, name).sample(5, 0x1000)
        parts = {saved.TAG: saved.to_part([saved.SavedCode.of(5, code)])}
        return elsewhere(script.recording(), name, started)._with_parts(parts)

    joined = reloaded(perfev.concat([with_code("a", 0), with_code("b", 1000)]))
    assert perfev.symbolize(joined)["symbol"].tolist() == ["old a", "new a", "old b", "new b"]


def test_symbolized_samples_of_several_machines(samples):
    made_up = samples_with((5, 3, "main /app.py:1;memcpy"))
    flat = perfev.symbolize(machine("a", Software.PAGE_FAULTS)).with_columns(cost=np.arange(6))
    joined = perfev.concat([made_up, samples, flat, samples[:0]])
    assert stack_names(joined) == stack_names(made_up) + stack_names(samples) + stack_names(flat)
    assert joined.event_names.tolist() == [*made_up.event_names, *samples.event_names, *flat.event_names]
    assert joined.valid("cost").tolist() == [False] * (1 + len(samples)) + [True] * 6
    assert joined.valid("addr").sum() == 7
    assert (joined[0].addr, joined[1].addr, joined[-1]["host"]) == (0, None, "a")
    analysis.write_pprof(joined, io.BytesIO())
    assert '["a","5 on a"]' in analysis.flamegraph_html(joined)


def test_tables():
    totals = analysis.top(machine("a"), by="comm")
    assert list(perfev.concat([totals, totals])) == [*totals, *totals]


def test_what_cannot_be_joined():
    one = machine("a")
    for items, error, message in [
        ([], perfev.EventError, "nothing"),
        (one, TypeError, "not just one"),
        (["perf.data"], TypeError, "not str"),
        ([one, one.samples], TypeError, "Recording and Samples"),
        ([one, elsewhere(one, "b", arch="s390x")], perfev.EventError, "architectures.*join the samples"),
        ([perfev.Columns({"n": np.array([1], kind)}) for kind in ("i8", "u8")], perfev.EventError, "int64 and uint64"),
    ]:
        with pytest.raises(error, match=message):
            perfev.concat(items)


@needs("corpus")
@pytest.mark.filterwarnings("ignore::perfev.PerfevWarning")
def test_recordings_of_real_machines_in_pairs():
    def user_code(*recordings):
        found = Counter()
        for samples in map(perfev.symbolize, recordings):
            user = samples[samples["cpumode"] == CpuMode.USER]
            found.update(zip(user.event_names, user["comm"], user["dso"], user["symbol"], strict=True))
        return found

    paths = [CORPUS / "perfdata" / name for name in json.loads((CORPUS / "perfdata/index.json").read_text())]
    recordings = [perfev.load(path) for path in paths if path.stat().st_size < 100_000]
    joined_pairs = 0
    for pair in itertools.pairwise(each for each in recordings if "ip" in each.samples):
        try:
            joined = reloaded(perfev.concat(pair))
        except perfev.EventError as error:
            assert "join the samples" in str(error)
        else:
            assert user_code(joined) == user_code(*pair)
            joined_pairs += 1
    assert joined_pairs >= 10
