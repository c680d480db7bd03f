"""Profiles for compilers, from true branch stacks, against AutoFDO, llvm-profgen and BOLT on the same file."""

import copy
import io
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import perfev
from perfev import lbr
from perfev.binary.build_id import build_id_of
from perfev.lbr.feedback import write_profile
from perfev.records.index import Index

from support import CORPUS, needs
from support.programs import Script, built, run
from support.stepping import Branch, Mapping, Writer, stepped

pytestmark = needs("x86_64", "program:cc")

KERNEL = 0xFFFF_FFFF_8100_0000
BOLT = "llvm-bolt-19"
PROFGEN = "llvm-profgen-19"
FORMATS = {
    "autofdo": lbr.write_autofdo,
    "llvm": lambda *arguments: lbr.write_autofdo(*arguments, llvm=True),
    "bolt": lbr.write_bolt,
}
KINDS = {
    "pie": ["-pie", "-Wl,--emit-relocs"],
    "fixed": ["-no-pie"],
    "static": ["-static"],
    "shared": [],
    "lld": ["-fuse-ld=lld", "-Wl,--emit-relocs"],
}


def build(kind="pie", *more):
    """The file to profile, and a run of it."""
    flags = "-O2", "-g", *KINDS[kind], *more
    if kind != "shared":
        return built("branchy.c", *flags), stepped(built("branchy.c", *flags))
    library = built("branchy.c", *flags, "-shared", "-fPIC", "-DLIBRARY", name="libbranchy.so")
    return library, stepped(built("branchy.c", "-DCALLER", library))


def text_of(form, recording, binary):
    FORMATS[form](recording, binary, file := io.BytesIO())
    return file.getvalue().decode()


def written(form, data, binary):
    FORMATS[form](perfev.load(data), binary, path := data.with_name(form))
    return path


def lines(path):
    return sorted(path.read_text().lower().splitlines())


def bolts_counts(binary, profile, *options):
    output = profile.with_suffix(".fdata")
    run(BOLT, binary, "-aggregate-only", *options, "-p", profile, "-o", output)
    return lines(output)


def interrupted(one):
    """The same run with an interrupt right after each seventh branch, as a recording of both modes has them."""
    branches = []
    for number, branch in enumerate(one.branches):
        branches.append(branch)
        if number % 7 == 3:
            branches += (
                Branch(branch.target, KERNEL),
                Branch(KERNEL + 9, KERNEL + 64),
                Branch(KERNEL + 80, branch.target),
            )
    return one._replace(branches=branches)


def moved(one, by):
    """The same run in another process, at other addresses."""
    mappings = [each._replace(start=each.start + by) for each in one.mappings]
    branches = [each._replace(source=each.source + by, target=each.target + by) for each in one.branches]
    return one._replace(pid=one.pid + 1, mappings=mappings, branches=branches)


@needs("program:sample_merger", "program:ld.lld")
@pytest.mark.parametrize("kind", KINDS)
def test_the_text_equals_that_of_autofdo(kind, tmp_path):
    binary, one = build(kind)
    data = Writer(build_ids=False).run(one).save(tmp_path / "perf.data")
    run("sample_merger", f"--binary={binary}", f"--profile={data}", f"--output_file={tmp_path}/theirs")
    ours = written("autofdo", data, binary).read_text()
    assert ours == (tmp_path / "theirs").read_text()
    assert ours.count("->") > 20


@needs("program:create_gcov", "program:dump_gcov")
def test_create_gcov_reads_the_text(tmp_path):
    binary, one = build("fixed", "-gdwarf-4", "-fno-inline")
    text = written("autofdo", Writer().run(one, step=16).save(tmp_path / "perf.data"), binary)
    run("create_gcov", f"--binary={binary}", "--profiler=text", f"--profile={text}", f"--gcov={tmp_path}/afdo")
    assert re.search(r"^choose total:\d+ head:40$", run("dump_gcov", tmp_path / "afdo"), re.MULTILINE)


@needs(f"program:{PROFGEN}", "program:perf", "program:ld.lld")
@pytest.mark.parametrize("kind", KINDS)
def test_llvm_profgen_counts_the_same_and_accepts_it(kind, tmp_path):
    binary, one = build(kind)
    data = Writer("any,u,k").run(interrupted(one)).save(tmp_path / "perf.data")
    ours = written("llvm", data, binary)

    def profgen(name, *options):
        run(PROFGEN, "--binary", binary, *options, "-o", tmp_path / name, cwd=tmp_path)
        return tmp_path / name

    assert lines(ours) == lines(profgen("theirs", "--perfdata", data, "--skip-symbolization"))
    profile = profgen("from-ours", "--unsymbolized-profile", ours, "--format=text").read_text()
    assert profile == profgen("from-theirs", "--perfdata", data, "--format=text").read_text()
    assert re.search(r"^choose:\d+:[1-9]", profile, re.MULTILINE)


