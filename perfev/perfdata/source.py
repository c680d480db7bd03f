"""A path or a file object as a stream of perf.data bytes, with any compression around the whole file undone."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
from typing import IO, Any, TypeAlias

from perfev.errors import FormatError
from perfev.perfdata.budget import DEFAULT_MAX_RATIO as DEFAULT_MAX_RATIO
from perfev.perfdata.budget import Budget
from perfev.records import parallel
from perfev.targets import Path

Source: TypeAlias = Path | IO[bytes]

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# How each kind of compressed file starts, with its name and the module that reads it.
_COMPRESSIONS = {
    b"\x1f\x8b": ("gzip", "gzip"),
    b"\xfd7zXZ\0": ("xz", "lzma"),
    b"\x28\xb5\x2f\xfd": ("zstd", ZSTD_MODULE),
    b"BZh": ("bzip2", "bz2"),
}
_MAX_READ = 1 << 30  # the kernel reads less than 2 GiB in one call
_COPY_SIZE = 1 << 20


def zstd_module() -> Any:
    return importlib.import_module(ZSTD_MODULE)


class Input(io.RawIOBase):
    """The bytes of a file object, from where it stood at first. Positions count from there.

    If the file can seek, ``size`` is known and :meth:`go_to` works.
    """

    def __init__(self, file: Any, budget: Budget | None, *, may_seek: bool = True) -> None:
        self._file = file
        self._budget = budget
        self._pushed_back = b""
        self.position = 0
        self.cut_short = False
        """Whether the file is compressed, and ended before its compression did."""
        self.size: int | None = None
        if may_seek and hasattr(file, "seekable") and file.seekable():
            self._start = file.tell()
            self.size = file.seek(0, os.SEEK_END) - self._start
            file.seek(self._start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Read at least one byte, unless the input has ended. From a pipe, take only what has arrived."""
        view = memoryview(buffer).cast("B")
        if self._pushed_back:
            size = min(len(view), len(self._pushed_back))
            view[:size] = self._pushed_back[:size]
            self._pushed_back = self._pushed_back[size:]
        else:
            size = self._fetch(view)
        self.position += size
        return size

    def read_up_to(self, size: int) -> bytes:
        """Read ``size`` bytes, or fewer if the input ends first."""
        if self.size is not None:
            size = max(min(size, self.size - self.position), 0)
        view = memoryview(bytearray(size))
        filled = 0
        while filled < size and (count := self.readinto(view[filled:])):
            filled += count
        return bytes(view[:filled])

    def look_ahead(self, size: int) -> bytes:
        """Give the next bytes, and leave them to be read again."""
        data = self.read_up_to(size)
        self._pushed_back = data + self._pushed_back
        self.position -= len(data)
        return data

    def go_to(self, position: int) -> None:
        assert self.size is not None
        self._pushed_back = b""
        self.position = min(position, self.size)
        self._file.seek(self._start + self.position)

    def _fetch(self, view: memoryview) -> int:
        if type(self._file) is io.FileIO and self.size:
            size = self._fetch_on_threads(view)
        else:
            # A buffered file's read() would wait for all that is asked for, and its read1() gives what has arrived.
            read = getattr(self._file, "read1", self._file.read)
            data = read(min(len(view), _COPY_SIZE))
            if data is None:
                raise BlockingIOError("perf.data cannot be read from a non-blocking file")
            size = len(data)
            view[:size] = data
        if self._budget:
            self._budget.bytes_read += size
        return size

    def _fetch_on_threads(self, view: memoryview) -> int:
        """Read a regular file. Most of the time goes on clearing and filling pages, which threads can share."""
        position = self._file.tell()

        def read(start: int, stop: int) -> tuple[int, int]:
            return start + os.preadv(self._file.fileno(), [view[start:stop]], position + start), stop

        size = 0
        for size, wanted in parallel.in_shares(read, min(len(view), _MAX_READ), parallel.LEAST_BYTES):
            if size < wanted:
                break  # what later threads have read does not follow on from this
        self._file.seek(position + size)
        return size


class _Decompressed(Input):
    """The content of a file that is compressed as a whole."""

    def __init__(self, decompressing_file: Any, compression: str, budget: Budget) -> None:
        # Such a file can seek, but only by decompressing all of it again.
        super().__init__(decompressing_file, None, may_seek=False)
        self._compression = compression
        self._limit = budget

    def _fetch(self, view: memoryview) -> int:
        try:
            size = super()._fetch(view)
        except EOFError:
            self.cut_short = True
            return 0
        except (FormatError, MemoryError):
            raise
        except Exception as error:  # each decompressor has its own class, and two of them use OSError with no errno
            if isinstance(error, OSError) and error.errno:
                raise
            raise FormatError(f"the {self._compression} compression around the file is damaged: {error}") from None
        self._limit.check_size(self.position + size)
        return size


def open_input(source: Source, budget: Budget, resources: contextlib.ExitStack) -> Input:
    """Start to read a source. Whatever has to be closed afterwards is added to ``resources``."""
    if isinstance(source, str | os.PathLike):
        source = resources.enter_context(open(source, "rb", buffering=0))  # noqa: SIM115
    elif isinstance(source, io.TextIOBase):
        raise TypeError("perf.data is binary: open it with 'rb', or give sys.stdin.buffer")
    elif not hasattr(source, "read"):
        hint = "; for bytes in memory use io.BytesIO" if isinstance(source, bytes | bytearray) else ""
        raise TypeError(f"a source is a path or a binary file object, not {type(source).__name__}{hint}")

    raw = Input(source, budget)
    start = raw.look_ahead(8)
    for signature, (compression, module) in _COMPRESSIONS.items():
        if start.startswith(signature):
            file = resources.enter_context(importlib.import_module(module).open(raw))
            return _Decompressed(file, compression, budget)
    return raw


def spooled(stream: Input, resources: contextlib.ExitStack) -> Input:
    """Copy a stream to a temporary file, which can seek. Outside pipe mode, a file's description is at its end."""
    import tempfile

    file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while data := stream.read_up_to(_COPY_SIZE):
        file.write(data)
    file.seek(0)
    return Input(file, None)
