"""For the tests that run inside the guests."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

import pytest

GUEST = os.environ.get("PERFEV_GUEST")


def only_in(*names):
    """The mark of tests for those guests, or for every guest."""
    if not names:
        return pytest.mark.skipif(GUEST is None, reason="needs a guest: make test-vm")
    return pytest.mark.skipif(GUEST not in names, reason=f"needs the {' or '.join(names)} guest: make test-vm")


@contextlib.contextmanager
def setting(path, value):
    """Change a file of /proc/sys or /sys for a while."""
    assert GUEST, "only a guest's settings may be changed"
    before = Path(path).read_text()
    Path(path).write_text(str(value))
    try:
        yield
    finally:
        Path(path).write_text(before)


def sysctl(name, value):
    return setting(f"/proc/sys/{name.replace('.', '/')}", value)


@functools.cache
def marks():
    """marks.c, which the runner has compiled."""
    library = ctypes.CDLL(str(Path(__file__).with_name("libmarks.so")))
    library.spin_holding.argtypes = [ctypes.c_uint64] * 3
    library.loop_address.restype = ctypes.c_void_p
    return library


def in_marked_loop(samples):
    start = marks().loop_address()
    return samples[(samples["ip"] >= start) & (samples["ip"] < start + 8)]
