"""profile(), its command and its magic, on real programs."""

import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

import perfev

from support import needs, requirements, system
from support.pythons import Program
from support.workload import Pages

pytestmark = needs("perf_event")

BUSY = "import time\ndef spin():\n    while time.process_time() < 0.3: sum(range(2000))\nspin()\n"


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


@pytest.fixture(scope="module")
def finished():
    with perfev.profile() as profile:
        spin(0.2)
    return profile


def test_it_says_what_it_chose(finished):
    event = "cycles" if requirements.available("hardware_pmu") else "cpu-clock"
    assert finished.method.startswith(event) and "999 Hz" in finished.method
    assert finished.method in repr(finished.top()) and repr(finished) == repr(finished.top())
    assert 150 < len(finished.samples) == len(finished.recording.samples) == finished.top()["samples"].sum()
    assert finished.samples is finished.samples


def test_a_number_is_no_key(finished):
    with pytest.raises(TypeError, match=r"first 5 rows, write top\(\)\[:5\]"):
        finished.top(5)


def test_it_is_driven_as_a_sampler_is():
    command = perfev.Command(["sh", "-c", "read line"], stdin=subprocess.PIPE)
    profile = perfev.profile(target=command, call_graph=None)
    profile.spawn()
    assert command.process.poll() is None and not profile.running
    with profile:
        assert profile.running and not profile.wait(0.01)
        command.process.stdin.close()
        assert profile.wait(30) and not profile.closed
    assert profile.closed and not profile.running


def test_the_users_choices_stay():
    with perfev.profile("minor-faults:u", period=10, call_graph="fp", target=perfev.Thread()) as profile:
        pass
    assert profile.method.startswith("minor-faults:u (user only), one in 10; ")
    with perfev.profile(frequency=50, call_graph=None) as profile:
        pass
    assert " at 50 Hz; " in profile.method and "callchain" not in profile.recording.samples


@needs("module:pyarrow")
def test_the_format_follows_the_name(finished, tmp_path):
    import pyarrow.parquet

    for name in "a.HTML", "a.json", "a.pb.gz", "a.folded", "a.parquet", "a.data":
        finished.write(tmp_path / name)
    count, total = len(finished.samples), finished.samples["period"].sum()
    assert f"{count:,} samples" in (tmp_path / "a.HTML").read_text()
    assert json.loads((tmp_path / "a.json").read_text())["profiles"][0]["endValue"] == total
    assert b"_samples" in gzip.decompress((tmp_path / "a.pb.gz").read_bytes())
    assert sum(int(line.split()[-1]) for line in (tmp_path / "a.folded").read_text().splitlines()) == total
    assert len(pyarrow.parquet.read_table(tmp_path / "a.parquet")) == count
    assert len(perfev.load(tmp_path / "a.data").samples) == count
    finished.write(file := io.BytesIO(), format="folded")
    assert file.getvalue() == (tmp_path / "a.folded").read_bytes()
    with pytest.raises(perfev.EventError, match=r"'a.svg' does not tell the format.*\.html"):
        finished.write(tmp_path / "a.svg")


@pytest.mark.parametrize("name", ["out.data", "out", "out.html"])
def test_output_is_written_even_after_an_exception(name, tmp_path):
    memory = Pages(300)
    with pytest.raises(KeyError), perfev.profile("minor-faults:u", output=tmp_path / name, call_graph="fp") as profile:
        memory.touch()
        with pytest.raises(perfev.StateError, match="once it is closed"):
            profile.top()
        raise KeyError
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_bytes().startswith(b"<!DOCTYPE" if name == "out.html" else b"PERFILE2")
    assert profile.top()["samples"][0] >= 300


def test_a_bad_start_leaves_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/out\.html"):
        perfev.profile(output=tmp_path / "absent/out.html")
    with pytest.raises(perfev.EventError, match="does not tell the format"):
        perfev.profile(output=tmp_path / "out.svg")
    with pytest.raises(perfev.EventError, match="no-such-event"):
        perfev.profile("no-such-event", output=tmp_path / "out.html")
    with pytest.raises(perfev.CommandNotFoundError):
        perfev.profile(
            target=perfev.Command(["/no/program"]), output=tmp_path / "out.html", call_graph="fp"
        ).__enter__()
    assert os.listdir(tmp_path) == []


def test_the_samples_outlive_an_export_that_fails(tmp_path):
    memory = Pages(300)
    with (
        pytest.warns(perfev.PerfevWarning, match="The samples are in"),
        pytest.raises(IsADirectoryError),
        perfev.profile("minor-faults:u", output=tmp_path / "out.html", call_graph="fp"),
    ):
        memory.touch()
        (tmp_path / "out.html").mkdir()
    (kept,) = tmp_path.glob("*.data")
    assert len(perfev.load(kept).samples) >= 300


