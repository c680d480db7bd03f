"""Where names come from, and when there must be none."""

import ctypes
import os
import pickle
import platform
import random
import re
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import perfev
from perfev import CpuMode, PerfevWarning
from perfev.analysis import Symbolizer
from perfev.binary.build_id import build_id_of
from perfev.binary.demangling import demangle
from perfev.records import Mmap
from perfev.records.metadata import BuildId

from support import needs, requirements
from support.programs import Script, built, plugin, profile, run, stack_names

pytestmark = needs("program:cc")
BASE, TEXT = 0x10000000, 0xFFFFFFFF81000000
HERE = {"hostname": os.uname().nodename, "arch": os.uname().machine}


def sweep(path, mapped_as=None, *, script=None, pid=5, **identity):
    """A sample at every second byte of a file's start, with all of it mapped."""
    script = (script or Script()).mmap(pid, BASE, 1 << 20, str(mapped_as or path), **identity)
    for offset in range(0, min(os.path.getsize(path), 0x2000), 2):
        script.sample(pid, BASE + offset)
    return script


def names(script, **options):
    return set(perfev.symbolize(script.recording(), **options)["symbol"])


def identified(path, mapped_as=None):
    return sweep(path, mapped_as, build_id=build_id_of(path))


def by_id(root, path, suffix=""):
    digits = build_id_of(path).hex()
    target = Path(root, ".build-id", digits[:2], digits[2:] + suffix)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def test_the_samples_are_the_same_with_more_columns(recording, samples):
    assert np.array_equal(samples["ip"], recording.samples["ip"])
    assert set(samples[samples["symbol"] == "in_child"]["pid"]).isdisjoint(samples[samples["symbol"] == "inner"]["pid"])
    assert set(samples[samples["symbol"] == "inner"]["comm"]) == {"main"}
    assert samples[0].ip == samples["ip"][0]
    copy = pickle.loads(pickle.dumps(samples))[5:]
    assert stack_names(copy) == stack_names(samples)[5:]
    assert re.match(r"[\d,]+ samples, [\d.]+% unknown; stacks", repr(copy))


def test_two_plugins_at_one_address(recording, samples):
    assert len({m.addr for m in recording.records(Mmap) if m.filename.endswith(("early.so", "late.so"))}) == 1
    early, late = (samples[samples["symbol"] == name] for name in ("early", "late"))
    assert (set(early["dso"]), set(late["dso"])) == ({"early.so"}, {"late.so"})
    assert early["time"].max() < late["time"].min()


def test_streaming_gives_what_loading_gives(recording, samples, tmp_path):
    perfev.save(recording, tmp_path / "perf.data")
    symbolizer = Symbolizer()
    batches = [symbolizer(batch) for batch in perfev.stream(tmp_path / "perf.data", batch_size=4096)]
    assert len(batches) > 3
    assert [stack for batch in batches for stack in stack_names(batch)] == stack_names(samples)


@needs("x86_64")
def test_the_vdso_of_this_kernel_only():
    def symbols(**metadata):
        script = Script().mmap(5, 1 << 40, 0x4000, "[vdso]")
        for offset in range(0, 0x2000, 2):
            script.sample(5, (1 << 40) + offset)
        return set(perfev.symbolize(script.recording(**HERE, **metadata))["symbol"])

    assert "__vdso_clock_gettime" in symbols(kernel_release=os.uname().release)
    assert symbols(kernel_release="2.6.32") == {"unknown"}


@pytest.mark.parametrize("machine", ["aarch64", "powerpc64le", "s390x", "i386", "x86_64", "x86_64 with IBT"])
def test_elf_of_each_width_and_byte_order(machine):
    flags = {"i386": ["-m32"], "x86_64": [], "x86_64 with IBT": ["-fcf-protection", "-Wl,-z,ibtplt"]}.get(machine)
    compiler = f"{machine}-linux-gnu-gcc" if flags is None else "cc"
    requirements.require(f"program:{compiler}" if flags is None else "x86_64")
    library = built("bare.c", "-shared", "-fPIC", "-nostdlib", *flags or (), compiler=compiler)
    samples = perfev.symbolize(identified(library).recording())
    for start, size, name in re.findall(r"(\w+) (\w+) [tT] (first|second)", run("nm", "-S", library)):
        offsets = samples[samples["symbol"] == name]["ip"] - BASE
        assert offsets.tolist() == [at for at in range(int(start, 16), int(start, 16) + int(size, 16)) if at % 2 == 0]
    assert {"first", "second"} <= set(samples["symbol"])
    assert ("imported@plt" in set(samples["symbol"])) == machine.startswith(("x86_64", "aarch64"))


