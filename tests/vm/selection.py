"""Which tests a guest runs."""

import ast
import sys
from pathlib import Path

from .guests import Guest

MARKERS = "not slow and not native"

_ORDINARY_FOLDERS = "abi", "kernel", "live", "records"
_IMPORTABLE = {*sys.stdlib_module_names, "numpy", "perfev", "pytest", "support"}


def modules(guest: Guest, ordinary: list[str]) -> list[str]:
    """What the guest runs, in order."""
    own = [f"tests/vm/{name}.py" for name in guest.exists_for]
    if not guest.runs_ordinary_tests:
        return own
    return own + [module for module in ordinary if module not in guest.leaves_out]


def ordinary_modules(checkout: Path) -> tuple[list[str], list[str]]:
    """Those that a guest can import, and the others."""
    runnable: list[str] = []
    left_out: list[str] = []
    for folder in _ORDINARY_FOLDERS:
        for module in sorted((checkout / "tests" / folder).rglob("test_*.py")):
            (runnable if _imports(module) <= _IMPORTABLE else left_out).append(str(module.relative_to(checkout)))
    return runnable, left_out


def _imports(module: Path) -> set[str]:
    names = []
    for statement in ast.parse(module.read_bytes(), module).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names.append(statement.module)
    return {name.partition(".")[0] for name in names}
