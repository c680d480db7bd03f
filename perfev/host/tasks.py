"""Running processes, as /proc shows them. They are always this machine's, whatever root a Host has.

The ids here are those that system calls take. After ``unshare --pid`` with no new mount, /proc numbers tasks as the
outer namespace does. This process is then still found, through /proc/self, and asking for any other is an error.
"""

import errno
import os
from collections.abc import Iterable
from typing import NamedTuple

from perfev._util.text import decode
from perfev.errors import UnsupportedError
from perfev.host.files import key_values, list_folder, read_bytes, read_text

CAPABILITIES = {"CAP_IPC_LOCK": 14, "CAP_SYS_PTRACE": 19, "CAP_SYS_ADMIN": 21, "CAP_PERFMON": 38}
_WHOLE_UID_MAP = ["0", "0", "4294967295"]
# Places in /proc/PID/stat, counted from the field after the name.
_STATE, _USER_TICKS, _KERNEL_TICKS, _N_THREADS, _START_TIME = 0, 11, 12, 17, 19


class Mapping(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str
    offset: int
    major: int
    minor: int
    inode: int
    path: str


class TaskState(NamedTuple):
    letter: str
    """R for running or runnable, S and D for asleep, Z for a zombie, and so on."""
    cpu_ticks: int
    n_threads: int
    start_time: int


def has_own_proc() -> bool:
    """Whether /proc is that of this process's pid namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def _foreign_proc_error(what: str) -> UnsupportedError:
    return UnsupportedError(
        errno.ENOENT,
        f"cannot look up {what}: /proc is missing, or belongs to another pid namespace than this process does. "
        "Mount its own, as `unshare --pid --fork --mount-proc` does",
    )


def _own_threads() -> dict[int, str]:
    """The folder of each thread of this process in another namespace's /proc. NSpid ends with the innermost id."""
    folders = {}
    for name in list_folder("/proc/self/task"):
        path = f"/proc/self/task/{name}"
        if ids := key_values(read_text(f"{path}/status")).get("NSpid"):
            folders[int(ids.split()[-1])] = path
    if not folders:
        raise _foreign_proc_error("the threads of this process")
    return folders


def folder(pid: int) -> str:
    """Where /proc has that process."""
    if has_own_proc():
        return f"/proc/{pid}"
    if pid == os.getpid() and os.path.exists("/proc/self"):
        return "/proc/self"
    raise _foreign_proc_error(f"process {pid}")


def folder_if_running(pid: int) -> str | None:
    """As :func:`folder`, but None for a process that has ended or that /proc cannot show."""
    try:
        path = folder(pid)
    except UnsupportedError:
        return None
    return path if os.path.exists(path) else None


def has_other_root(process_folder: str) -> bool:
    """Whether a path can mean another file to that process: it is in a chroot or in another mount namespace."""
    try:
        return not all(
            os.path.samefile(f"{process_folder}/{link}", f"/proc/self/{link}") for link in ("root", "ns/mnt")
        )
    except OSError:
        return False


def innermost_pid(process_folder: str) -> int | None:
    """The pid that the process itself knows, which differs in a pid namespace."""
    ids = key_values(read_text(f"{process_folder}/status")).get("NStgid")
    return int(ids.split()[-1]) if ids else None


def _thread_folder(tid: int) -> str | None:
    if has_own_proc():
        return f"/proc/{tid}/task/{tid}"
    if found := _own_threads().get(tid):
        return found
    try:
        os.sched_getscheduler(tid)
    except ProcessLookupError:
        return None
    if found := _own_threads().get(tid):  # it was born a moment ago
        return found
    raise _foreign_proc_error(f"task {tid}")


def _read(tid: int, name: str) -> bytes | None:
    path = _thread_folder(tid)
    return read_bytes(f"{path}/{name}") if path else None


def process_ids() -> list[int]:
    if not has_own_proc():
        raise _foreign_proc_error("the running processes")
    return sorted(int(name) for name in list_folder("/proc") if name.isdecimal())


def thread_ids(pid: int) -> set[int]:
    if folder(pid) == "/proc/self":
        return set(_own_threads())
    return set(map(int, list_folder(f"/proc/{pid}/task")))


def thread_count(pid: int) -> int:
    """Unlike a listing, which can skip threads while others exit, this is true of one instant."""
    path = f"{folder(pid)}/task"
    try:
        return os.stat(path).st_nlink - 2
    except OSError:
        return 0


def process_of(tid: int) -> int | None:
    """The id of the process that a thread belongs to, or None if there is no such thread."""
    fields = status(tid)
    if "NStgid" in fields:
        return int(fields["NStgid"].split()[0 if has_own_proc() else -1])
    return int(fields["Tgid"]) if "Tgid" in fields else None


def threads_of_families(pids: Iterable[int]) -> set[int]:
    """The threads of those processes and of their descendants, as far as /proc shows them."""
    waiting = list(pids)
    if not has_own_proc():
        return thread_ids(os.getpid()) if os.getpid() in waiting else set()
    found: set[int] = set()
    while waiting:
        for tid in thread_ids(waiting.pop()) - found:
            found.add(tid)
            waiting += map(int, (_read(tid, "children") or b"").split())
    return found


def family(pids: Iterable[int]) -> set[int]:
    """Those of the processes that still run, and their descendants, as far as /proc shows them."""
    waiting = list(pids)
    if not has_own_proc():
        return {os.getpid()}.intersection(waiting)
    found: set[int] = set()
    while waiting:
        pid = waiting.pop()
        for tid in list_folder(f"/proc/{pid}/task") if pid not in found else ():
            found.add(pid)
            waiting += map(int, (read_bytes(f"/proc/{pid}/task/{tid}/children") or b"").split())
    return found


def process_ticks(pid: int) -> int:
    """The CPU time of all of a process's threads, in clock ticks."""
    fields = (read_bytes(f"{folder(pid)}/stat") or b"").rpartition(b")")[2].split()
    return sum(map(int, fields[_USER_TICKS : _KERNEL_TICKS + 1]))


def status(tid: int) -> dict[str, str]:
    return key_values(decode(_read(tid, "status") or b""))


def own_status() -> dict[str, str]:
    return key_values(read_text("/proc/thread-self/status"))


def state(tid: int) -> TaskState | None:
    """None if there is no such task."""
    # The name is in brackets and can hold anything, so the fields are counted from its end.
    fields = (_read(tid, "stat") or b"").rpartition(b")")[2].split()
    if len(fields) <= _START_TIME:
        return None
    ticks = int(fields[_USER_TICKS]) + int(fields[_KERNEL_TICKS])
    return TaskState(fields[_STATE].decode(), ticks, int(fields[_N_THREADS]), int(fields[_START_TIME]))


def comm(tid: int) -> str | None:
    data = _read(tid, "comm")
    return None if data is None else decode(data.removesuffix(b"\n"))


def mappings(pid: int) -> list[Mapping]:
    data = read_bytes(f"{folder(pid)}/maps")
    if not data:
        # A process whose first thread has ended shows its mappings only through the others.
        for tid in thread_ids(pid) - {pid}:
            data = data or _read(tid, "maps")
    found = []
    for line in (data or b"").split(b"\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(maxsplit=5)
        start, end, major, minor = (int(number, 16) for number in (*span.split(b"-"), *device.split(b":")))
        name = decode(path[0].replace(b"\\012", b"\n")) if path else ""
        found.append(Mapping(start, end, permissions.decode(), int(offset, 16), major, minor, int(inode), name))
    return found


def capabilities() -> set[str]:
    """Those of CAPABILITIES that this thread has where perf checks them, which is in the first user namespace."""
    uid_map = read_text("/proc/self/uid_map")
    if uid_map and uid_map.split() != _WHOLE_UID_MAP:
        return set()
    effective = int(own_status().get("CapEff", "0"), 16)
    return {name for name, bit in CAPABILITIES.items() if effective >> bit & 1}
