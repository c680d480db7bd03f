"""The names of Python frames as parts of a recording. ``docs/files.md`` specifies them."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfev._util.text import decode, encode

FUNCTIONS, INTERPRETERS = "python", "python-interpreters"
FIRST_WORD, END_OF_WORDS = 7 << 60, 8 << 60
"""In a call chain, a word in this range is a Python frame."""

_FUNCTION = struct.Struct("<4xIQiHHBB6x")
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Function(NamedTuple):
    word: int
    """A frame's word is this plus its line."""
    name: str
    file: str
    first_line: int


def functions_in(part: bytes, start: int = 0) -> Iterator[Function]:
    """A damaged entry ends the list, and the frames of the others have no names."""
    while start + _FUNCTION.size <= len(part):
        size, word, first_line, name_size, file_size, name_width, file_width = _FUNCTION.unpack_from(part, start)
        name_at = start + _FUNCTION.size
        file_at = name_at + name_size
        is_whole = file_at + file_size <= start + size <= len(part)
        if not is_whole or name_width not in _CODECS or file_width not in _CODECS:
            return
        name = part[name_at:file_at].decode(_CODECS[name_width], "replace")
        file = part[file_at : file_at + file_size].decode(_CODECS[file_width], "replace")
        yield Function(word, name, file, first_line)
        start += size


def interpreters_to_part(paths: Iterable[str]) -> bytes:
    return b"".join(encode(path) + b"\0" for path in sorted(paths))


def interpreters_in(part: bytes) -> set[str]:
    return {decode(path) for path in part.split(b"\0") if path}
