"""Totals, reports and listings of stacks that have Python frames. The stacks are made up."""

import linecache

import numpy as np
import pytest

import perfev
from perfev import analysis
from perfev.frontends.hotspots import Hotspots

from support.made_up_stacks import samples_with
from support.programs import Script


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text("def main():\n    load()\ndef load():\n    copy()\n    add()\n")
    main, load = f"main {tmp_path}/app.py", f"load {tmp_path}/app.py"
    return samples_with(
        (5, 10, f"start;{main}:2;{load}:4;memcpy;clear_page@kernel"),
        (5, 40, f"start;{main}:2;{load}:4;memcpy"),
        (5, 25, f"start;{main}:2;{load}:5"),
        (5, 5, f"start;{main}:2"),
        (6, 20, "worker;sort"),
    )


def rows(table, *names):
    return [tuple(row[name] for name in (*names, "period")) for row in table]


def test_top_leads_with_python_and_counts_the_rest(app):
    table = analysis.top(app)
    expected = [("load", "app.py:4", 50), ("load", "app.py:5", 25), ("sort", "unknown", 20), ("main", "app.py:2", 5)]
    assert rows(table, "symbol", "srcline") == expected
    assert "1 of 5 samples (20.0%) have no Python stack" in repr(table)
    assert "no Python stack" not in repr(analysis.top(app[:4]))
    assert rows(analysis.top(app, by="symbol"), "symbol") == [("load", 75), ("sort", 20), ("main", 5)]
    assert rows(analysis.top(app, by="line"), "line") == [(4, 50), (5, 25), (None, 20), (2, 5)]


def test_a_key_of_machine_code_gives_native_functions(app):
    assert rows(analysis.top(app, by=("dso", "symbol")), "symbol")[0] == ("memcpy", 40)


def test_inclusive_totals(app):
    assert rows(analysis.top(app, inclusive=True), "srcline")[:2] == [("app.py:2", 80), ("app.py:4", 50)]
    by_name = dict(rows(analysis.top(app, by="symbol", inclusive=True), "symbol"))
    assert (by_name["start"], by_name["load"], by_name["memcpy"]) == (80, 75, 50)


def test_wall_time_is_split(app):
    wall = app.with_columns(off_cpu=np.array([True, False, False, False, False]))
    found = rows(analysis.top(wall), "srcline", "off_cpu")
    assert {("app.py:4", False, 40), ("app.py:4", True, 10)} < set(found)
    assert "1 of 2 samples (44.4% of the time) have no Python stack" in repr(analysis.top(wall[2::2]))


def test_the_report_over_batches(app):
    hotspots = Hotspots(["comm", "dso", "symbol"], prefers_python=True)
    for part in app[:2], app[2:]:
        script = Script()
        for _ in range(len(part)):
            script.sample(5, 1)
        hotspots.add(script.recording(), part)
    lines = [line.split() for line in repr(hotspots).splitlines()]
    assert lines[1:3] == [["share", "samples", "comm", "symbol", "srcline"], ["50.00%", "2", "app", "load", "app.py:4"]]
    assert "1 of 5 samples (20.0%) have no Python stack" in repr(hotspots)


def test_annotate(app):
    assert rows(analysis.annotate(app, "load", context=0), "source") == [("    copy()", 50), ("    add()", 25)]
    assert rows(analysis.annotate(app, "main", context=0), "line") == [(2, 5)]
    assert rows(analysis.annotate(app, "main", context=0, inclusive=True), "line") == [(2, 80)]
    with pytest.raises(perfev.EventError, match="lines=True"):
        analysis.annotate(app, "memcpy")


def test_annotate_a_cell_that_is_in_no_file(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell-1>", (0, None, ["def f():\n", "    work()\n"], "<cell-1>"))
    listing = analysis.annotate(samples_with((5, 1, "f <cell-1>:2")), "f")
    assert (listing["source"].tolist(), listing.notes) == (["def f():", "    work()"], [])
