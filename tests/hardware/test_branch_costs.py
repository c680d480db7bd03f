"""Mispredictions and cycles by source line, from true branch stacks."""

import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest

import perfev
from perfev import lbr

from support import CORPUS, ROOT, needs
from support.programs import Script, built, run
from support.stepping import Branch, Mapping, Writer, stepped

pytestmark = needs("x86_64", "program:cc", "libdw")

SOURCE = ROOT / "examples/planted_branches.c"


def line_of(comment):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if f"/* {comment}" in line)


@pytest.fixture(scope="module")
def planted():
    """Without fixed addresses, the true ones would not be those of the file."""
    return stepped(built(str(SOURCE), "-O1", "-g", "-no-pie"), "2")


def in_program(table):
    return table[table["dso"] == "planted_branches"]


def test_each_branch_has_its_true_counts(planted):
    table = in_program(lbr.mispredictions(Writer().run(planted, step=16).recording()))
    (code,) = [range(each.start, each.start + each.size) for each in planted.mappings if "planted" in each.path]
    own = [branch for branch in planted.branches[:-1] if branch.source in code]
    assert {row["address"]: row["taken"] for row in table} == Counter(branch.source for branch in own)
    missed = Counter(branch.source for branch in own if branch.is_missed)
    assert {row["address"]: row["mispredicted"] for row in table if row["mispredicted"]} == missed

    worst = table[0]
    assert (worst["symbol"], worst["file"], worst["line"]) == ("add_shuffled", str(SOURCE), line_of("unpredictable"))
    assert worst["srcline"] == f"planted_branches.c:{worst['line']}"
    assert worst["mispredict_rate"] == worst["mispredicted"] / worst["taken"]


def test_how_often_a_branch_is_taken_when_it_is_reached(planted):
    table = in_program(lbr.mispredictions(Writer().run(planted).recording()))
    rates = table[table["symbol"] == "add_sorted"]
    assert rates[rates["line"] == line_of("predictable")]["taken_rate"].tolist() == [0.5]
    # The loop is left once in 256 rounds, and the return is always taken.
    assert {1 / 256, 1.0} <= set(rates["taken_rate"].tolist())
    assert not lbr.mispredictions(Writer("cond").run(planted).recording()).valid("taken_rate").any()


def test_each_run_has_its_true_cycles_in_all_processes(planted):
    recording = Writer().run(planted).run(planted._replace(pid=1)).recording()
    table = lbr.block_cycles(recording)
    assert table["cycles"].sum() == 2 * sum(branch.cycles for branch in planted.branches[1:])
    assert table["cycles"].tolist() == sorted(table["cycles"].tolist(), reverse=True)
    cycles = Counter()
    for earlier, later in pairwise(planted.branches):
        cycles[earlier.target, later.source] += 2 * later.cycles
    own = in_program(table)
    assert len(own) > 10 and all(row["cycles"] == cycles[row["address"], row["end_address"]] for row in own)

    with_lines = own[own.valid("end_line")]
    said = run("addr2line", "-e", built(str(SOURCE), "-O1", "-g", "-no-pie"), *map(hex, with_lines["end_address"]))
    assert [line.split()[0] for line in said.splitlines()] == [
        f"{row['end_file']}:{row['end_line']}" for row in with_lines
    ]


def test_no_run_leads_from_one_file_into_another():
    mappings = [Mapping(0x1000, 0x1000, 0, 0, "/gone/a"), Mapping(0x2000, 0x1000, 0x4000, 0, "/gone/b")]
    stack = [Branch(0x2010, 0x1000, 7), Branch(0x1020, 0x1F00, 5), Branch(0x1030, 0x1010)]
    (row,) = lbr.block_cycles(Writer().process(1, mappings).samples(1, [stack]).recording())
    assert (row["dso"], row["offset"], row["end_offset"], row["cycles"], row["line"]) == ("a", 0x10, 0x20, 5, None)


def test_what_a_recording_lacks_is_named(planted):
    for function, recording, cause in [
        (lbr.mispredictions, Script().sample(1, 1).recording(), "no branch stack.*-b"),
        (lbr.mispredictions, Writer("any,no_flags").run(planted).recording(), "without 'no_flags'"),
        (lbr.mispredictions, Writer("call_stack").run(planted).recording(), "not 'call_stack'"),
        (lbr.block_cycles, Writer("any,no_cycles").run(planted).recording(), "without 'no_cycles'"),
        (lbr.block_cycles, Writer("cond").run(planted).recording(), "branches='any', or -b"),
    ]:
        with pytest.raises(perfev.EventError, match=cause):
            function(recording)
    nothing = perfev.symbolize(Writer().run(planted).recording())[:0]
    assert len(lbr.mispredictions(nothing)) == len(lbr.block_cycles(nothing)) == 0


@needs("corpus")
@pytest.mark.filterwarnings("ignore:the symbols of")
def test_a_real_recording_adds_up_as_it_does_by_address():
    recording = perfev.load(CORPUS / "perfdata/google+perf_data_converter/perf.data.branch-4.14")
    assert lbr.mispredictions(recording)["mispredicted"].sum() == lbr.hot_edges(recording)["mispredicted"].sum() > 0
    assert lbr.block_cycles(recording)["cycles"].sum() == lbr.basic_blocks(recording)["cycles"].sum() > 0


@needs("module:matplotlib")
def test_tables_and_plots(planted):
    from matplotlib.figure import Figure

    samples = perfev.symbolize(Writer().run(planted).recording(), lines=True)
    place = f"planted_branches.c:{line_of('unpredictable')}"
    assert place in lbr.mispredictions(samples)._repr_html_()
    for name, column in ("mispredictions", "mispredicted"), ("block_cycles", "cycles"):
        ax = getattr(perfev.plot, name)(samples, limit=4, ax=Figure().subplots())
        assert [bar.get_width() for bar in ax.patches] == getattr(lbr, name)(samples)[column][:4].tolist()
        assert any(place in label.get_text() for label in ax.get_yticklabels()) or name == "block_cycles"
        with pytest.raises(perfev.EventError, match="room for 1 to 100"):
            getattr(perfev.plot, name)(samples, limit=0)


def test_the_example_finds_the_planted_branch(planted, tmp_path):
    output = run(sys.executable, ROOT / "examples/mispredictions.py", Writer().run(planted).save(tmp_path / "data"))
    assert output.splitlines()[-1].startswith(f"planted_branches.c:{line_of('unpredictable')} in add_shuffled has")


def test_choosing_branches_imports_no_analysis():
    code = "import sys, perfev; perfev.lbr.branch_sample_type('any'); sys.exit('perfev.analysis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
