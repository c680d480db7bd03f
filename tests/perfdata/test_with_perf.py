"""Fresh recordings by the installed perf, and ours as perf reads them."""

import json
import re
import signal
import subprocess
import sys

import pytest

import perfev

from support import CORPUS, digest, needs, workload
from support.workload import Pages

pytestmark = needs("perf_event", "root", "program:perf")
FAULTS = ["-e", "minor-faults", "-c", "1", "-d", "--phys-data", "--data-page-size", "--code-page-size", "--sample-cpu"]
WORK = workload.toucher(5000)


def perf(*arguments, **keywords):
    return subprocess.run(["perf", *arguments], capture_output=True, check=True, **keywords).stdout


def perf_digest(path):
    return json.loads(
        subprocess.run(
            [sys.executable, CORPUS.parent / "tools/perf-digest", path], capture_output=True, check=True
        ).stdout
    )


@needs("corpus")
@pytest.mark.parametrize(
    "options",
    [
        FAULTS,
        [*FAULTS, "-g", "-W", "--transaction", "--all-cgroups", "-I", "--switch-events", "--namespaces"],
        [*FAULTS, "-z", "-m", "64"],
        [*FAULTS, "--threads"],
        [*FAULTS, "--threads", "-z"],
        ["-e", "cpu-clock/call-graph=fp/,minor-faults/period=10/", "-k", "monotonic"],
        ["-e", "minor-faults", "-c", "20", "--call-graph", "dwarf,512", "--buildid-mmap"],
        ["-e", "minor-faults", "-c", "1", "--no-timestamp", "--per-thread"],
    ],
    ids=" ".join,
)
def test_a_fresh_recording(options, tmp_path):
    path = tmp_path / "perf.data"
    perf("record", "-N", "--no-bpf-event", "-o", path, *options, "--", *WORK)
    expected = perf_digest(path)
    assert expected["samples"] > 100
    perfev.save(perfev.load(path), tmp_path / "saved")
    for recordings in [perfev.load(path)], perfev.stream(path, batch_size=30_000), [perfev.load(tmp_path / "saved")]:
        assert digest.of_columns(recordings, expected) == expected
    assert perf_digest(tmp_path / "saved") == expected


@pytest.mark.parametrize("read", [lambda pipe: [perfev.load(pipe)], perfev.stream], ids=["load", "stream"])
def test_straight_from_a_pipe(read):
    with subprocess.Popen(
        ["perf", "record", "-q", "-N", "--no-bpf-event", "-o", "-", *FAULTS, "--", *WORK], stdout=subprocess.PIPE
    ) as recorder:
        batches = list(read(recorder.stdout))
    assert 5000 < sum(len(batch.samples) + batch.lost for batch in batches) < 8000
    assert batches[-1].events[0].name == "minor-faults"


def test_a_folder_that_lacks_a_file(tmp_path):
    folder = tmp_path / "perf.data"
    perf("record", "-N", "--no-bpf-event", "-o", folder, "--threads", *FAULTS, "--", *WORK)
    assert len(perfev.load(folder / "data").samples) == len(perfev.load(folder).samples) > 5000
    (folder / "data.0").unlink()
    with pytest.raises(perfev.FormatError, match="some are missing; partial=True"):
        perfev.load(folder)


@needs("format_lost")
def test_the_totals_of_perf_are_not_added_to_its_lost_records(tmp_path):
    path = tmp_path / "perf.data"
    # A loss is announced with the next record on its CPU that finds room, so the program waits for perf to write.
    work = workload.python(f"""
import os, signal, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.kill(os.getppid(), signal.SIGSTOP)
{WORK[-1]}
for _ in range(3):
    size = os.path.getsize({str(path)!r})
    os.kill(os.getppid(), signal.SIGCONT)
    while os.path.getsize({str(path)!r}) == size:
        mmap.mmap(-1, 1).write(b"x")
        time.sleep(0.01)
""")
    perf(
        "record",
        "-N",
        "-o",
        path,
        "-m",
        "1",
        "-e",
        "minor-faults",
        "-c",
        "1",
        "--call-graph",
        "dwarf,1024",
        "--",
        *work,
    )
    recording = perfev.load(path)
    announced = sum(record.lost for record in recording.records(perfev.records.Lost))
    assert 0 < announced <= recording.lost
    assert (recording.lost_exact, recording.lost_samples) == (True, 0)
    assert 5000 < len(recording.samples) + recording.lost < 7000
    assert sum(batch.lost for batch in perfev.stream(path, batch_size=10_000)) == recording.lost


def test_what_a_killed_perf_leaves(tmp_path):
    path = tmp_path / "perf.data"
    # The program faults until perf has written a megabyte, however slow that is.
    waiting = workload.python(
        f"import os\nwhile os.path.getsize({str(path)!r}) < 1 << 20: exec({WORK[-1]!r})\nprint(flush=True); input()"
    )
    with subprocess.Popen(
        ["perf", "record", "-N", "-o", path, "-m", "8", *FAULTS, "--", *waiting],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGKILL)
        recorder.stdin.write(b"\n")
    with pytest.raises(perfev.FormatError, match=r"never finished.*partial=True"):
        perfev.load(path)
    recording = perfev.load(path, partial=True)
    assert recording.metadata.truncated
    assert len(recording.samples) > 500


@needs("workload")
@pytest.mark.parametrize("streamed", [False, True], ids=["save", "output"])
def test_perf_names_our_samples(streamed, tmp_path):
    path, pages, library = tmp_path / "perf.data", Pages(400), workload.library()
    fields = ["ip", "tid", "addr", "phys_addr", "data_page_size"]
    with perfev.Sampler("minor-faults", "cpu-clock", fields=fields, output=path if streamed else None) as sampler:
        library.touch(pages.address, 400, workload.PAGE)
        with open("/dev/urandom", "rb") as slow:  # time in the kernel, in a call that no test gives a BPF program
            slow.read(16 << 20)
    if not streamed:
        perfev.save(sampler.recording, path)
    recording = perfev.load(path)
    assert max(event.attr.size for event in recording.events) <= 128

    lines = perf("script", "-i", path, "--ns", "-F", "comm,tid,time,event,ip,sym,dso", text=True).splitlines()
    with open("/proc/self/comm") as name:
        assert {line.split()[0] for line in lines} == {name.read().strip()}
    found = [re.search(r"(\d+) +(\d+)\.(\d+): +(\S+): +([0-9a-f]+) ", line).groups() for line in lines]
    assert [(int(tid), int(s + ns), event, int(ip, 16)) for tid, s, ns, event, ip in found] == [
        (s.tid, s.time, s.event_name, s.ip) for s in recording.samples
    ]
    assert sum("minor-faults" in line and line.endswith(f" touch ({workload.library_path()})") for line in lines) == 400
    kernel = [line for line in lines if " ffff" in line]
    assert kernel and all("[kernel.kallsyms]" in line and "[unknown]" not in line for line in kernel)
    assert re.search(r"workload\.so +\[\.\] touch", perf("report", "-i", path, "--stdio", text=True))
    header = perf("report", "-i", path, "--header-only", "-I", text=True)
    assert f"hostname : {recording.metadata.hostname}" in header
    assert "CPU 0: Core ID" in header


@needs("tracefs")
def test_perf_prints_our_tracepoints(tmp_path):
    with perfev.Sampler(
        "sched:sched_process_exec", target=perfev.Command(["/bin/true"]), output=tmp_path / "perf.data"
    ):
        pass
    assert re.search(
        r"true .* sched:sched_process_exec: filename=/bin/true", perf("script", "-i", tmp_path / "perf.data", text=True)
    )
