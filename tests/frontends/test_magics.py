import html
import io
import re

import pytest

import perfev

from support import needs
from support.workload import SLACK

pytestmark = needs("perf_event", "module:IPython")


def run(shell, cell):
    """The cell's value, and each thing that it displayed by media type."""
    from IPython.utils.capture import capture_output

    shell.user_ns.pop("kept", None)
    with capture_output(stdout=False, stderr=False) as captured:
        outcome = shell.run_cell(cell)
    return outcome, [output.data for output in captured.outputs]


def test_a_line_is_counted_and_shown(shell):
    run(shell, "memory = Pages(3000)")
    outcome, (shown,) = run(shell, "%perfstat -e minor-faults,task-clock -v kept memory.touch()")
    assert outcome.success and outcome.result is None
    stat = shell.user_ns["kept"]
    assert 3000 <= stat["minor-faults"].value < 3000 + SLACK
    assert re.search(r"Counts for memory.touch\(\)\n.*\n *3,\d\d\d +minor-faults .*\n.* CPUs used", shown["text/plain"])
    assert ">minor-faults</td>" in shown["text/html"]


def test_a_cell_is_repeated_in_the_users_namespace(shell):
    run(shell, "memories = [Pages(n) for n in (1000, 2000, 3000)]")
    _, (shown,) = run(shell, "%%perfstat -r 3 -e minor-faults -v kept\nlast = memories.pop()\nlast.touch()")
    stat = shell.user_ns["kept"]
    assert [each.counts["minor-faults"].value for each in stat.runs] == pytest.approx([3000, 2000, 1000], abs=SLACK)
    assert stat["minor-faults"].error == pytest.approx(1000 / 3**0.5, rel=0.1)
    assert "mean of 3 runs" in shown["text/plain"] and re.search(r"\+- 2\d\.\d\d%", shown["text/plain"])
    assert shell.user_ns["last"].count == 1000


def test_each_run_has_only_its_own_children(shell):
    run(shell, "import subprocess\n%perfstat -r 3 -e minor-faults -v kept subprocess.run(toucher(5000))")
    first, *others = (each.counts["minor-faults"].value for each in shell.user_ns["kept"].runs)
    assert first > 5000 and others == pytest.approx([first] * 2, abs=3 * SLACK)


def test_other_threads_count_unless_asked_not_to(shell):
    run(
        shell,
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\npool.submit(int).result()",
    )
    line = "kept = %perfstat -qo {} -e minor-faults pool.submit(Pages(2000).touch).result()"
    assert run(shell, line.format(""))[1] == []
    assert shell.user_ns["kept"]["minor-faults"].value >= 2000
    run(shell, line.format("-t"))
    assert shell.user_ns["kept"]["minor-faults"].value < SLACK
    run(shell, "pool.shutdown()")


@pytest.mark.parametrize(
    "options",
    [
        "-e {faults,dummy}",
        "-e 'faults, dummy'",
        "-e faults, dummy",
        "-efaults -e dummy --",
        '--event="faults,dummy"',
        "\N{EN DASH}e \N{LEFT DOUBLE QUOTATION MARK}faults,dummy\N{RIGHT DOUBLE QUOTATION MARK}",
    ],
)
def test_options_as_people_type_them_and_the_statement_untouched(shell, options):
    run(shell, "faults = dummy = 1")
    run(shell, f"""%perfstat -v kept {options} text = '$faults  {{dummy}} -e' + "\\\\" """)
    assert list(shell.user_ns["kept"]) == ["faults", "dummy"]
    assert shell.user_ns["text"] == "$faults  {dummy} -e\\"


def test_inside_a_function_it_sees_the_locals(shell):
    run(
        shell,
        "def f(n):\n    stat = %perfstat -o -q -e minor-faults Pages(n).touch()\n    return stat\nkept = f(900)",
    )
    assert shell.user_ns["kept"]["minor-faults"].value >= 900