# When it reads perf.data itself, BOLT 19 finds no branch in a position-independent file from lld.
@needs(f"program:{BOLT}", "program:perf")
@pytest.mark.parametrize("kind", ["pie", "fixed", "static", "shared"])
def test_bolt_counts_the_same(kind, tmp_path):
    binary, one = build(kind)
    data = Writer("any,u,k").run(interrupted(one)).save(tmp_path / "perf.data")
    ours = bolts_counts(binary, written("bolt", data, binary), "--pa")
    assert ours == bolts_counts(binary, data)
    assert len(ours) > 30


@needs(f"program:{BOLT}", "program:ld.lld")
@pytest.mark.parametrize("kind", ["pie", "lld"])
def test_bolt_optimizes_with_the_true_counts(kind, tmp_path):
    binary, one = build(kind)
    profile = written("bolt", Writer().run(one, step=16).save(tmp_path / "perf.data"), binary)
    calls = [line.split() for line in bolts_counts(binary, profile, "--pa")]
    assert sum(int(call[-1]) for call in calls if call[1] == "work" and call[4:6] == ["choose/1", "0"]) == 40

    said = run(BOLT, binary, "--pa", "-p", profile, "-reorder-blocks=ext-tsp", "-o", tmp_path / "bolted")
    assert re.search(r"[1-9]\d* out of \d+ functions in the binary .* have non-empty execution profile", said)
    run(tmp_path / "bolted")


@needs("corpus", "program:sample_merger")
def test_a_real_recording_needs_only_the_name_and_equals_autofdos_reading(tmp_path):
    data = CORPUS / "perfdata/google+autofdo/hierarchical_discriminator_test.x86_64.perf.data"
    recording, name = perfev.load(data), "hierarchical_discriminator_test"
    (build_id,) = [each.build_id for each in recording.metadata.build_ids if each.filename.endswith(name)]
    # AutoFDO 0.19 gives up at a KSYMBOL record, and drops the samples in the kernel, which this file does not map.
    recording = recording.select(recording.samples["cpumode"] == perfev.CpuMode.USER)
    older, index = copy.copy(recording), recording._index
    known = recording._other_types != perfev.RecordType.KSYMBOL
    older._index = Index(index.sample_places, index.other_places[known], index.other_ranks[known])
    perfev.save(older, data := tmp_path / "perf.data")
    # It takes no more than the name and the build id from the file.
    stand_in = built("branchy.c", f"-Wl,--build-id=0x{build_id.hex()}", name=name)
    run("sample_merger", f"--binary={stand_in}", f"--profile={data}", f"--output_file={tmp_path}/theirs")
    ours = text_of("autofdo", recording, name)
    assert ours == (tmp_path / "theirs").read_text() == text_of("autofdo", recording, stand_in)
    assert "->" in ours


def counts_in(text):
    return Counter({place: int(count) for place, count in re.findall(r"^(.*):(\d+)$", text, re.MULTILINE)})


def test_processes_at_different_addresses_are_added_up_over_many_pieces():
    binary, one = build()
    once = counts_in(text_of("autofdo", Writer().run(one).recording(), binary))
    other = moved(one, 1 << 30)
    writer = Writer().run(one).process(other.pid, other.mappings).samples(other.pid, other.stacks() * 99)
    assert len(writer.recording().samples) > 5000
    assert counts_in(text_of("autofdo", writer.recording(), binary)) == {key: 100 * once[key] for key in once}


def test_addresses_that_another_program_takes_over_do_not_count():
    binary, one = build()
    other = [each._replace(path="/bin/other") for each in one.mappings]
    recording = Writer().run(one).run(one._replace(mappings=other)).recording()
    assert text_of("bolt", recording, binary) == text_of("bolt", Writer().run(one).recording(), binary)


@pytest.mark.parametrize(("length", "count"), [(0x1000, 2), (0x1001, 1), (-8, 1)])
def test_autofdo_takes_a_repeated_newest_entry_only_for_a_short_loop(length, count):
    writer = Writer().process(1, [Mapping(0x10000, 0x8000, 0, 0, "/gone/program")])
    recording = writer.samples(1, [[Branch(0x12000 + length, 0x12000)] * 2]).recording()
    assert text_of("autofdo", recording, "program").endswith(f"{0x2000 + length:x}->2000:{count}\n")


