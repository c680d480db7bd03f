"""Where a process's perf map and jitdump files are."""

import os
import re
from typing import IO

from perfev.binary.files import open_regular
from perfev.binary.finders import Folders, Wanted, through_process
from perfev.binary.search import Unusable, has_identity
from perfev.host import tasks

_DUMP_NAME = re.compile(r"/jit-\d+[^/]*\.dump(?: \(deleted\))?$")


def map_path(pid: int) -> str:
    return f"/tmp/perf-{pid}.map"


def is_dump(path: str) -> bool:
    return _DUMP_NAME.search(path) is not None


def open_map(pid: int, folders: Folders) -> IO[bytes] | None:
    """A process writes to its own /tmp, under the pid that it knows. In a container, neither is this machine's."""
    process = tasks.folder_if_running(pid) if folders.symfs is None else None
    if process is not None:
        file = open_without_link(f"{process}/root{map_path(tasks.innermost_pid(process) or pid)}")
        if file is not None:
            return file
    return open_regular(folders.rooted(map_path(pid)))


def open_without_link(path: str) -> IO[bytes] | None:
    """A symbolic link in a container would be followed from this machine's root, and so lead out of it."""
    return None if os.path.islink(path) else open_regular(path)


def open_dump(wanted: Wanted, folders: Folders) -> IO[bytes]:
    """Raises Unusable unless the very file that was mapped is found. The user's folders are taken on trust."""
    trusted = [f"{folder}/{os.path.basename(wanted.path)}" for folder in folders.given]
    if folders.symfs is not None:
        trusted.insert(0, folders.rooted(wanted.path))
    for path in trusted:
        if file := open_regular(path):
            return file

    problem = Unusable("the file is missing or cannot be read")
    if folders.symfs is None and wanted.is_from_this_host:
        for path in wanted.path, *through_process(wanted, folders):
            if file := open_regular(path):
                if has_identity(file, wanted):
                    return file
                file.close()
                if path == wanted.path:
                    problem = Unusable("this is not the file that was mapped", is_mismatch=True)
    raise problem
