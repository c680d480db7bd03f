"""What the child of a fork must let go of. It shares its parent's events, so an ioctl there would act on those."""

import os
import weakref
from typing import Protocol


class _ForkAware(Protocol):
    def _after_fork(self) -> None:
        """Forget what is the parent's, without an ioctl or munmap, and replace any lock."""


_objects: "weakref.WeakSet[_ForkAware]" = weakref.WeakSet()


def register(resource: _ForkAware) -> None:
    _objects.add(resource)


def _in_child() -> None:
    for resource in list(_objects):
        resource._after_fork()
    _objects.clear()


os.register_at_fork(after_in_child=_in_child)
