"""Writes the bytecode that pytest would otherwise make of each test module, slowly, under emulation.

The host runs it in the staged copy, with the guests' version of Python.
Its arguments are the folder that holds their pytest, and the modules.
"""

import ast
import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    rewrite = importlib.import_module("_pytest.assertion.rewrite")  # private, but Debian 12 fixes its version

    for module in map(Path, sys.argv[2:]):
        source, in_guest = module.read_bytes(), f"/checkout/{module}"
        tree = ast.parse(source, in_guest)
        rewrite.rewrite_asserts(tree, source, in_guest)
        bytecode = module.parent / "__pycache__" / (module.stem + rewrite.PYC_TAIL)
        bytecode.parent.mkdir(exist_ok=True)
        with open(bytecode, "wb") as file:
            rewrite._write_pyc_fp(file, module.stat(), compile(tree, in_guest, "exec", dont_inherit=True))
