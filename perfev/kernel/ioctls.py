"""Many ioctls with no Python between them, so that events start and stop close together."""

from collections.abc import Iterable

from perfev._native import ffi, lib
from perfev.kernel.fd import PerfFd


class Ioctls:
    """Prepared calls, each (descriptor, request, argument). The caller keeps the descriptors open meanwhile."""

    def __init__(self, calls: Iterable[tuple[PerfFd, str, int]]) -> None:
        self._calls = list(calls)
        prepared = [(fd.fileno(), getattr(lib, f"PE_IOC_{request}"), argument) for fd, request, argument in self._calls]
        self._prepared = ffi.new("struct pe_ioctl_call[]", prepared)

    def __bool__(self) -> bool:
        return bool(self._calls)

    def run(self) -> None:
        if lib.pe_ioctl_each(self._prepared, len(self._prepared)):
            # The calls can be repeated. Made one at a time, the one that fails gets its name and its diagnosis.
            for fd, request, argument in self._calls:
                fd._ioctl(request, argument)
