"""Source lines and inlined calls, against llvm-symbolizer and against lines that are known."""

import os
import pickle
import random
import shutil
import subprocess
import sys

import pytest

import perfev
from perfev import CpuMode
from perfev.analysis import Symbolizer
from perfev.binary import debug_data
from perfev.binary.build_id import build_id_in
from perfev.binary.files import open_elf

from support import llvm, programs, requirements
from support.programs import SOURCES, built, line_of, run

HEADER, SOURCE = str(SOURCES / "inlined.h"), str(SOURCES / "inlined.c")


@pytest.fixture(autouse=True)
def _tools():
    requirements.require("libdw", "program:cc", "program:llvm-symbolizer")


@pytest.fixture
def program(tmp_path):
    return shutil.copy(built("inlined.c", "-O2", "-g"), tmp_path)


def check_against_llvm(path, **keywords):
    samples, theirs, differences = llvm.compare(path, **keywords)
    assert samples.problems == {}
    assert sum(len(frames) > 2 for frames in theirs.values()) > 20, "too little is inlined to tell anything"
    assert len(differences) <= len(theirs) / 100, [(differences[at], theirs[at]) for at in list(differences)[:3]]


def with_lines(path, **keywords):
    return perfev.symbolize(llvm.recording_in(path, 500), lines=True, **keywords)


def check_has_only_names(path, problem, **keywords):
    samples = with_lines(path, **keywords)
    assert problem in samples.problems[str(path)]
    assert "holder" in samples["symbol"].names
    assert not samples.frames.valid("line").any()
    assert set(samples.frames["kind"]) == {"native"}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "flags", ["-gdwarf-4 -no-pie", "-gdwarf-5 -pie -fPIE", "-g -shared -fPIC", "-g -gz=zlib", "-g -gsplit-dwarf"]
)
def test_c(compiler, flags, tmp_path):
    requirements.require(f"program:{compiler}")

    # With paths that are relative to the compiler's folder.
    def build(name, flags):
        run(compiler, "-O2", *flags, "-c", os.path.relpath(SOURCE, tmp_path), "-o", f"{name}.o", cwd=tmp_path)
        run(compiler, *flags, "-Wl,--build-id", f"{name}.o", "-o", name, cwd=tmp_path)
        return tmp_path / name

    # llvm-symbolizer 14 misses the inlined calls in clang's .dwo files, so it gets the same code without them.
    reference = build("whole", ["-g"]) if "split" in flags else None
    check_against_llvm(build("program", flags.split()), reference=reference)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp(compiler):
    requirements.require(f"program:{compiler}")
    program = built("containers.cpp", "-O2", "-g", compiler=compiler)
    check_against_llvm(program)
    assert "books::Index::add" in with_lines(program).frames["symbol"].names
    assert "_ZN5books5Index3addEi" in with_lines(program, demangle=False).frames["symbol"].names


def test_rust(tmp_path):
    requirements.require("program:rustc")
    run("rustc", "-O", "-g", "-Clink-arg=-Wl,--build-id", SOURCES / "words.rs", "-o", tmp_path / "words")
    check_against_llvm(tmp_path / "words", count=300)


@pytest.mark.parametrize("method", ["zstd", "zlib-gnu"])
def test_compressed_sections(program, method):
    requirements.require("module:drgn")
    run("objcopy", f"--compress-debug-sections={method}", program)
    check_against_llvm(program, reference=built("inlined.c", "-O2", "-g"))


@pytest.mark.parametrize("strip", ["--strip-all", "--strip-debug"])
def test_a_separate_debug_file(program, strip):
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", strip, f"--add-gnu-debuglink={program}.debug", program)
    check_against_llvm(program, reference=built("inlined.c", "-O2", "-g"))


