"""compare for two profiles, its flame graph, and `perfev diff`."""

import io
import re
import types

import pytest

import perfev
from perfev import compare
from perfev.frontends.cli import main

from support import needs
from support.browser import browser_at

pytestmark = needs("perf_event", "program:cc")


def rows(changes):
    return {row["symbol"]: row for row in changes}


def test_the_table_has_each_functions_change_with_the_largest_first(old, new):
    changes = compare(perfev.symbolize(old), types.SimpleNamespace(samples=perfev.symbolize(new)))
    found = [(row["symbol"], row["old"], row["new"], row["change"], row["is_noise"]) for row in changes[:3]]
    assert found == [("grows", 1000, 3000, 2000, False), ("comes", 0, 700, 700, False), ("goes", 500, 0, -500, False)]
    grows, steady = rows(changes)["grows"], rows(changes)["steady"]
    assert 2.7 < grows["low"] < grows["ratio"] == 3 < grows["high"] < 3.3
    assert (steady["change"], steady["is_noise"]) == (10, True)
    assert grows["new_share"] == 3000 / len(new.samples)
    (total,) = changes.totals.values()
    assert (total.old, total.new, total.is_noise) == (len(old.samples), len(new.samples), False)
    assert re.search(r"1,000 +3,000 +\+2,000 +3\.00x .* more +grows", repr(changes))
    assert "grows" in repr(changes[~changes["is_noise"]]) and "steady" not in repr(changes[~changes["is_noise"]])


def test_other_keys_and_callers(old, new):
    assert rows(compare(old, new, inclusive=True))["main"]["change"] == pytest.approx(2210, abs=10)
    by_file = compare(old, new, "dso, symbol")
    assert {(row["dso"], row["change"]) for row in by_file if row["symbol"] == "grows"} == {
        ("old", -1000),
        ("new", 3000),
    }
    assert set(compare(old, new, ["pid"])["pid"]) == {*old.samples["pid"], *new.samples["pid"]}


def test_a_longer_period_gives_the_same_amounts_with_a_wider_interval(record, old):
    changes = rows(compare(old, record("new", 3000, 2000, 0, 0, period=50)))
    assert changes["grows"]["new"] == pytest.approx(3000, abs=100)
    assert 2 < changes["grows"]["low"] < 2.5 and changes["steady"]["is_noise"]


def test_normalizing_compares_shares_even_of_different_events(record, old):
    twice = record("new", 2000, 4000, 1000, 0, events=["page-faults:u"])
    with pytest.raises(perfev.EventError, match=r"no event is on both sides.*normalize=True"):
        compare(old, twice)
    changes = compare(old, twice, normalize=True)
    assert all(rows(changes)[name]["is_noise"] for name in ("grows", "steady", "goes"))
    assert changes["old"].sum() == pytest.approx(changes["new"].sum())


def test_events_stay_apart(record, old):
    both = record("new", 300, 0, 0, 0, events=["minor-faults:u", "page-faults:u", "emulation-faults"])
    changes = compare(both, both)
    assert [row["event"] for row in changes if row["symbol"] == "grows"] == ["minor-faults:u", "page-faults:u"]
    assert changes["is_noise"].all() and "emulation-faults" not in changes.flamegraph_html()
    assert "event" not in compare(both, both, event="page-faults:u")
    assert compare(old, both).notes == ["only the new has page-faults:u, emulation-faults"]


def test_an_empty_profile(old):
    samples = perfev.symbolize(old)
    assert rows(compare(samples[:0], samples))["grows"]["ratio"] == float("inf")
    for changes in compare(samples, samples[:0], normalize=True), compare(samples[:0], samples[:0]):
        assert not changes["new"].any() and "minor-faults" in repr(changes)
        changes.write(page := io.BytesIO())
        assert b"0 new samples" in page.getvalue()


def test_mistakes(old, tmp_path):
    with pytest.raises(TypeError, match="symbolize"):
        compare(old.samples, old.samples)
    with pytest.raises(perfev.EventError, match="no event 'cycles'"):
        compare(old, old, event="cycles")
    with pytest.raises(ValueError, match=r"\.html"):
        compare(old, old).write(tmp_path / "diff.csv")


@needs("program:chromium", "module:playwright")
def test_the_flame_graph_in_a_browser(old, new, tmp_path):
    title = "</script><b>x"
    compare(old, new).write(tmp_path / "diff.html", title=title)

    def boxes(page):
        script = "all => all.map(box => [box.title, box.style.background, box.offsetWidth])"
        return {box[0].split()[0]: box for box in page.eval_on_selector_all("#graph button", script)}

    def redness(box):
        red, _, blue = map(int, re.findall(r"\d+", box[1]))
        return red - blue

    with browser_at(tmp_path / "diff.html") as page:
        assert page.inner_text("h1") == title and page.inner_text("#legend").split() == ["lessnoisemore"]
        both = boxes(page)
        assert both["grows"][0] == "grows (new): from 1,000 in all to 3,000 in all, 3.00x"
        assert redness(both["comes"]) > redness(both["grows"]) > redness(both["steady"]) == 0 > redness(both["goes"])
        page.select_option("#widths", "new")
        assert "goes" not in boxes(page) and boxes(page)["grows"][2] > boxes(page)["steady"][2]
        page.select_option("#widths", "old")
        page.check("#invert")
        assert "comes" not in boxes(page) and boxes(page)["grows"][2] < boxes(page)["steady"][2]


@pytest.fixture
def diff(old, new, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    perfev.save(old, "perf.data.old")
    perfev.save(new, "perf.data")

    def diff(*arguments, status=0):
        assert main(["diff", *arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return diff


def test_the_command(diff, tmp_path):
    assert re.search(r"1,000 +3,000 +\+2,000 +3\.00x .* more +grows\n.*comes\n.*goes\n", diff())
    backwards = diff("perf.data", "--percent-limit", "20%", "perf.data.old", "-o", "diff.html", "-s", "SYM")
    assert re.search(r"-2,000 .* less +grows\n.* noise +steady\n\.\.\. \d+ rows in all", backwards)
    assert "perf.data to perf.data.old" in (tmp_path / "diff.html").read_text()
    assert re.search(r"more +main\n", diff("--children"))


def test_the_command_refuses(diff):
    assert "name two files" in diff("perf.data", status=2)
    assert ".html" in diff("-o", "perf.data", status=2)
    assert "absent.data" in diff("absent.data", "perf.data", status=1)
    assert "Did you mean 'symbol'" in diff("-s", "symbl", status=1)
