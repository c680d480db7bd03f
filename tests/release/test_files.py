"""Files that the release writes load today as they did in the release."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import CORPUS, needs
from support.programs import run

pytestmark = needs("perf_event", "program:cc", "module:elftools")

HERE = Path(__file__).parent
KINDS = [
    "plain",
    "saved",
    "with_loss",
    "gzip",
    "xz",
    "piped",
    pytest.param("tracepoints", marks=needs("root", "tracefs")),
]
# The release writes neither perf's compressed records nor its pipe mode, but it converts files that have them.
CONVERTED = [
    "mstange+linux-perf-data/fibo.compressed2.pipe.data",
    "microsoft+LinuxTracepoints/pipe.data",
    "google+perf_data_converter/perf.data.branch-4.14",
    "qemu-s390x/tracepoint.file.data",
]


@pytest.fixture(scope="module")
def in_release(release):
    """The environment of a Python that imports the release."""
    run(sys.executable, "setup.py", "-q", "build_ext", "--inplace", cwd=release)
    return os.environ | {"PYTHONPATH": str(release)}


def described(path, environment=None, *, piped=False):
    with open(path, "rb") as file:
        source = {"input": file.read()} if piped else {"stdin": file}
        argv = [sys.executable, HERE / "describe_file.py"]
        return json.loads(subprocess.run(argv, env=environment, stdout=subprocess.PIPE, check=True, **source).stdout)


def assert_loads_alike(path, in_release, *, piped=False):
    """Today's code may give more, but nothing else and no less."""
    then, now = described(path, in_release, piped=piped), described(path, piped=piped)
    assert then.pop("package").startswith(in_release["PYTHONPATH"])
    assert not now["package"].startswith(in_release["PYTHONPATH"])
    assert {key: now.get(key) for key in then} == then
    assert then["samples"] > 10
    return then


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_it_recorded(kind, in_release, tmp_path):
    run(sys.executable, HERE / "write_files.py", kind, tmp_path / "data", env=in_release, cwd=tmp_path)
    found = assert_loads_alike(tmp_path / "data", in_release, piped=kind == "piped")
    assert (found["lost"] > 0) == (kind == "with_loss")
    assert ("trace task:task_rename newcomm" in found) == (kind == "tracepoints")


@needs("corpus")
@pytest.mark.parametrize("name", CONVERTED)
def test_a_file_that_it_converted(name, in_release, tmp_path):
    run(
        sys.executable,
        "-m",
        "perfev",
        "convert",
        CORPUS / "perfdata" / name,
        "-o",
        "a.data",
        env=in_release,
        cwd=tmp_path,
    )
    assert_loads_alike(tmp_path / "a.data", in_release)
