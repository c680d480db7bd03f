"""The flame graph's views, in a browser."""

import io

import numpy as np
import pytest

from perfev import analysis

from support import needs
from support.browser import browser_at
from support.made_up_stacks import samples_with

MAIN, LOAD, ADD = "main (app.py:3)", "load (app.py:10)", "load (app.py:11)"


@pytest.fixture
def mixed():
    samples = samples_with(
        (5, 10**6, "main /src/app.py:3;load /src/app.py:10;memcpy;clear_page@kernel"),
        (5, 2 * 10**6, "main /src/app.py:3;load /src/app.py:11"),
        (6, 4 * 10**6, "main /src/app.py:3;load /src/app.py:10;memcpy"),
        (6, 3 * 10**6, "worker;compiled@jit"),
    )
    return samples.with_columns(off_cpu=np.array([False, True, False, False]))


def rows_of(page):
    """For each row of boxes, from left to right, the text of each box and its width in tenths."""
    script = "boxes => boxes.map(box => [box.offsetTop, box.offsetLeft, box.textContent, box.offsetWidth])"
    rows = {}
    for top, _, text, width in sorted(page.locator("#graph button").evaluate_all(script)):
        rows.setdefault(top, []).append((text, round(width / 100)))
    return list(rows.values())[1:]


@needs("program:chromium", "module:playwright")
def test_each_view(mixed, tmp_path):
    analysis.write_flamegraph(mixed, tmp_path / "out.html")
    with browser_at(tmp_path / "out.html") as page:
        assert rows_of(page) == [
            [("app", 10)],
            [(MAIN, 7), ("worker", 3)],
            [(LOAD, 5), (ADD, 2), ("compiled", 3)],
            [("memcpy", 5), ("[off CPU]", 2)],
            [("clear_page", 1)],
        ]
        assert "30.0% of the time with no Python stack" in page.text_content("#note")
        page.get_by_text(ADD).hover()
        assert page.text_content("#details") == "load (/src/app.py:11): 2.00 ms, 20.00%"
        page.fill("#search", "app.py:10")
        assert page.text_content("#matched") == "50.00% matched"
        page.fill("#search", "")

        def channels(text):
            colour = page.locator("#graph").get_by_text(text).evaluate("box => getComputedStyle(box).backgroundColor")
            return np.array(colour[4:-1].split(","), int)

        assert [channels(text).argmax() for text in ("memcpy", MAIN, "clear_page")] == [0, 1, 2]
        assert page.locator("#legend span").all_text_contents() == ["Python", "native", "JIT", "kernel", "off CPU"]

        page.get_by_label("Hide native frames").check()
        assert rows_of(page)[1:] == [[("[no Python stack]", 3), (MAIN, 7)], [(LOAD, 5), (ADD, 2)], [("[off CPU]", 2)]]
        page.get_by_label("Python lines").uncheck()
        assert rows_of(page)[2] == [("load (app.py)", 7)]
        page.get_by_label("Split by thread").check()
        assert rows_of(page)[0] == [("app (thread 5)", 3), ("app (thread 6)", 7)]
        page.get_by_label("Invert").check()
        inner = [("[off CPU]", 2), ("load (app.py)", 1), ("[no Python stack]", 3), ("load (app.py)", 4)]
        assert rows_of(page)[1] == inner
        page.get_by_label("Split by thread").uncheck()
        page.get_by_label("Hide native frames").uncheck()
        assert rows_of(page)[0] == [("[off CPU]", 2), ("clear_page", 1), ("compiled", 3), ("memcpy", 4)]


def test_folded_stacks_have_python_lines_and_waiting(mixed):
    analysis.write_folded(mixed[:2], out := io.BytesIO())
    assert out.getvalue().decode().splitlines() == [
        f"app;{MAIN};{LOAD};memcpy;clear_page 1000000",
        f"app;{MAIN};{ADD};[off CPU] 2000000",
    ]
