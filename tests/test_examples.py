import re
import subprocess
import sys

import perfev

from support import ROOT, needs, requirements

pytestmark = needs("perf_event")


def run(name, *arguments, cwd=None, unprivileged=False):
    path = str(ROOT / "examples" / name)
    drop = (
        f"import sys, runpy; sys.path[:0] = [{str(ROOT / 'tests')!r}]; import support.system as s; s.drop_privileges()"
    )
    argv = ["-c", f"{drop}; runpy.run_path({path!r})"] if unprivileged else [path, *arguments]
    return subprocess.run([sys.executable, *argv], cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


@needs("root")
def test_page_map():
    output = run("page_map.py")
    assert re.search(r"^ +0x[0-9a-f]+ +\d+ +\d+ [KM]iB .* 0x[0-9a-f]{6,} +0x[0-9a-f]{6,} +\d+$", output, re.MULTILINE)
    assert " 2 MiB " in output or not requirements.available("huge_pages")


@needs("paranoid_2")
def test_page_map_without_privilege():
    output = run("page_map.py", unprivileged=True)
    assert "phys_addr needs privilege" in output
    assert re.search(r"page_size +covers\n +0x[0-9a-f]+ +\d+ +\d+ [KM]iB", output)


@needs("root", "tracefs")
def test_trace_syscalls():
    assert "wrote 6 bytes to descriptor 1" in run("trace_syscalls.py", "echo", "hello")


@needs("root", "pmu:uprobe")
def test_count_calls():
    assert run("count_calls.py") == "getppid was called 1,000 times\n"


@needs("breakpoints")
def test_watch_variable():
    writers = re.findall(r"written by (transfer\(.*?\))", run("watch_variable.py"))
    assert set(writers) == {"transfer(42, 3)", "transfer(42, 2)"}
    # NumPy may store an item in more than one piece.
    assert writers.count("transfer(42, 3)") * 2 == writers.count("transfer(42, 2)") * 3


def test_flight_recorder(tmp_path):
    assert "request 150 was slow" in run("flight_recorder.py", cwd=tmp_path)
    assert len(perfev.load(tmp_path / "slow-request.data").samples) > 20