def test_a_stripped_library_has_only_its_exports(tmp_path):
    run("strip", plugin("early"), "-o", tmp_path / "a.so")
    assert {name for name in names(identified(tmp_path / "a.so")) if "@plt" not in name} == {"run", "unknown"}


@pytest.mark.parametrize("place", ["build id", "link", "link in .debug", "link with no build id", "embedded", "cache"])
def test_debug_files(place, tmp_path, build_id_cache):
    flags = ["-Wl,--build-id=none"] * (place == "link with no build id")
    whole, library = built("plugin.c", "-shared", "-fPIC", "-DWORK=early", *flags), tmp_path / "a.so"
    (tmp_path / ".debug").mkdir()
    (tmp_path / "debug").mkdir()
    debug = tmp_path / (".debug/a.debug" if place == "link in .debug" else "a.debug")
    if place in ("build id", "cache"):
        debug = (
            by_id(tmp_path / "debug", whole, ".debug")
            if place == "build id"
            else by_id(build_id_cache, whole, "/debug")
        )
    run("objcopy", "--only-keep-debug", whole, debug)
    options = [f"--add-gnu-debuglink={debug}"] * place.startswith("link")
    if place == "embedded":
        Path(f"{debug}.xz").write_bytes(pytest.importorskip("lzma").compress(debug.read_bytes()))
        options = [f"--add-section=.gnu_debugdata={debug}.xz"]
    run("objcopy", "--strip-all", *options, whole, library)
    script = sweep(library, inode=library.stat().st_ino)
    assert "early" in names(script, debug_dirs=tmp_path / "debug")

    if place != "embedded":
        run("objcopy", "--only-keep-debug", plugin("late"), debug)
        assert not {"early", "late"} & names(script, debug_dirs=tmp_path / "debug")


@needs("perf_event", "program:perf")
def test_perfs_cache_has_a_program_that_was_rebuilt(tmp_path, build_id_cache):
    program = shutil.copy(built("main.c"), tmp_path)
    run("perf", "--buildid-dir", build_id_cache, "record", "-e", "cpu-clock:u", "-o", tmp_path / "perf.data", program)
    os.unlink(program)  # as a linker does; the cache holds a hard link
    shutil.copy(plugin("late"), program)
    assert "inner" in set(perfev.symbolize(perfev.load(tmp_path / "perf.data"))["symbol"])


@needs("perf_event")
def test_another_build_gives_unknown_and_a_warning(tmp_path):
    program = shutil.copy(built("main.c"), tmp_path)
    recording = profile(program)
    shutil.copy(built("main.c", "-Dinner=impostor"), program)
    with pytest.warns(PerfevWarning, match=f"{program} are unknown: its build id is") as caught:
        samples = perfev.symbolize(recording)
    assert len(caught) == 1
    assert set(samples[samples["dso"] == "main"]["symbol"]) == {"unknown"}
    assert samples.unknown_share > 0.5

    copy = tmp_path / "root" / program.lstrip("/")
    copy.parent.mkdir(parents=True)
    shutil.copy(built("main.c"), copy)
    assert "inner" in set(perfev.symbolize(recording, symfs=tmp_path / "root")["symbol"])


@needs("perf_event", "root")
def test_a_deleted_library_of_a_running_process(tmp_path):
    path = shutil.copy(plugin("early"), tmp_path)
    library = ctypes.CDLL(path)
    os.unlink(path)
    with perfev.Sampler("cpu-clock", target=perfev.Thread()) as sampler:
        library.run()
    hottest = perfev.analysis.top(sampler.recording)[0]
    assert (hottest["dso"], hottest["symbol"]) == ("early.so", "early")


