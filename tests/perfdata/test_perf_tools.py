"""perf's own tools on the files that perfev writes: the installed perf, and the current one from Debian sid."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import perfev

from support import CORPUS, current_perf, needs, workload
from support.workload import Pages

pytestmark = [needs("perf_event", "root", "workload", "program:perf"), pytest.mark.native]


@pytest.fixture(scope="module", params=["installed", "sid"])
def perf_command(request):
    """The arguments that run perf, and the folder of its helper scripts if that is not the usual one."""
    if request.param == "installed":
        return ["perf"], None
    return current_perf.command(), current_perf.root() / "usr/lib/perf-core"


@pytest.fixture
def perf(perf_command, tmp_path):
    """Runs perf with a build-id cache of its own, and gives what it printed."""
    command, scripts = perf_command
    environment = os.environ | {"HOME": str(tmp_path), "DEBUGINFOD_URLS": ""}
    environment.pop("PERF_BUILDID_DIR", None)
    if scripts:
        # `perf archive` is a script that runs whichever perf is first in the PATH.
        wrapper = tmp_path / "bin/perf"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {" ".join(command)} "$@"\n')
        wrapper.chmod(0o755)
        environment["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"

    def run(tool, *arguments):
        start = [scripts / "perf-archive"] if scripts and tool == "archive" else [*command, tool]
        done = subprocess.run(
            [*start, *arguments], cwd=tmp_path, env=environment, capture_output=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    return run


@pytest.fixture(scope="module", params=["save", "output"])
def ours(request, tmp_path_factory):
    """A file with 400 faults in the workload's function `touch`."""
    path = tmp_path_factory.mktemp("recorded") / "perf.data"
    pages, library = Pages(400), workload.library()
    with perfev.Sampler("minor-faults:u", output=path if request.param == "output" else None) as sampler:
        library.touch(pages.address, 400, workload.PAGE)
    if request.param == "save":
        perfev.save(sampler.recording._with_parts({"large": bytes(range(256)) * 20_000}), path)
    return path


def test_report_and_script(perf, ours):
    assert re.search(r" 400 .*workload\.so +\[\.\] touch", perf("report", "-i", ours, "--stdio", "-n"))
    assert perf("script", "-i", ours, "-F", "ip,sym").count(" touch\n") == 400
    assert re.search(rf"perf version : perfev {perfev.__version__}$", perf("report", "-i", ours, "--header-only"), re.M)


@pytest.mark.parametrize("options", [[], ["--build-ids"]], ids=["plain", "build ids"])
def test_inject_passes_our_data_on(perf, ours, options, tmp_path):
    perf("inject", *options, "-i", ours, "-o", "injected.data")
    before, after = perfev.load(ours), perfev.load(tmp_path / "injected.data")
    assert list(after.samples) == list(before.samples)
    assert (after._parts, after._loss, after.metadata.clock) == (before._parts, before._loss, before.metadata.clock)


def test_inject_takes_an_upgraded_file(perf, tmp_path):
    perfev.save(perfev.load(Path(__file__).with_name("version-1.data")), tmp_path / "new.data")
    perf("inject", "-i", "new.data", "-o", "injected.data")
    assert perfev.load(tmp_path / "injected.data").lost == 7


@needs("program:readelf", "program:bzip2")
def test_buildid_list_and_archive(perf, ours, tmp_path):
    library = str(workload.library_path())
    build_id = re.search(r"Build ID: (\w+)", subprocess.check_output(["readelf", "-n", library], text=True))[1]
    for options in [], ["--with-hits"]:
        assert f"{build_id} {library}\n" in perf("buildid-list", "-i", ours, *options)

    # `perf archive` packs files from perf's cache, to which perfev does not write.
    shutil.copy(ours, tmp_path / "perf.data")
    for program in re.findall(r" (/.*)", perf("buildid-list", "-i", "perf.data", "--with-hits")):
        perf("buildid-cache", "--add", program)
    perf("archive", "perf.data")
    with tarfile.open(tmp_path / "perf.data.tar.bz2") as archive:
        assert any(name.endswith(f"workload.so/{build_id}/elf") for name in archive.getnames())


@needs("corpus")
def test_a_saved_intel_pt_trace_decodes_as_the_original_does(perf, tmp_path):
    (original,) = CORPUS.glob("perfdata/*/perf.data.intel_pt-4.14")
    perfev.save(perfev.load(original), tmp_path / "copy.data")
    expected = perf("script", "-i", original)
    assert "psb" in expected
    assert perf("script", "-i", "copy.data") == expected
