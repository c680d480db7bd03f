"""The places where a debug file is found, and the files in those places that must not be used."""

import shutil

import pytest

import perfev
from perfev.binary.build_id import build_id_of
from perfev.binary.files import open_elf

from support import needs
from support.programs import Script, built, run

pytestmark = needs("program:cc", "program:objcopy")
BASE = 0x10000000


def split(root, place, *flags, strip=("-S",), link=False):
    """Put a stripped program at /usr/lib/job under ``root``, and its debug file at ``place``."""
    whole, program, debug = built("hidden.c", *flags), root / "usr/lib/job", root / place
    for path in program, debug:
        path.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", whole, debug)
    run("objcopy", *strip, *([f"--add-gnu-debuglink={debug}"] if link else []), whole, program)
    return whole


def symbolized(whole, *, cut=0, **keywords):
    """One sample in the private function, with the code mapped as the loader would."""
    address = next(int(line[:16], 16) for line in run("nm", whole).splitlines() if line.endswith(" private_loop"))
    with open_elf(str(whole)) as elf:
        (code,) = elf.code_segments
    start, end = code.address & -4096, (code.address + code.size + 4095) & -4096
    made = Script().mmap(
        5, BASE + start, end - start - cut, "/usr/lib/job", code.offset & -4096, build_id=build_id_of(str(whole))
    )
    return perfev.symbolize(made.sample(5, BASE + address).recording(), **keywords)


@pytest.mark.parametrize(
    "place",
    [
        "usr/lib/debug/usr/lib/job.debug",
        "usr/lib/debug/usr/lib/job",
        "usr/lib/debug/lib/job",
        "usr/lib/.debug/job",
        "usr/lib/job.debug",
    ],
)
def test_by_path(place, tmp_path):
    assert symbolized(split(tmp_path, place), symfs=tmp_path)["symbol"][0] == "private_loop"


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("DEBUGINFOD_CACHE_PATH", ""), ("XDG_CACHE_HOME", "debuginfod_client/"), ("HOME", ".cache/debuginfod_client/")],
)
def test_in_debuginfods_cache(variable, folder, tmp_path, monkeypatch):
    for name in "DEBUGINFOD_CACHE_PATH", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "home"))
    whole = split(tmp_path, f"home/{folder}{build_id_of(str(built('hidden.c'))).hex()}/debuginfo")
    assert symbolized(whole, symfs=tmp_path)["symbol"][0] == "private_loop"


def test_a_file_that_was_stripped_in_part_and_is_in_perfs_cache_too(tmp_path, build_id_cache):
    whole = split(tmp_path, "usr/lib/other.dbg", strip=("-g", "-x"), link=True)
    digits = build_id_of(str(whole)).hex()
    entry = build_id_cache / ".build-id" / digits[:2] / digits[2:]
    entry.mkdir(parents=True)
    shutil.copy(tmp_path / "usr/lib/job", entry / "elf")
    assert symbolized(whole, symfs=tmp_path)["symbol"][0] == "private_loop"


@pytest.mark.parametrize(
    "flags",
    [(), ("-no-pie",), ("-Wl,-z,noseparate-code",), pytest.param(("-fuse-ld=lld",), marks=needs("program:ld.lld"))],
)
def test_a_debug_file_without_its_program(flags, tmp_path):
    whole = split(tmp_path, "usr/lib/debug/usr/lib/job.debug", *flags)
    (tmp_path / "usr/lib/job").unlink()
    samples = symbolized(whole, symfs=tmp_path)
    assert (samples["symbol"][0], samples.problems) == ("private_loop", {})


def test_a_debug_file_alone_cannot_place_part_of_a_segment(tmp_path):
    whole = split(tmp_path, "usr/lib/job.debug", "-static", "-Wl,-z,separate-code")
    (tmp_path / "usr/lib/job").unlink()
    samples = symbolized(whole, cut=4096, symfs=tmp_path)
    assert samples["symbol"][0] == "unknown"
    assert "only its debug file" in samples.problems["/usr/lib/job"]


@pytest.mark.parametrize(
    ("flags", "link", "reason"),
    [
        ((), False, "its build id is"),
        (("-Wl,--build-id=none",), True, "checksum"),
        (("-Wl,--build-id=none",), False, "neither a build id"),
    ],
)
def test_the_debug_file_of_another_build_gives_no_names(flags, link, reason, tmp_path):
    whole = split(tmp_path, "usr/lib/job.debug", *flags, link=link)
    run("objcopy", "--only-keep-debug", built("main.c", *flags), tmp_path / "usr/lib/job.debug")
    samples = symbolized(whole, symfs=tmp_path)
    assert samples["symbol"][0] == "unknown"
    assert reason in samples.problems[f"{tmp_path}/usr/lib/job.debug"]
