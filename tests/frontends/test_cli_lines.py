"""Source lines in ``report``, ``convert`` and ``annotate``."""

import pytest

import perfev
from perfev.frontends.cli import main

from support import llvm, needs
from support.programs import built, line_of

pytestmark = needs("libdw", "program:cc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    perfev.save(llvm.known_lines(built("inlined.c", "-g")), folder / "perf.data")
    perfev.save(llvm.recording_in(built("inlined.c"), 50), folder / "bare.data")
    return folder


@pytest.fixture
def run(folder, capsys, monkeypatch):
    """Gives all that a command line prints, with single blanks."""
    monkeypatch.chdir(folder)

    def run(line, status=0):
        assert main(line.split()) == status
        return "\n".join(" ".join(each.split()) for each in "".join(capsys.readouterr()).splitlines())

    return run


def test_report(run):
    hot = f"inlined.h:{line_of('the hot loop')}"
    assert f"80.00% 4 holder {hot}" in run("report -i perf.data -s sym,srcline")
    assert f"80.00% 80.00% 4 holder {hot}" in run("report -i perf.data -s sym,srcline --children")
    assert "programs/inlined.h" in run("report -i perf.data -s srcfile")
    assert "80.00% 0.00% 0 middle" in run("report -i perf.data -s symbol --children --lines")
    assert "middle" not in run("report -i perf.data -s symbol --children")
    bare = run("report -i bare.data -s srcline")
    assert "100.0% of the samples have no known line" in bare and "compile it with -g" in bare


def test_convert(run, folder):
    run("convert perf.data --lines -o out.folded")
    assert "main;holder;middle;innermost 4" in (folder / "out.folded").read_text()
    assert "compile it with -g" in run("convert bare.data --lines -o out.pb.gz")
    assert "needs an output that holds names" in run("convert perf.data --lines -o out.data", status=2)


def test_annotate(run):
    listing = run("annotate holder perf.data")
    assert f"75.00% 3 {line_of('calls middle for longer')} return first" in listing
    assert run("annotate --stdio -s holder perf.data") == listing
    assert "main: 5 samples" in run("annotate main --children -i perf.data")
    assert "Did you mean 'holder'" in run("annotate hodler perf.data", status=1)
    assert "name a function" in run("annotate -i perf.data", status=2)
    assert "--source-dir 'nowhere'" in run("annotate holder perf.data --source-dir nowhere", status=2)
