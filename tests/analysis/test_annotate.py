"""What is made of source lines: totals, exports and ``annotate``. Each line has a known number of samples."""

import html
import json
import os
import pickle
import shutil

import pytest

import perfev
from perfev import analysis
from perfev.analysis.annotation import source_files
from perfev.analysis.annotation.matching import matching_symbols
from perfev.analysis.srclines import short_srclines

from support import llvm, needs
from support.programs import SOURCES, built, line_of, run

pytestmark = needs("libdw", "program:cc")
HOT, INNER, SHORT, LONG, MAIN = map(
    line_of, ["the hot loop", "calls innermost", "calls middle:", "calls middle for longer", "calls holder"]
)


@pytest.fixture(scope="module")
def known():
    return llvm.known_lines(built("inlined.c", "-g"))


@pytest.fixture
def own_copy(tmp_path):
    """The same, compiled from a folder that the test may change."""
    (tmp_path / "src").mkdir()
    for name in "inlined.c", "inlined.h":
        shutil.copy(SOURCES / name, tmp_path / "src")
    run("cc", "-g", "-Wl,--build-id", "src/inlined.c", "-o", "inlined", cwd=tmp_path)
    return perfev.symbolize(llvm.known_lines(tmp_path / "inlined"), lines=True)


def shares(listing):
    return {row["line"]: row["share"] for row in listing if row["samples"]}


def totals(*arguments, **keywords):
    table = analysis.top(*arguments, **keywords)
    return dict(zip(table[table.columns[0]], table["samples"].tolist(), strict=True))


def test_totals(known):
    assert totals(known, "srcline") == {f"inlined.h:{HOT}": 4, f"inlined.c:{MAIN}": 1}
    assert totals(known, "file") == {str(SOURCES / "inlined.h"): 4, str(SOURCES / "inlined.c"): 1}
    expected = {f"inlined.c:{line}": count for line, count in {MAIN: 5, INNER: 4, LONG: 3, SHORT: 1}.items()}
    assert totals(known, "srcline", inclusive=True) == expected | {f"inlined.h:{HOT}": 4}
    samples = perfev.symbolize(known, lines=True)
    assert totals(samples, "symbol") == {"holder": 4, "main": 1}
    assert totals(samples, "symbol", inclusive=True) == {"main": 5, "holder": 4, "middle": 4, "innermost": 4}


@pytest.mark.parametrize("key", ["srcline", "file", "line"])
def test_samples_without_lines_are_refused(known, key):
    for samples in perfev.symbolize(known), known.samples:
        with pytest.raises(perfev.EventError, match="lines=True"):
            analysis.top(samples, key)
    with pytest.raises(perfev.EventError, match="lines=True"):
        analysis.top(perfev.symbolize(known), key, inclusive=True)
    with pytest.raises(perfev.EventError, match="lines=True"):
        analysis.annotate(perfev.symbolize(known), "holder")


def test_files_of_one_name_stay_apart():
    whole = ["/x/a/mod.rs:1", "/x/b/mod.rs:1", "b/mod.rs:1", "/x/lib.rs:2", "/x/lib.rs:3", "unknown"]
    short = ["a/mod.rs:1", "x/b/mod.rs:1", "b/mod.rs:1", "lib.rs:2", "lib.rs:3", "unknown"]
    assert short_srclines(whole) == dict(zip(whole, short, strict=True))


@needs("program:go")
def test_pprof(known, tmp_path):
    analysis.write_pprof(perfev.symbolize(known, lines=True), tmp_path / "out.pb.gz")
    table = run("go", "tool", "pprof", "-top", "-lines", "-sample_index=0", tmp_path / "out.pb.gz")
    rows = {" ".join(words[5:]): (words[0], words[3]) for words in map(str.split, table.splitlines()[-5:])}
    assert rows == {
        f"innermost {SOURCES}/inlined.h:{HOT} (inline)": ("4", "4"),
        f"middle {SOURCES}/inlined.c:{INNER} (inline)": ("0", "4"),
        f"holder {SOURCES}/inlined.c:{SHORT}": ("0", "1"),
        f"holder {SOURCES}/inlined.c:{LONG}": ("0", "3"),
        f"main {SOURCES}/inlined.c:{MAIN}": ("1", "5"),
    }


