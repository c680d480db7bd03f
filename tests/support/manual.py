"""Running the code of a page of the manual, and a notebook."""

import re
import subprocess
import sys

from support import requirements

BLOCK = re.compile(r"(?:^<!-- needs: (.*?) -->\n+)?^```python\n((?:.*\n)*?)```", re.MULTILINE)


def run_page(page, folder):
    """Run its blocks as one script. The test is then skipped if this machine lacks what some of them need."""
    script, missing = "", []
    for needed, code in BLOCK.findall(page.read_text()):
        compile(code, page.name, "exec")
        lacking = [name for name in needed.replace(",", " ").split() if not requirements.available(name)]
        missing += lacking
        script += "" if lacking else code + "\n"
    (folder / "page.py").write_text(script)
    done = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    requirements.require(*missing)


def run_notebook(notebook, folder, monkeypatch):
    """Run it in a new kernel, and give the outputs of all cells."""
    import nbclient
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    for variable in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # With no folder of kernels, "python3" is this interpreter.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    nbclient.NotebookClient(notebook, km=manager, timeout=120).execute(cwd=folder, cleanup_kc=True)

    return [output for cell in notebook.cells for output in cell.get("outputs", ())]
