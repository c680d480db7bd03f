"""A uprobe lands on the file that its path leads the kernel to."""

import shutil
import subprocess

import pytest

import perfev

from support import needs
from support.programs import run

pytestmark = needs("perf_event", "root", "program:cc", "pmu:uprobe")
SOURCE = """
#include <stdio.h>
void probed(void) {}
int main(void) { puts("ready"); fflush(stdout); getchar(); for (int n = 0; n < 123; n++) probed(); }
"""


@pytest.fixture
def program(tmp_path):
    run("cc", "-O0", "-xc", "-", "-o", tmp_path / "program", input=SOURCE)
    return tmp_path / "program"


def calls(child, path):
    probe = perfev.uprobe(path, "probed", name="probed")
    with perfev.Counters(probe, target=perfev.Process(child.pid)) as counters:
        child.communicate(b"\n")
    return counters.read()["probed"].value


@needs("program:unshare")
@pytest.mark.parametrize("link", ["root{box}/program", "cwd/program", "exe"])
def test_a_file_in_another_mount_namespace(link, program, tmp_path):
    if subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    box = tmp_path / "box"
    box.mkdir()
    shutil.copy(program, box)  # out here, the same path is another file
    script = f"mount -t tmpfs none {box} && cp {program} {box} && cd {box} && exec ./program"
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], stdin=-1, stdout=-1) as child:
        assert child.stdout.readline() == b"ready\n"
        assert calls(child, f"/proc/{child.pid}/{link.format(box=box)}") == 123


def test_a_program_that_was_deleted(program):
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"ready\n"
        program.unlink()
        assert calls(child, f"/proc/{child.pid}/exe") == 123
