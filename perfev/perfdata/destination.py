"""Writing to wherever a user asks: a named file, a pipe, a device or a file object."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

from perfev.perfdata.safe_output import SafeOutput, descriptor_named
from perfev.targets import Path

Destination: TypeAlias = Path | IO[Any]


def writing(destination: Destination) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Give a context manager for a binary file that writes to the destination.

    A named regular file is replaced only if the block ends without an error. Anything else is written as it goes.
    """
    if not isinstance(destination, str | os.PathLike):
        return _into_file_object(destination)
    if (fd := descriptor_named(destination)) is not None:
        if fd == 1 and sys.stdout:
            sys.stdout.flush()
        return _into_special_file(fd)
    if os.path.exists(destination) and not os.path.isfile(destination):
        return _into_special_file(destination)
    return _replacing(destination)


class _Abandonable(io.RawIOBase):
    """Passes writes on to an unbuffered file, until one fails or is interrupted, and discards them after that.

    Buffers and compressors write what they still hold when they are closed. If Ctrl-C has just ended a write to a
    pipe that nobody reads, that write would block again.
    """

    def __init__(self, file: Any) -> None:
        self._file = file
        self.is_abandoned = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        position: int = self._file.tell()
        return position

    def write(self, data: Any) -> int | None:
        if self.is_abandoned:
            return len(data)
        self.is_abandoned = True
        written: int | None = self._file.write(data)
        self.is_abandoned = False
        return written


@contextlib.contextmanager
def _buffered(file: Any) -> Iterator[IO[bytes]]:
    """Put a buffer on an unbuffered file, which may take only a part of each write. The file stays open."""
    raw = _Abandonable(file)
    with io.BufferedWriter(raw) as buffered:
        try:
            yield buffered
        except BaseException:
            raw.is_abandoned = True
            raise


@contextlib.contextmanager
def _into_special_file(path_or_fd: Path | int) -> Iterator[IO[bytes]]:
    with open(path_or_fd, "wb", buffering=0, closefd=not isinstance(path_or_fd, int)) as file:
        with _buffered(file) as buffered:
            yield buffered


def _into_file_object(file: Any) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(file, io.TextIOWrapper):
        file.flush()
        file = file.buffer
    if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
        raise TypeError(f"the output is a path or a file that takes bytes, not {type(file).__name__}")
    if type(file) is io.BufferedWriter and not file.seekable():
        # Bytes that Ctrl-C left in the buffer of a pipe would make its owner block when it is closed.
        file.flush()
        file = file.raw
    if isinstance(file, io.RawIOBase):
        return _buffered(file)
    return contextlib.nullcontext(file)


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