@needs("no_hardware_pmu")
def test_with_no_events_they_say_what_the_machine_lacks(shell):
    _, (stat,) = run(shell, "%perfstat pass")
    assert "page-faults" in stat["text/plain"] and "no hardware PMU: cycles, instructions" in stat["text/html"]
    outcome, shown = run(shell, "%%perfrecord\nsum(range(3_000_000))")
    assert [event.name for event in outcome.result.events] == ["cpu-clock"]
    assert "no hardware PMU: cycles" in shown[0]["text/plain"]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%perfstat", "no code to measure"),
        ("%perfstat -r 0 ran = 1", "whole number"),
        ("%perfstat -z ran = 1", "unrecognized arguments: -z"),
        ("%perfstat -v 1x ran = 1", "not the name of a variable"),
        ("%perfstat -e minor-fualts ran = 1", "Did you mean 'minor-faults'"),
        ("%%perfstat faults\nran = 1", "'faults' is not an option"),
        ("%%perfrecord -e faults -b\nran = 1", "no branch stack"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_runs(shell, capsys, cell, words):
    assert not run(shell, cell)[0].success and "ran" not in shell.user_ns
    out, err = capsys.readouterr()
    assert words in err and err.count("\n") == 1 and not out


def test_the_users_own_errors_come_through_and_what_was_measured_is_kept(shell):
    outcome, (shown,) = run(shell, "left = [1, 2]\n%perfstat -r 5 -v kept left.pop()")
    assert isinstance(outcome.error_in_exec, IndexError) and len(shell.user_ns["kept"].runs) == 2
    assert "run 3 did not finish" in shown["text/plain"]
    outcome, _ = run(shell, "%%perfrecord -e minor-faults -v kept\nPages(500).touch()\nraise KeyboardInterrupt")
    assert isinstance(outcome.error_in_exec, KeyboardInterrupt) and len(shell.user_ns["kept"].samples) >= 500
    assert isinstance(run(shell, "%perfstat perfev.parse_event('x')")[0].error_in_exec, perfev.EventError)


@needs("workload")
def test_perfrecord_returns_the_recording_and_shows_the_top_symbols(shell):
    run(shell, "memory, c = Pages(4000), library()")
    outcome, shown = run(shell, "%%perfrecord -e minor-faults -d --limit 1\nc.touch(memory.address, 4000, PAGE)")
    assert isinstance(outcome.result, perfev.Recording)
    assert len(shell.user_ns["memory"].within(outcome.result.samples)) == 4000
    assert re.search(r"\n *(9\d|100)\.\d\d% +4,00\d +workload.so +touch\b", shown[0]["text/plain"])
    assert ">touch</td>" in shown[0]["text/html"]


@needs("workload")
def test_the_flame_graph_is_in_a_sandbox(shell):
    run(shell, "memory, c = Pages(100), library()")
    outcome, shown = run(shell, "%%perfrecord -e minor-faults --flame\nc.touch(memory.address, 100, PAGE)")
    assert "callchain" in outcome.result.samples
    frame = re.fullmatch(
        r'<iframe [^<>]*sandbox="allow-scripts" [^<>]*srcdoc="([^<>"]*)"></iframe>', shown[1]["text/html"]
    )
    assert '"touch"' in html.unescape(frame[1])


def test_help_and_reloading(shell):
    before = len(shell.Completer.custom_matchers)
    shell.run_cell("%reload_ext perfev").raise_error()
    assert len(shell.Completer.custom_matchers) == before
    assert "--repeat" in shell.object_inspect_text("%perfstat") and "--flame" in shell.object_inspect_text(
        "%%perfrecord"
    )


def test_the_floor_is_shown_and_is_not_that_of_the_code(shell):
    run(shell, "memory = Pages(3000)")
    _, (shown,) = run(shell, "%perfstat -e minor-faults,task-clock -v kept memory.touch()")
    stat = shell.user_ns["kept"]
    assert stat["minor-faults"].floor < SLACK and stat["minor-faults"].value >= 3000
    assert 0 < stat["task-clock"].floor < stat["task-clock"].value
    assert re.search(r"floor\n(.*\n){3}the floor is what an empty statement counts", shown["text/plain"])
    counts, seconds = stat.runs[0]
    assert isinstance(counts, perfev.Counts) and seconds == stat.seconds


@pytest.mark.parametrize("option", ["", "-t"])
def test_time_events(shell, option):
    run(shell, "import time\ndef spin():\n    end = time.thread_time() + 0.1\n    while time.thread_time() < end: pass")
    run(shell, f"%perfstat {option} -e duration_time,user_time,system_time -v kept spin(); time.sleep(0.2)")
    duration, user, system = (mean.value for mean in shell.user_ns["kept"].values())
    assert duration >= 0.3e9 and 0.08e9 < user + system < 0.2e9


@needs("python_frames")
def test_perfprofile_names_cells_as_the_user_sees_them(shell):
    def stored(cell):
        """The cell's number."""
        number = shell.execution_count
        shell.run_cell(cell, store_history=True).raise_error()
        return number

    first = stored("import mmap\ndef fill(memory):\n    memory[::mmap.PAGESIZE] = bytes(3000)")
    stored("one, two, three = (mmap.mmap(-1, n * mmap.PAGESIZE) for n in (3000, 2000, 1000))")
    second = stored("%%perfprofile -q -t -e minor-faults:u -v kept\n\nfill(one)\ntwo[::mmap.PAGESIZE] = bytes(2000)")
    profile = shell.user_ns["kept"]
    assert [(row["srcline"], row["source"]) for row in profile.top()[:2]] == [
        (f"In[{first}]:3", "memory[::mmap.PAGESIZE] = bytes(3000)"),
        (f"In[{second}]:4", "two[::mmap.PAGESIZE] = bytes(2000)"),
    ]
    profile.write(folded := io.BytesIO(), format="folded")
    assert re.search(
        rf"^[^;]+;<module> \(In\[{second}\]:3\);fill \(In\[{first}\]:3\)", folded.getvalue().decode(), re.M
    )
    assert (
        "    memory[::mmap.PAGESIZE] = bytes(3000)"
        in perfev.analysis.annotate(profile.samples, "fill")["source"].tolist()
    )

    third = stored("pass\n%perfprofile -q -t -e minor-faults:u -v kept three[::mmap.PAGESIZE] = bytes(1000)")
    profile = shell.user_ns["kept"]
    assert profile.top()["srcline"][0] == f"In[{third}]:2"
    whole = perfev.analysis.top(profile.recording, inclusive=True)["srcline"].tolist()
    assert len(whole) == len(set(whole))


def test_perfprofile_refuses_a_bad_output_before_the_code_runs(shell, tmp_path):
    outcome, _ = run(shell, f"%perfprofile -o '{tmp_path}/absent/out.html' kept = 1")
    assert type(outcome.error_in_exec).__name__ == "UsageError" and "kept" not in shell.user_ns
    assert str(outcome.error_in_exec).endswith("absent/out.html: No such file or directory")


def test_perfprofile_shows_the_lines_of_a_cell(shell, tmp_path):
    run(shell, "import time")
    cell = "end = time.thread_time() + 0.2\nwhile time.thread_time() < end: sum(range(9999))\nraise KeyError"
    outcome, (table, graph) = run(shell, f"%%perfprofile -t -v kept -o '{tmp_path}/out.html'\n{cell}")
    assert isinstance(outcome.error_in_exec, KeyError)
    profile = shell.user_ns["kept"]
    assert profile.method in table["text/plain"]
    assert graph["text/html"].startswith("<iframe") and (tmp_path / "out.html").exists()
    assert re.search("<table>.*<iframe", shell.display_formatter.format(profile)[0]["text/html"], re.DOTALL)
