"""Stacks of programs that have no frame pointers. Most tests run both ways: from stored copies, and live."""

import dataclasses
import shutil
import struct
import sys

import pytest

import perfev
from perfev.frontends.stack_quality import StackQuality

from support import callers, needs
from support.callers import CHAINS, assert_hits, record
from support.programs import built, run, stack_names

pytestmark = needs("perf_event", "x86_64", "program:cc")
both_ways = pytest.mark.parametrize("method", ["dwarf", "unwind"])
NO_TABLES = "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"


def program(*flags):
    return built("callers.c", "-O2", "-fomit-frame-pointer", "-pthread", *flags)


def note_about(recording):
    quality = StackQuality()
    samples = perfev.symbolize(recording)
    quality.add(samples[samples["truncated"]])
    return quality.notes()[0]


@both_ways
@pytest.mark.parametrize("mode", CHAINS)
def test_known_chains(mode, method):
    assert_hits(record(program(), mode, method, stack_size=32768), CHAINS[mode])


@both_ways
@pytest.mark.parametrize(
    "flags", [("-static",), ("-no-pie",), ("-Wl,--no-eh-frame-hdr",), ("-g", "-gz", *NO_TABLES)], ids=" ".join
)
def test_each_kind_of_file(flags, method):
    assert_hits(record(program(*flags), "signal", method, stack_size=32768), CHAINS["signal"])


@both_ways
def test_rules_in_a_separate_debug_file(tmp_path, method):
    copy = shutil.copy(program("-g", "-gz", *NO_TABLES), tmp_path)
    run("objcopy", "--only-keep-debug", copy, tmp_path / "callers.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path / 'callers.debug'}", copy)
    assert_hits(record(copy, "plain", method), CHAINS["plain"])


def test_a_file_without_section_headers(tmp_path):
    contents = bytearray(program().read_bytes())
    struct.pack_into("Q", contents, 40, 0)
    copy = tmp_path / "callers"
    copy.write_bytes(contents)
    copy.chmod(0o755)
    samples = perfev.symbolize(record(copy, "recurse 30 16", "dwarf"))
    deep = samples[samples.stacks.lengths > 30]
    assert len(deep) >= callers.HITS and not deep["truncated"].any()


@both_ways
@pytest.mark.parametrize("flags", [(), ("-Wl,--no-ld-generated-unwind-info",)], ids=["rules", "no-rules"])
def test_stubs(flags, method):
    samples = perfev.symbolize(record(program(*flags), "stub", method))
    in_stub = samples[samples["symbol"] == "pthread_testcancel@plt"]
    assert set(callers.own_stacks(in_stub)) == {(("fault_in_stub", "main"), "")}


@both_ways
def test_longjmp_whose_frame_address_is_a_static_buffer(method):
    samples = perfev.symbolize(record(program(), "longjmp", method, "cpu-clock:u"))
    in_library = samples[samples["dso"] == "libc.so.6"]
    assert len(in_library) > 50 and not in_library["truncated"].any()


@both_ways
@needs("root", "tracefs")
@pytest.mark.parametrize("flags", [(), ("-static",), ("-fno-omit-frame-pointer",)], ids=" ".join)
def test_the_return_from_a_signal_handler(flags, method):
    """During this system call, the pc is just past the last instruction of the trampoline."""

    def user_stack_in(system_call):
        recording = record(program(*flags), "sigreturn", method, f"syscalls:sys_enter_{system_call}", stack_size=32768)
        samples = perfev.symbolize(recording)
        assert samples["truncated_by"].tolist() == [""]
        frames = samples.frames[samples.stacks[0]]
        return frames[~frames["kernel"]]["symbol"].tolist()

    interrupted = user_stack_in("kill")
    assert "main" in interrupted and user_stack_in("rt_sigreturn")[1:] == interrupted


@both_ways
def test_the_vdso(method):
    samples = perfev.symbolize(record(program(), "clock", method, "cpu-clock:u"))
    assert set(callers.own_stacks(samples[samples["dso"] == "[vdso]"])) == {(("read_clock", "main"), "")}


