"""The table of offsets, against the headers of each interpreter."""

import subprocess
from pathlib import Path

from perfev._native import ffi, lib

from support import needs
from support.pythons import each_python, needs_python_frames

pytestmark = [needs_python_frames, needs("program:cc")]


@each_python
def test_the_offsets_are_those_of_the_headers(python, tmp_path):
    ask = "import sysconfig; print(sysconfig.get_path('include'))"
    include = subprocess.check_output([python, "-c", ask], text=True).strip()
    subprocess.run(["cc", "-w", "-I", include, Path(__file__).with_name("offsets.c"), "-o", tmp_path / "o"], check=True)
    printed = subprocess.check_output([tmp_path / "o"], text=True).splitlines()
    true = {name: int(value) for name, value in map(str.split, printed)}

    layout = lib.pe_python_layout_of(true["minor"], true.get("is_free_threaded", 0))
    names = [name for name, _ in ffi.typeof("struct pe_python_layout").fields]
    assert {name: getattr(layout, name) for name in names} == dict.fromkeys(names, 0) | true


def test_other_versions_have_no_row():
    assert not any(lib.pe_python_layout_of(*version) for version in [(9, 0), (15, 0), (12, 1)])
