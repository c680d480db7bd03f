"""Every ```python block of the README and the manual runs.

A page's blocks run in order, as one script, in an empty folder. A line `<!-- needs: root, tracefs -->` before a
block leaves it out where one of those is missing. Such a block is still compiled.
"""

import pytest

from support import ROOT, needs
from support.manual import run_page

PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@needs("perf_event")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    run_page(page, tmp_path)
