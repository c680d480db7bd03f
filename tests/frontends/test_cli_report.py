"""``report`` and ``convert``."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import pytest

import perfev
from perfev.frontends.cli import main
from perfev.frontends.hotspots import Hotspots

from support import CORPUS, needs
from support.workload import PAGE, Pages, library

pytestmark = needs("perf_event", "workload")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """3,000 faults in touch() and 1,000 in store(), sampled by two events: every one and every tenth."""
    c, first, second = library(), Pages(3000), Pages(1000)
    events, fields = "minor-faults,faults/period=10/", "ip,tid,time,addr,period,callchain"
    with perfev.Sampler(events, fields=fields, target=perfev.Thread()) as sampler:
        c.touch(first.address, 3000, PAGE)
        for address in second.addresses:
            c.store(address, 1)
    recording, path = sampler.recording, tmp_path_factory.mktemp("recorded") / "perf.data"
    at = recording.samples["addr"]
    perfev.save(recording.select((at - first.address < first.size) | (at - second.address < second.size)), path)
    return path


@pytest.fixture
def run(recorded, tmp_path, monkeypatch, capfd):
    """In this process, in a folder with the recording."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(recorded, "perf.data")

    def run(line, status=0):
        with open("/dev/null") as sys.stdin:
            found = main(line.split())
        out, err = capfd.readouterr()
        assert found == status, err
        assert not status or (err.count("\n") == 1 and not out)
        return err if status else out

    monkeypatch.setattr(sys, "stdin", None)
    return run


def rows(report):
    """Those of the first event."""
    return [line.split() for line in report.split("\n\n")[1].splitlines()[2:]]


def test_shares_by_symbol_with_events_apart(run):
    report = run("report --stdio")
    assert [[*row[:2], *row[-2:]] for row in rows(report)] == [
        ["75.00%", "3,000", "workload.so", "touch"],
        ["25.00%", "1,000", "workload.so", "store"],
    ]
    assert "minor-faults: 4,000 samples" in report and re.search(r"faults/period=10/: (39\d|40\d) samples", report)


def test_sort_keys_and_limits(run):
    assert rows(run("report -i perf.data --sort overhead,DSO")) == [["100.00%", "4,000", "workload.so"]]
    assert rows(run("report -s sym --percent-limit 50%")) == [
        ["75.00%", "3,000", "touch"],
        ["...", "2", "rows", "in", "all"],
    ]
    assert rows(run("report -s dso -s sym,dso")) == rows(run("report -s dso,symbol"))
    assert len(rows(run("report perf.data -s addr"))) == 4000
    assert ["75.00%", "75.00%", "3,000", "touch"] in rows(run("report --children -s symbol"))
    assert "Did you mean 'symbol'" in run("report -s symbl", status=1)
    assert f"perfev {perfev.__version__}" in run("report --header")


def test_batches_add_up_to_the_whole(recorded):
    whole, parts, symbolizer = Hotspots(children=True), Hotspots(children=True), perfev.analysis.Symbolizer()
    whole.add(perfev.load(recorded), perfev.symbolize(perfev.load(recorded)))
    batches = list(perfev.stream(recorded, batch_size=4096))
    for batch in batches:
        parts.add(batch, symbolizer(batch))
    assert len(batches) > 1 and repr(parts) == repr(whole)


def test_a_pipe_from_record(cli):
    recorder = cli.start("record", "-q", "-e", "faults", "-o", "-", "true")
    assert re.match(r"standard input\n\nfaults: \d+ samples", cli("report", stdin=recorder.stdout).stdout)
    (cli.folder / "perf.data").touch()
    assert "to read the pipe, give -i -" in cli("report", stdin=subprocess.PIPE, status=1).stderr


@needs("program:perf")
def test_a_pipe_from_perf(cli):
    recorder = cli.spawn(
        ["perf", "record", "-q", "-e", "faults:u", "-c", "1", "-o", "-", "true"], stdout=subprocess.PIPE
    )
    report = cli("report", "-i", "-", "-s", "comm", stdin=recorder.stdout).stdout
    assert rows(report)[0][::2] == ["100.00%", "true"] and "user only" in report


def test_bad_input(run, tmp_path):
    assert run("report -i nonesuch", status=1) == "perfev: nonesuch: No such file or directory\n"
    (tmp_path / "text").write_text("# Overhead  Command\n")
    assert "it is a text file" in run("report text", status=1)
    (tmp_path / "cut").write_bytes((tmp_path / "perf.data").read_bytes()[:200_000])
    assert "--partial reads" in run("convert cut out.json", status=1) and not (tmp_path / "out.json").exists()
    assert "the file is cut short" in run("report --partial -s tid cut")
    assert "--symfs is not a folder" in run("report --symfs nowhere", status=1)


@needs("corpus")
def test_recordings_of_other_machines(run):
    folder = CORPUS / "perfdata/google+perf_data_converter"
    levels = rows(run(f"report -s mem {folder}/perf.data.weight_struct"))
    assert {level: int(count) for _, count, level in levels} == {"LFB": 5, "L1": 4, "L3": 4, "L2": 1}
    # These are the shares that `perf mem report --sort mem` gives.
    assert [(level, share) for share, _, level in levels] == [
        ("LFB", "42.26%"),
        ("L3", "29.39%"),
        ("L1", "23.88%"),
        ("L2", "4.46%"),
    ]
    assert "the hardware dropped 2 samples" in run(f"report -s comm {folder}/perf.data.lost_samples-4.4")
    assert "paused sampling" in run(f"report -s cpumode {folder}/perf.data.piped.target.throttled-3.4")


