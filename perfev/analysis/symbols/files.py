"""Where the files of a recording may be, and whether they are the right ones."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from perfev.binary.build_id import build_id_in_notes
from perfev.host import files
from perfev.records.metadata import Metadata

KERNEL_NAME = "[kernel.kallsyms]"
_PADDED_SIZE = 20


class NoSymbols(Exception):
    """Says why. ``is_mismatch`` if a file is there that would have given wrong names."""

    def __init__(self, reason: str, *, is_mismatch: bool = False) -> None:
        super().__init__(reason)
        self.is_mismatch = is_mismatch


def open_regular(path: str) -> IO[bytes] | None:
    """A recording can name anything, and merely opening a FIFO or a device can block or have effects.

    The files of /proc that do so claim to be regular, but also to be empty.
    """
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb")
    except (OSError, ValueError):
        pass
    return None


def same_build(recorded: bytes, found: bytes | None) -> bool:
    """perf keeps at most 20 bytes of an id, and old versions pad a shorter one with zeros."""
    return found is not None and recorded.ljust(_PADDED_SIZE, b"\0") == found[:_PADDED_SIZE].ljust(_PADDED_SIZE, b"\0")


def recorded_build_id(metadata: Metadata, filename: str) -> bytes | None:
    return next((b.build_id for b in metadata.build_ids if b.filename == filename and any(b.build_id)), None)


def is_this_host(metadata: Metadata) -> bool:
    system = os.uname()
    return (metadata.hostname, metadata.arch) == (system.nodename, system.machine)


def is_this_kernel(metadata: Metadata, build_id: bytes | None = None) -> bool:
    recorded = build_id or recorded_build_id(metadata, KERNEL_NAME)
    running = build_id_in_notes(files.read_bytes("/sys/kernel/notes") or b"")
    if recorded and running:
        return same_build(recorded, running)
    return is_this_host(metadata) and metadata.kernel_release == os.uname().release


@dataclass(frozen=True)
class Search:
    """The places to look in, and how to spell what is found."""

    symfs: str | None
    debug_dirs: tuple[str, ...]
    kallsyms: str | None
    demangle: bool

    def rooted(self, path: str) -> str:
        """A path of the recorded machine on this one. It cannot climb out of ``symfs``."""
        return path if self.symfs is None else self.symfs + os.path.normpath("/" + path)

    @property
    def debug_roots(self) -> tuple[str, ...]:
        return (*self.debug_dirs, self.rooted("/usr/lib/debug"))

    def by_build_id(self, build_id: bytes | None, *cached_as: str) -> Iterator[str]:
        """Paths in debug folders and in perf's build-id cache, where an entry is a folder of ``cached_as`` files."""
        if not build_id:
            return
        cache = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        spellings = [build_id, *(build_id[:size] for size in (16, 8) if not any(build_id[size:]))]
        for root in dict.fromkeys((*self.debug_roots, self.rooted("/.debug"), "/usr/lib/debug", cache)):
            for digits in dict.fromkeys(spelling.hex() for spelling in spellings):
                entry = f"{root}/.build-id/{digits[:2]}/{digits[2:]}"
                yield from (f"{entry}/{name}" for name in cached_as)
                yield from (entry, f"{entry}.debug")
