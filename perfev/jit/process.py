"""The perf map and the jitdump files of one process, read again as they grow."""

from typing import IO

from perfev.binary.finders import Folders, Wanted
from perfev.binary.search import Unusable
from perfev.jit.code import Code
from perfev.jit.dump import Dump
from perfev.jit.perf_map import PerfMap
from perfev.jit.places import map_path, open_dump, open_map


class JitFiles:
    """What was read from a file stays when the file goes."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._map_path = map_path(pid)
        self._readers: dict[str, PerfMap | Dump] = {}
        self._dumps: dict[str, Wanted] = {}
        self.unusable: dict[str, Unusable] = {}
        """The files that give no names, by their paths."""

    @property
    def tables(self) -> list[Code]:
        return [reader.code for path, reader in self._readers.items() if path not in self.unusable]

    @property
    def has_dumps(self) -> bool:
        return bool(self._dumps)

    def add_dump(self, wanted: Wanted) -> None:
        self._dumps[wanted.path] = wanted

    def read_map(self, file: IO[bytes]) -> None:
        self._read(self._readers.setdefault(self._map_path, PerfMap(self._map_path)), self._map_path, file)

    def read_dump(self, path: str, file: IO[bytes]) -> None:
        self._read(self._readers.setdefault(path, Dump(path)), path, file)

    def refresh_map(self, folders: Folders) -> None:
        if file := open_map(self._pid, folders):
            with file:
                self.read_map(file)

    def refresh_dumps(self, folders: Folders) -> None:
        for path, wanted in self._dumps.items():
            try:
                with open_dump(wanted, folders) as file:
                    self.read_dump(path, file)
            except Unusable as problem:
                if path not in self._readers:
                    self.unusable[path] = problem

    def _read(self, reader: PerfMap | Dump, path: str, file: IO[bytes]) -> None:
        self.unusable.pop(path, None)
        try:
            reader.refresh(file)
        except Unusable as problem:
            self.unusable[path] = problem
        except OSError as error:
            self.unusable[path] = Unusable(f"it cannot be read: {error.strerror}")
