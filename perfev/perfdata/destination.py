"""Writing a file whole or not at all."""

import contextlib
import errno
import functools
import io
import os
import stat
import sys
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

from perfev.targets import Path

Destination: TypeAlias = Path | IO[Any]
_MAX_LINKS = 40


def writing(destination: Destination) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A named file is replaced if the block ends well. A file object, a pipe or a device is written as it goes."""
    if not isinstance(destination, str | os.PathLike):
        return _through(destination)
    if (fd := _descriptor_named(destination)) is not None:
        if fd == 1 and sys.stdout:
            sys.stdout.flush()
        return open(fd, "wb", closefd=False)
    if os.path.exists(destination) and not os.path.isfile(destination):
        return open(destination, "wb")
    return _replacing(destination)


@contextlib.contextmanager
def _through(file: Any) -> Iterator[IO[bytes]]:
    if isinstance(file, io.TextIOWrapper):
        file.flush()
        file = file.buffer
    if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
        raise TypeError(f"the output is a path or a file that takes bytes, not {type(file).__name__}")
    if not isinstance(file, io.RawIOBase):
        yield file
        return
    buffered = io.BufferedWriter(file)  # an unbuffered file may take only a part of each write
    try:
        yield buffered
    finally:
        buffered.detach()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    output = SafeOutput(path)
    try:
        output.create()
        with open(output.fd, "wb", closefd=False) as file:
            yield file
        output.commit()
    finally:
        output.discard()


def _descriptor_named(path: Path) -> int | None:
    """1 for /dev/stdout. Such a link leads to whatever file the shell has opened, which is not ours to replace."""
    link = os.fspath(path)
    for _ in range(_MAX_LINKS):
        if not os.path.islink(link):
            break
        folder, name = os.path.split(link)
        if os.path.realpath(folder) == os.path.realpath("/proc/self/fd"):
            return int(name)
        link = os.path.join(folder, os.readlink(link))
    return None


class SafeOutput:
    """A new file for ``path``. A file that is already there is replaced only by :meth:`commit`."""

    def __init__(self, path: Path, *, show_early: bool = False) -> None:
        """With ``show_early``, and if nothing is in the way, the file has its name from the start."""
        self._final = os.path.realpath(path)
        try:
            mode = os.stat(self._final).st_mode
        except FileNotFoundError:
            mode = None
        if _descriptor_named(path) is not None or (mode is not None and not stat.S_ISREG(mode)):
            code = errno.EISDIR if stat.S_ISDIR(mode or 0) else errno.ESPIPE
            raise OSError(code, "the output must be the name of a regular file", os.fspath(path))
        if mode is not None and not os.access(self._final, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
        folder, name = os.path.split(self._final)
        self.path = (
            self._final if show_early and mode is None else f"{folder}/{name[:50]}.{os.urandom(4).hex()}.partial"
        )
        self._given, self._mode = os.fspath(path), mode
        self._file: io.FileIO | None = None
        self._is_discardable = False

    def create(self) -> None:
        """Apart from the constructor, so that an owner can :meth:`discard` the file whenever Ctrl-C comes."""
        self._is_discardable = True
        try:
            # Recordings hold addresses and stacks, so as with perf only their owner may read a new one.
            self._file = open(self.path, "xb", buffering=0, opener=functools.partial(os.open, mode=0o600))  # noqa: SIM115
        except OSError as error:
            self._is_discardable = False
            raise OSError(error.errno, error.strerror, self._given) from None
        if self._mode is not None:
            with contextlib.suppress(OSError):
                os.fchmod(self.fd, stat.S_IMODE(self._mode))

    @property
    def fd(self) -> int:
        assert self._file
        return self._file.fileno()

    @property
    def closed(self) -> bool:
        return self._file is None or self._file.closed

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.fd, view, offset)
            view, offset = view[written:], offset + written

    def commit(self) -> None:
        if self.path != self._final and os.path.exists(self.path):
            if os.path.exists(self._final):
                os.fsync(self.fd)  # or a crash could leave neither the old content nor the new
            os.replace(self.path, self._final)
        self.close()

    def close(self) -> None:
        self._is_discardable = False
        if self._file:
            self._file.close()

    def discard(self) -> None:
        """Remove the new file, unless it was committed."""
        if self._is_discardable:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        self.close()
