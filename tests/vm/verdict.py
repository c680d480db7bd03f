"""What a guest's results say."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from .guests import Guest

_SUMMARY_START = re.compile(r"^=+ (ERRORS|FAILURES|short test summary info|.* in \d.*) =+$", re.MULTILINE)
_LAST_LINES = 30


def summary(results: Path) -> str:
    """The end of pytest's output, and of the console's if pytest never finished."""
    log = _text(results / "pytest.log")
    if not _text(results / "status"):
        return f"{_last_lines(log)}\n--- console\n{_last_lines(_text(results / 'console.log'))}"
    start = _SUMMARY_START.search(log)
    return log[start.start() :] if start else _last_lines(log)


def problems(guest: Guest, results: Path, *, is_whole_run: bool) -> Iterator[str]:
    """Each reason to call the run a failure."""
    status, report = _text(results / "status"), results / "junit.xml"
    if not status:
        yield "the guest stopped before pytest had finished"
    elif status != "0":
        yield f"pytest ended with status {status}"
    elif not report.exists():
        yield "pytest wrote no report"
    else:
        cases = list(ElementTree.parse(report).iter("testcase"))
        for module in guest.exists_for:
            # A module that is skipped as a whole has its name where a test's would be.
            dotted = f"tests.vm.{module.replace('/', '.')}"
            own = [case for case in cases if dotted in (case.get("classname"), case.get("name"))]
            if is_whole_run and not own:
                yield f"no test of {module} ran"
            for case in own:
                if (skipped := case.find("skipped")) is not None:
                    yield f"{case.get('name')} of {module} must run here, but was skipped: {skipped.get('message')}"


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def _last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-_LAST_LINES:])
