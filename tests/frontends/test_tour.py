import pytest

from support import ROOT, needs
from support.workload import SLACK


@needs("perf_event", "huge_pages", "module:nbclient", "module:ipykernel", "module:matplotlib")
def test_the_tour_runs_in_a_kernel(tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("print(stat['minor-faults'].value)"))
    for variable in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # With no folder of kernels, "python3" is this interpreter.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    nbclient.NotebookClient(notebook, km=manager, timeout=120).execute(cwd=tmp_path, cleanup_kc=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if "PerfevWarning" in output.get("text", "")]
    page = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    for words in ">PEBS<", "mean of 5 runs", "CPUs used", ">symbol<", "<iframe", "Recording: ", ">0x":
        assert words in page
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    assert float(outputs[-1].text) == pytest.approx(10_000, abs=5 * SLACK)
