import csv
import json
import os
import re
import signal
import statistics
import sys

import pytest

import perfev
from perfev.frontends.cli import main

from support import needs, system
from support.workload import SLACK, python, toucher

pytestmark = needs("perf_event")


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def faults(cli, *arguments):
    (found,) = objects(cli("stat", "--json", "-e", "minor-faults", *arguments).stderr)
    return found


def test_it_counts_the_command_and_not_itself(cli):
    more = faults(cli, "--", *toucher(5001))["counter-value"] - faults(cli, *toucher(1))["counter-value"]
    assert abs(more - 5000) < SLACK
    assert faults(cli, "true")["counter-value"] < 400


@pytest.mark.parametrize(
    "events",
    [
        ["-e", "faults,task-clock"],
        ["-e", "faults", "-e", "task-clock", "--"],
        ["-efaults, task-clock"],
        ["--event={faults,task-clock}"],
    ],
)
def test_the_table_goes_to_stderr_and_the_command_keeps_its_options(cli, events):
    done = cli("stat", *events, "echo", "x", "-r", "--", "--json", "-h")
    assert done.stdout == "x -r -- --json -h\n"
    assert re.search(r"\d+ +faults .*\n *[\d.]+ +ms +task-clock +[\d.]+ CPUs used.*\n.* ms +elapsed", done.stderr)


def test_the_command_keeps_descriptors_that_the_shell_gave_it(cli):
    reader, writer = os.pipe()
    with open(reader) as pipe:
        cli("stat", "-e", "faults", *python(f"import os; os.write({writer}, b'hi')"), pass_fds=[writer])
        os.close(writer)
        assert pipe.read() == "hi"


@needs("no_hardware_pmu")
def test_default_events_that_the_machine_lacks_are_named_and_asked_ones_are_an_error(cli):
    table = cli("stat", "-d", "true").stderr
    assert "page-faults" in table
    assert re.search("no hardware PMU: cycles, instructions, branches, branch-misses, L1-dcache-loads", table)
    by_name = {each["event"]: each for each in objects(cli("stat", "--json", "true").stderr)}
    assert by_name["cycles"]["counter-value"] is None and "no hardware PMU" in by_name["cycles"]["notes"][0]
    assert "<not supported>,,cycles," in cli("stat", "-x,", "true").stderr
    message = cli.fails("stat", "-e", "cycles", "touch", "ran")
    assert "no hardware PMU" in message and "`perfev list`" in message and "Errno" not in message
    assert not (cli.folder / "ran").exists()


@needs("hardware_pmu")
def test_ipc_on_hardware(cli):
    assert "instructions per cycle" in cli("stat", "-e", "{cycles:u,instructions:u}", *toucher(100)).stderr


@needs("paranoid_2")
def test_an_unprivileged_user_is_told_what_is_left_out(capfd):
    assert system.unprivileged(lambda: main(["stat", "true"])) == 0
    table = capfd.readouterr().err
    assert re.search("page-faults .*user only", table)
    assert "not permitted to this user: context-switches, cpu-migrations" in table
    assert system.unprivileged(lambda: main(["stat", "-a", "true"])) == 1
    assert "perf_event_paranoid=0" in capfd.readouterr().err


def test_repeats_give_the_mean_and_its_standard_error(cli):
    grows = (
        "import mmap\nwith open('runs', 'a') as f: n = f.tell(); f.write('x')\n"
        "m = mmap.mmap(-1, (1 + 4000 * n) * mmap.PAGESIZE)\nfor at in range(0, len(m), mmap.PAGESIZE): m[at] = 1"
    )
    base = faults(cli, *python(grows))["counter-value"]
    found = faults(cli, "-r", 3, *python(grows))
    expected = [base + 4000 * n for n in (1, 2, 3)]
    assert found["runs"] == 3 and abs(found["counter-value"] - expected[1]) < SLACK
    assert found["variance"] == pytest.approx(100 * statistics.stdev(expected) / 3**0.5 / expected[1], rel=0.05)


def test_a_failure_in_any_repeat_is_said_and_passed_on(cli):
    done = cli("stat", "-r3", "sh", "-c", "test -e once || { touch once; exit 7; }", status=7)
    assert "the command failed in 1 of 3 runs" in done.stderr


def test_intervals_add_up_to_the_whole(cli):
    command = python(toucher(3000)[-1] + "\nimport time; time.sleep(0.2)")
    parts = objects(cli("stat", "-j", "-I", 30, "-e", "minor-faults", *command).stderr)
    ends = [part["interval"] for part in parts]
    assert len(parts) > 2 and ends == sorted(set(ends))
    assert sum(part["elapsed"] for part in parts) == pytest.approx(ends[-1])
    assert abs(sum(part["counter-value"] for part in parts) - faults(cli, *command)["counter-value"]) < SLACK


