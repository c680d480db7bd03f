import re

import pytest

from support import ROOT, needs
from support.manual import run_notebook
from support.workload import SLACK


@needs("perf_event", "python_frames", "huge_pages", "module:nbclient", "module:ipykernel", "module:matplotlib")
def test_the_tour_runs_in_a_kernel(tmp_path, monkeypatch):
    import nbformat

    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("print(stat['minor-faults'].value)"))
    outputs = run_notebook(notebook, tmp_path, monkeypatch)
    assert not [output.text for output in outputs if "PerfevWarning" in output.get("text", "")]
    page = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    for words in ">PEBS<", "mean of 5 runs", "CPUs used", ">symbol<", "<iframe", "Recording: ", ">0x":
        assert words in page
    assert re.search(r">In\[\d+\]:4</td><td[^>]*>sorted\(values", page)
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    assert float(outputs[-1].text) == pytest.approx(10_000, abs=5 * SLACK)
