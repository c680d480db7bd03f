"""A Symbolizer that is kept while files change under it, and the limits on perf maps."""

import os
import shutil
import tracemalloc
from pathlib import Path

import pytest

import perfev
from perfev import CpuMode, PerfevWarning
from perfev.analysis import Symbolizer
from perfev.binary.build_id import build_id_of
from perfev.jit.code import MAX_ROWS

from support import needs
from support.programs import Script, built, plugin, run

BASE = 0x10000000


@pytest.fixture
def perf_map(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp/perf-5.map"


def in_jit_code():
    return Script().mmap(5, 0x1000, 0x1000, "//anon").sample(5, 0x1000).recording()


def test_a_perf_map_that_is_written_anew(perf_map, tmp_path):
    symbolizer = Symbolizer(symfs=tmp_path)
    assert symbolizer(in_jit_code())["symbol"][0] == "unknown"
    for name in "first", "equal", "much longer", "x":
        perf_map.write_text(f"1000 10 {name}\n2000 10 the same end\n")
        assert symbolizer(in_jit_code())["symbol"][0] == name
    perf_map.write_text("1800 10 somewhere else, and longer than all that came before\n")
    assert symbolizer(in_jit_code())["symbol"][0] == "unknown"
    perf_map.unlink()
    assert symbolizer.lookup(0x1800, 5)["symbol"][0].startswith("somewhere")


@pytest.mark.parametrize(
    ("size", "reason"), [(256 << 20, "line that is longer than the limit of 1 MiB"), (1 << 40, "limit is 512 MiB")]
)
def test_a_huge_perf_map_is_refused_unread(size, reason, perf_map, tmp_path):
    perf_map.touch()
    os.truncate(perf_map, size)
    symbolizer = Symbolizer(symfs=tmp_path)
    tracemalloc.start()
    try:
        with pytest.warns(PerfevWarning, match=reason):
            samples = symbolizer(in_jit_code())
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert reason in samples.problems["/tmp/perf-5.map"]
    perf_map.write_text("1000 10 small\n")
    samples = symbolizer(in_jit_code())
    assert (samples["symbol"][0], samples.problems) == ("small", {})


def test_the_limit_on_lines(perf_map, tmp_path):
    perf_map.write_text("1000 10 last\n".rjust(MAX_ROWS + 12, "\n"))
    assert perfev.symbolize(in_jit_code(), symfs=tmp_path)["symbol"][0] == "last"
    perf_map.write_text("\n" * (MAX_ROWS + 1))
    with pytest.warns(PerfevWarning, match="limit is 5,000,000"):
        perfev.symbolize(in_jit_code(), symfs=tmp_path)


def names(symbolizer, path, **identity):
    script = Script().mmap(5, BASE, 1 << 20, str(path), **identity)
    for offset in range(0, 0x2000, 4):
        script.sample(5, BASE + offset)
    return {"early", "late"} & set(symbolizer(script.recording())["symbol"])


@needs("program:cc")
def test_a_library_without_a_build_id_that_is_overwritten(tmp_path):
    library, symbolizer = tmp_path / "a.so", Symbolizer()
    for name, padding in ("early", b""), ("late", b"another size"):
        library.write_bytes(plugin(name).read_bytes() + padding)
        assert names(symbolizer, library, inode=library.stat().st_ino) == {name}


@needs("program:cc")
def test_a_library_that_appears_late_and_is_then_replaced(tmp_path):
    library, symbolizer, build_id = tmp_path / "a.so", Symbolizer(), build_id_of(plugin("early"))
    assert names(symbolizer, library, build_id=build_id) == set()
    shutil.copy(plugin("early"), library)
    assert names(symbolizer, library, build_id=build_id) == {"early"}
    library.unlink()
    shutil.copy(plugin("late"), library)
    assert names(symbolizer, library, build_id=build_id) == {"early"}  # the process still runs the old one
    assert names(symbolizer, library, build_id=build_id_of(library)) == {"late"}


@needs("program:cc")
def test_a_debug_file_that_is_installed_late(tmp_path):
    whole = built("plugin.c", "-shared", "-fPIC", "-DWORK=early")
    library, symbolizer, build_id = tmp_path / "a.so", Symbolizer(debug_dirs=tmp_path), build_id_of(whole)
    run("strip", whole, "-o", library)
    assert names(symbolizer, library, build_id=build_id) == set()
    debug = Path(tmp_path, ".build-id", build_id[:1].hex(), f"{build_id[1:].hex()}.debug")
    debug.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", whole, debug)
    assert names(symbolizer, library, build_id=build_id) == {"early"}


def test_a_kallsyms_that_is_written_anew(tmp_path):
    text = 0xFFFFFFFF81000000
    script = Script().mmap(-1, text, 0x1000, "[kernel.kallsyms]_text", text).sample(5, text + 16, mode=CpuMode.KERNEL)
    (tmp_path / "kallsyms").touch()
    symbolizer = Symbolizer(kallsyms=tmp_path / "kallsyms")
    for name in "old", "newer":
        (tmp_path / "kallsyms").write_text(f"{text:x} T _text\n{text + 16:x} T {name}\n")
        assert symbolizer(script.recording())["symbol"][0] == name