def test_a_debug_file_whose_program_is_gone(tmp_path):
    requirements.require("perf_event")
    program = shutil.copy(built("inlined.c", "-g"), tmp_path / "gone")
    recording = programs.profile(program, "10000000", event="cpu-clock:u")
    expected = llvm.places(perfev.symbolize(recording, lines=True))
    with open_elf(str(program)) as elf:
        digits = build_id_in(elf).hex()
    (tmp_path / ".build-id" / digits[:2]).mkdir(parents=True)
    run("objcopy", "--only-keep-debug", program, tmp_path / ".build-id" / digits[:2] / f"{digits[2:]}.debug")
    os.unlink(program)
    samples = perfev.symbolize(recording, lines=True, debug_dirs=tmp_path)
    assert "innermost" in samples.frames["symbol"].names
    assert llvm.places(samples) == expected


@pytest.mark.parametrize("form", [[], ["--dwarf-5"]])
@pytest.mark.parametrize("link", ["shared.debug", "/usr/lib/debug/.dwz/package/shared.debug"])
def test_a_dwz_file(program, tmp_path, link, form):
    requirements.require("program:dwz")
    shared = tmp_path / link.removeprefix("/usr/lib/")
    shared.parent.mkdir(parents=True, exist_ok=True)
    run("dwz", *form, "-m", shared, "-M", link, program, shutil.copy(program, tmp_path / "twin"))
    folders = [tmp_path / "debug"] if os.path.isabs(link) else []
    check_against_llvm(program, reference=built("inlined.c", "-O2", "-g"), debug_dirs=folders)

    shutil.copy(built("inlined.c", "-O1", "-g"), shared)
    check_has_only_names(program, "shared.debug, which has part of its debug data, is missing", debug_dirs=folders)


@pytest.mark.parametrize("is_fifo", [False, True])
def test_without_its_dwo_file_a_program_has_lines_but_no_inlined_calls(tmp_path, is_fifo):
    run("cc", "-O2", "-g", "-gsplit-dwarf", "-c", SOURCE, "-o", "inlined.o", cwd=tmp_path)
    run("cc", "-Wl,--build-id", "inlined.o", "-o", "program", cwd=tmp_path)
    whole = llvm.places(with_lines(tmp_path / "program"))
    (tmp_path / "inlined.dwo").unlink()
    if is_fifo:
        os.mkfifo(tmp_path / "inlined.dwo")
    samples = with_lines(tmp_path / "program")
    assert "inlined.dwo is missing" in samples.problems[str(tmp_path / "program")]
    assert llvm.places(samples) == {address: [(None, *frames[0][1:])] for address, frames in whole.items()}


def test_the_lines_of_discarded_code_are_not_given_to_other_code(tmp_path):
    unused = "void unused(volatile int *p) {\n" + "*p += 3;\n" * 1500 + "}\n"
    (tmp_path / "big.c").write_text("int main(int argc, char **argv) { return argc * 5; }\n" + unused)
    run("cc", "-g", "-ffunction-sections", "-Wl,--gc-sections,--build-id", "big.c", "-o", "big", cwd=tmp_path)
    samples = with_lines(tmp_path / "big")
    assert "main" in samples["symbol"].names
    assert set(samples.frames["line"].tolist()) <= {0, 1}
    assert "discarded" in samples.problems[str(tmp_path / "big")]


def test_a_real_recording(inlined_recording, inlined_samples):
    frames = inlined_samples.frames
    hot = inlined_samples[frames["line"][inlined_samples["frame"]] == line_of("the hot loop")]
    assert len(hot) > 0.8 * len(inlined_samples)
    assert set(hot["symbol"]) == {"holder"}
    stacks = {tuple((f["kind"], f["symbol"], f["file"], f["line"]) for f in frames[rows[:4]]) for rows in hot.stacks}
    assert stacks == {
        (
            ("inline", "innermost", HEADER, line_of("the hot loop")),
            ("inline", "middle", SOURCE, line_of("calls innermost")),
            ("native", "holder", SOURCE, line_of(call)),
            ("native", "main", SOURCE, line_of("calls holder")),
        )
        for call in ("calls middle:", "calls middle for longer")
    }

    plain = perfev.symbolize(inlined_recording)
    assert plain["symbol"].tolist() == inlined_samples["symbol"].tolist()
    assert not plain.has_lines and not plain.frames.valid("line").any()
    assert (plain.frames["address"][plain["frame"]] == frames["address"][inlined_samples["frame"]]).all()
    assert pickle.loads(pickle.dumps(hot)).has_lines


