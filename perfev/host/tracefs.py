"""The tracepoints that tracefs lists."""

import errno
import os
from collections.abc import Iterator

from perfev.errors import AccessError, SystemCallError, UnsupportedError
from perfev.host.files import list_folder, read_bytes, read_int


class Tracefs:
    def __init__(self, path: str) -> None:
        self.path = path
        self._events = f"{path}/events"

    @classmethod
    def find(cls, mounted_at: list[str], usual_place: str) -> "Tracefs":
        denied = None
        for place in (*mounted_at, usual_place):
            try:
                os.listdir(f"{place}/events")
            except PermissionError:
                if place in mounted_at:
                    denied = denied or place
            except OSError:
                continue
            else:
                return cls(place)
        if denied:
            raise cls._denied(denied)
        raise UnsupportedError._because(
            errno.ENOENT,
            "tracepoints need tracefs, which is not mounted",
            advice="As root: mount -t tracefs nodev /sys/kernel/tracing",
        )

    @staticmethod
    def _denied(place: str) -> SystemCallError:
        remedy = f"Run as root, or let a group in: mount -o remount,gid=GROUP,mode=750 {place}"
        return AccessError._because(errno.EACCES, f"this user may not read the tracepoints in {place}", advice=remedy)

    def systems(self) -> list[str]:
        return sorted(name for name in list_folder(self._events) if os.path.isdir(f"{self._events}/{name}"))

    def names(self, system: str) -> list[str]:
        folder = f"{self._events}/{system}"
        if not os.access(folder, os.R_OK | os.X_OK, effective_ids=True):
            raise self._denied(self.path)
        return sorted(name for name in list_folder(folder) if os.path.exists(f"{folder}/{name}/id"))

    def all(self) -> Iterator[tuple[str, str]]:
        return ((system, name) for system in self.systems() for name in self.names(system))

    def id(self, system: str, name: str) -> int:
        number = read_int(f"{self._events}/{system}/{name}/id")
        if number is None:
            raise self._denied(self.path)
        return number

    def format(self, system: str, name: str) -> str:
        data = read_bytes(f"{self._events}/{system}/{name}/format")
        if data is None:
            raise self._denied(self.path)
        return data.decode("utf-8", "surrogateescape")

    def header(self, name: str) -> bytes:
        """The file header_page or header_event, which perf.data carries beside the formats."""
        return read_bytes(f"{self._events}/{name}") or b""

    def __repr__(self) -> str:
        return f"Tracefs({self.path!r})"
