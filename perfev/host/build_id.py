"""GNU build ids. This runs for every mapping when sampling starts, so it reads nothing but the notes."""

import os
import stat
import struct
import sys

_PT_NOTE = 4
_NT_GNU_BUILD_ID = 3
_MAX_READ = 1 << 16


def build_id_in_notes(notes: bytes, prefix: str = "=", alignment: int = 4) -> bytes | None:
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from(prefix + "III", notes, at)
        start = -(-(at + 12 + name_size) // alignment) * alignment
        if kind == _NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return notes[start : start + size] or None
        at = -(-(start + size) // alignment) * alignment
    return None


def build_id_of(path: str, inode: int | None = None) -> bytes | None:
    """None if the file has none, cannot be read, or is not that inode."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or inode not in (None, status.st_ino):
            return None
        with open(path, "rb", buffering=0) as file:
            return _read_build_id(file.fileno())
    except (OSError, OverflowError, struct.error):
        return None


def _read_build_id(fd: int) -> bytes | None:
    header = os.pread(fd, 64, 0).ljust(64, b"\0")
    if header[:4] != b"\x7fELF":
        return None
    is_64_bit, prefix = header[4] == 2, {1: "<", 2: ">"}.get(header[5], "<" if sys.byteorder == "little" else ">")
    table_at, entry_size, count = struct.unpack_from(prefix + ("32xQ14xHH" if is_64_bit else "28xI10xHH"), header)
    table = os.pread(fd, min(entry_size * count, _MAX_READ), table_at)
    for at in range(0, len(table), entry_size or 1):
        kind, offset, size, alignment = struct.unpack_from(
            prefix + ("I4xQ16xQ8xQ" if is_64_bit else "II8xI8xI"), table, at
        )
        if kind == _PT_NOTE:
            notes = os.pread(fd, min(size, _MAX_READ), offset)
            if found := build_id_in_notes(notes, prefix, 8 if alignment == 8 else 4):
                return found
    return None
