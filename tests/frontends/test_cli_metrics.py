"""``perfev stat -M``, ``perfev list metric`` and ``%perfstat -M``."""

import csv
import json
import os
import re
import subprocess

import pytest

from perfev.frontends.cli import main

from support import needs
from support.metrics import metric, write_tables
from support.workload import SLACK, toucher

pytestmark = needs("perf_event")

METRICS = "-M", r"pages=minor\-faults / 1000", "-M", "cpus_used", "-M", "never = 1 / alignment-faults"


def stat(cli, *arguments):
    return cli("stat", *arguments, "--", *toucher(5000)).stderr


def test_the_table_follows_the_counts_and_shares_their_events(cli):
    counts, metrics = stat(cli, "-r", 2, "-e", "minor-faults", *METRICS).strip().split("\n\n")
    events = re.findall(r"[a-z]+-[a-z]+\S*", counts.partition("derived")[2])
    assert events == ["minor-faults", "task-clock", "alignment-faults"]
    assert re.search(r"[56]\.\d\d +pages +\+- \d", metrics) and re.search("no value +never +a divisor is 0", metrics)


def test_json(cli):
    lines = [json.loads(line) for line in stat(cli, "--json", *METRICS).splitlines()]
    events = {line["event"]: line for line in lines if "event" in line}
    metrics = {line["metric"]: line for line in lines if "metric" in line}
    assert metrics["pages"]["metric-value"] == events["minor-faults"]["counter-value"] / 1000 > 5
    assert metrics["cpus_used"]["metric-value"] == pytest.approx(events["task-clock"]["metric-value"])
    assert (metrics["never"]["metric-value"], metrics["never"]["notes"]) == (None, ["a divisor is 0"])


def test_csv_has_the_columns_of_the_counts(cli):
    rows = {row[2]: row for row in csv.reader(stat(cli, "-x,", *METRICS).splitlines())}
    assert {len(row) for row in rows.values()} == {8}
    assert float(rows["pages"][5]) == int(rows["minor-faults"][0]) / 1000
    assert rows["never"][5:] == ["<not counted>", "", "a divisor is 0"]


def test_each_interval_has_its_own_values(cli):
    process = cli.start("stat", "-I", 5, "-M", "pages=minor-faults", "--", "cat", stdin=subprocess.PIPE)
    text = ""
    while len(re.findall(r"\d +pages", text)) < 2:
        text += (line := process.stderr.readline())
        assert line
    process.stdin.close()
    text += process.stderr.read()
    assert process.wait() == 0
    faults, pages = (re.findall(rf"([\d,]+)(?:\.00)? +{name}", text) for name in ("minor-faults", "pages"))
    assert faults == pages and len(pages) > 1 and set(pages) != {"0"}


@needs("root")
def test_each_cpu_has_its_own_values(cli):
    done = cli("stat", "-a", "-A", "--json", "-M", "busy=cpu-clock / 1e9 / duration_time", "sleep", 0.1)
    lines = map(json.loads, done.stderr.splitlines())
    values = {line["cpu"]: line["metric-value"] for line in lines if "metric" in line}
    assert len(values) == os.cpu_count() and all(0.5 < value < 1.1 for value in values.values())


def test_mistakes_are_named_before_the_command_runs(cli):
    assert "`perfev list metric`" in cli.fails("stat", "-M", "zzz", "touch", "ran")
    assert "-M 'NAME=EXPRESSION'" in cli.fails("stat", "-M", "cs / 2", "touch", "ran")
    assert not (cli.folder / "ran").exists()


@needs("no_hardware_pmu")
def test_top_down_without_a_pmu(cli):
    assert "cannot measure topdown: this machine has no hardware PMU" in cli.fails("stat", "--topdown", "true")


@needs("x86_64")
def test_listing(tmp_path, monkeypatch, capsys):
    def listed(*arguments):
        assert main(["list", *arguments]) == 0
        return capsys.readouterr().out

    entries = [metric("switches", "cs", MetricGroup="Tasks", BriefDescription="How often it slept")]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PERFEV_TABLES", str(write_tables(tmp_path, [*entries, metric("odd", "no.such")])))
    assert re.search(r"\nipc +built-in.*\nodd +vendor +not here: .* no event no.such", listed("metric"), re.DOTALL)
    assert listed("metrics", "slept", "CPUs used", "--raw-dump").split() == ["switches", "cpus_used"]
    assert [(each["expression"], each["lacks"]) for each in json.loads(listed("slept", "--json"))] == [("cs", None)]
    assert json.loads(listed("metricgroup", "task", "--json")) == [{"name": "Tasks", "metrics": ["switches"]}]
    assert main(["list", "metric", "swtiches"]) == 1 and "Did you mean 'switches'" in capsys.readouterr().err


@needs("module:IPython")
def test_the_magic(shell):
    shell.run_cell("memory = Pages(3000)")
    shell.run_cell(r"%perfstat -q -v kept -M 'pages=minor\-faults + 0' -M cpus_used memory.touch()").raise_error()
    kept = shell.user_ns["kept"]
    assert 3000 <= kept.metrics["pages"].value < 3000 + SLACK and kept.metrics["cpus_used"].value > 0
    shown = shell.display_formatter.format(kept)[0]
    assert re.search(r"3,\d\d\d\.00 +pages", shown["text/plain"]) and ">pages</td>" in shown["text/html"]
