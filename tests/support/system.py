"""Changing what one process is, and may do, without touching the machine."""

import contextlib
import ctypes
import gc
import os
import pickle
import struct
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _MS_PRIVATE_RECURSIVELY = 0x20000, (1 << 18) | (1 << 14)
_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _CAP_DAC_READ_SEARCH, _NOBODY = 4, 8, 2, 65534
_PF_EXITING = 4


def forbid_perf_event_open(error):
    """As a container's seccomp filter does on x86-64. It cannot be undone, so call it in a child."""
    load_number, if_equal, give = 0x20, 0x15, 0x06
    steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, 298), (give, 0, 0, 0x50000 | error), (give, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0


def mount_privately(kind, path, options=""):
    """In a mount namespace of this process's own. False if that is not allowed."""
    is_private = libc.unshare(_CLONE_NEWNS) == 0 and libc.mount(None, b"/", None, _MS_PRIVATE_RECURSIVELY, None) == 0
    return is_private and libc.mount(b"nodev", os.fsencode(path), kind.encode(), 0, options.encode()) == 0


def mount_tracefs_privately():
    if not os.path.isdir("/sys/kernel/tracing/events"):
        mount_privately("tracefs", "/sys/kernel/tracing")


def drop_privileges(*, may_read_files=True, keeping=(), user=_NOBODY):
    """Become nobody. Python may be installed where only root can read, so by default that one power stays."""
    if os.geteuid() != 0:
        return
    libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups([])
    os.setresgid(_NOBODY, _NOBODY, _NOBODY)
    os.setresuid(user, user, user)
    kept = may_read_files << _CAP_DAC_READ_SEARCH
    high = sum(1 << {"CAP_PERFMON": 38, "CAP_BPF": 39}[name] - 32 for name in keeping)
    assert libc.capset(struct.pack("Ii", 0x20080522, 0), struct.pack("6I", kept, kept, 0, high, high, 0)) == 0
    libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def fork():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads, which is often the point
        return os.fork()


def in_child(function, *args):
    """Call a function in a forked process, and give its result or raise its exception."""
    reader, writer = os.pipe()
    if (pid := fork()) == 0:
        try:
            try:
                outcome = function(*args), None, ""
            except BaseException as error:
                outcome = None, error if isinstance(error, Exception) else AssertionError(error), traceback.format_exc()
            with open(writer, "wb") as pipe:
                pipe.write(pickle.dumps(outcome))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    status = os.waitpid(pid, 0)[1]
    assert data, f"the child ended with status {status:#x} and no result"
    result, error, trace = pickle.loads(data)
    if error:
        print(trace, file=sys.stderr)
        raise error
    return result


def unprivileged(function, **keywords):
    return in_child(lambda: (drop_privileges(**keywords), function())[1])


@contextlib.contextmanager
def pinned(cpu=None):
    """Keep the calling thread, and what it starts, on one CPU."""
    before = os.sched_getaffinity(0)
    cpu = min(before) if cpu is None else cpu
    os.sched_setaffinity(0, {cpu})
    try:
        yield cpu
    finally:
        os.sched_setaffinity(0, before)


def _is_exiting(thread):
    """A thread that has been joined stays in /proc a moment longer."""
    flags = int((thread / "stat").read_text().rpartition(")")[2].split()[6])
    return bool(flags & _PF_EXITING)


def holdings():
    """What could leak: descriptors, perf mappings, drain and spawn threads, and children."""
    gc.collect()
    threads = list(Path("/proc/self/task").iterdir())
    names, children = [], []
    for thread in threads:
        with contextlib.suppress(OSError):
            if not _is_exiting(thread):
                names.append((thread / "comm").read_text())
            children += (thread / "children").read_text().split()
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": Path("/proc/self/maps").read_text().count("perf_event"),
        "threads": names.count("perfev-drain\n") + sum(t.name == "perfev-spawn" for t in threading.enumerate()),
        "children": sorted(children),
    }


@contextlib.contextmanager
def no_leaks():
    before = holdings()
    yield
    if holdings() != before:
        time.sleep(0.2)  # a thread that nobody joins may be about to end
    assert holdings() == before
