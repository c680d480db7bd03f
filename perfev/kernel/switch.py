"""Many ioctls with no Python between them."""

from collections.abc import Iterable

from perfev._native import ffi, lib
from perfev.kernel.fd import PerfFd


class Switch:
    """Prepared calls: (descriptor, request, argument). The caller keeps the descriptors open while it uses them."""

    def __init__(self, calls: Iterable[tuple[PerfFd, str, int]]) -> None:
        self._calls = list(calls)
        prepared = [(fd.fileno(), getattr(lib, f"PE_IOC_{request}"), argument) for fd, request, argument in self._calls]
        self._prepared = ffi.new("struct pe_ioctl_call[]", prepared)

    def throw(self) -> None:
        if lib.pe_ioctl_each(self._prepared, len(self._calls)):
            # The calls can be repeated, and one at a time the failure gets its name and its diagnosis.
            for fd, request, argument in self._calls:
                fd._ioctl(request, argument)
