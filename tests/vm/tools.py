"""Running the host's programs."""

import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path


class SetupError(Exception):
    """A guest cannot be made or started."""


def run(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """A command's output."""
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True)
    if done.returncode:
        said = (done.stdout[-2000:] + done.stderr).decode(errors="replace")
        raise SetupError(f"{shlex.join(map(str, command))} ended with status {done.returncode}:\n{said}")
    return done.stdout


def require(packages_by_need: Mapping[str, str]) -> None:
    """Each need is a program's name or a file's absolute path."""
    missing = {
        need: package
        for need, package in packages_by_need.items()
        if not (Path(need).is_file() if Path(need).is_absolute() else shutil.which(need))
    }
    if missing:
        raise SetupError(
            f"this machine lacks {', '.join(missing)}. On Debian:\n"
            f"  apt-get install --no-install-recommends {' '.join(dict.fromkeys(missing.values()))}"
        )