def test_a_missing_library_shows_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match="pip install pyarrow"):
        perfev.profile(output=tmp_path / "out.parquet")


def test_a_forked_child_leaves_the_output_to_its_parent(tmp_path):
    with perfev.profile("minor-faults:u", output=tmp_path / "out.folded", call_graph="fp") as profile:
        system.in_child(profile.close)
        Pages(300).touch()
    assert os.listdir(tmp_path) == ["out.folded"]
    assert sum(int(line.split()[-1]) for line in (tmp_path / "out.folded").read_text().splitlines()) >= 300


@needs("python_frames")
def test_a_file_that_has_changed_gives_no_source(tmp_path):
    program = Program(tmp_path, "touch(3000)")
    with perfev.profile("minor-faults:u", target=perfev.Command([sys.executable, program.path])) as profile:
        pass
    assert profile.top()["source"][0] == "memory[offset] = 1  # the touch"
    assert "[no Python stack]" in profile.top()["source"].tolist()
    os.utime(program.path, (time.time() + 60,) * 2)
    assert profile.top()["source"][0] == ""


def test_start_stop_and_results_meanwhile():
    first, paused, second = Pages(500), Pages(5000), Pages(700)
    profile = perfev.profile(
        "minor-faults:u", target=perfev.Thread(), fields=["ip", "tid", "time", "addr"], call_graph="fp"
    )

    def faults_in(memory):
        return int((profile.samples["addr"] - memory.address < memory.array.nbytes).sum())

    profile.start()
    first.touch()
    profile.stop()
    paused.touch()
    assert (faults_in(first), repr(profile).startswith("<Profile, stopped")) == (500, True)
    with profile:
        second.touch()
    assert [faults_in(each) for each in (first, paused, second)] == [500, 0, 700]


def test_the_command(cli, tmp_path):
    (tmp_path / "busy.py").write_text(BUSY + "raise SystemExit(3)")
    done = cli("profile", "--", sys.executable, "busy.py", status=3)
    assert "999 Hz" in done.stdout.splitlines()[0] and "wrote profile.html" in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["busy.py", "profile.html"]
    assert "does not tell the format" in cli.fails("profile", "-o", "a.svg", "true", status=2)
    assert "give a command" in cli.fails("profile", status=2)
    assert "the command is `python busy.py`" in cli.fails("profile", "busy.py", status=127)


@needs("python_frames")
def test_the_commands_lead_with_python_lines(cli, tmp_path):
    program = Program(tmp_path, "touch(3000)")
    row = rf"3,00\d .*touch +program.py:{program.line('the touch')}"
    done = cli("profile", "-e", "minor-faults:u", "-o", "one.data", "--", sys.executable, program.path)
    assert "Python and native stacks" in done.stdout and "have no Python stack" in done.stdout
    assert re.search(rf"{row} +memory\[offset\] = 1", done.stdout.splitlines()[4])

    Program(tmp_path, "touch(5000)")
    cli("record", "-e", "minor-faults:u", "--call-graph", "python,32k", "--", sys.executable, program.path)
    assert re.search(row, cli("report", "one.data").stdout)
    assert re.search(r"100.0.*memory\[offset\] = 1", cli("annotate", "touch").stdout)
    changes = cli("diff", "--sort", "srcline", "one.data", "perf.data").stdout
    assert re.search(rf"3,00\d +5,00\d .*program.py:{program.line('the touch')}", changes)


@needs("python_frames")
def test_the_command_with_wall_time(cli):
    done = cli("profile", "--wall", "-o", "wall.data", "--", sys.executable, "-c", "import time\ntime.sleep(0.4)")
    assert done.stdout.startswith("wall-clock") and re.search("<module> +<string>:2 +True", done.stdout)
    assert re.search(r"\d +True", cli("report", "--sort", "off_cpu", "wall.data").stdout)
    assert "cpu-clock or task-clock" in cli.fails("profile", "--wall", "-e", "minor-faults", "true")


def test_the_command_on_a_running_process_ends_at_ctrl_c(cli, tmp_path):
    toucher = cli.waiting_toucher(400)
    process = cli.start("profile", "-e", "minor-faults:u", "--call-graph", "fp", "-p", toucher.pid, "-o", "out.data")
    while "until it ends" not in (line := process.stderr.readline()):
        assert line
    toucher.stdin.write(b"\n")
    toucher.stdin.flush()
    toucher.stdout.readline()
    process.send_signal(signal.SIGINT)
    done = cli.finish(process, status=128 + signal.SIGINT)
    count = len(perfev.load(tmp_path / "out.data").samples)
    assert count >= 400 and f"{count:,} samples" in done.stdout