def test_a_short_build_id_that_an_old_perf_padded():
    library = built("plugin.c", "-shared", "-fPIC", "-DWORK=early", "-Wl,--build-id=md5")
    recording = sweep(library).recording(build_ids=(BuildId(str(library), build_id_of(library) + bytes(4)),))
    assert "early" in set(perfev.symbolize(recording)["symbol"])


def test_without_a_build_id_the_inode_or_the_machine_must_match():
    library = plugin("early")
    assert "early" in names(sweep(library, inode=library.stat().st_ino))
    assert "early" in set(perfev.symbolize(sweep(library).recording(**HERE))["symbol"])
    for script in sweep(library, inode=library.stat().st_ino + 1), sweep(library):
        with pytest.warns(PerfevWarning, match="not the file that was mapped"):
            assert names(script) == {"unknown"}
        assert "early" in names(script, symfs="/")


@needs("perf_event", "program:perf")
def test_a_new_file_in_the_old_inode(tmp_path):
    program = shutil.copy(built("main.c"), tmp_path)
    run("perf", "record", "--no-bpf-event", "--no-buildid", "-e", "cpu-clock:u", "-o", tmp_path / "perf.data", program)
    recording = perfev.load(tmp_path / "perf.data")
    assert "inner" in set(perfev.symbolize(recording)["symbol"])
    if not any(getattr(m, "ino_generation", 0) for m in recording.records(Mmap) if m.filename == program):
        pytest.skip("needs a file system whose inodes have generations, and a perf that records them")
    os.unlink(program)
    shutil.copy(built("main.c", "-Dinner=impostor"), program)
    with pytest.warns(PerfevWarning, match="not the file that was mapped"):
        assert "impostor" not in set(perfev.symbolize(recording)["symbol"])


def test_one_build_id_in_the_header_does_not_vouch_for_two_files():
    library, inode = plugin("early"), plugin("early").stat().st_ino
    script = sweep(library, script=sweep(library, inode=inode + 1), pid=6, inode=inode)
    with pytest.warns(PerfevWarning, match="not the file that was mapped"):
        samples = perfev.symbolize(script.recording(build_ids=(BuildId(str(library), build_id_of(library)),)))
    assert set(samples[samples["symbol"] == "early"]["pid"]) == {6}


@pytest.mark.timeout(20)
def test_names_that_are_not_files_of_code(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "text").write_text("#!/bin/sh\n")
    (tmp_path / "loop").symlink_to("loop")
    for name in "fifo", "text", "loop", ".", "\udcff", "x" * 3000:
        samples = perfev.symbolize(Script().mmap(5, 0, 9, f"{tmp_path}/{name}").sample(5, 1).recording(**HERE))
        assert samples["symbol"].tolist() == ["unknown"]
        assert len(samples.problems) == 1


def test_a_path_stays_inside_symfs(tmp_path):
    shutil.copy(plugin("early"), tmp_path / "outside.so")
    (tmp_path / "root").mkdir()
    assert names(identified(plugin("early"), "/../outside.so"), symfs=tmp_path / "root") == {"unknown"}


def test_damaged_elf_files_raise_nothing(tmp_path):
    sound, rng = plugin("early").read_bytes(), random.Random(1)
    recording, outcomes = sweep(plugin("early"), tmp_path / "a.so").recording(**HERE), set()
    for _ in range(60):
        damaged = bytearray(sound[: rng.choice([len(sound)] * 5 + [rng.randrange(1, len(sound))])])
        for _ in range(20):
            damaged[rng.randrange(-2500, 700) % len(damaged)] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "a.so").write_bytes(damaged)
        outcomes.add(bool(perfev.symbolize(recording).problems))
    assert outcomes == {True, False}


KALLSYMS = """\
ffffffff81000000 T _text
ffffffff81000100 t alias
ffffffff81000100 T schedule
ffffffff81000200 D a_table
ffffffff81000300 T _etext
ffffffffc0000000 t ext4_read\t[ext4]
ffffffffc0000100 t ext4_write\t[ext4]
ffffffffc0002000 t bpf_prog_stale\t[bpf]
"""


