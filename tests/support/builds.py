"""A copy of the package whose C is built with other flags, such as a sanitizer's."""

import os
import shutil
import subprocess
import sys

from support import ROOT


def build_copy(folder, **compiler):
    """Build into a folder, which can then go on PYTHONPATH. The keywords are variables such as CC and CFLAGS."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "perfev", folder / "perfev", ignore=shutil.ignore_patterns("*.so"))
    for name in "setup.py", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder)
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | compiler, check=True)