@both_ways
def test_code_that_was_moved_to_anonymous_memory(method):
    assert_hits(record(program(), "moved", method), CHAINS["plain"])


@both_ways
@needs("program:go")
def test_go(tmp_path, method, monkeypatch):
    (tmp_path / "main.go").write_text(
        "package main\nvar pages [1 << 20]byte\n"
        "//go:noinline\nfunc touch(i int) { pages[i] = 1 }\n"
        "//go:noinline\nfunc hit() { for i := 0; i < len(pages); i += 65536 { touch(i) } }\n"
        "func main() { hit() }\n"
    )
    run("go", "build", "-o", "main", "main.go", cwd=tmp_path)
    samples = perfev.symbolize(record(tmp_path / "main", "", method))
    hits = samples[samples["symbol"] == "main.touch"]
    assert {tuple(names[:4]) for names in stack_names(hits)} == {
        ("main.touch", "main.hit", "main.main", "runtime.main")
    }
    assert not hits["truncated"].any()


@both_ways
def test_code_without_a_rule_or_a_frame_gets_no_callers(method):
    recording = record(program(), "frameless-jit", method)
    assert_hits(recording, ["hit"], "no rule")
    assert "-fasynchronous-unwind-tables" in note_about(recording)


def test_a_leaf_without_a_frame_does_not_skip_its_caller():
    flags = *NO_TABLES, "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"
    assert_hits(record(program(*flags), "plain", "dwarf"), ["hit"], "no rule")


def test_frame_pointers_serve_where_there_are_no_tables():
    assert_hits(record(program(*NO_TABLES, "-O0", "-fno-omit-frame-pointer"), "plain", "dwarf"), CHAINS["plain"])


def ruleless_stacks(tmp_path, mode, method, *, stripped):
    """The stacks in hit() or touches(), up to main(). They are named from a file that has its symbols."""
    whole = built("ruleless.c", *NO_TABLES, "-fno-toplevel-reorder", "-no-pie")
    run("objcopy", *(["--strip-all"] if stripped else []), whole, tmp_path / "ruleless")
    samples = perfev.symbolize(record(tmp_path / "ruleless", mode, method))
    symbols = [line.split() for line in run("nm", "--defined-only", "-S", whole).splitlines()]
    spans = {each[3]: range(int(each[0], 16), int(each[0], 16) + int(each[1], 16)) for each in symbols if each[3:]}
    is_own = samples.frames["dso"] == "ruleless"
    found = set()
    for stack, reason in zip(samples.stacks, samples["truncated_by"].tolist(), strict=True):
        addresses = samples.frames["address"][stack[is_own[stack]]].tolist()
        names = [name for address in addresses for name, span in spans.items() if address in span and name != "_start"]
        if names[:1] in (["hit"], ["touches"]):
            found.add((*names, reason))
    return found


@both_ways
@pytest.mark.parametrize("stripped", [False, True], ids=["symbols", "stripped"])
def test_a_function_without_a_rule_or_a_frame_hides_no_caller(tmp_path, method, stripped):
    def stacks(mode):
        return ruleless_stacks(tmp_path, mode, method, stripped=stripped)

    assert stacks("inner") == {("hit", "inner", "outer", "main", "")}
    assert stacks("touches") == {("touches", "no rule")}
    # Only its symbol tells the last of these from the end of the function before it.
    for mode in ["adjusts_sp", "pushes", "ends_in_jump", "ends_in_call", *([] if stripped else ["pushes_rbp"])]:
        assert stacks(mode) == {("hit", mode, "no rule")}


@pytest.mark.parametrize(("method", "frames", "remedy"), [("dwarf", 1, "call-graph unwind"), ("unwind", 10, "with -g")])
def test_a_copy_that_is_too_short(method, frames, remedy):
    recording = record(program(), "recurse 15 6000", method)
    assert_hits(recording, ["hit", *["recurse"] * (frames + 1)], "copy too short")
    assert remedy in note_about(recording)


