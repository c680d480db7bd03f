"""The names of code that was compiled at run time: perf maps, jitdump files, and their copies in a recording."""

import contextlib
import os
import time
from pathlib import Path

import pytest

import perfev
from perfev import PerfevWarning
from perfev.analysis import Symbolizer
from perfev.jit import dump, saved
from perfev.jit.code import Code

from support import needs
from support.jit import DumpWriter
from support.programs import Script, built

real_compiler = needs("perf_event", "program:cc", "x86_64")


def script(**attr):
    """Its records have the times 1, 2, 3 and so on, so the first that is added has 3."""
    attr = attr or {"use_clockid": True, "clockid": time.CLOCK_MONOTONIC}
    return Script(**attr).mmap(5, 0x1000, 0x2000, "//anon").mmap(5, 0x9000, 0x1000, "/jit-5.dump")


def symbolized(made, data, folder):
    (folder / "jit-5.dump").write_bytes(data)
    return perfev.symbolize(made.recording(), symfs=folder)


@pytest.mark.parametrize(
    "text",
    ["1000\t10\tf g\n", "   1000  10  f g\n", "0x1000 0X10 f g\r\n", "zz\n\n12\n1000 10 f g\n2000 1", "1000 10 f g"],
)
def test_the_forms_of_a_line(text, tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp/perf-5.map").write_text(text, newline="")
    made = Script().mmap(5, 0x1000, 0x2000, "//anon").sample(5, 0x100F).sample(5, 0x1010).sample(5, 0x2000)
    assert perfev.symbolize(made.recording(), symfs=tmp_path)["symbol"].tolist() == ["f g", "unknown", "unknown"]


@pytest.mark.parametrize("prefix", "<>")
def test_an_address_that_is_reused_and_code_that_moves(prefix, tmp_path):
    writer = DumpWriter(prefix).load(1, 0x1000, 0x20, "old").record(2, 1, bytes(40)).load(5, 0x1010, 0x20, "new")
    writer.move(7, 1, 0x1010, 0x2000, 0x20).load(10**9, 0x2800, 16, "much later")
    made = script().sample(5, 0x1010).sample(5, 0x1000).sample(5, 0x1010).sample(5, 0x1020)
    made.sample(5, 0x2000).sample(5, 0x1020).sample(5, 0x2800)
    samples = symbolized(made, writer.data, tmp_path)
    assert samples["symbol"].tolist() == ["old", "old", "new", "new", "new", "unknown", "unknown"]
    assert (set(samples["dso"]), samples.problems) == ({"[jit]"}, {})


def test_callers_and_children_get_the_name_of_their_time(tmp_path):
    writer = DumpWriter().load(1, 0x1000, 0x20, "old").load(5, 0x1000, 0x20, "new").load(1, 0x2000, 16, "leaf")
    chain = 2**64 - 512, 0x2000, 0x1008
    made = script().sample(5, 0x2000, *chain).fork(5, 6).sample(5, 0x2000, *chain).sample(6, 0x2000, *chain)
    samples = symbolized(made, writer.data, tmp_path)
    assert [samples.frames["symbol"][stack][1] for stack in samples.stacks] == ["old", "new", "old"]


@pytest.mark.parametrize(("attr", "flags"), [({"use_clockid": False}, 0), ({}, 1)], ids=["samples", "dump"])
def test_on_another_clock_a_reused_address_has_no_name(attr, flags, tmp_path):
    writer = DumpWriter(flags=flags).load(1, 0x1000, 0x20, "old").load(2, 0x1010, 0x10, "new")
    samples = symbolized(script(**attr).sample(5, 0x1000).sample(5, 0x1010), writer.data, tmp_path)
    assert samples["symbol"].tolist() == ["old", "unknown"]
    assert "CLOCK_MONOTONIC" in samples.problems["/jit-5.dump"]


def test_a_dump_that_is_cut_anywhere_keeps_its_whole_records(tmp_path):
    writer = DumpWriter().load(1, 0x1000, 4, "whole")
    size = len(writer.data)
    writer.load(2, 0x1010, 4, "cut")
    for end in range(size + 5, len(writer.data), 7):
        samples = symbolized(script().sample(5, 0x1000).sample(5, 0x1010), writer.data[:end], tmp_path)
        assert samples["symbol"].tolist() == ["whole", "unknown"]
        assert f"at byte {size} is cut short" in samples.problems["/jit-5.dump"]


def test_a_dump_that_is_still_being_written(tmp_path):
    data = DumpWriter().load(1, 0x1000, 4, "late").data
    made, symbolizer = script(), Symbolizer(symfs=tmp_path)
    with open(tmp_path / "jit-5.dump", "wb", buffering=0) as file:
        for piece, name in (data[:70], "unknown"), (data[70:], "late"):
            file.write(piece)
            samples = symbolizer(made.sample(5, 0x1000).batch())
            assert (samples["symbol"][0], samples.problems) == (name, {})


def test_dumps_that_are_missing_foreign_or_too_large(tmp_path, monkeypatch):
    made = script().sample(5, 0x1000)
    assert "missing" in perfev.symbolize(made.recording(), symfs=tmp_path).problems["/jit-5.dump"]
    with pytest.warns(PerfevWarning, match="does not start as a jitdump"):
        symbolized(made, b"x" * 100, tmp_path)
    monkeypatch.setattr(dump, "MAX_RECORDS", 1)
    with pytest.warns(PerfevWarning, match="over the limit of 1 records"):
        samples = symbolized(made, DumpWriter().load(1, 0x1000, 4, "a").load(2, 0x1000, 4, "b").data, tmp_path)
    assert samples["symbol"][0] == "unknown"


def test_a_dump_that_was_replaced_is_not_used(tmp_path):
    path = tmp_path / "jit-5.dump"
    path.write_bytes(DumpWriter().load(1, 0x1000, 4, "wrong").data)
    made = Script().mmap(5, 0x1000, 0x1000, "//anon").mmap(5, 0x9000, 1, str(path), inode=path.stat().st_ino + 1)
    with pytest.warns(PerfevWarning, match="not the file that was mapped"):
        samples = perfev.symbolize(made.sample(5, 0x1000).recording(hostname=os.uname()[1], arch=os.uname()[4]))
    assert samples["symbol"][0] == "unknown"


def test_saved_names_serve_any_machine_and_their_damage_is_told():
    code = Code("/tmp/perf-5.map")
    code.add(0x1000, 16, b"kept")
    part = saved.to_part([saved.SavedCode.of(5, code)])
    recording = Script().mmap(5, 0x1000, 0x1000, "//anon").sample(5, 0x1000).recording(hostname="elsewhere")
    assert perfev.symbolize(recording._with_parts({"jit": part}))["symbol"][0] == "kept"
    with pytest.warns(PerfevWarning, match="copy in the recording is damaged"):
        assert perfev.symbolize(recording._with_parts({"jit": part[:-12]}))["symbol"][0] == "unknown"


@contextlib.contextmanager
def compiling(folder, *arguments, **keywords):
    """Samples programs/jit.c, and then removes all the files that it wrote."""
    command = perfev.Command([built("jit.c", "-w"), *arguments], cwd=folder)
    try:
        with perfev.Sampler("cpu-clock:u", target=command, **keywords) as sampler:
            yield sampler
    finally:
        for path in Path(f"/tmp/perf-{command.process.pid}.map"), *folder.glob("jit-*"), folder / "code.bin":
            path.unlink(missing_ok=True)


@real_compiler
@pytest.mark.parametrize("where", ["anonymous", "memfd", "file", "deleted"])
def test_the_recording_alone_names_code_wherever_it_is(where, tmp_path):
    with compiling(tmp_path, where, "map") as sampler:
        pass
    perfev.save(sampler.recording, tmp_path / "saved")
    samples = perfev.symbolize(perfev.load(tmp_path / "saved"))
    compiled = samples[samples["symbol"] == "compiled"]
    assert len(compiled) > 0.8 * len(samples)
    assert (set(compiled["dso"]), samples.problems) == ({"[jit]"}, {})


@real_compiler
@pytest.mark.parametrize("clock", [None, "monotonic", "monotonic_raw"])
def test_every_sample_of_a_real_dump_has_the_name_of_its_time(clock, tmp_path):
    with compiling(tmp_path, "anonymous", "dump", clock=clock, output=tmp_path / "out"):
        pass
    samples = perfev.symbolize(perfev.load(tmp_path / "out"))
    samples = samples[samples["dso"] == "[jit]"]
    assert samples["symbol"].tolist() == samples["comm"].tolist()
    assert set(samples["symbol"]) == {"first", "second", "third"}


@real_compiler
def test_batches_have_the_names_of_their_time_too(tmp_path):
    symbolizer, pairs = Symbolizer(), set()
    with compiling(tmp_path, "anonymous", "dump") as sampler:
        for samples in map(symbolizer, sampler.batches()):
            pairs |= {(each["comm"], each["symbol"]) for each in samples[samples["dso"] == "[jit]"]}
    assert pairs == {(name, name) for name in ("first", "second", "third")}


@real_compiler
def test_a_map_from_before_its_process_gives_no_names(tmp_path):
    with compiling(tmp_path, "anonymous", "map") as sampler:
        sampler.wait()
        os.utime(f"/tmp/perf-{sampler.target.process.pid}.map", (1, 1))
    samples = perfev.symbolize(sampler.recording)
    assert "compiled" not in set(samples["symbol"])
    assert ["older than the process" in reason for reason in samples.problems.values()] == [True]


@needs("perf_event", "program:node")
def test_node_without_perf_inject(tmp_path):
    code = "function busy(){let s=0;for(let i=0;i<3e6;i++)s+=i%7;return s};for(let i=0;i<30;i++)busy()"
    with perfev.Sampler("cpu-clock:u", target=perfev.Command(["node", "--perf-prof", "-e", code], cwd=tmp_path)) as s:
        pass
    recording = s.recording
    next(tmp_path.glob("jit-*.dump")).unlink()
    samples = perfev.symbolize(recording)
    names = samples[samples["dso"] == "[jit]"]["symbol"].tolist()
    assert sum("busy" in name for name in names) > 0.8 * len(names)
