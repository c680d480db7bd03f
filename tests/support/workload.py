"""Causing a known number of events. A test that calls the C library needs "workload"."""

import atexit
import ctypes
import functools
import mmap
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from ctypes import c_int, c_long, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

PAGE = mmap.PAGESIZE
HUGE_PAGE = 2 << 20
# The most faults that the interpreter adds of its own in a short block.
SLACK = 150

_SIGNATURES = {
    "touch": [c_void_p, c_size_t, c_size_t],
    "touch_again_and_again": [c_void_p, c_size_t, c_size_t, c_size_t],
    "call_getppid": [c_size_t],
    "call_probed": [c_long],
    "store": [c_void_p, c_size_t],
    "load": [c_void_p, c_size_t],
    "spin": [c_uint64],
    "relay_start": [c_int, c_uint, c_size_t],
    "relay_finish": [c_int],
}


@functools.cache
def library_path():
    """workload.c, compiled; a machine without a compiler is given it in PERFEV_WORKLOAD."""
    if "PERFEV_WORKLOAD" in os.environ:
        return os.environ["PERFEV_WORKLOAD"]
    folder, owner = tempfile.mkdtemp(prefix="perfev-workload-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder))
    source = Path(__file__).with_suffix(".c")
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", "-pthread", "-Wl,-z,now", source, "-o", f"{folder}/workload.so"], check=True
    )
    return f"{folder}/workload.so"


@functools.cache
def library(*, holding_the_gil=False):
    loaded = (ctypes.PyDLL if holding_the_gil else ctypes.CDLL)(library_path())
    for name, arguments in _SIGNATURES.items():
        getattr(loaded, name).argtypes = arguments
    return loaded


class Pages:
    """Memory that has never been touched. Touching it causes one minor fault for each page."""

    def __init__(self, count, *, huge=False):
        self.page_size = HUGE_PAGE if huge else PAGE
        self.count, self.size = count, count * self.page_size
        self._mapping = mmap.mmap(-1, self.size + self.page_size, flags=mmap.MAP_PRIVATE)
        if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
            self._mapping.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
        whole = np.frombuffer(self._mapping, np.uint8)
        start = -whole.ctypes.data % self.page_size
        self.array = whole[start : start + self.size]
        self.address = self.array.ctypes.data

    def touch(self):
        self.array[:: self.page_size] = 1

    @property
    def addresses(self):
        return list(range(self.address, self.address + self.size, self.page_size))

    def within(self, samples):
        """Those samples whose ``addr`` is in this memory."""
        return samples[(samples["addr"] >= self.address) & (samples["addr"] < self.address + self.size)]


def times_blocked():
    """The kernel's own count of this thread's voluntary context switches."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def block(times):
    """A sleep does not always block: if a virtual CPU stands still, the timer can expire before the thread leaves."""
    goal = times_blocked() + times
    while times_blocked() < goal:
        time.sleep(0.002)


def python(code):
    """The arguments that run some code in a bare interpreter."""
    return [sys.executable, "-S", "-c", code]


def toucher(pages):
    """A program that causes that many faults more than ``toucher(1)``, less one."""
    return python(
        f"import mmap, os\nm = mmap.mmap(-1, {pages * PAGE}, flags=mmap.MAP_PRIVATE)\n"
        "if os.path.isdir('/sys/kernel/mm/transparent_hugepage'): m.madvise(mmap.MADV_NOHUGEPAGE)\n"
        f"for at in range(0, len(m), {PAGE}): m[at] = 1"
    )
