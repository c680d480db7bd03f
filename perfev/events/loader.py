"""Finding a library or a program as the dynamic loader and the shell would."""

import ctypes
import errno
import os
import shutil
import subprocess
from collections.abc import Iterator

from perfev.errors import EventError

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("path", ctypes.c_char_p))


def if_loaded(name: str) -> ctypes.CDLL | None:
    """A library that this process already has. Loading another would run its code."""
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def find_binary(name: str) -> str:
    if "/" in name:
        if not os.path.isfile(name):
            raise EventError(
                f"cannot probe {name!r}: {os.strerror(errno.EISDIR if os.path.isdir(name) else errno.ENOENT)}"
            )
        return os.path.realpath(name)
    own_kind = _elf_kind("/proc/self/exe")
    for path in _candidates(name) if name else ():
        if _elf_kind(path) == own_kind:
            return os.path.realpath(path)
    raise EventError(
        f"cannot find {name!r} among the loaded libraries, in LD_LIBRARY_PATH, in the loader's cache or in PATH; "
        "give a library's full name, such as 'libc.so.6', or a path"
    )


def _elf_kind(path: str) -> bytes | None:
    """Class, byte order and machine. The loader passes over a library of another kind."""
    try:
        with open(path, "rb") as file:
            header = file.read(20)
    except OSError:
        return None
    return header[:6] + header[18:]


def _candidates(name: str) -> Iterator[str]:
    if library := if_loaded(name):
        link = ctypes.POINTER(_LinkMap)()
        # Older C libraries keep dlinfo in libdl, which Python itself has loaded.
        if ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link)) == 0:
            yield os.fsdecode(link.contents.path)
    yield from (os.path.join(folder, name) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder)
    if ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin"):
        listing = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout)
        yield from (line.rpartition(" => ")[2] for line in listing.split("\n") if line.split()[:1] == [name])
    yield from (os.path.join(folder, name) for folder in ("/lib64", "/usr/lib64", "/lib", "/usr/lib"))
    if program := shutil.which(name):
        yield program