def test_kind_and_address_need_no_lines():
    program = built("inlined.c", "-no-pie")
    address = next(int(line.split()[0], 16) for line in run("nm", program).splitlines() if line.endswith(" holder"))
    with open_elf(str(program)) as elf:
        script = programs.Script().mmap(1, 0x1000_0000, elf.size, str(program), inode=program.stat().st_ino)
        script.sample(1, 0x1000_0000 + elf.code_offset(address))
    script.mmap(1, 0x2000_0000, 4096, "//anon").sample(1, 0x2000_0000).sample(1, 2**64 - 4096, mode=CpuMode.KERNEL)
    samples = perfev.symbolize(script.recording())
    rows = [(frame["kind"], frame["address"]) for frame in samples.frames[samples["frame"]]]
    assert rows == [("native", address), ("jit", None), ("kernel", None)]


def test_a_kept_symbolizer_reads_a_file_once_and_only_if_it_has_samples(program, monkeypatch):
    read, dwarf = [], debug_data.Dwarf
    monkeypatch.setattr(debug_data, "Dwarf", lambda file, shared: read.append(file.name) or dwarf(file, shared))
    expected = llvm.places(with_lines(program))
    recording = llvm.recording_in(program, 500)
    read.clear()
    symbolizer = Symbolizer(lines=True)
    symbolizer(programs.Script().mmap(2, 4096, 4096, str(built("inlined.c", "-O1", "-g"))).batch())
    symbolizer(llvm.recording_in(program, 2))
    os.truncate(program, 0)
    assert llvm.places(symbolizer(recording)) == expected
    assert read == [program]


def test_a_file_without_debug_data():
    check_has_only_names(built("inlined.c"), "compile it with -g")


@pytest.mark.parametrize("name", [".debug_info", ".debug_abbrev", ".debug_line"])
def test_a_ruined_section(program, name):
    with open_elf(program) as elf, open(program, "r+b") as file:
        file.seek(elf.section(name).offset)
        file.write(b"\xee" * elf.section(name).size)
    check_has_only_names(program, "debug data")


def test_a_section_that_claims_to_be_huge(program):
    run("objcopy", "--compress-debug-sections=zlib", program)
    with open_elf(program) as elf, open(program, "r+b") as file:
        file.seek(elf.section(".debug_info").offset + 8)
        file.write((1 << 40).to_bytes(8, sys.byteorder))
    check_has_only_names(program, "over the limit of 8 GiB")


def test_random_damage_leaves_the_names(program):
    recording = llvm.recording_in(program, 60)
    names = perfev.symbolize(recording)["symbol"].tolist()
    with open_elf(program) as elf:
        sound = elf.read(0, elf.size)
        sections = [section for section in elf.sections if section.name.startswith(".debug_")]
    chance = random.Random(1)
    problems = 0
    for _ in range(int(os.environ.get("PERFEV_DAMAGE_ROUNDS", 100))):
        data = bytearray(sound)
        for section in chance.choices(sections, k=4):
            data[section.offset + chance.randrange(section.size)] = chance.randrange(256)
        with open(program, "wb") as file:
            file.write(data)
        samples = perfev.symbolize(recording, lines=True)
        assert samples["symbol"].tolist() == names
        problems += len(samples.problems)
    assert problems


def test_without_libdw_the_error_says_what_to_install():
    script = """if True:
        import ctypes, perfev.analysis
        def refuse(name):
            raise OSError(name)
        ctypes.PyDLL = refuse
        perfev.analysis.Symbolizer()
        perfev.analysis.Symbolizer(lines=True)
    """
    last_line = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: source lines need") and "pip install 'perfev[lines]'" in last_line
