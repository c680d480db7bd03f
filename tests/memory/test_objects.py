"""mem.by_object and mem.huge_page_gains."""

import ctypes
import mmap
import os
import shutil
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import perfev
from perfev import mem
from perfev.records.metadata import MemoryTopology

from support import CORPUS, needs
from support.accesses import DATA, L1_LOAD, MISSED_STORE, RAM_LOAD, TLB_HIT, TLB_MISS, Accesses
from support.programs import built, run
from support.system import fork
from support.workload import HUGE_PAGE, PAGE, Pages

pytestmark = needs("perf_event")
TRACK = "mmap,mmap_data,comm,task"
REMAPS = "syscalls:sys_*_mremap"
MAP_FIXED, MREMAP_MAYMOVE, MREMAP_FIXED = 0x10, 1, 2
libc = ctypes.CDLL(None)
libc.mmap.restype = libc.mremap.restype = ctypes.c_void_p


def faults(*more, fields="ip,tid,time,addr,data_page_size", **keywords):
    return perfev.Sampler("minor-faults", *more, **{"fields": fields, "track": TRACK} | keywords)


def samples_of(table, kind):
    return {row["object"]: row["samples"] for row in table[table["kind"] == kind]}


def map_pages(count, address=0, fd=-1):
    """Memory that stays mapped until something else is put there."""
    flags = mmap.MAP_PRIVATE | (mmap.MAP_ANONYMOUS if fd < 0 else 0) | (MAP_FIXED if address else 0)
    address = libc.mmap(ctypes.c_void_p(address), ctypes.c_size_t(count * PAGE), 3, flags, fd, ctypes.c_long(0))
    return array_at(address, count)


def array_at(address, count):
    return np.frombuffer((ctypes.c_char * (count * PAGE)).from_address(address), np.uint8)


def move(array, count, address):
    words = array.ctypes.data, array.nbytes, count * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, address
    assert libc.mremap(*map(ctypes.c_size_t, words)) == address
    return array_at(address, count)


@pytest.mark.parametrize("track", [TRACK, "mmap"])
def test_three_arrays_get_exactly_their_faults(track):
    with faults(track=track) as sampler:
        memories = {}
        for name, count in ("a", 300), ("b", 200), ("c", 100):
            memories[name] = Pages(count)
            memories[name].touch()
    table = mem.by_object(sampler.recording, {name: each.array for name, each in memories.items()})
    named = table[table["kind"] == "buffer"]
    assert [(row["object"], row["samples"], row["bytes"], row["page_size"]) for row in named] == [
        (name, each.count, each.size, PAGE) for name, each in memories.items()
    ]
    assert table["samples"].sum() == len(sampler.recording.samples)
    assert "latency" not in table
    assert ("no data mappings" in repr(table)) == (track == "mmap")


def test_views_take_only_their_own_bytes():
    memory = Pages(120)
    grid = memory.array.reshape(12, 10, PAGE)
    with faults() as sampler:
        memory.touch()
    views = {
        "all": memory.array,
        "column": grid[:, 3],
        "backwards": grid[::-2, 9:5:-1],
        "between the faults": memory.array[1::PAGE],
        "one": memoryview(memory.array)[:PAGE],
        "repeated": np.broadcast_to(grid[0, 1], (5, PAGE)),
        "empty": memory.array[:0],
    }
    expected = {"all": 82, "column": 12, "backwards": 24, "one": 1, "repeated": 1}
    assert samples_of(mem.by_object(sampler.recording, views), "buffer") == expected


@pytest.mark.parametrize("neighbours", [0, 1, 2])
def test_a_buffer_does_not_get_the_faults_of_what_was_at_its_address_before(neighbours):
    """The kernel's record of the new mapping covers the neighbours too, which are not new."""
    room = map_pages(92).ctypes.data
    assert libc.mprotect(ctypes.c_void_p(room), 92 * PAGE, 0) == 0
    with faults() as sampler:
        kept = {"above": map_pages(30, room + 61 * PAGE)} if neighbours else {}
        kept |= {"below": map_pages(30, room + PAGE)} if neighbours == 2 else {}
        for array in kept.values():
            array[::PAGE] = 1
        for _ in range(3):
            new = map_pages(30, room + 31 * PAGE)
            new[::PAGE] = 1
    table = mem.by_object(sampler.recording, kept | {"new": new})
    assert samples_of(table, "buffer") == dict.fromkeys([*kept, "new"], 30)


