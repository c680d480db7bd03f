"""The places where a program, a library or its debug file may be.

A finder only proposes candidates. ``search.py`` opens them in order and takes the first that proves to be the right
file, so a finder may guess freely. To look in a new place, write a finder and add it to one of the two lists at the
end of this module.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from perfev.binary.build_id import same_build
from perfev.binary.excerpts import Excerpt
from perfev.host import files, tasks
from perfev.records.kinds import Mmap, Mmap2

VDSO = "[vdso]"
ANONYMOUS = "//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[anon", "[heap]", "[stack"
"""How the names of mappings start that have no file. Code in those is a JIT's."""
MEMFD = "/memfd:"
"""A memfd holds a program or library if it is ELF, and otherwise a JIT's code."""
DELETED = " (deleted)"
"""The kernel puts this after the name of a file that has been removed."""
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
    offset: int = 0
    """Where in the file the mapping at ``addresses`` starts."""

    @classmethod
    def of(cls, mapping: Mmap, build_id: bytes | None) -> "Wanted":
        """What the record of a mapping tells."""
        addresses = range(mapping.addr, mapping.addr + mapping.len)
        path = mapping.filename.removesuffix(DELETED)
        wanted = cls(path, build_id, pid=mapping.pid, addresses=addresses, offset=mapping.pgoff)
        if isinstance(mapping, Mmap2) and path != VDSO:
            return wanted._replace(inode=mapping.ino, generation=mapping.ino_generation)
        return wanted