def test_deep_stacks_and_the_limit():
    assert_hits(record(program(), "recurse 1000 1", "unwind"), ["hit", *["recurse"] * 1000, "main"])
    assert_hits(record(program(), "plain", "unwind", "minor-faults/max-stack=2/u"), ["hit", "inner"], "too deep")


def test_a_missing_file(tmp_path):
    copy = tmp_path / "callers"
    shutil.copy(program(), copy)
    stored, unwound = (record(copy, "plain", method) for method in ("dwarf", "unwind"))
    copy.unlink()
    samples = perfev.symbolize(stored)
    inside = samples[samples["dso"] == "callers"]
    assert set(zip(inside.stacks.lengths.tolist(), inside["truncated_by"].tolist(), strict=True)) == {
        (1, "file missing")
    }
    assert "--symfs" in note_about(stored)
    samples = perfev.symbolize(unwound)
    assert not samples[samples["dso"] == "callers"]["truncated"].any()


def test_another_architecture_says_so():
    recording = record(program(), "plain", "dwarf")
    recording.metadata = dataclasses.replace(recording.metadata, arch="riscv64")
    with pytest.warns(perfev.PerfevWarning, match="not of riscv64"):
        samples = perfev.symbolize(recording)
    assert set(samples["truncated_by"].tolist()) == {"architecture"}


def test_batches_give_the_stacks_of_the_whole_and_no_copy_is_decoded(tmp_path):
    perfev.save(record(program(), "fork", "dwarf"), tmp_path / "file")
    whole = perfev.load(tmp_path / "file")
    expected = stack_names(perfev.symbolize(whole))
    assert "stack_user" not in whole.samples._columns["stack_user"]._made
    symbolizer = perfev.analysis.Symbolizer()
    batches = [stack_names(symbolizer(batch)) for batch in perfev.stream(tmp_path / "file", batch_size=1 << 16)]
    assert len(batches) > 1
    assert [stack for batch in batches for stack in batch] == expected


@needs("program:perf")
def test_perf_reads_unwound_chains_and_its_own_copies_are_unwound(tmp_path):
    perfev.save(record(program(), "signal", "unwind"), tmp_path / "ours")
    text = run("perf", "script", "-i", tmp_path / "ours", "-F", "ip,sym", "--no-inline")
    stacks = [[line.split()[1] for line in sample.strip().splitlines()] for sample in text.split("\n\n")]
    assert (
        sum(stack[:2] == ["hit", "handler"] and stack[3:5] == ["crashes", "main"] for stack in stacks) >= callers.HITS
    )

    options = "-N", "-e", "minor-faults:u", "-c", "1", "-m", "4M", "--call-graph", "dwarf"
    run("perf", "record", "--no-bpf-event", *options, "-o", tmp_path / "perfs", program(), "plain")
    assert_hits(perfev.load(tmp_path / "perfs"), CHAINS["plain"])


@both_ways
@needs("root")
def test_a_sample_within_exec_has_no_frame_of_the_old_program(method):
    """The kernel takes faults as it sets up the new program's memory."""
    command = perfev.Command(["env", "env", "true"])
    with perfev.Sampler("page-faults:k", target=command, call_graph=method, ring_size=8 << 20) as sampler:
        pass
    samples = perfev.symbolize(sampler.recording)
    in_exec = samples[["load_elf_binary" in names for names in stack_names(samples)]]
    assert len(in_exec) and in_exec.frames["kernel"][in_exec.stacks.values].all()


def test_most_stacks_of_this_interpreter_are_complete():
    command = perfev.Command([sys.executable, "-c", "import json; [json.dumps(list(range(999))) for _ in range(999)]"])
    with perfev.Sampler("cpu-clock", target=command, call_graph="unwind") as sampler:
        pass
    samples = perfev.symbolize(sampler.recording)
    assert len(samples) > 50 and samples.truncated_share < 0.1
