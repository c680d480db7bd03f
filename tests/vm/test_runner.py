"""The runner must not call a bad run a good one."""

import subprocess
import sys

import pytest

from vm import cache, selection, tools, verdict
from vm.guests import GUESTS

GUEST = GUESTS["s390x"]
PASSES = "def test_it(): pass"
SKIPS = "import pytest\ndef test_it(): pytest.skip('no such PMU')"


def problems_after(folder, *, is_whole_run=True, **modules):
    """Run pytest as a guest would, on modules that pass unless they are given."""
    (folder / "tests/vm").mkdir(parents=True)
    (folder / "pytest.ini").touch()
    for name, source in (dict.fromkeys(GUEST.exists_for, PASSES) | modules).items():
        (folder / f"tests/vm/{name}.py").write_text(source)
    done = subprocess.run([sys.executable, "-m", "pytest", "--junitxml=junit.xml"], cwd=folder, capture_output=True)
    (folder / "pytest.log").write_bytes(done.stdout)
    (folder / "status").write_text(f"{done.returncode}\n")
    return "; ".join(verdict.problems(GUEST, folder, is_whole_run=is_whole_run))


def test_an_ordinary_test_may_be_skipped(tmp_path):
    assert problems_after(tmp_path, test_ordinary=SKIPS) == ""
    assert f"{len(GUEST.exists_for)} passed, 1 skipped" in verdict.summary(tmp_path)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def test_it(): assert False", "pytest ended with status 1"),
        (SKIPS, "test_it of test_s390x must run here, but was skipped: no such PMU"),
        ("import pytest\npytest.skip(allow_module_level=True)", "must run here, but was skipped"),
        ("", "no test of test_s390x ran"),
        ("import os\ndef test_it(): os._exit(0)", "pytest wrote no report"),
    ],
    ids=["failed", "skipped", "module skipped", "absent", "cut short"],
)
def test_a_guests_own_tests_must_pass(tmp_path, source, problem):
    assert problem in problems_after(tmp_path, test_s390x=source)


def test_a_guest_that_crashed_shows_its_console(tmp_path):
    (tmp_path / "console.log").write_text("Kernel panic")
    assert list(verdict.problems(GUEST, tmp_path, is_whole_run=True)) == [
        "the guest stopped before pytest had finished"
    ]
    assert "Kernel panic" in verdict.summary(tmp_path)


def test_the_cache_keeps_only_what_was_finished_with_the_same_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFEV_VM_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    def content(recipe, new_file):
        folder = cache.cached("guest", recipe, lambda folder: (folder / new_file).touch())
        return {path.name for path in folder.iterdir()} - {"made-from"}

    assert content(1, "first") == content(1, "second") == {"first"}
    with pytest.raises(KeyboardInterrupt):
        cache.cached("guest", 2, interrupted)
    assert content(2, "third") == {"third"}
    assert content(1, "fourth") == {"fourth"}


def test_modules_that_import_other_libraries_are_left_out(tmp_path):
    (tmp_path / "tests/live").mkdir(parents=True)
    (tmp_path / "tests/live/test_plain.py").write_text("import os.path, numpy\nfrom support import needs")
    (tmp_path / "tests/live/test_frames.py").write_text("from pandas.testing import assert_frame_equal")
    assert selection.ordinary_modules(tmp_path) == (["tests/live/test_plain.py"], ["tests/live/test_frames.py"])


def test_missing_tools_are_named_with_their_packages(tmp_path):
    with pytest.raises(tools.SetupError, match=r"lacks no-such-gcc, /.*\n.*apt-get install \S+ its-gcc its-libc$"):
        tools.require({"sh": "dash", "no-such-gcc": "its-gcc", str(tmp_path / "stdio.h"): "its-libc"})
