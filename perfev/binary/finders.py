"""The places where a program, a library or its debug file may be.

A finder only proposes candidates. ``search.py`` opens them in order and takes the first that proves to be the right
file, so a finder may guess freely. To look in a new place, write a finder and add it to one of the two lists at the
end of this module.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from perfev.host import tasks

VDSO = "[vdso]"
_SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"


class Wanted(NamedTuple):
    """What is known about a file that was mapped."""

    path: str
    build_id: bytes | None = None
    inode: int | None = None
    generation: int | None = None
    is_from_this_host: bool = True
    pid: int | None = None
    """A process that had it mapped, at ``addresses``."""
    addresses: range = range(0)
    is_own_vdso: bool = False
    """Whether it is known to be the vDSO that this process has too."""
    debug_name: str | None = None
    """The name in its ``.gnu_debuglink``, once the file itself has been found."""


class Folders(NamedTuple):
    """The user's folders. ``symfs`` stands for the root of the recorded machine, and has no slash at its end."""

    symfs: str | None = None
    debug_dirs: tuple[str, ...] = ()

    def rooted(self, path: str) -> str:
        """Where a path of the recorded machine is on this one. It cannot climb out of ``symfs`` with ".."."""
        if self.symfs is None:
            return path
        return self.symfs + os.path.normpath("/" + path)

    @property
    def debug_roots(self) -> tuple[str, ...]:
        """The folders that are laid out like /usr/lib/debug."""
        return (*self.debug_dirs, self.rooted(_SYSTEM_DEBUG_FOLDER))

    def build_id_entries(self, build_id: bytes | None) -> Iterator[str]:
        """The path ``.build-id/xx/yyyy`` under each debug folder and under perf's build-id cache."""
        if not build_id:
            return
        cache = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        roots = [*self.debug_roots, self.rooted("/.debug"), _SYSTEM_DEBUG_FOLDER, cache]
        # Old versions of perf pad an id of 16 or 8 bytes with zeros.
        spellings = [build_id, *(build_id[:size] for size in (16, 8) if not any(build_id[size:]))]
        for root in dict.fromkeys(roots):
            for spelling in dict.fromkeys(spellings):
                digits = spelling.hex()
                yield f"{root}/.build-id/{digits[:2]}/{digits[2:]}"


Candidate: TypeAlias = str | bytes
"""A path, or the contents of a file that is only in memory."""
Finder: TypeAlias = Callable[[Wanted, Folders], Iterable[Candidate]]


def in_own_vdso(wanted: Wanted, folders: Folders) -> Iterator[bytes]:
    """The vDSO has no file, but the kernel maps the same one into this process."""
    if wanted.path != VDSO or not (wanted.build_id or wanted.is_own_vdso):
        return
    import ctypes

    for mapping in tasks.mappings(os.getpid()):
        if mapping.path == VDSO:
            yield ctypes.string_at(mapping.start, mapping.end - mapping.start)


def at_recorded_path(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """Where it was when it was mapped."""
    if wanted.path.startswith("/"):
        yield folders.rooted(wanted.path)


def by_build_id(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """In perf's cache an entry is a folder of files. Elsewhere, and in old caches, it is the file itself."""
    for entry in folders.build_id_entries(wanted.build_id):
        yield from (f"{entry}/elf", f"{entry}/vdso", entry, f"{entry}.debug")


def through_process(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """A process that still runs can reach its file, even in a container or after the file was deleted."""
    # The pid may belong to another process by now, so this needs a way to recognize the file.
    is_recognizable = wanted.build_id or (wanted.inode and folders.symfs is None)
    if wanted.pid is not None and wanted.is_from_this_host and is_recognizable:
        yield f"/proc/{wanted.pid}/root{wanted.path}"
        yield f"/proc/{wanted.pid}/map_files/{wanted.addresses.start:x}-{wanted.addresses.stop:x}"


def debug_by_build_id(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """Distributions install debug files by build id. perf's cache may also have an unstripped copy."""
    for entry in folders.build_id_entries(wanted.build_id):
        yield from (f"{entry}/debug", f"{entry}/elf", entry, f"{entry}.debug")


def debug_by_link(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """The name in ``.gnu_debuglink`` is looked for beside the file, in its .debug folder, and in debug folders."""
    if wanted.debug_name is None:
        return
    folder = os.path.dirname(wanted.path)
    name = os.path.basename(wanted.debug_name)
    yield folders.rooted(f"{folder}/{name}")
    yield folders.rooted(f"{folder}/.debug/{name}")
    for root in folders.debug_roots:
        yield f"{root}{folder}/{name}"
        yield f"{root}/{name}"


BINARY_FINDERS: list[Finder] = [in_own_vdso, at_recorded_path, by_build_id, through_process]
DEBUG_FINDERS: list[Finder] = [debug_by_build_id, debug_by_link]
