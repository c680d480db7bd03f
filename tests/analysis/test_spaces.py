"""Which mapping and which name a sample gets, as processes change."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perfev
from perfev import CpuMode
from perfev.analysis import Symbolizer

from support import LONG, encoding
from support.programs import Script


def dsos(script):
    return perfev.symbolize(script.recording())["dso"].tolist()


def test_a_reused_address_means_what_was_mapped_at_the_time():
    script = Script().sample(5, 0x1800).mmap(5, 0x1000, 0x3000, "/no/old").sample(5, 0x2800)
    script.mmap(5, 0x2000, 0x1000, "/no/new").sample(5, 0x1FFF).sample(5, 0x2800).sample(5, 0x3000).sample(5, 0x4000)
    samples = perfev.symbolize(script.recording())
    assert samples["dso"].tolist() == ["unknown", "old", "old", "new", "old", "unknown"]
    assert samples.frames["offset"][samples["frame"]][1:5].tolist() == [0x1800, 0xFFF, 0x800, 0x2000]
    assert set(samples.problems) == {"/no/old", "/no/new"}


def test_a_child_inherits_a_copy_and_exec_empties_it():
    script = Script().mmap(5, 0x1000, 0x1000, "/no/parent").fork(5, 6).mmap(5, 0x1000, 0x1000, "/no/later")
    script.sample(6, 0x1000).sample(5, 0x1000).comm(6, "renamed").sample(6, 0x1000)
    script.comm(6, "new", exec=True).sample(6, 0x1000).sample(5, 0x1000)
    assert dsos(script) == ["parent", "later", "parent", "unknown", "later"]


def test_a_reused_pid_and_a_fork_that_perf_made_up_inherit_nothing_stale():
    script = Script().mmap(6, 0x1000, 0x1000, "/no/first").exit(6).sample(6, 0x1000).fork(5, 6).sample(6, 0x1000)
    script.mmap(5, 0x1000, 0x1000, "/no/parent").fork(5, 7, made_up=True).sample(7, 0x1000)
    assert dsos(script) == ["first", "unknown", "unknown"]


def test_threads_share_mappings_but_not_names():
    script = Script().comm(5, "main").fork(5, 5, 8).mmap(5, 0x1000, 0x1000, "/no/a").sample(5, 0x1000, tid=8)
    script.comm(5, "worker", 8).sample(5, 0x1000, tid=8).sample(5, 0x1000).sample(9, 0).sample(0, 0).sample(-1, 0)
    samples = perfev.symbolize(script.recording())
    assert samples["comm"].tolist() == ["main", "worker", "main", "unknown", "swapper", "unknown"]
    assert samples["dso"][:3].tolist() == ["a"] * 3


def test_a_guest_and_data_get_no_name_of_the_hosts_code():
    script = Script().mmap(5, 0x1000, 0x1000, "/no/qemu").mmap(5, 0x2000, 0x1000, "/no/table", data=True)
    script.sample(5, 0x1000, mode=CpuMode.GUEST_USER).sample(5, 0x1000, mode=CpuMode.KERNEL).sample(5, 0x2000)
    assert dsos(script) == ["unknown"] * 3


def test_a_symbolizer_remembers_the_living_and_forgets_the_dead():
    script, symbolizer = Script(), Symbolizer()
    symbolizer(script.comm(5, "main").mmap(5, 0x1000, 0x1000, "/no/a").fork(5, 6).fork(5, 5, 8).exit(6).exit(5).batch())
    late = symbolizer(script.sample(6, 0x1000).batch())
    assert (late["comm"][0], late["dso"][0]) == ("main", "a")
    assert repr(symbolizer) == "<Symbolizer: 1 processes>"
    assert symbolizer(script.sample(5, 0x1000, tid=8).exit(5, 8).batch())["dso"][0] == "a"
    assert symbolizer.lookup([0x1010, 0x9000], 5)["dso"].tolist() == ["a", "unknown"]
    symbolizer(script.batch())
    assert repr(symbolizer) == "<Symbolizer: 0 processes>"


def test_the_end_of_a_thread_that_was_never_announced_leaves_its_process():
    script, symbolizer = Script(), Symbolizer()
    for batch in script.mmap(5, 0x1000, 0x1000, "/no/a").exit(5, 8).batch(), script.batch():
        symbolizer(batch)
    assert symbolizer(script.sample(5, 0x1000).batch())["dso"][0] == "a"


PIDS, PLACES = st.integers(1, 3), st.integers(0, 12)
STEPS = st.tuples(
    st.sampled_from(["mmap", "mmap", "fork", "exec", "sample", "sample", "batch"]), PIDS, PIDS, PLACES, PLACES
)


@settings(max_examples=150, deadline=None, database=None, derandomize=not LONG)
@given(st.lists(STEPS, max_size=60))
def test_any_history_agrees_with_a_plain_model(steps):
    script, symbolizer, model, expected, found = Script(), Symbolizer(), {1: {}, 2: {}, 3: {}}, [], []
    script.mmap(4, 0, 1, "/no/bystander")
    for number, (step, pid, other, address, size) in enumerate([*steps, ("batch", 0, 0, 0, 0)]):
        if step == "mmap":
            script.mmap(pid, address, size, f"/no/{number}")
            model[pid] |= dict.fromkeys(range(address, address + size), str(number))
        elif step == "fork" and pid != other:
            script.fork(pid, other)
            model[other] = dict(model[pid])
        elif step == "exec":
            script.comm(pid, "new", exec=True)
            model[pid] = {}
        elif step == "sample":
            script.sample(pid, address)
            expected.append(model[pid].get(address, "unknown"))
        elif step == "batch":
            found += symbolizer(script.batch())["dso"]
    assert found == expected


def test_a_fork_record_that_is_too_short():
    script = Script().mmap(5, 0x1000, 0x1000, "/no/a").sample(5, 0x1000)
    script.attrs[0] = script.attrs[0].replace(sample_id_all=False)
    script.records.append(encoding.record(perfev.RecordType.FORK, bytes(8)))
    with pytest.raises(perfev.FormatError, match="too short"):
        perfev.symbolize(script.recording())


def test_missing_mappings_are_explained(tmp_path):
    with pytest.warns(perfev.PerfevWarning, match="no mappings.*track="):
        perfev.symbolize(Script().sample(5, 0x1000).recording())
    script = Script().mmap(5, 0x1000, 0x1000, "/no/a")
    for _ in range(20_000):
        script.sample(5, 0x1000)
    perfev.save(script.recording(), tmp_path / "file")
    first, second, *_ = perfev.stream(tmp_path / "file", batch_size=1000)
    assert set(perfev.symbolize(first)["dso"]) == {"a"}
    with pytest.warns(perfev.PerfevWarning, match="in earlier ones"):
        perfev.symbolize(second)


@pytest.mark.parametrize("then", ["nothing", "the child maps", "the parent maps"])
def test_forks_share_the_mappings_of_their_parent(then):
    """A copy for each of these forks would take over 90 MB."""
    count, script = 2000, Script()
    for number in range(count):
        script.mmap(1, (number + 1) << 13, 0x1000, "/no/shared")
    for pid in range(2, count + 2):
        script.fork(1, pid)
        if then != "nothing":
            script.mmap(pid if then == "the child maps" else 1, (pid << 13) + 0x1000, 0x1000, "/no/own")
        script.sample(pid, 1 << 13)
    recording = script.recording()
    tracemalloc.start()
    try:
        assert set(perfev.symbolize(recording)["dso"]) == {"shared"}
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_one_huge_mapping_that_is_cut_up_stays_quick_to_search():
    script = Script().mmap(5, 0, 2**64 - 1, "/no/all")
    for number in range(3000):
        script.mmap(5, number << 13, 0x1000, "/no/part")
    assert dsos(script.sample(5, 1500 << 13).sample(5, (1500 << 13) + 0x1000)) == ["part", "all"]