def test_profile_formats(run, tmp_path):
    assert "choose with -e from: minor-faults, faults" in run("convert -o out.folded", status=1)
    stacks = [line.rsplit(" ", 1) for line in run("convert -e minor-faults --to folded -o -").splitlines()]
    assert sum(int(count) for stack, count in stacks if stack.endswith(";touch")) == 3000
    for output in "out.speedscope.json", "out.pb.gz", "OUT.HTML":
        assert run(f"convert perf.data {output}") == ""
    assert json.loads((tmp_path / "out.speedscope.json").read_text())["profiles"][0]["endValue"] == 4000
    assert b"touch" in gzip.decompress((tmp_path / "out.pb.gz").read_bytes())
    assert '"touch"' in (tmp_path / "OUT.HTML").read_text()
    run("convert -e minor-faults -o one.data")
    assert len(perfev.load("one.data").samples) == 4000


@needs("module:pyarrow")
def test_parquet(run):
    from pyarrow import parquet

    run("convert -e minor-faults -o out.parquet")
    assert parquet.read_table("out.parquet")["symbol"].to_pylist() == ["touch"] * 3000 + ["store"] * 1000
    run("convert --no-symbols --to Parquet -o out")
    table = parquet.read_table("out")
    assert (
        "symbol" not in table.column_names
        and table["ip"].to_pylist() == perfev.load("perf.data").samples["ip"].tolist()
    )


def test_convert_refuses_to_guess_or_to_overwrite_its_input(run):
    assert "give --to" in run("convert -o out.xyz", status=2)
    assert "the input itself" in run("convert -o ./perf.data", status=2)
    assert "name one file to write" in run("convert perf.data", status=2)
    assert "Did you mean 'minor-faults'" in run("convert -e minor-fault -o out.json", status=1)


@needs("module:pexpect")
def test_a_long_conversion_shows_progress_only_on_a_terminal(cli, recorded, monkeypatch):
    import pexpect

    monkeypatch.setenv("TERM", "xterm")
    script = 'until [ -e go ]; do sleep 0.05; done | cat - "$1" | "$0" -m perfev convert -i - -o out.json'
    with pexpect.spawn("sh", ["-c", script, sys.executable, str(recorded)], cwd=cli.folder, timeout=60) as terminal:
        terminal.expect([r"\[\d+ s\] reading standard input", pexpect.TIMEOUT], timeout=20)
        (cli.folder / "go").touch()
        assert terminal.after != pexpect.TIMEOUT
        assert b"\r\x1b[K" in terminal.read()
    assert (cli.folder / "out.json").exists()
    assert "\x1b" not in cli("convert", recorded, "again.json").stderr


def test_the_members_of_a_sampled_group_are_explained():
    with perfev.Sampler("{minor-faults,major-faults}:S", target=perfev.Thread()) as sampler:
        Pages(10).touch()
    hotspots = Hotspots(["tid"])
    hotspots.add(sampler.recording, sampler.recording.samples)
    assert "no samples of major-faults" in repr(hotspots)


# Two functions fault, in memory that is too small for a huge page.
# If STRAY is defined, one that does so 9 times in 10 uses the frame pointer for something else.
STACKS = r"""
__attribute__((noinline)) void tidy(char *at) { *at = 1; }
__attribute__((noinline)) void untidy(char *at) {
#ifdef STRAY
    __asm__ volatile("mov %%rbp, %%rdx; xor %%ebp, %%ebp; movb $1, (%0); mov %%rdx, %%rbp"
        :: "r"(at) : "rdx", "memory");
#endif
    *at = 1;
}
static char memory[500 << 12];
void work(void) {
    for (int page = 0; page < 500; page++) (page % 10 ? untidy : tidy)(memory + (page << 12));
    __asm__ volatile("mov $60, %eax; xor %edi, %edi; syscall");
}
__asm__(".globl _start\n_start: xor %ebp, %ebp; call work");
"""


@needs("x86_64", "program:cc")
def test_stacks_that_are_mostly_broken_are_said_with_the_remedy(cli):
    (cli.folder / "stacks.c").write_text(STACKS)
    build = "cc", "-O0", "-nostdlib", "-static", "-fno-omit-frame-pointer", "-fno-stack-protector", "stacks.c"
    subprocess.run([*build, "-DSTRAY"], cwd=cli.folder, check=True)
    cli("record", "-e", "minor-faults:u", "-g", "./a.out")
    remedy = r"(8[89]|90)\.\d% of the stacks stop short.*-fno-omit-frame-pointer"
    assert re.search(remedy, cli("report").stdout)
    assert re.search(remedy, cli("convert", "-o", "out.html").stderr)

    subprocess.run(build, cwd=cli.folder, check=True)
    cli("record", "-e", "minor-faults:u", "-g", "./a.out")
    assert "stop short" not in cli("report").stdout + cli("convert", "-o", "out.html").stderr


def test_memory_levels_without_latencies_say_so(cli):
    cli("record", "-e", "minor-faults", "-d", "true")
    assert "the samples have no latencies" in cli("report", "-s", "mem").stdout
