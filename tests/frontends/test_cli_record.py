import io
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import perfev
from perfev.frontends.cli import main

from support import needs, system
from support.workload import PAGE, SLACK, python, toucher

pytestmark = needs("perf_event")


def record(cli, *arguments):
    summary = cli("record", *arguments).stderr
    recording = perfev.load(cli.folder / "perf.data")
    count = len(recording.samples)
    assert ("wrote 1 sample (" if count == 1 else f"wrote {count:,} samples (") in summary
    return recording


def test_every_fault_or_every_hundredth(cli):
    few, many = (len(record(cli, "-e", "minor-faults", *toucher(pages)).samples) for pages in (1, 5001))
    assert abs(many - few - 5000) < SLACK
    assert abs(len(record(cli, "-e", "minor-faults", "-c", 100, *toucher(5001)).samples) - many / 100) < 4


def test_options_become_fields(cli):
    options = "-e", "minor-faults", "-g", "-d", "-W", "-T", "-k", "mono", "-m", "1M", "--switch-events"
    recording = record(cli, *options, "--", *toucher(10))
    attr = recording.events[0].attr
    assert {"callchain", "addr", "data_src", "weight", "time", "cpu", "ip"} <= set(recording.samples.columns)
    assert attr.clockid == time.CLOCK_MONOTONIC and attr.use_clockid and attr.context_switch and attr.mmap_data
    assert record(cli, "-e", "cpu-clock", "-F", 997, "true").events[0].attr.sample_freq == 997


@needs("root", "format_lost")
def test_physical_addresses_and_page_sizes(cli):
    samples = record(cli, "-e", "minor-faults", "--phys-data", "--data-page-size", *toucher(1000)).samples
    assert (samples["data_page_size"] == PAGE).sum() >= 1000 and samples.valid("phys_addr").sum() >= 1000
    assert "cpu-clock has no data addresses" in cli("record", "-e", "cpu-clock", "-d", "true").stderr
    assert "warning: page-faults fires before" in cli("record", "-e", "page-faults", "--phys-data", "true").stderr


@needs("tracefs", "root")
def test_a_tracepoint_keeps_its_fields_beside_stacks(cli):
    recording = record(cli, "-g", "-e", "sched:sched_process_exit", "true")
    assert recording.trace("sched:sched_process_exit")["comm"].tolist() == ["true"]


@needs("x86_64")
def test_stacks_are_copied_for_perf_to_unwind(cli):
    recording = record(cli, "-e", "faults:u", "--call-graph", "dwarf", "true")
    assert {"regs_user", "stack_user"} <= set(recording.samples.columns)
    assert recording.events[0].attr.exclude_callchain_user


@needs("hardware_pmu")
def test_the_default_event_on_hardware(cli):
    assert record(cli, "true").events[0].name == "cycles"


@needs("branch_stack")
def test_branches(cli):
    assert record(cli, "-j", "any,u", "-e", "cycles:u", *toucher(9000)).samples["branch_stack"].lengths.any()


@needs("no_hardware_pmu")
def test_the_default_event_is_named(cli):
    assert (
        "sampling cpu-clock; not supported by this machine, which has no hardware PMU: cycles"
        in cli("record", "true").stderr
    )
    assert cli("record", "-q", "-e", "faults:uk" if os.geteuid() == 0 else "dummy", "true").stderr == ""


@needs("paranoid_2")
def test_user_only_is_said(capfd):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            return main(["record", "-q", "-e", "faults", "-o", f"{folder}/perf.data", "true"])

    assert system.unprivileged(run) == 0
    assert "user only" in capfd.readouterr().err