def test_speedscope_and_folded(known, tmp_path):
    samples = perfev.symbolize(known, lines=True)
    analysis.write_speedscope(samples, tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    (profile,) = document["profiles"]
    hottest = [document["shared"]["frames"][number] for number in profile["samples"][profile["weights"].index(3)]]
    assert [(frame["name"], os.path.basename(frame["file"]), frame["line"]) for frame in hottest[1:]] == [
        ("main", "inlined.c", MAIN),
        ("holder", "inlined.c", LONG),
        ("middle", "inlined.c", INNER),
        ("innermost", "inlined.h", HOT),
    ]
    analysis.write_folded(samples, tmp_path / "out")
    assert (tmp_path / "out").read_text() == "inlined;main 1\ninlined;main;holder;middle;innermost 4\n"


@needs("module:pyarrow")
def test_parquet(known, tmp_path):
    import pyarrow.parquet

    analysis.write_parquet(perfev.symbolize(known, lines=True), tmp_path / "out")
    first = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()[0]
    assert (first["symbol"], first["file"], first["line"]) == ("holder", str(SOURCES / "inlined.h"), HOT)
    assert [frame["line"] for frame in first["stack"]] == [HOT, INNER, SHORT, MAIN]


def test_each_line_has_its_share(known):
    listing = analysis.annotate(known, "holder", context=1)
    assert shares(listing) == {SHORT: 0.25, LONG: 0.75}
    assert listing["line"].tolist() == [SHORT - 1, SHORT, LONG, LONG + 1]
    assert listing["source"].tolist() == (SOURCES / "inlined.c").read_text().splitlines()[SHORT - 2 : LONG + 1]
    assert listing.notes == []
    assert str(listing).startswith("holder: 4 samples, 80.00% of cpu-clock\n")
    assert f" 75.00%          3      {LONG}      return first" in str(pickle.loads(pickle.dumps(listing)))
    assert shares(analysis.annotate(known, "innermost")) == {HOT: 1}
    assert analysis.annotate(known, "main")["samples"].sum() == 1
    assert analysis.annotate(known, "main", inclusive=True)["samples"].sum() == 5


def test_a_real_recording(inlined_samples):
    found = shares(analysis.annotate(inlined_samples, "holder"))
    assert found[LONG] > found[SHORT] and found[LONG] + found[SHORT] > 0.95


def test_errors_name_the_cause(known):
    with pytest.raises(perfev.EventError, match="Did you mean 'holder'"):
        analysis.annotate(known, "hodler")
    with pytest.raises(perfev.EventError, match=r"no sample is in 'other'\. There are: inlined"):
        analysis.annotate(known, "holder", dso="other")
    with pytest.raises(perfev.EventError, match="no samples of its own; count its calls with inclusive=True"):
        analysis.annotate(perfev.symbolize(known, lines=True)[:4], "main")
    with pytest.raises(perfev.EventError, match=r"the lines of holder are unknown.*compile it with -g"):
        analysis.annotate(llvm.recording_in(built("inlined.c"), 100), "holder")
    with pytest.raises(FileNotFoundError, match="source_dirs="):
        analysis.annotate(known, "holder", source_dirs="/no/such/folder")


def test_names_may_be_short():
    symbols = ["a::Box<std::pair<int, b::X> >::area", "a::Box<long>::area", "a::Ball::area", "a::Box<long>::operator<"]
    symbols += ["f", "f.constprop.0", "f.cold", "b::f", "memcpy@@GLIBC_2.14", "memcpy@plt", "main.work"]
    assert matching_symbols("Box::area", symbols) == symbols[:2]
    assert matching_symbols("a::Box<long>::area", symbols) == [symbols[1]]
    assert matching_symbols("operator<", symbols) == [symbols[3]]
    assert matching_symbols("f", symbols) == ["f", "f.constprop.0", "f.cold"]
    assert matching_symbols("memcpy", symbols) == ["memcpy@@GLIBC_2.14"]
    assert matching_symbols("work", symbols) == ["main.work"]
    with pytest.raises(perfev.EventError, match="any of 2 functions: a::Ball::area, a::Box::area"):
        matching_symbols("area", symbols)
    with pytest.raises(perfev.EventError, match="in their names: a::Ball::area"):
        matching_symbols("ball", symbols)


def test_one_name_in_two_programs():
    recording = llvm.known_lines(built("inlined.c", "-g"), built("inlined.c", "-gdwarf-4", name="twin"))
    listing = analysis.annotate(recording, "holder", context=0)
    assert [(row["dso"], row["samples"]) for row in listing] == [
        ("inlined", 1),
        ("inlined", 3),
        ("twin", 1),
        ("twin", 3),
    ]
    assert "inlined.c, in twin" in str(listing)
    assert set(analysis.annotate(recording, "holder", dso="twin")["dso"]) == {"twin"}


def test_source_that_has_moved(own_copy, tmp_path):
    (tmp_path / "checkout").mkdir()
    (tmp_path / "src").rename(tmp_path / "checkout/src")
    (tmp_path / "checkout/inlined.c").write_text("a shorter ending of the path\n" * 30)
    listing = analysis.annotate(own_copy, "holder")
    assert shares(listing) == {SHORT: 0.25, LONG: 0.75} and set(listing["source"]) == {""}
    assert "say where the source is with source_dirs=" in str(listing)
    assert "return first" in str(analysis.annotate(own_copy, "holder", source_dirs=tmp_path / "checkout"))


def test_source_that_has_changed(own_copy, tmp_path):
    source = tmp_path / "src/inlined.c"
    os.utime(source, (source.stat().st_mtime + 60,) * 2)
    assert "its lines may have moved" in str(analysis.annotate(own_copy, "holder"))
    source.write_text("other\n" * SHORT)
    listing = analysis.annotate(own_copy, "holder")
    assert set(listing["source"]) == {""} and f"it has no line {LONG}" in str(listing)


def make_huge(path):
    path.touch()
    os.truncate(path, source_files.MAX_SOURCE_SIZE + 1)


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (os.mkfifo, "cannot be read"),
        (os.mkdir, "cannot be read"),
        (lambda path: path.symlink_to("/dev/zero"), "cannot be read"),
        (lambda path: path.write_bytes(b"\0\n" * 50), "is not text"),
        (make_huge, "over the limit of 64 MiB"),
    ],
)
def test_what_is_no_source_file_is_not_shown(own_copy, tmp_path, make, note):
    (tmp_path / "src/inlined.c").unlink()
    make(tmp_path / "src/inlined.c")
    listing = analysis.annotate(own_copy, "holder")
    assert set(listing["source"]) == {""} and note in listing.notes[0]


def test_source_stays_text(own_copy, tmp_path):
    # To a compiler, a form feed does not end a line.
    lines = [b"\x0c"] * (SHORT - 1) + [b"\t</pre><script>$x$ \x1b[2J \xff\xe2\x80\xae", b"y" * 10**6]
    (tmp_path / "src/inlined.c").write_bytes(b"\r\n".join(lines))
    listing = analysis.annotate(own_copy, "holder")
    shown = r"        </pre><script>$x$ \x1b[2J \xff\u202e"
    assert f"{SHORT}  {shown}\n" in str(listing) and len(str(listing)) < 2000
    assert html.escape(shown) in listing._repr_html_() and "<script" not in listing._repr_html_()