@pytest.mark.parametrize("option", ["-p", "-t"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, None])
def test_attaching_ends_with_a_signal_or_with_the_target(cli, option, ending):
    target = cli.waiting_toucher(2000)
    stat = cli.start("stat", "-j", "-I", 20, "-e", "minor-faults", option, target.pid, "-o", "-")
    first = stat.stdout.readline()
    os.write(target.stdin.fileno(), b"\n")
    target.stdout.readline()
    if ending:
        stat.send_signal(ending)
    else:
        target.kill()
    total = sum(part["counter-value"] for part in objects(first + stat.stdout.read()))
    assert stat.wait() == (128 + ending if ending else 0)
    assert 2000 <= total < 2000 + SLACK


def test_beside_a_target_the_command_only_sets_the_duration(cli):
    assert faults(cli, "-p", cli.waiting_toucher(1).pid, *toucher(1000))["counter-value"] < SLACK
    target = cli.waiting_toucher(1)
    stat = cli.start("stat", "-p", target.pid, "sh", "-c", "echo $$; exec sleep 600")
    sleeper = int(stat.stdout.readline())
    target.kill()
    assert f"Counts for process {target.pid}" in cli.finish(stat).stderr
    assert not os.path.exists(f"/proc/{sleeper}")


@needs("root")
def test_whole_cpus(cli):
    assert faults(cli, "-a", *toucher(3000))["counter-value"] > 3000
    cpu = min(os.sched_getaffinity(0))
    (one,) = objects(cli("stat", "-j", "-C", cpu, "-A", "-e", "cpu-clock", "sleep", 0.3).stderr)
    assert one["cpu"] == cpu and one["counter-value"] > 0.3e9 and one["metric-unit"] == "CPUs used"
    assert cli("stat", "-a", "--per-socket", "-x;", "-e", "cs", "true").stderr.startswith("S")


@needs("cgroups")
def test_a_cgroup(cli):
    name = f"perfev-cli-{os.getpid()}"
    folder = os.path.join(perfev.Host().cgroup_root, name)
    os.mkdir(folder)
    try:
        outside = faults(cli, "-G", name, *toucher(2000))
        inside = faults(
            cli, "-a", "-G", name, "sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "-", *toucher(2000)
        )
    finally:
        os.rmdir(folder)
    assert outside["counter-value"] == 0 and inside["counter-value"] > 2000


def test_csv_and_files(cli):
    for extra in [], ["--append"]:
        assert not cli(
            "stat", "-x", ",", "-o", "out.csv", *extra, "-e", "software/config=5,name='a,b'/u", "true"
        ).stderr
    rows = list(csv.reader((cli.folder / "out.csv").read_text().splitlines()))
    assert [(row[2], row[4], row[-1]) for row in rows] == [("a,b", "100.00", "user only")] * 2
    assert 0 < int(rows[0][0]) < 400
    cli.fails("stat", "-o", "out.csv", "-e", "nonesuch", "true")
    assert len((cli.folder / "out.csv").read_text().splitlines()) == 2
    assert "No such file" in cli.fails("stat", "-o", "nowhere/out", "touch", "ran")
    assert not (cli.folder / "ran").exists()


def test_ctrl_c_leaves_the_run_that_it_cut_out_of_the_mean(cli):
    stat = cli.start("stat", "-r9", "sh", "-c", "echo >> runs; [ $(wc -l < runs) = 3 ] || exit 0; echo; exec sleep 600")
    stat.stdout.readline()
    stat.send_signal(signal.SIGINT)
    table = cli.finish(stat, 130).stderr
    assert "mean of 2 runs" in table and "SIGINT cut run 3 short" in table


def test_a_command_may_handle_ctrl_c_and_a_second_one_kills_it(cli):
    code = "import signal, time\nsignal.signal(2, lambda *_: print(flush=True))\nprint(flush=True)\ntime.sleep(600)"
    stat = cli.start("stat", *python(code))
    for _ in range(2):
        stat.stdout.readline()
        stat.send_signal(signal.SIGINT)
    assert "task-clock" in cli.finish(stat, 128 + signal.SIGKILL).stderr


@needs("module:pexpect")
def test_ctrl_c_at_a_terminal_reaches_the_command_once(cli):
    import pexpect

    code = (
        "import signal, sys, time\ngot = []\nsignal.signal(2, lambda *_: got.append(1))\nprint('ready'.upper())\n"
        "while not got: time.sleep(0.01)\ntime.sleep(0.3)\nsys.exit(40 + len(got))"
    )
    arguments = ["-m", "perfev", "stat", *python(code)]

    def as_at_a_prompt():
        # If the tests are a script's background job, they inherit an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with pexpect.spawn(sys.executable, arguments, timeout=60, preexec_fn=as_at_a_prompt) as terminal:
        terminal.expect("READY")
        terminal.sendintr()
        terminal.expect("task-clock")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 41