@needs("format_lost")
def test_loss_is_said_even_when_quiet(cli):
    stops_the_reader = f"import os\nos.kill(os.getppid(), 19)\n{toucher(5000)[-1]}\nos.kill(os.getppid(), 18)"
    said = cli("record", "-q", "-m", 1, "-e", "minor-faults", *python(stops_the_reader)).stderr
    lost = perfev.load(cli.folder / "perf.data").lost
    assert lost > 1000 and f"warning: {lost:,} samples were lost" in said and "(-m)" in said
    assert f"{lost:,} samples were lost" in cli("report").stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_whole_file(cli, ending):
    code = (
        toucher(2000)[-1]
        + "\nimport signal, time\nsignal.signal(2, signal.SIG_DFL)\nprint(flush=True)\ntime.sleep(600)"
    )
    recorder = cli.start(
        "record", "-e", "minor-faults", *python(code), preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)
    )
    recorder.stdout.readline()
    recorder.send_signal(ending)
    cli.finish(recorder, 128 + ending)
    assert len(perfev.load(cli.folder / "perf.data").samples) > 2000


def test_ctrl_c_ends_the_recording_of_a_process_and_not_the_process(cli):
    (cli.folder / "perf.data").write_text("earlier")
    target = cli.waiting_toucher(2000)
    recorder = cli.start("record", "-e", "minor-faults", "-p", target.pid)
    cli.until((cli.folder / "perf.data.old").exists)
    os.write(target.stdin.fileno(), b"\n")
    target.stdout.readline()
    recorder.send_signal(signal.SIGINT)
    cli.finish(recorder, 130)
    samples = perfev.load(cli.folder / "perf.data").samples
    assert 2000 <= len(samples) < 2000 + SLACK and set(samples["pid"]) == {target.pid}
    assert target.poll() is None and (cli.folder / "perf.data.old").read_text() == "earlier"


def test_a_failed_start_leaves_the_earlier_file(cli):
    (cli.folder / "perf.data").write_text("earlier")
    cli.fails("record", "nonesuch", status=127)
    cli.fails("record", "-p", os.getpid(), "nonesuch", status=127)
    cli.fails("record", "-e", "nonesuch", "true")
    assert os.listdir(cli.folder) == ["perf.data"] and (cli.folder / "perf.data").read_text() == "earlier"


def test_standard_output_gets_only_the_recording(cli):
    done = cli("record", "-e", "faults", "-o", "-", "echo", "hello", text=False)
    assert len(perfev.load(io.BytesIO(done.stdout)).samples) > 10 and done.stderr.startswith(b"hello\n")
    assert not os.listdir(cli.folder)


@needs("program:perf")
def test_perf_reads_the_file(cli):
    samples = record(cli, "-e", "minor-faults", *toucher(100)).samples
    script = subprocess.run(["perf", "script", "-F", "tid"], cwd=cli.folder, capture_output=True, text=True, check=True)
    assert list(map(int, script.stdout.split())) == samples["tid"].tolist()


@needs("x86_64")
def test_the_size_of_a_stack_copy_and_the_depth_of_a_stack(cli):
    recording = record(cli, "-e", "faults:u", "--call-graph", "dwarf,16384", "true")
    assert recording.events[0].attr.sample_stack_user == 16384
    assert 0 < recording.samples["stack_user"].lengths.max() <= 16384
    recording = record(cli, "-e", "faults", "--call-graph", "fp,1", "true")
    assert set(perfev.symbolize(recording)["stack"].lengths.tolist()) == {1}


def test_a_device_or_a_pipe_gets_the_recording_and_stays_what_it_is(cli):
    fifo = cli.folder / "fifo"
    os.mkfifo(fifo)
    recorder = cli.start("record", "-e", "faults", "-o", fifo, "echo", "hello")
    assert len(perfev.load(io.BytesIO(fifo.read_bytes())).samples) > 10
    assert cli.finish(recorder).stdout == "hello\n" and fifo.is_fifo()
    done = cli("record", "-e", "faults", "-o", "/dev/null", "echo", "hello")
    assert done.stdout == "hello\n" and "to /dev/null" in done.stderr
    assert Path("/dev/null").is_char_device() and os.listdir(cli.folder) == ["fifo"]


def test_a_misleading_name_is_said(cli):
    assert "will be an uncompressed perf.data" in cli("record", "-q", "-o", "perf.data.zst", "true").stderr
    assert "will be a table" in cli("stat", "-o", "counts.json", "true").stderr
    assert not cli("stat", "--json", "-o", "counts.json", "true").stderr
