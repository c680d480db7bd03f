"""What all commands share, and ``list``."""

import json
import os
import subprocess
import sys

import pytest

import perfev
from perfev.frontends.cli import main

from support import needs

pytestmark = needs("perf_event")
COMMANDS = "doctor", "list", "stat", "record", "report", "convert"
TIME_EVENTS = "duration_time", "user_time", "system_time"


def test_help_and_version(cli):
    overview = cli().stdout
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert cli(command, "--help").stdout.startswith(f"usage: perfev {command}")
    assert cli("--version").stdout == f"perfev {perfev.__version__}\n"


@pytest.mark.parametrize("command", ["stat", "record"])
def test_the_exit_status_is_a_shells(cli, command):
    cli(command, "sh", "-c", "exit 42", status=42)
    assert "ended by signal 10" in cli(command, "sh", "-c", "kill -USR1 $$", status=128 + 10).stderr
    cli(command, "-p", cli.waiting_toucher(1).pid, "sh", "-c", "exit 3", status=3)
    assert "cannot run nonesuch: No such file" in cli.fails(command, "nonesuch", status=127)
    program = cli.folder / "program"
    program.write_text("neither a script nor a binary")
    assert "Permission denied" in cli.fails(command, "./program", status=126)
    program.chmod(0o755)
    assert "Exec format error" in cli.fails(command, "-e", "faults", "./program", status=126)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("stats", 2, "Did you mean 'stat'"),
        ("stat", 2, "give a command to run"),
        ("stat --jsn true", 2, "Did you mean '--json'"),
        ("stat -r 0 true", 2, "'0' is not a whole number"),
        ("stat -I 1,000 true", 2, "digits alone"),
        ("stat -r 2 -I 10 true", 2, "cannot go with -I"),
        ("stat -p 1,x", 2, "'x' is not a whole number"),
        ("stat -p ,", 2, "the list of ids is empty"),
        ("stat -p 1 2", 2, "join ids with commas"),
        ("stat -D -1 true", 2, "--control"),
        ("stat -D 30-40,10-20 true", 2, "in order and apart"),
        ("stat --timeout 0 true", 2, "shorter than 1 ms"),
        ("stat --timeout 1.000 true", 2, "a time with a unit"),
        ("stat -e user_time -I 10 true", 2, "known only at its end"),
        ("stat -e system_time -D 10 true", 2, "cannot go with"),
        ("stat -e user_time,user_time true", 1, "twice"),
        ("record -e duration_time true", 1, "counted by `perfev stat`, but not sampled"),
        ("record -o out.html true", 2, "`perfev convert -o out.html`"),
        ("record -o OUT.pb.gz true", 2, "perfev convert"),
        ("record --call-graph dwarf,65529 true", 2, "from 1 to 65528 bytes"),
        ("record --call-graph lbr,8 true", 2, "neither dwarf,BYTES nor fp,FRAMES"),
        ("record --call-graph dwraf true", 2, "invalid choice: 'dwraf'"),
        ("report --kallsyms nowhere -i x", 1, "--kallsyms is not a file"),
        ("report -i partial=True", 1, "partial=True: No such file"),
        ("stat -a -p 1", 2, "-a cannot go with -p"),
        ("stat -C 3-1 true", 2, "not a list of CPUs"),
        ("stat --append true", 2, "name one with -o"),
        ("stat -A true", 2, "need -a"),
        ("stat \N{EN DASH}e faults true", 2, "typographic dash"),
        ("stat -e minor-fualts true", 1, "Did you mean 'minor-faults'"),
        ("stat -e faults,faults true", 1, "twice"),
        ("stat -p 2147483647", 1, "no process or thread 2147483647"),
        ("stat -G nonesuch true", 1, "no cgroup 'nonesuch'"),
        ("record -c 1 -F 1 true", 2, "not allowed with"),
        ("record -m 1.5M true", 2, "neither a number of pages nor a size"),
        ("record -e faults -j anny true", 1, "Did you mean 'any'"),
        ("record -e faults -b true", 1, "no branch stack"),
        ("record -e faults -k sundial true", 1, "unknown clock"),
        ("record -o . true", 1, "a regular file"),
        ("list nonesuch-at-all", 1, "no event matches"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, monkeypatch, capfd, line, status, words):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == status
    out, err = capfd.readouterr()
    assert words in err and err.count("\n") == 1 and not out
    assert not os.listdir(tmp_path)


def test_what_is_quoted_cannot_drive_the_terminal(cli):
    assert "\x1b" not in cli.fails("stat", "\x1b[2J\nx\udcff", status=127)
    assert "\\x1b[2J" in cli("stat", "true", "\x1b[2J\udcff").stderr
    assert "\\xe9" in cli("stat", "true", "é", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stderr


@pytest.mark.parametrize(
    "line", ["list", "doctor", "--help", "stat -h", "stat -o - -I 10 sleep 600", "record -q -o - true"]
)
def test_a_closed_pipe_is_quiet(cli, line):
    reader, writer = os.pipe()
    os.close(reader)
    assert cli(*line.split(), stdout=writer, status=141).stderr == ""
    os.close(writer)


def test_closed_streams_do_no_harm(cli):
    cli("record", "sh", "-c", "exit 5", status=5, preexec_fn=lambda: (os.close(1), os.close(2)))
    assert perfev.load(cli.folder / "perf.data").events


def test_a_full_disk_is_one_message(cli):
    with open("/dev/full", "w") as full:
        assert "No space left" in cli.fails("list", "sw", stdout=full)
    assert "No space left" in cli.fails("stat", "-o", "/dev/full", "true")


@pytest.mark.parametrize("arguments", [["stat", "true"], ["list"]])
def test_counting_and_listing_import_no_numpy(arguments):
    code = f"import sys, perfev.frontends.cli as m; assert m.main({arguments}) == 0; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_list_gives_every_event_whole(cli):
    names = list(perfev.list_events())
    assert [line.split()[0] for line in cli("list").stdout.splitlines()[1:]] == [*names, *TIME_EVENTS]
    assert cli("list", "sw", "--raw-dump").stdout.split() == list(perfev.list_events("software"))
    found = json.loads(cli("list", "--json", "Task Clock", "minor-faults").stdout)
    assert [(each["name"], each["unit"]) for each in found] == [("task-clock", "ns"), ("minor-faults", "")]


def test_list_has_the_time_events(cli):
    assert cli("list", "tool", "--raw-dump").stdout.split() == list(TIME_EVENTS)
    (found,) = json.loads(cli("list", "--json", "duration_time").stdout)
    assert (found["kind"], found["unit"]) == ("tool", "ns")


def test_counting_imports_nothing_that_only_other_commands_need():
    code = (
        "import sys; from perfev.frontends.cli import main; main(['stat', 'true'])\n"
        "print(*{'csv', 'json', 'tempfile', 'perfev.live.sampling'}.intersection(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout == b"\n"


@needs("perf_event")
def test_of_an_option_that_takes_one_value_the_last_counts_with_a_warning(tmp_path, capfd):
    first, last = tmp_path / "first", tmp_path / "last"
    assert main(["stat", "-e", "faults", "-o", str(first), "-o", str(last), "true"]) == 0
    assert list(tmp_path.iterdir()) == [last]
    assert "-o is given more than once" in capfd.readouterr().err
