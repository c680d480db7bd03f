"""Running processes. They are always this machine's, whatever root a Host has."""

import os
from typing import NamedTuple

from perfev._util.text import decode
from perfev.host.files import key_values, list_folder, read_bytes, read_text

CAPABILITIES = {"CAP_IPC_LOCK": 14, "CAP_SYS_PTRACE": 19, "CAP_SYS_ADMIN": 21, "CAP_PERFMON": 38}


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


def process_ids() -> list[int]:
    return sorted(int(name) for name in list_folder("/proc") if name.isdecimal())


def thread_ids(pid: int) -> set[int]:
    return set(map(int, list_folder(f"/proc/{pid}/task")))


def thread_count(pid: int) -> int:
    """Unlike a listing, which can skip threads while others exit, this is of one instant."""
    try:
        return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except OSError:
        return 0


def status(tid: int | str) -> dict[str, str]:
    return key_values(read_text(f"/proc/{tid}/status"))


def state(tid: int) -> TaskState | None:
    """None if there is no such task."""
    fields = (read_text(f"/proc/{tid}/task/{tid}/stat") or "").rpartition(")")[2].split()
    if len(fields) < 20:
        return None
    return TaskState(fields[0], int(fields[11]) + int(fields[12]), int(fields[17]), int(fields[19]))


def comm(pid: int, tid: int) -> str | None:
    data = read_bytes(f"/proc/{pid}/task/{tid}/comm")
    return None if data is None else decode(data.removesuffix(b"\n"))


def mappings(pid: int) -> list[Mapping]:
    data = read_bytes(f"/proc/{pid}/maps")
    # A process whose first thread has ended shows its mappings only through the others.
    for tid in () if data else thread_ids(pid) - {pid}:
        data = data or read_bytes(f"/proc/{pid}/task/{tid}/maps")
    found = []
    for line in (data or b"").split(b"\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(maxsplit=5)
        start, end, major, minor = (int(number, 16) for number in (*span.split(b"-"), *device.split(b":")))
        name = decode(path[0].replace(b"\\012", b"\n")) if path else ""
        found.append(Mapping(start, end, permissions.decode(), int(offset, 16), major, minor, int(inode), name))
    return found


def capabilities() -> set[str]:
    """Those of CAPABILITIES that this thread has where perf checks them: in the first user namespace."""
    id_map = (read_text("/proc/self/uid_map") or "0 0 4294967295").split()
    effective = int(status("thread-self").get("CapEff", "0"), 16) if id_map == ["0", "0", "4294967295"] else 0
    return {name for name, bit in CAPABILITIES.items() if effective >> bit & 1}