def kernel_script(shift, *addresses):
    script = Script().mmap(-1, TEXT + shift, 2**64 - 1 - TEXT - shift, "[kernel.kallsyms]_text", TEXT + shift)
    script.mmap(-1, 0xFFFFFFFFC0000000, 0x1000, "/lib/modules/6.1/ext4.ko.xz")
    for address in addresses:
        script.sample(5, address, mode=CpuMode.KERNEL)
    return script


@pytest.mark.parametrize("shift", [0, 0x200000, -0x200000])
def test_kallsyms_of_another_machine_and_boot(shift, tmp_path):
    (tmp_path / "kallsyms").write_text(KALLSYMS)
    core = [TEXT + shift + offset for offset in (0x100, 0x1FF, 0x200, 0x300)]
    script = kernel_script(shift, *core, 0xFFFFFFFFC0000110, 0xFFFFFFFFC0002000)
    script.ksymbol(0xFFFFFFFFC0002000, 16, "bpf_prog_new").sample(5, 0xFFFFFFFFC0002000, mode=CpuMode.KERNEL)
    script.ksymbol(0xFFFFFFFFC0002000, 16, "bpf_prog_new", goes=True).sample(5, 0xFFFFFFFFC0002000, mode=CpuMode.KERNEL)
    samples = perfev.symbolize(script.recording(), kallsyms=tmp_path / "kallsyms")
    module = "unknown" if shift else "ext4_write"  # after a reboot, a module can be anywhere
    assert samples["symbol"].tolist() == [
        *["schedule"] * 2,
        *["unknown"] * 2,
        module,
        "unknown",
        "bpf_prog_new",
        "unknown",
    ]
    assert samples["dso"][[0, 4, 6]].tolist() == ["[kernel.kallsyms]", "[ext4]", "[bpf]"]


