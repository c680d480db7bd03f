"""What a test can need. Without it the test is skipped, unless this is CI and CI can provide it.

Beside the names below there are "program:NAME", "module:NAME" and "pmu:NAME".
"""

import ctypes
import ctypes.util
import functools
import importlib.util
import mmap
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

import perfev
from perfev.events import libpfm
from perfev.host import tasks

from support import CORPUS, ROOT
from support.vendors import KERNEL_SOURCE

RELEASE = "869a38d156b1a059bc6fec8bdb8b43708fdd132a"
"""The commit of the first release."""


def _opens(kind, *events, **keywords):
    try:
        kind(*events, **keywords).close()
    except perfev.Error:
        return False
    return True


def _has_tracefs():
    try:
        return bool(perfev.Host()._tracefs.systems())
    except perfev.Error:
        return False


def _has_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return mmap.PAGESIZE == 4096 and setting.exists() and "[never]" not in setting.read_text()


def _has_breakpoints():
    return platform.machine() == "x86_64" and _opens(perfev.Counters, perfev.watch(ctypes.c_int()))


def _has_cgroups():
    root = perfev.Host().cgroup_root
    return bool(root) and os.access(root, os.W_OK)


def _has_release():
    argv = ["git", "cat-file", "-e", RELEASE]
    return bool(shutil.which("git")) and subprocess.run(argv, cwd=ROOT, capture_output=True).returncode == 0


# name: (probe, what it is, whether CI has it)
_REQUIREMENTS = {
    "perf_event": (lambda: _opens(perfev.Counters, "dummy:u"), "perf_event_open", True),
    "root": (lambda: os.geteuid() == 0 and "CAP_SYS_ADMIN" in tasks.capabilities(), "root", True),
    "paranoid_2": (lambda: perfev.Host().paranoid == 2, "kernel.perf_event_paranoid=2", False),
    "tracefs": (_has_tracefs, "a readable tracefs", True),
    "corpus": (CORPUS.is_dir, "the corpus of outside recordings (PERFEV_CORPUS)", True),
    "kernel_source": ((KERNEL_SOURCE / "tools").is_dir, "the kernel's source (make kernel-source)", True),
    "release": (_has_release, "a git history that goes back to the first release", True),
    "workload": (lambda: "PERFEV_WORKLOAD" in os.environ or bool(shutil.which("cc")), "a C compiler", True),
    "libpfm": (libpfm.is_installed, "libpfm4", True),
    "libdw": (lambda: bool(importlib.util.find_spec("_drgn") or ctypes.util.find_library("dw")), "libdw", True),
    "huge_pages": (_has_huge_pages, "transparent huge pages of 2 MiB", True),
    "breakpoints": (_has_breakpoints, "x86's debug registers", False),
    "cgroups": (_has_cgroups, "a cgroup hierarchy that it may change", True),
    "schedstat": (lambda: os.path.exists("/proc/self/schedstat"), "the scheduler's times of each thread", True),
    "two_cpus": (lambda: len(os.sched_getaffinity(0)) > 1, "two CPUs", True),
    "x86_64": (lambda: platform.machine() == "x86_64", "an x86-64 machine", False),
    "python_frames": (
        lambda: platform.machine() in ("x86_64", "aarch64") and perfev.Host().kernel_version >= (6, 1),
        "Linux 6.1 on x86-64 or arm64",
        False,
    ),
    "format_lost": (lambda: perfev.Host().kernel_version >= (6, 0), "PERF_FORMAT_LOST", False),
    "hardware_pmu": (lambda: _opens(perfev.Counters, "instructions:u"), "a hardware PMU", False),
    "no_hardware_pmu": (lambda: not perfev.Host().core_pmus, "a machine without a hardware PMU", False),
    "pebs": (
        lambda: "GenuineIntel" in Path("/proc/cpuinfo").read_text() and _opens(perfev.Sampler, "cycles:upp"),
        "PEBS",
        False,
    ),
    "branch_stack": (lambda: _opens(perfev.Sampler, "cycles:u", branches="any"), "a hardware branch stack", False),
    "rapl": (lambda: _opens(perfev.Counters, "power/energy-pkg/"), "RAPL", False),
}


@functools.cache
def _check(name):
    kind, _, which = name.partition(":")
    if kind == "program":
        return bool(shutil.which(which)), f"the program {which}", True
    if kind == "module":
        return importlib.util.find_spec(which) is not None, f"the Python module {which}", True
    if kind == "pmu":
        return which in perfev.Host().pmus, f"the PMU {which}", which == "uprobe"
    probe, description, ci_has_it = _REQUIREMENTS[name]
    return probe(), description, ci_has_it


def available(name):
    return _check(name)[0]


def require(*names):
    for name in names:
        is_there, description, ci_has_it = _check(name)
        if not is_there and ci_has_it and os.environ.get("CI"):
            pytest.fail(f"CI should provide {description}")
        if not is_there:
            pytest.skip(f"needs {description}")
