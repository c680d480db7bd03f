"""The names that a run-time compiler gives its code in /tmp/perf-PID.map."""

import os
import re

from perfev._util.text import decode
from perfev.analysis.ranges import Ranges
from perfev.analysis.spaces import UNKNOWN
from perfev.analysis.symbols.files import open_regular
from perfev.tables.arrays import Array, Labels

_LINE = re.compile(rb"^(?:0x)?([0-9a-f]{1,16}) +(?:0x)?([0-9a-f]{1,16}) +(.+)\n", re.MULTILINE | re.IGNORECASE)


class JitMap:
    """The file grows while its process runs, so each look-up first reads what is new. Later lines win."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._code = Ranges[bytes]()
        self._inode = self._position = 0

    def names(self, addresses: Array) -> Labels:
        self._read_on()
        codes, names = self._code.find(addresses)
        return Labels(codes, [UNKNOWN if name is None else decode(name) for name in names])

    def _read_on(self) -> None:
        if not (file := open_regular(self._path)):
            return
        with file:
            status = os.fstat(file.fileno())
            if status.st_ino != self._inode or status.st_size < self._position:
                self._code, self._inode, self._position = Ranges(), status.st_ino, 0
            file.seek(self._position)
            text = file.read()
        self._position += text.rfind(b"\n") + 1
        for start, size, name in _LINE.findall(text):
            self._code.assign(int(start, 16), int(size, 16), name)
