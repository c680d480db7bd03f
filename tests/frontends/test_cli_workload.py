"""What ``stat`` and ``record`` share: what a command inherits, and when it is measured."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import perfev

from support import needs
from support.workload import SLACK, python, toucher

pytestmark = needs("perf_event")
BOTH = pytest.mark.parametrize("command", ["stat", "record"])


def start_measuring(cli, command, *arguments, **keywords):
    output = ("--json", "-o", "counts") if command == "stat" else ()
    return cli.start(command, *output, "-e", "minor-faults", *arguments, **keywords)


def result(cli, command):
    if command == "stat":
        return json.loads((cli.folder / "counts").read_text())["counter-value"]
    return len(perfev.load(cli.folder / "perf.data").samples)


def faults(cli, command, *arguments):
    cli.finish(start_measuring(cli, command, *arguments))
    return result(cli, command)


@BOTH
@pytest.mark.parametrize("locale", [{"LANG": "C"}, {"LC_CTYPE": "POSIX"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_command_gets_the_callers_environment(cli, command, locale):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    env |= {**locale, "NOT_UTF_8": "\udcff"}
    expected = set(subprocess.run(["env", "-0"], env=env, capture_output=True, check=True).stdout.split(b"\0"))
    for target in [], ["-p", cli.waiting_toucher(1).pid]:
        assert set(cli(command, *target, "env", "-0", env=env, text=False).stdout.split(b"\0")) == expected


@BOTH
@pytest.mark.parametrize("ignored", [(), (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)])
def test_the_command_ignores_the_signals_that_the_caller_does(cli, command, ignored):
    def prepare():
        for number in set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

    mask = int(cli(command, "grep", "SigIgn", "/proc/self/status", preexec_fn=prepare).stdout.split()[1], 16)
    assert {number for number in range(1, 32) if mask >> (number - 1) & 1} == set(ignored)


def test_sigint_ends_a_background_job_whose_command_ignores_it(cli):
    def ignore():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    stat = cli.start("stat", "sh", "-c", "echo; exec sleep 600", preexec_fn=ignore)
    stat.stdout.readline()
    status = Path(f"/proc/{stat.pid}/status")
    cli.until(lambda: int(re.search(r"SigCgt:\s*(\w+)", status.read_text())[1], 16) & (1 << signal.SIGINT - 1))
    stat.send_signal(signal.SIGINT)
    assert "task-clock" in cli.finish(stat, 128 + signal.SIGTERM).stderr


@pytest.mark.parametrize("is_the_target", [True, False])
def test_the_command_keeps_the_callers_limit_on_descriptors(cli, is_the_target):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 2048:
        pytest.skip("needs a hard limit of 2,048 descriptors")
    events = ",".join(f"faults/name=e{number}/" for number in range(1100))
    target = [] if is_the_target else ["-p", cli.waiting_toucher(1).pid]

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

    assert cli("stat", "-e", events, *target, "sh", "-c", "ulimit -n", preexec_fn=limit).stdout == "1024\n"


@BOTH
def test_a_delay_leaves_out_the_start_but_not_a_child_that_was_born_in_it(cli, command):
    child = f"{toucher(3000)[-1]}\nimport time; time.sleep(2.5)\n{toucher(1000)[-1].replace('m =', 'kept = m; m =')}"
    code = f"import os\nif os.fork(): os.wait(); os._exit(0)\n{child}\nos._exit(0)"
    assert 1000 <= faults(cli, command, "-D", 2000, *python(code)) < 1000 + SLACK
    if command == "record":
        assert perfev.symbolize(perfev.load(cli.folder / "perf.data"))["dso"].isin(["unknown"]).sum() == 0


def test_a_command_that_ends_within_the_delay_gives_nothing_and_says_so(cli):
    done = cli.finish(start_measuring(cli, "stat", "-D", "10min", *toucher(100)))
    assert result(cli, "stat") == 0 and "within the delay" in done.stderr
    (cli.folder / "perf.data").write_text("earlier")
    assert "within the delay" in cli.fails("record", "-D", "10min", "true")
    assert (cli.folder / "perf.data").read_text() == "earlier" and sorted(os.listdir(cli.folder)) == [
        "counts",
        "perf.data",
    ]


def test_only_the_ranges_of_a_delay_are_measured(cli):
    target = cli.waiting_toucher(1)
    done = cli("stat", "-j", "-e", "duration_time", "-p", target.pid, "-D", "100-300,3000-3200")
    assert 0.1e9 < json.loads(done.stderr)["counter-value"] < 2e9


@BOTH
def test_a_timeout_ends_the_command_and_keeps_the_result(cli, command):
    # What the command does once it is told to end is no longer measured.
    code = (
        f"import signal, time\ndef clean_up(*_):\n    exec({toucher(5000)[-1]!r}, {{}})\n    print('ended')\n"
        f"    raise SystemExit(3)\nsignal.signal(15, clean_up)\n{toucher(2000)[-1]}\ntime.sleep(600)"
    )
    done = cli.finish(start_measuring(cli, command, "--timeout", "2s", *python(code)))
    assert done.stdout == "ended\n" and 2000 < result(cli, command) < 5000


@BOTH
def test_a_timeout_leaves_a_running_process_alone(cli, command):
    target = cli.waiting_toucher(1)
    assert faults(cli, command, "--timeout", 50, "-p", target.pid) < SLACK and target.poll() is None


SPIN = "import time\nwhile time.process_time() < 0.3: sum(range(100_000))\n"


def test_the_time_events_of_a_command(cli):
    events = "user_time,{task-clock,duration_time:u}", "-e", "system_time"
    rows = [
        json.loads(line)
        for line in cli("stat", "-j", "-e", *events, *python(SPIN + "time.sleep(0.3)")).stderr.splitlines()
    ]
    assert [row["event"] for row in rows] == ["user_time", "task-clock", "duration_time:u", "system_time"]
    user, _, duration, system = (row["counter-value"] for row in rows)
    assert {row["unit"] for row in rows} == {"ns"} and duration >= 0.6e9
    assert user > system and 0.3e9 <= user + system < 0.4e9


@pytest.mark.parametrize("option", ["-p", "-t"])
def test_the_time_events_of_a_running_task_are_not_those_of_the_command(cli, option):
    target = cli.spawn(
        python(
            f"{SPIN}print(flush=True)\nimport os\nwhile not os.path.exists('go'): time.sleep(0.1)\n"
            "while time.process_time() < 0.9: sum(range(100_000))\nopen('done', 'w')\ntime.sleep(600)"
        ),
        stdout=subprocess.PIPE,
    )
    target.stdout.readline()
    waiter = "sh", "-c", "touch go; until [ -e done ]; do sleep 0.1; done"
    rows = cli("stat", "-x,", "-e", "user_time,system_time", option, target.pid, *waiter).stderr.splitlines()
    assert 0.5e9 < sum(int(row.split(",")[0]) for row in rows) < 0.7e9


@BOTH
@pytest.mark.parametrize("line", ["-p {0},{1}", "-p {0} -p {1}", "-p {0},{1},{0}", "-t {0},{1}"])
def test_each_of_several_targets_is_measured_once(cli, command, line):
    targets = cli.waiting_toucher(1000), cli.waiting_toucher(2000)
    ids = line.format(*(target.pid for target in targets)).split()
    # The command runs once measuring has begun, and ends when its input does.
    measuring = start_measuring(cli, command, *ids, "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE)
    measuring.stdout.readline()
    for target in targets:
        os.write(target.stdin.fileno(), b"\n")
        target.stdout.readline()
        if target is targets[0]:  # the end of one does not end the measurement
            target.kill()
            target.wait()
    cli.finish(measuring)
    assert 3000 <= result(cli, command) < 3000 + 2 * SLACK


@BOTH
def test_without_inheriting_a_commands_child_is_left_out(cli, command):
    parent = "sh", "-c", '"$@"; true', "-", *toucher(5000)
    assert faults(cli, command, *parent) > 5000
    assert 0 < faults(cli, command, "-i", *parent) < 1000


@BOTH
def test_without_inheriting_a_running_process_has_no_later_children(cli, command):
    def faults_of_a_shell(*options):
        shell = cli.spawn(
            ["sh", "-c", 'echo; read line; "$@"; true', "-", *toucher(5000)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        shell.stdout.readline()
        measuring = start_measuring(cli, command, *options, "-p", shell.pid, "sh", "-c", "echo; exec sleep 600")
        measuring.stdout.readline()
        shell.communicate(b"\n")
        cli.finish(measuring)
        return result(cli, command)

    assert faults_of_a_shell() > 5000 and faults_of_a_shell("--no-inherit") < 1000


@BOTH
def test_the_end_of_a_command_is_seen_at_once_and_not_at_the_next_look(cli, command):
    """Otherwise the elapsed time is rounded up. Here the next look would come after the test has given up."""
    code = (
        "import sys\nfrom perfev.frontends.cli import main, workload\nworkload._POLL_SECONDS = 1000\n"
        f"sys.exit(main([{command!r}, '-e', 'minor-faults', '-o', 'result', 'sleep', '0.1']))"
    )
    assert cli.spawn([sys.executable, "-c", code], stderr=subprocess.DEVNULL).wait(timeout=30) == 0
