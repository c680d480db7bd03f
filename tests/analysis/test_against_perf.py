"""The same recording gives the same names here and in perf script."""

import os
import re
import shutil
import warnings
from collections import Counter

import pytest

import perfev

from support import CORPUS, needs, programs, requirements
from support.programs import built, plugin, run

pytestmark = needs("program:perf")
LINE = re.compile(r"^ *(.*?) +(\d+) +([0-9a-f]+) (.*) \((.*)\)$", re.MULTILINE)


def stripped(folder):
    program = shutil.copy(built("main.c"), folder)
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    return program


def linked_by(linker):
    requirements.require(f"program:ld.{linker}")
    return built("main.c", f"-fuse-ld={linker}")


BUILDS = {
    "pie": lambda _: built("main.c", "-fPIE", "-pie"),
    "not pie": lambda _: built("main.c", "-fno-PIE", "-no-pie"),
    "odd segments": lambda _: built("main.c", "-no-pie", "-Wl,--section-start=.text=0x7654320,-z,noseparate-code"),
    "lld": lambda _: linked_by("lld"),
    "stripped": stripped,
    "c++": lambda _: built("shapes.cpp"),
}


@needs("perf_event", "program:cc", "program:c++")
@pytest.mark.parametrize("build", BUILDS)
def test_programs(build, tmp_path, build_id_cache):
    path, perf = tmp_path / "perf.data", ["perf", "--buildid-dir", build_id_cache]
    run(*perf, "record", "-e", "cpu-clock", "-o", path, BUILDS[build](tmp_path), plugin("early"), plugin("late"))
    theirs = LINE.findall(run(*perf, "script", "-i", path, "-F", "comm,tid,ip,sym,dso"))
    samples = perfev.symbolize(perfev.load(path))
    ours = zip(
        samples["comm"], samples["tid"].tolist(), samples["ip"].tolist(), samples["symbol"], samples["dso"], strict=True
    )

    differences = Counter()
    for (comm, tid, ip, symbol, dso), (*task, its_ip, its_symbol, _) in zip(ours, theirs, strict=True):
        assert [comm, str(tid), f"{ip:x}"] == [*task, its_ip]
        if symbol != its_symbol.replace("[unknown]", "unknown"):
            differences[dso, symbol, its_symbol] += 1
    print(len(samples), "samples; differences:", dict(differences))
    assert differences.total() <= len(samples) / 100
    # perf 6.1 has no name for some stubs of the PLT, and stretches _init, which has no size, over the PLT's header.
    # In the system's code, other versions choose other aliases.
    for dso, symbol, its_symbol in differences:
        is_in_plt = "@plt" in symbol + its_symbol or (symbol, its_symbol) == ("unknown", "_init")
        assert is_in_plt or dso.startswith(("lib", "ld", "["))
    own = (
        {"shapes::Grid<double, 3u>::area", "shapes::twice<long>"}
        if build == "c++"
        else {"inner", "in_child", "early", "late"}
    )
    assert own <= set(samples["symbol"])


def test_perf_gives_a_saved_live_recording_the_same_names(recording, samples, tmp_path, build_id_cache):
    perfev.save(recording, tmp_path / "perf.data")
    script = run(
        "perf",
        "--buildid-dir",
        build_id_cache,
        "script",
        "-i",
        tmp_path / "perf.data",
        "-G",
        "-F",
        "comm,tid,ip,sym,dso",
    )
    theirs = [line[3].replace("[unknown]", "unknown") for line in LINE.findall(script)]
    assert (samples["symbol"] == theirs).mean() >= 0.99


@needs("corpus")
@pytest.mark.parametrize(
    "name", ["armv7-3.4", "callgraph-3.8", "i686-3.4", "remmap-3.2", "piped.hw_and_sw-3.4", "proc.map.timeout-3.18"]
)
def test_commands_and_files_of_other_machines(name):
    path = CORPUS / "perfdata" / "google+perf_data_converter" / f"perf.data.{name}"
    script = programs.run("perf", "script", "-f", "-i", path, "-G", "-F", "comm,ip,dso")
    theirs = Counter(
        (comm, os.path.basename(dso)) for comm, dso in re.findall(r"^ *(.*?) +[0-9a-f]+ \((.*)\)$", script, re.M)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)  # this machine may have other files at the same paths
        samples = perfev.symbolize(perfev.load(path))
    paths = (
        os.path.basename(path).replace("unknown", "[unknown]") for path in samples.frames["path"][samples["frame"]]
    )
    assert Counter(zip(samples["comm"], paths, strict=True)) == theirs
    assert samples.unknown_share == 1
