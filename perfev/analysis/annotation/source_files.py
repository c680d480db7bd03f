"""Reading source files. Their names come from debug data, which can name anything."""

import contextlib
import linecache
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfev._util.text import size_text
from perfev.binary.files import open_regular
from perfev.errors import Message, Remedy

MAX_SOURCE_SIZE = 64 << 20
LONGEST_LINE = 300
# Some file systems and archives keep times only this exactly.
_TIME_TOLERANCE = 2
PYTHON_PROGRAM = "[python]"
# Each process has its own code under these names.
_NAMES_OF_ANY_CODE = "<string>", "<stdin>"


class SourceFile(NamedTuple):
    """The lines of a file, if they can be shown, and what the reader should know about them."""

    lines: Sequence[bytes] = ()
    notes: Sequence[str] = ()

    def text(self, line: int) -> str:
        """The line with that number, cut to a length that can be shown. It is empty if there is no such line."""
        if not 1 <= line <= len(self.lines):
            return ""
        text = self.lines[line - 1].decode(errors="surrogateescape").rstrip()
        return text if len(text) <= LONGEST_LINE else text[: LONGEST_LINE - 3] + "..."


def read_source(
    path: str, folders: Sequence[str], *, program: str, last_line: int, recorded_at: float | None
) -> SourceFile:
    """Find and read a file.

    :param program: the path of what was compiled from it.
    :param last_line: a line that the file is known to have had then.
    :param recorded_at: the time of the last sample, if it is known.
    """
    for candidate in _candidates(path, folders):
        if file := open_regular(candidate):
            with file, contextlib.suppress(OSError):
                status = os.fstat(file.fileno())
                if status.st_size > MAX_SOURCE_SIZE:
                    return SourceFile(notes=[f"{candidate} is over the limit of {size_text(MAX_SOURCE_SIZE)}"])
                data = file.read(status.st_size) or b""
                break
    else:
        # A notebook's cell is in no file, and only the process that ran it has its text.
        if path in linecache.cache and path not in _NAMES_OF_ANY_CODE and not os.path.lexists(path):
            return SourceFile([line.encode(errors="backslashreplace") for line in linecache.getlines(path)])
        return SourceFile(notes=[Message(f"{path} cannot be read; say where the source is with ", Remedy.SOURCE_DIRS)])

    if b"\0" in data:
        return SourceFile(notes=[f"{candidate} is not text"])
    lines = data.splitlines()
    if len(lines) < last_line:
        return SourceFile(notes=[f"{candidate} is not what was compiled: it has no line {last_line}"])
    notes = []
    if candidate != path:
        notes.append(f"{path} was read from {candidate}")
    with contextlib.suppress(OSError, ValueError):
        if status.st_mtime > os.stat(program).st_mtime + _TIME_TOLERANCE:
            notes.append(f"{candidate} is newer than {program}, so its lines may have moved")
    if program == PYTHON_PROGRAM and recorded_at is not None and status.st_mtime > recorded_at + _TIME_TOLERANCE:
        notes.append(f"{candidate} is newer than the recording, so its lines may have moved")
    return SourceFile(lines, notes)


def _candidates(path: str, folders: Sequence[str]) -> Iterator[str]:
    """Ever shorter endings of the path in the user's folders, and last the path itself."""
    parts = [part for part in path.split("/") if part not in ("", "..")]
    for first in range(len(parts)):
        for folder in folders:
            yield os.path.join(folder, *parts[first:])
    yield path
