"""Folders that take minutes to make, kept outside the checkout."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

_COMPLETE = "made-from"


def location() -> Path:
    if chosen := os.environ.get("PERFEV_VM_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "perfev" / "vm"


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps out other threads and processes that use the same name."""
    location().mkdir(parents=True, exist_ok=True)
    with open(location() / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, recipe: object, make: Callable[[Path], None]) -> Path:
    """The folder that ``make`` fills. It is made anew if it was left unfinished, or the recipe's repr has changed."""
    folder = location() / name
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    marker = folder / _COMPLETE
    with locked(name):
        if marker.exists() and marker.read_text() == digest:
            return folder
        print(f"making {folder}", flush=True)
        marker.unlink(missing_ok=True)
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir()
        make(folder)
        marker.write_text(digest)
    return folder