@pytest.mark.parametrize("form", FORMATS)
def test_a_file_is_known_by_its_build_id(form, tmp_path):
    binary, one = build()
    recording = Writer().run(one).recording()
    shutil.copy(binary, tmp_path / "another name")
    assert text_of(form, recording, tmp_path / "another name") == text_of(form, recording, binary)
    with pytest.raises(perfev.EventError, match=f"not the build that ran.*{build_id_of(str(binary)).hex()}"):
        text_of(form, recording, build("fixed")[0])


def test_without_build_ids_a_copy_gives_a_warning_and_a_namesake_an_error(tmp_path):
    binary, one = build()
    writer = Writer(build_ids=False).run(one)
    expected = text_of("bolt", writer.recording(), binary)
    duplicate = shutil.copy(binary, tmp_path)
    with pytest.warns(perfev.PerfevWarning, match="right only if it is a copy"):
        assert text_of("bolt", writer.recording(), duplicate) == expected

    other = moved(one, 1 << 30)
    writer.run(other._replace(mappings=[each._replace(path=f"/elsewhere{each.path}") for each in other.mappings]))
    assert text_of("bolt", writer.recording(), binary) == expected
    with pytest.raises(perfev.EventError, match=r"could be any of 2 files.*/elsewhere"):
        text_of("bolt", writer.recording(), duplicate)


@pytest.mark.parametrize("form", FORMATS)
def test_refusals_name_the_cause_and_leave_the_output_alone(form, tmp_path):
    binary, one = build()
    recording, output = Writer().run(one).recording(), tmp_path / "output"
    output.write_text("earlier")
    run("objcopy", "--only-keep-debug", binary, tmp_path / "debug")
    unrelated = built("branchy.c", "-O1", name="unrelated")
    for given, file, cause in [
        (Script().sample(1, 1).recording(), binary, "no branch stack.*branches='any'.*-b"),
        (Writer("any_call").run(one).recording(), binary, "every taken branch: branches='any', or -b"),
        (Writer().samples(1, one.stacks()).recording(), binary, "no mappings"),
        (Writer().process(1, one.mappings).recording(), binary, "none of the recorded branches is in it"),
        (recording, unrelated, "no process of the recording had it mapped"),
        (recording, output, "not a sound ELF file"),
        (recording, tmp_path, "not a program or library"),
        (recording, tmp_path / "debug", "not a debug file"),
        (
            recording,
            "branchi",
            "Did you mean 'branchy'" if form == "autofdo" else "needs the program or library itself",
        ),
        (recording.samples, binary, "takes a Recording"),
    ]:
        with pytest.raises((perfev.Error, FileNotFoundError, TypeError), match=cause):
            FORMATS[form](given, file, output)
    assert output.read_text() == "earlier"
    with pytest.raises(perfev.EventError, match="would replace"):
        FORMATS[form](recording, binary, binary)


def convert(folder, *arguments):
    argv = [sys.executable, "-m", "perfev", "convert", *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.parametrize(("form", "name"), [("autofdo", "a.autofdo"), ("llvm", "a.profgen"), ("bolt", "a.preagg")])
def test_convert(form, name, tmp_path):
    binary, one = build()
    data = Writer().run(one).save(tmp_path / "perf.data")
    done = convert(tmp_path, data, "--binary", binary, "-o", name)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / name).read_text() == text_of(form, perfev.load(data), binary)


def test_convert_says_when_binary_is_needed(tmp_path):
    assert "name it with --binary" in convert(tmp_path, "--to", "BOLT", "-o", "-").stderr
    assert "--binary is only for" in convert(tmp_path, "--binary", "a", "-o", "a.html").stderr


def test_batches_give_what_the_whole_does(tmp_path):
    binary, one = build()
    data = Writer().run(one).samples(one.pid, one.stacks() * 200).save(tmp_path / "perf.data")
    batches = list(perfev.stream(data, batch_size=1 << 16))
    write_profile("autofdo", batches, binary, file := io.BytesIO(), taker="")
    assert len(batches) > 1 and file.getvalue().decode() == text_of("autofdo", perfev.load(data), binary)
    with pytest.raises(perfev.EventError, match="whole recording"):
        text_of("autofdo", batches[1], binary)
