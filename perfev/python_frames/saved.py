"""The names of Python frames as parts of a recording. ``docs/files.md`` specifies them."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfev._util.text import decode, encode

FUNCTIONS, INTERPRETERS = "python", "python-interpreters"
FIRST_WORD, END_OF_WORDS = 7 << 60, 8 << 60
"""In a call chain, a word in this range is a Python frame."""

_FUNCTION = struct.Struct("<4xIQiHHBB6x")
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_OTHER_SURROGATES = re.compile("[\ud800-\udc7f\udd00-\udfff]")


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
        try:
            name, file = (
                _text(part[name_at:file_at], name_width),
                _text(part[file_at : file_at + file_size], file_width),
            )
        except UnicodeDecodeError:
            return
        yield Function(word, name, file, first_line)
        start += size


def _text(characters: bytes, width: int) -> str:
    """A path keeps the surrogates that stand for its bytes that are not UTF-8. No file could hold the others."""
    return _OTHER_SURROGATES.sub("\ufffd", characters.decode(_CODECS[width], "surrogatepass"))


def interpreters_to_part(paths: Iterable[str]) -> bytes:
    return b"".join(encode(path) + b"\0" for path in sorted(paths))


def interpreters_in(part: bytes) -> set[str]:
    return {decode(path) for path in part.split(b"\0") if path}
