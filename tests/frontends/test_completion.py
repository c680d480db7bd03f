import os
import sys

import pytest

from support import needs

pytestmark = needs("perf_event", "module:IPython")


def completed(shell, code):
    """Each text that Tab could make of the code. A "|" marks the cursor, if it is not at the end."""
    from IPython.core.completer import provisionalcompleter

    before, _, after = code.partition("|")
    with provisionalcompleter():
        found = list(shell.Completer.completions(before + after, len(before)))
    return [before[: each.start] + each.text + (before + after)[each.end :] for each in found]


@pytest.mark.parametrize(
    "start",
    [
        "%perfstat -e ",
        "%perfstat -r 3 -e task-clock,",
        "x = %perfstat -o -e",
        "%%perfstat -e {cs, ",
        "%%perfrecord -g --event='",
        'perfev.Counters("',
        "with Counters('task-clock', '",
        'perfev.Sampler("{cs,',
        'perfev.Sampler(\n    f(x=1),  # it\'s (\n    ["cs", "',
        'perfev.parse_event("',
    ],
)
def test_event_names(shell, start):
    assert completed(shell, f"{start}minor-f") == [f"{start}minor-faults"]


@pytest.mark.parametrize("start", ["%perfstat -M ", "%%perfstat -e cs --metrics=ipc,", 'perfev.Metrics("ipc", "'])
def test_metric_names(shell, start):
    assert completed(shell, f"{start}cpus_") == [f"{start}cpus_used"]


def test_in_the_middle_of_a_line_and_in_any_case(shell):
    assert completed(shell, 'Counters("Task-c|", "cs")') == ['Counters("task-clock", "cs")']
    assert completed(shell, "%%perfstat -e major|\npass") == ["%%perfstat -e major-faults\npass"]


@needs("tracefs")
def test_tracepoints(shell):
    assert "%perfstat -e sched:sched_switch" in completed(shell, "%perfstat -e sched:sched_sw")


def test_sample_fields(shell):
    assert completed(shell, 'Sampler("cs", fields=["tid", "phys') == ['Sampler("cs", fields=["tid", "phys_addr']


@pytest.mark.parametrize(
    "code",
    [
        'print("minor',
        'Sampler("cs", output="minor',
        'Counters("cs")\nx = "minor',
        'Counters(names["minor',
        "%perfstat -e cs minor",
    ],
)
def test_nowhere_else(shell, code):
    assert not any("minor-faults" in text for text in completed(shell, code))


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ('recording.samples["', "data_src"),
        ('samples["', "data_src"),
        ('samples.valid("', "data_src"),
        ('sampler.recording.samples["', "data_src"),
        ('table["', "symbol"),
        ('counts["', "minor-faults"),
        ('stat["', "page-faults"),
        ('found["', "phys_addr"),
    ],
)
def test_columns_and_keys(shell, start, name):
    if "found" not in shell.user_ns:
        shell.run_cell(
            "with perfev.Sampler('faults', fields='ip,tid,data_src') as sampler: Pages(9).touch()\n"
            "recording = sampler.recording; samples = recording.samples; table = perfev.analysis.top(recording)\n"
            "with perfev.Counters('minor-faults') as counters: counts = counters.read()\n"
            "stat = %perfstat -qo pass\nfound = perfev.doctor()"
        ).raise_error()
    assert start + name in [text.rstrip('"]') for text in completed(shell, start + name[:3])]


@needs("module:pexpect")
def test_tab_and_tables_at_a_real_terminal(tmp_path):
    import pexpect

    env = os.environ | {"IPYTHONDIR": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    arguments = ["-m", "IPython", "--no-banner", "--colors=nocolor", "--ext=perfev"]
    with pexpect.spawn(sys.executable, arguments, env=env, timeout=60, encoding="utf-8") as terminal:
        terminal.expect("In ")
        terminal.send("%perfstat -e minor-f\t")
        terminal.expect("aults")
        terminal.send(" pass\r")
        terminal.expect(r"Counts for pass\s+value +event[^\n]*\s+\d+ +minor-faults")
