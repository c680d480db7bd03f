"""A path or a file object as a stream of perf.data bytes, with any outer compression undone."""

import contextlib
import io
import os
import sys
import tempfile
from typing import IO, Any, TypeAlias

from perfev._util.text import size_text
from perfev.errors import FormatError, Message, Remedy
from perfev.records import parallel
from perfev.targets import Path

Source: TypeAlias = Path | IO[bytes]

FREE_EXPANSION = 256 << 20
DEFAULT_MAX_RATIO = 1000
_FREE_RECORDS = 1 << 17
_MAX_READ = 1 << 30  # the kernel reads under 2 GiB a call
_COPY_SIZE = 1 << 20
_SIGNATURES = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2"}


def zstd_module() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


class Budget:
    """Keeps what decompression gives in proportion to what was read."""

    def __init__(self, max_ratio: float) -> None:
        self.max_ratio = max_ratio
        self.read = 0
        self.inflated = 0  # by the compressed records of every lane
        self._handled_records = 0

    def charge_records(self, count: int) -> None:
        """For the records that take Python to handle: a few compressed bytes could hold millions of them."""
        self._handled_records += count
        if self._handled_records > _FREE_RECORDS + self.read // 8:
            raise FormatError(
                f"{size_text(self.read)} decompress to {self._handled_records:,} records that describe or hold others"
            )

    def check(self, expanded: int) -> None:
        if expanded > FREE_EXPANSION + self.max_ratio * self.read:
            raise FormatError(
                Message(
                    f"{size_text(self.read)} decompress to more than {size_text(expanded)}, which is over the "
                    f"limit of {size_text(FREE_EXPANSION)} plus {self.max_ratio} times the input; "
                    "if it is a real recording, raise ",
                    Remedy.MAX_RATIO,
                )
            )


class Input(io.RawIOBase):
    """Bytes in order. If ``size`` is known, it can also seek, to positions that count from where it began."""

    def __init__(
        self, file: Any, budget: Budget | None, *, compression: str | None = None, limit: Budget | None = None
    ) -> None:
        self._file, self._budget, self._limit = file, budget, limit
        self._compression = compression
        self._pushed_back = b""
        self.position = 0
        self.cut_short = False
        self.size: int | None = None
        if not compression and getattr(file, "seekable", bool)():
            self._start = file.tell()
            self.size = file.seek(0, os.SEEK_END) - self._start
            file.seek(self._start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """At least one byte unless the input has ended, and from a pipe no more than has arrived."""
        view = memoryview(buffer).cast("B")
        if self._pushed_back:
            size = min(len(view), len(self._pushed_back))
            view[:size], self._pushed_back = self._pushed_back[:size], self._pushed_back[size:]
        else:
            size = self._decompress_into(view) if self._compression else self._read_into(view)
            if self._budget:
                self._budget.read += size
        self.position += size
        if self._limit:
            self._limit.check(self.position)
        return size

    def read_up_to(self, size: int) -> bytes:
        """``size`` bytes, or fewer if the input ends first."""
        data = bytearray(size if self.size is None else max(min(size, self.size - self.position), 0))
        view, filled = memoryview(data), 0
        while filled < len(data) and (count := self.readinto(view[filled:])):
            filled += count
        return bytes(view[:filled])

    def look_ahead(self, size: int) -> bytes:
        data = self.read_up_to(size)
        self._pushed_back, self.position = data + self._pushed_back, self.position - len(data)
        return data

    def go_to(self, position: int) -> None:
        assert self.size is not None
        self._pushed_back, self.position = b"", min(position, self.size)
        self._file.seek(self._start + self.position)

    def _read_into(self, view: memoryview) -> int:
        file = self._file
        if isinstance(file, io.RawIOBase) or (self.size is not None and isinstance(file, io.BufferedIOBase)):
            size = self._read_file_into(view) if type(file) is io.FileIO and self.size else file.readinto(view)
        else:
            # read1 gives what has arrived; readinto1 would wait for more even though it has some.
            data = getattr(file, "read1", file.read)(min(len(view), _COPY_SIZE))
            size = None if data is None else len(data)
            view[: size or 0] = data or b""
        if size is None:
            raise BlockingIOError("perf.data cannot be read from a non-blocking file")
        return size

    def _read_file_into(self, view: memoryview) -> int:
        position = self._file.tell()

        def read(start: int, stop: int) -> tuple[int, bool]:
            end = start + os.preadv(self._file.fileno(), [view[start:stop]], position + start)
            return end, end == stop

        shares = parallel.in_shares(read, min(len(view), _MAX_READ), parallel.LEAST_BYTES)
        size = next((end for end, is_whole in shares if not is_whole), shares[-1][0])
        self._file.seek(position + size)
        return size

    def _decompress_into(self, view: memoryview) -> int:
        try:
            return self._read_into(view[:_COPY_SIZE])
        except EOFError:
            self.cut_short = True
            return 0
        except (FormatError, MemoryError):
            raise
        except Exception as error:  # each decompressor has its own class
            if isinstance(error, OSError) and error.errno:
                raise
            raise FormatError(f"the {self._compression} compression around the file is damaged: {error}") from None


def open_input(source: Source, budget: Budget, resources: contextlib.ExitStack) -> Input:
    if isinstance(source, str | os.PathLike):
        source = resources.enter_context(open(source, "rb", buffering=0))  # noqa: SIM115
    elif isinstance(source, io.TextIOBase):
        raise TypeError("perf.data is binary: open it with 'rb', or give sys.stdin.buffer")
    elif not hasattr(source, "read"):
        hint = "; for bytes in memory use io.BytesIO" if isinstance(source, bytes | bytearray) else ""
        raise TypeError(f"a source is a path or a binary file object, not {type(source).__name__}{hint}")
    raw = Input(source, budget)
    start = raw.look_ahead(8)
    compression = next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)
    if compression is None:
        return raw
    module = (
        zstd_module()
        if compression == "zstd"
        else __import__({"xz": "lzma", "bzip2": "bz2"}.get(compression, compression))
    )
    return Input(resources.enter_context(module.open(raw)), None, compression=compression, limit=budget)


def spooled(stream: Input, resources: contextlib.ExitStack) -> Input:
    """A copy on disk that can seek. A file that is not in pipe mode has what describes it at its end."""
    file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while data := stream.read_up_to(_COPY_SIZE):
        file.write(data)
    file.seek(0)
    return Input(file, None)


def describe_content(start: bytes) -> str:
    """What a file that is not perf.data seems to be."""
    if not start:
        return "it is empty"
    known = {b"\x7fELF": "an ELF program or library", b"PK\3\4": "a zip archive", b"PAR1": "a Parquet file"}
    for signature, kind in known.items():
        if start.startswith(signature):
            return f"it is {kind}"
    if start[257:262] == b"ustar":
        return "it is a tar archive; unpack it first"
    text = start.decode("utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "ignore")
    if len(text) > len(start) // 3 and all(
        character.isprintable() or character in "\t\r\n\ufeff" for character in text
    ):
        return f"it is a text file that starts with {text[:40]!r}; perfev reads what `perf record` writes, not reports"
    return f"it starts with {start[:8]!r}, not with b'PERFILE2'"