def test_a_change_of_protection_is_no_new_buffer():
    with faults() as sampler:
        array = map_pages(40)
        array[: 25 * PAGE : PAGE] = 1
        for protection in 1, 3:
            assert libc.mprotect(ctypes.c_void_p(array.ctypes.data), array.nbytes, protection) == 0
        array[::PAGE] = 1
    assert samples_of(mem.by_object(sampler.recording, {"array": array}), "buffer") == {"array": 40}


def test_without_faults_a_doubtful_start_is_said():
    array = Pages(8).array
    whole, pid = array.ctypes.data, os.getpid()
    script = Accesses()
    for times in 5, 2:
        script.memory(pid, whole, 100 * PAGE).access(pid, whole, L1_LOAD, times=times)
    with pytest.warns(perfev.PerfevWarning, match="5 samples at the address of 'array' seem to be older"):
        assert samples_of(mem.by_object(script.recording(), {"array": array}), "buffer") == {"array": 2}


def test_files_at_one_address_are_told_apart_in_time(tmp_path):
    address = map_pages(50).ctypes.data
    with faults() as sampler:
        for name, count in ("first", 50), ("second", 20):
            (tmp_path / name).write_bytes(bytes(50 * PAGE))
            with open(tmp_path / name, "rb") as file:
                map_pages(50, address, file.fileno())[: count * PAGE : PAGE] = 1
    found = samples_of(mem.by_object(sampler.recording), "file")
    assert (found[str(tmp_path / "first")], found[str(tmp_path / "second")]) == (50, 20)


@needs("root", "tracefs")
def test_a_traced_mremap_takes_the_object_along(tmp_path):
    (tmp_path / "gone").write_bytes(bytes(80 * PAGE))
    with faults(REMAPS, fields="tid,time,addr,raw") as sampler, open(tmp_path / "gone", "rb") as file:
        gone = map_pages(80, fd=file.fileno())
        gone[: 7 * PAGE : PAGE] = 1
        small = map_pages(30)
        small[::PAGE] = 1
        grown = move(small, 80, gone.ctypes.data)
        grown[::PAGE] = 1
    table = mem.by_object(sampler.recording)
    assert samples_of(table, "file")[str(tmp_path / "gone")] == 7
    assert table[table["address"] == gone.ctypes.data]["kind"].tolist() == ["anonymous", "file"]
    assert "left out" not in repr(table)
    assert samples_of(mem.by_object(sampler.recording, {"grown": grown}), "buffer") == {"grown": 80}


def test_a_forked_child_has_the_buffer_too_until_its_exec():
    memory = Pages(40)
    with faults() as sampler:
        if not (child := fork()):
            memory.array[: 15 * PAGE : PAGE] = 1
            os._exit(0)
        os.waitpid(child, 0)
        memory.touch()
    table = mem.by_object(sampler.recording, {"array": memory.array})
    assert {row["pid"]: row["samples"] for row in table[table["kind"] == "buffer"]} == {os.getpid(): 40, child: 15}

    script = Accesses().memory(os.getpid(), memory.address, memory.size).fork(os.getpid(), 7)
    script.access(7, memory.address, L1_LOAD, times=3).comm(7, "other", exec=True)
    script.memory(7, memory.address, memory.size).access(7, memory.address, L1_LOAD)
    assert samples_of(mem.by_object(script.recording(), {"array": memory.array}), "buffer") == {"array": 3}


def record_program(*argv):
    read, write = os.pipe()
    with open(read) as output:
        with open(write) as theirs, faults(target=perfev.Command(argv, stdout=theirs)) as sampler:
            pass
        return sampler.recording, output.read().split()


def program(*flags, **keywords):
    return built("objects.c", "-pthread", *flags, **keywords)