def test_a_list_of_modules_places_one_that_has_moved(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/kallsyms").write_text(KALLSYMS.replace("ffffffffc0000", "ffffffffc0700"))
    (tmp_path / "proc/modules").write_text("ext4 4096 1 - Live 0xffffffffc0700000\n")
    assert names(kernel_script(0x200000, 0xFFFFFFFFC0000010), symfs=tmp_path) == {"ext4_read"}


def test_another_kernel_is_named_only_by_its_own_symbols(build_id_cache):
    recording = kernel_script(0, TEXT + 0x100).recording(
        **HERE, kernel_release=os.uname().release, build_ids=(BuildId("[kernel.kallsyms]", b"\xab" * 20),)
    )
    samples = perfev.symbolize(recording)
    assert samples["symbol"][0] == "unknown"
    assert "another kernel" in samples.problems["[kernel.kallsyms]"]
    entry = build_id_cache / ".build-id" / "ab" / ("ab" * 19)
    entry.mkdir(parents=True)
    (entry / "kallsyms").write_text(KALLSYMS)
    assert perfev.symbolize(recording)["symbol"][0] == "schedule"


def test_vmlinux_by_its_build_id(tmp_path):
    image = built("bare.c", "-shared", "-fPIC", "-nostdlib", "-Dfirst=_text")
    shutil.copy(image, by_id(tmp_path, image, ".debug"))
    recording = kernel_script(0, TEXT).recording(build_ids=(BuildId("[kernel.kallsyms]", build_id_of(image)),))
    assert perfev.symbolize(recording, debug_dirs=[tmp_path])["symbol"][0] == "_text"


def test_kallsyms_that_is_of_no_use(tmp_path):
    recording, path = kernel_script(0, TEXT).recording(), tmp_path / "kallsyms"
    path.write_text(re.sub(r"(?m)^\w+", "0" * 16, KALLSYMS))
    assert "kptr_restrict" in perfev.symbolize(recording, kallsyms=path).problems["[kernel.kallsyms]"]
    for text in "what is this\n", "x", " \n":
        path.write_text(text)
        with pytest.warns(PerfevWarning, match="not in the form"):
            perfev.symbolize(recording, kallsyms=path)


@needs("perf_event", "root")
def test_this_kernels_functions():
    samples = perfev.symbolize(profile("sleep", "0.3", event="context-switches"))
    assert any("schedule" in " ".join(stack) and "nanosleep" in " ".join(stack) for stack in stack_names(samples))


def test_a_jit_map_grows_is_overwritten_and_is_inherited(tmp_path):
    (tmp_path / "tmp").mkdir()
    script, symbolizer = Script(), Symbolizer(symfs=tmp_path)
    with open(tmp_path / "tmp/perf-5.map", "w", buffering=1) as parent:
        parent.write("1000 20 old code\nnonsense\n0x1020 0x20 kept\n1040 10 half a li")
        script.mmap(5, 0x1000, 0x1000, "//anon").sample(5, 0x1000).sample(5, 0x1040)
        assert symbolizer(script.batch())["symbol"].tolist() == ["old code", "unknown"]
        parent.write("ne\n1000 10 new code\n")
    (tmp_path / "tmp/perf-6.map").write_text("1040 10 the child's\n")
    samples = symbolizer(
        script.fork(5, 6).sample(5, 0x1000).sample(5, 0x1040).sample(6, 0x1040).sample(6, 0x1020).batch()
    )
    assert samples["symbol"].tolist() == ["new code", "half a line", "the child's", "kept"]
    assert set(samples["dso"]) == {"[jit]"}


@needs("perf_event")
def test_python_functions():
    python = sys.executable if sys.version_info >= (3, 12) else os.environ.get("PERFEV_PYTHON312")
    if not python or platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("needs Python 3.12 with -X perf, in PERFEV_PYTHON312")
    recording = profile(python, "-S", "-X", "perf", "-c", "def busy(): pass\nfor _ in range(3_000_000): busy()")
    try:
        samples = perfev.symbolize(recording)
    finally:
        os.unlink(f"/tmp/perf-{recording.samples['pid'][-1]}.map")
    assert "py::busy:<string>" in set(samples.frames["symbol"])


@pytest.mark.parametrize(
    ("mangled", "readable"),
    [
        ("_Z3fooi", "foo"),
        ("_Z3fooi.cold", "foo"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZNK1a1bIdLj3EEltERKS1_", "a::b<double, 3u>::operator<"),
        ("_Z4nameB5cxx11v", "name[abi:cxx11]"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
        ("_Znwm@plt", "operator new@plt"),
        ("_ZN3std2io4Read11read_to_end17hb85a0f6802e14499E", "std::io::Read::read_to_end"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        *((name, name) for name in ("main", "_Z", "_Random", "_Z\udcff", "_Z" + "P" * 5000)),
    ],
    ids=lambda name: ascii(name[:30]),
)
@needs("module:multi_demangle")
def test_demangling(mangled, readable):
    assert demangle(mangled) == readable


@needs("perf_event", "module:multi_demangle")
@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_a_rust_program(tmp_path):
    source = (
        "mod work { pub fn spin() { let mut n = 0u64; while n < 30_000_000 { n += 1 } } } fn main() { work::spin() }"
    )
    run("rustc", "--crate-name", "demo", "-o", tmp_path / "demo", "-", input=source)
    recording = profile(tmp_path / "demo")
    assert perfev.analysis.top(recording)["symbol"][0] == "demo::work::spin"
    assert perfev.analysis.top(perfev.symbolize(recording, demangle=False))["symbol"][0].startswith(("_ZN", "_R"))


@needs("perf_event")
def test_what_is_missing_is_said(recording, tmp_path):
    with pytest.raises(TypeError, match=r"recording\.select"):
        perfev.symbolize(recording.samples)
    with pytest.raises(FileNotFoundError, match="symfs= is not a folder"):
        perfev.symbolize(recording, symfs=tmp_path / "typo")
    with pytest.raises(perfev.StateError, match="no mappings yet"):
        Symbolizer().lookup(0, 1)
    with pytest.raises(perfev.EventError, match="nothing to symbolize"):
        perfev.symbolize(profile("true", event="minor-faults", fields=["tid", "addr"]))
    with pytest.warns(PerfevWarning, match="without the field 'tid'"):
        perfev.symbolize(profile("true", event="minor-faults", fields=["ip", "time"]))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(perfev.symbolize(recording.select([]))) == 0
