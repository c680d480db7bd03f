"""Every ```python block of the README and the manual runs.

A page's blocks run in order, as one script, in an empty folder. A line `<!-- needs: root, tracefs -->` before a
block leaves it out where one of those is missing. Such a block is still compiled.
"""

import re
import subprocess
import sys

import pytest

from support import ROOT, needs, requirements

BLOCK = re.compile(r"(?:^<!-- needs: (.*?) -->\n+)?^```python\n((?:.*\n)*?)```", re.MULTILINE)
PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@needs("perf_event")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    script, missing = "", []
    for needed, code in BLOCK.findall(page.read_text()):
        compile(code, page.name, "exec")
        lacking = [name for name in needed.replace(",", " ").split() if not requirements.available(name)]
        missing += lacking
        script += "" if lacking else code + "\n"
    (tmp_path / "page.py").write_text(script)
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    requirements.require(*missing)