class Folders(NamedTuple):
    """The user's folders. ``symfs`` stands for the root of the recorded machine, and has no slash at its end."""

    symfs: str | None = None
    debug_dirs: tuple[str, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    """What the recording itself has of its files."""

    def rooted(self, path: str) -> str:
        """Where a path of the recorded machine is on this one. It cannot climb out of ``symfs`` with ".."."""
        if self.symfs is None:
            return path
        return self.symfs + os.path.normpath("/" + path.lstrip("/"))

    @property
    def given(self) -> tuple[str, ...]:
        """The folders that the user has named."""
        return self.debug_dirs if self.symfs is None else (self.symfs, *self.debug_dirs)

    @property
    def debug_roots(self) -> tuple[str, ...]:
        """The folders that are laid out like /usr/lib/debug."""
        return (*self.debug_dirs, self.rooted(_SYSTEM_DEBUG_FOLDER))

    def build_id_entries(self, build_id: bytes | None) -> Iterator[str]:
        """The path ``.build-id/xx/yyyy`` under each debug folder and under perf's build-id cache."""
        if not build_id:
            return
        cache = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        roots = [*self.debug_roots, *self.given, self.rooted("/.debug"), _SYSTEM_DEBUG_FOLDER, cache]
        for root in dict.fromkeys(roots):
            for digits in _spellings(build_id):
                yield f"{root}/.build-id/{digits[:2]}/{digits[2:]}"


Candidate: TypeAlias = str | bytes | Excerpt
"""A path, the contents of a file that is only in memory, or what a recording has kept of a file."""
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


def by_file_name(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """The user's folders may hold files without their paths. Only a build id can show that one is the right file."""
    if wanted.build_id:
        for folder in folders.given:
            yield f"{folder}/{os.path.basename(wanted.path)}"


def in_debuginfod_cache(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """What gdb or debuginfod-find has fetched earlier. Nothing is fetched here."""
    if not wanted.build_id:
        return
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = [os.path.expanduser("~/.debuginfod_client_cache"), f"{user_cache}/debuginfod_client"]
    chosen = os.environ.get("DEBUGINFOD_CACHE_PATH")
    for cache in *folders.debug_dirs, *([chosen] if chosen else usual):
        for digits in _spellings(wanted.build_id):
            yield from (f"{cache}/{digits}/debuginfo", f"{cache}/{digits}/executable")


def through_process(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """A process that still runs can reach its file, even in a container or after the file was deleted."""
    # The pid may belong to another process by now, so this needs a way to recognize the file.
    is_recognizable = wanted.build_id or (wanted.inode and folders.symfs is None)
    process = _process_folder(wanted)
    if process is None or not is_recognizable:
        return
    yield f"{process}/root{wanted.path}"
    yield f"{process}/map_files/{wanted.addresses.start:x}-{wanted.addresses.stop:x}"
    # Only root may follow the links in map_files, and a mapping may have been split since.
    yield f"{process}/exe"
    for links in "fd", "map_files":
        for name in files.list_folder(f"{process}/{links}"):
            with contextlib.suppress(OSError):
                if os.readlink(f"{process}/{links}/{name}") == wanted.path + DELETED:
                    yield f"{process}/{links}/{name}"


def in_recording(wanted: Wanted, folders: Folders) -> Iterator[Excerpt]:
    """The excerpts that the recording has kept. They have no source lines, so a whole file is better."""
    if wanted.build_id:
        yield from (each for each in folders.excerpts if same_build(wanted.build_id, each.build_id or None))
    elif wanted.inode:
        name = os.path.basename(wanted.path)
        found = [each for each in folders.excerpts if (each.inode, os.path.basename(each.path)) == (wanted.inode, name)]
        if len(found) == 1:  # two containers can each have a file with that name and inode
            yield found[0]


def debug_by_build_id(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """Distributions install debug files by build id. perf's cache may also have an unstripped copy."""
    for entry in folders.build_id_entries(wanted.build_id):
        yield from (f"{entry}/debug", f"{entry}/elf", entry, f"{entry}.debug")


def debug_by_link(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """The name in ``.gnu_debuglink`` is looked for beside the file, in its .debug folder, and in debug folders."""
    if wanted.debug_name is not None:
        yield from _debug_places(wanted.path, os.path.basename(wanted.debug_name), folders)


def debug_by_path(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """Without a link, a debug file has the file's own name, with ".debug" as in Fedora or without as in Ubuntu."""
    if wanted.path.startswith("/"):
        name = os.path.basename(wanted.path)
        yield from _debug_places(wanted.path, f"{name}.debug", folders)
        yield from _debug_places(wanted.path, name, folders)


def debug_through_process(wanted: Wanted, folders: Folders) -> Iterator[str]:
    """A container or a chroot can have debug files of its own."""
    process = _process_folder(wanted)
    if process is not None and tasks.has_other_root(process):
        inside = Folders(symfs=f"{process}/root")
        for finder in debug_by_build_id, debug_by_link, debug_by_path:
            yield from finder(wanted, inside)


def _debug_places(path: str, name: str, folders: Folders) -> Iterator[str]:
    folder = os.path.normpath(os.path.dirname(path))
    yield folders.rooted(f"{folder}/{name}")
    yield folders.rooted(f"{folder}/.debug/{name}")
    # Where /lib is a link to /usr/lib, a package may have put its debug files under either name.
    other_name = folder.removeprefix("/usr") if folder.startswith("/usr/") else f"/usr{folder}"
    for root in folders.debug_roots:
        yield from (f"{root}{folder}/{name}", f"{root}{other_name}/{name}", f"{root}/{name}")
    if folders.symfs is not None:
        yield from (f"{_SYSTEM_DEBUG_FOLDER}{folder}/{name}", f"{folders.symfs}/{name}")


def _process_folder(wanted: Wanted) -> str | None:
    if wanted.pid is None or not wanted.is_from_this_host:
        return None
    return tasks.folder_if_running(wanted.pid)


def _spellings(build_id: bytes) -> list[str]:
    """Old versions of perf pad an id of 16 or 8 bytes with zeros."""
    shorter = [build_id[:size] for size in (16, 8) if not any(build_id[size:])]
    return [spelling.hex() for spelling in dict.fromkeys([build_id, *shorter])]


BINARY_FINDERS: list[Finder] = [
    in_own_vdso,
    at_recorded_path,
    by_build_id,
    by_file_name,
    in_debuginfod_cache,
    through_process,
    in_recording,
]
DEBUG_FINDERS: list[Finder] = [
    debug_by_build_id,
    debug_by_link,
    debug_by_path,
    in_debuginfod_cache,
    debug_through_process,
    in_recording,
]