@needs("program:cc", "x86_64")
@pytest.mark.parametrize("flags", [("-pie", "-fPIE"), ("-no-pie",), ("-static",), ("-Wl,-z,max-page-size=0x200000",)])
def test_a_programs_variables_heap_and_stacks(flags):
    path = program(*flags)
    recording, tids = record_program(path)
    table = mem.by_object(recording)
    variables = {row["object"]: (row["samples"], row["bytes"]) for row in table[table["object_file"] == str(path)]}
    # The kernel has already touched the page in which the file ends, which may be the last of "filled".
    assert variables["filled"] in ((20, 20 * PAGE), (19, 20 * PAGE))
    assert (variables["zeroed"], variables["hidden"]) == ((30, 30 * PAGE), (10, 10 * PAGE))
    assert 25 <= samples_of(table, "heap")["[heap]"] <= 30
    stacks = samples_of(table, "stack")
    assert stacks.keys() == {"[stack]", *(f"[stack:{tid}]" for tid in tids)}
    for tid in tids:
        own = mem.by_object(recording.select(recording.samples["tid"] == int(tid)))
        assert samples_of(own, "stack").keys() == {f"[stack:{tid}]"}
    assert [stacks[f"[stack:{tid}]"] // 100 for tid in sorted(tids[:2], key=int)] == [1, 2]
    assert stacks[f"[stack:{tids[2]}]"] >= 290
    assert "unknown" not in table["kind"].tolist()


@needs("program:cc", "x86_64")
def test_after_an_exec_the_same_addresses_are_another_programs():
    first, second = program("-no-pie"), program("-no-pie", "-Dzeroed=renamed", name="second")
    table = mem.by_object(record_program(first, second)[0])
    rows = [row for row in table if row["object"] in ("zeroed", "renamed")]
    assert sorted((row["object"], row["object_file"], row["samples"]) for row in rows) == [
        ("renamed", str(second), 30),
        ("zeroed", str(first), 30),
    ]
    assert rows[0]["address"] == rows[1]["address"]


@needs("program:cc", "program:objcopy", "x86_64")
def test_variables_come_from_a_debug_file_and_never_from_another_build(tmp_path):
    path = shutil.copy(program("-pie", "-fPIE"), tmp_path)
    run("objcopy", "--only-keep-debug", path, f"{path}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={path}.debug", path)
    recording, _ = record_program(path)
    assert samples_of(mem.by_object(recording), "static")["hidden"] == 10
    os.unlink(f"{path}.debug")
    table = mem.by_object(recording)
    assert "hidden" not in samples_of(table, "static") and samples_of(table, "file")[path] >= 59
    os.replace(shutil.copy(program("-no-pie"), f"{path}.new"), path)
    with pytest.warns(perfev.PerfevWarning, match="the variables of .*objects are unknown: its build id"):
        assert "hidden" not in samples_of(mem.by_object(recording), "static")


def test_a_thread_that_was_already_running_has_its_stack():
    def go_deep():
        started.wait()
        # A call through C takes room on the real stack.
        (nest := lambda depth: depth and list(map(nest, [depth - 1])))(200)

    started = threading.Event()
    usual = threading.stack_size(12 << 20)  # a size that the C library has no used stack of
    thread = threading.Thread(target=go_deep)
    thread.start()
    threading.stack_size(usual)
    with faults() as sampler:
        started.set()
        thread.join()
    table = mem.by_object(sampler.recording)
    (stack,) = table[table["object"] == f"[stack:{thread.native_id}]"]
    assert stack["samples"] >= 5 and stack["bytes"] >= 12 << 20


def two_ranges():
    script = Accesses(7).access(7, DATA, L1_LOAD | TLB_HIT, latency=5, phys=0x1000, times=6)
    script.access(7, DATA + 8, MISSED_STORE, phys=0x1008, tid=8)
    script.access(7, DATA + HUGE_PAGE, RAM_LOAD | TLB_MISS, latency=300, phys=1 << 30, page_size=HUGE_PAGE, times=2)
    script.access(7, DATA + HUGE_PAGE, L1_LOAD | TLB_HIT, latency=6, page_size=0)
    script.access(7, 0xFFFF_8000_0000_1000, MISSED_STORE, page_size=0).access(7, 0, 0, times=4)
    ranges = {"near": range(DATA, DATA + PAGE), "far": range(DATA + HUGE_PAGE, DATA + 2 * HUGE_PAGE)}
    return script.recording(memory_topology=MemoryTopology(1 << 30, {0: 0b01, 1: 0b10})), ranges


def test_the_figures_of_loads_and_stores():
    table = mem.by_object(*two_ranges())
    names = "object samples latency mean_latency level cache_misses tlb_misses page_size huge_samples node"
    assert [tuple(row[name] for name in names.split()) for row in table] == [
        ("far", 3, 606, 202, "RAM", 2, 2, HUGE_PAGE, 2, 1),
        ("near", 7, 30, 5, "L1", 0, 0, PAGE, 0, 0),
        ("[kernel]", 1, None, None, "L1 miss", None, None, None, None, None),
    ]
    assert table["share"].tolist() == [3 / 11, 7 / 11, 1 / 11] and table["latency_share"][0] == 606 / 636
    assert "4 samples without an address are left out" in repr(table)


def test_rows_can_be_split():
    recording, ranges = two_ranges()
    table = mem.by_object(recording, ranges, by="level, tid")
    assert [(row["object"], row["level"], row["tid"], row["samples"]) for row in table[table["kind"] == "buffer"]] == [
        ("far", "RAM", 7, 2),
        ("near", "L1", 7, 6),
        ("far", "L1", 7, 1),
        ("near", "L1 miss", 8, 1),
    ]
    assert [row["node"] for row in mem.by_object(recording, ranges, by="node") if row["object"] == "far"] == [1, None]
    assert set(mem.by_object(recording, by=["dso", "op", "page_size", "pid"])["dso"]) == {"program"}
    with pytest.raises(perfev.EventError, match=r"cannot split by 'levl'\. Did you mean 'level'"):
        mem.by_object(recording, by="levl")
    with pytest.raises(perfev.EventError, match="--call-graph python"):
        mem.by_object(recording, by="python_line")


def test_events_are_kept_apart():
    memory = Pages(50)
    with faults("page-faults", fields="tid,time,addr") as sampler:
        memory.touch()
    table = mem.by_object(sampler.recording, {"array": memory.array})
    rows = [(row["event"], row["samples"]) for row in table[table["kind"] == "buffer"]]
    assert rows == [("minor-faults", 50), ("page-faults", 50)]


@needs("huge_pages")
def test_only_a_full_array_on_small_pages_would_gain():
    def aligned(memory):
        return memory.array[-memory.address % HUGE_PAGE :][: 2 * HUGE_PAGE]

    memories = Pages(1536), Pages(1536), Pages(2, huge=True), Pages(400)
    arrays = dict(zip(["full", "sparse", "huge"], map(aligned, memories), strict=False)) | {"small": memories[3].array}
    with faults() as sampler:
        for name, array in arrays.items():
            array[:: 16 * PAGE if name == "sparse" else PAGE] = 1
    gains = mem.huge_page_gains(sampler.recording, arrays)
    names = "object", "samples", "small_pages", "huge_pages", "used"
    assert [tuple(row[name] for name in names) for row in gains] == [("full", 1024, 1024, 2, 1)]


def test_an_object_that_misses_the_tlb_would_gain_however_few_its_samples():
    script = Accesses(7).access(7, DATA, RAM_LOAD | TLB_MISS, times=3).access(7, DATA + HUGE_PAGE, L1_LOAD | TLB_HIT)
    gains = mem.huge_page_gains(script.recording(), {"hits": range(DATA + HUGE_PAGE, DATA + 2 * HUGE_PAGE)})
    assert [(row["object"], row["tlb_misses"]) for row in gains] == [("[anon]", 3)]


def test_samples_that_cannot_show_a_gain_say_so():
    memory = Pages(1536)
    early = perfev.Sampler("page-faults", fields="tid,time,addr", track=TRACK)
    with faults(period=16) as sparse, early:
        memory.touch()
    with pytest.warns(perfev.PerfevWarning, match="more objects may gain.*period=1"):
        assert "more objects may gain" in repr(mem.huge_page_gains(sparse.recording, {"full": memory.array}))
    unsized = early.recording.with_columns(data_page_size=np.zeros(len(early.recording.samples), np.uint64))
    with pytest.raises(perfev.EventError, match="has a page size; sample minor-faults"):
        mem.huge_page_gains(unsized, {"full": memory.array})
    partly = Accesses(7).access(7, DATA, RAM_LOAD | TLB_MISS).access(7, DATA, RAM_LOAD, page_size=0, times=2)
    assert "2 samples without a page size" in repr(mem.huge_page_gains(partly.recording()))


def test_a_later_batch_is_refused_and_joined_batches_are_whole(tmp_path):
    with faults(output=tmp_path / "perf.data"):
        memory = Pages(300)
        memory.touch()
    batches = list(perfev.stream(tmp_path / "perf.data", batch_size=4096))
    with pytest.raises(perfev.EventError, match=r"in earlier ones; join the batches with perfev\.concat"):
        mem.by_object(batches[-1])
    assert samples_of(mem.by_object(perfev.concat(batches), {"a": memory.array}), "buffer") == {"a": 300}


def test_the_title_tells_of_dropped_samples_and_of_missing_times(tmp_path):
    Accesses(7).access(7, DATA, L1_LOAD)._add(perfev.RecordType.LOST_SAMPLES, "Q", 5).save(tmp_path / "perf.data")
    assert "the hardware dropped 5 samples" in repr(mem.by_object(perfev.load(tmp_path / "perf.data")))
    with perfev.Sampler("minor-faults:p", period=1, fields="tid,addr", track=TRACK) as sampler:
        Pages(5).touch()
    assert "without the field 'time'" in repr(mem.by_object(sampler.recording))


def test_what_is_missing_is_named():
    memory = Pages(5)
    with faults(fields="ip,tid") as bare, faults(fields="tid,time,addr", track="mmap") as unmapped:
        memory.touch()
    with pytest.raises(perfev.EventError, match=r"by_object\(\) needs the column 'addr'.*fields=.*record with -d"):
        mem.by_object(bare.recording)
    with pytest.raises(perfev.EventError, match="record with --data-page-size"):
        mem.huge_page_gains(unmapped.recording)
    with pytest.raises(perfev.EventError, match="record with --phys-data"):
        mem.by_object(unmapped.recording, {"array": memory.array}, by="node")
    with pytest.warns(perfev.PerfevWarning, match="add 'mmap_data' to track="):
        mem.by_object(unmapped.recording)
    with pytest.raises(TypeError, match="takes a Recording, not Samples"):
        mem.by_object(unmapped.recording.samples)


def test_bad_objects_are_refused():
    recording, array = Accesses(7).access(7, DATA, L1_LOAD).recording(), np.ones(9)
    with pytest.raises(TypeError, match="gives each buffer a name"):
        mem.by_object(recording, [array])
    with pytest.raises(TypeError, match=r"objects\['items'\]: a list has no buffer"):
        mem.by_object(recording, {"items": [1]})
    with pytest.raises(perfev.EventError, match="'a' and 'b' are the same bytes"):
        mem.by_object(recording, {"a": array, "b": array.reshape(3, 3).T})
    with pytest.warns(perfev.PerfevWarning, match="this process, which was not recorded"):
        mem.by_object(recording, {"a": array})


@pytest.mark.parametrize("function", [mem.by_object, mem.huge_page_gains, mem.contention])
def test_no_samples_give_no_rows(function):
    for script in Accesses(), Accesses(7).access(7, 0, L1_LOAD):
        table = function(script.recording(), {"range": range(8, 16)})
        assert len(table) == 0 and "object" in table and repr(table)


@needs("corpus")
def test_real_loads_from_the_corpus():
    recording = perfev.load(CORPUS / "perfdata/google+perf_data_converter/perf.data.weight_struct")
    table = mem.by_object(recording)
    assert (table["samples"].sum(), table["latency"].sum()) == (14, recording.samples["weight"].sum())
    assert samples_of(table, "kernel") == {"[kernel]": 8} and table["tlb_misses"].sum() == 1
    assert samples_of(table, "file")["/usr/local/bin/islandserver"] == 1


@needs("corpus")
@pytest.mark.parametrize("machine", ["aarch64", "s390x"])
def test_faults_from_other_machines(machine):
    recording = perfev.load(CORPUS / f"perfdata/qemu-{machine}/page-faults-min.file.data")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)  # this machine has other files at their paths
        table = mem.by_object(recording)
    assert table["samples"].sum() == len(recording.samples)
    assert {"stack", "file"} <= set(table["kind"]) <= {"stack", "file", "anonymous", "heap", "kernel"}


def test_the_analysis_is_imported_only_when_it_is_used():
    code = "import sys; from perfev import mem; mem.by_object; print('perfev.analysis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
