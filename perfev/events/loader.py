"""Finding a library or a program as the dynamic loader and the shell would."""

import ctypes
import errno
import os
import shutil
import subprocess
from collections.abc import Iterator

from perfev.binary.elf import ElfError
from perfev.binary.files import open_elf
from perfev.errors import EventError

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    """The start of the dynamic loader's ``struct link_map``."""

    _fields_ = (("base", ctypes.c_void_p), ("path", ctypes.c_char_p))


def if_loaded(name: str) -> ctypes.CDLL | None:
    """The library, if this process already has it. It is never loaded here, since that would run its code."""
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def find_binary(name: str) -> str:
    """The absolute path of a library or program. A name without a slash is searched for."""
    if "/" in name:
        if not os.path.isfile(name):
            code = errno.EISDIR if os.path.isdir(name) else errno.ENOENT
            raise EventError(f"cannot probe {name!r}: {os.strerror(code)}")
        return _lasting_path(name)
    if name:
        own_kind = _elf_kind("/proc/self/exe")
        for path in _candidates(name):
            if _elf_kind(path) == own_kind:
                return _lasting_path(path)
    raise EventError(
        f"cannot find {name!r} among the loaded libraries, in LD_LIBRARY_PATH, in the loader's cache or in PATH; "
        "give a library's full name, such as 'libc.so.6', or a path"
    )


def _lasting_path(path: str) -> str:
    """An absolute path to the same file, without symbolic links if there is such a path.

    The links in /proc/PID (root, cwd, exe, fd and map_files) lead the kernel straight to a file. Their text is only
    a description. For a file in another mount namespace, or a deleted one, that text names another file or none, and
    a probe on another file would count nothing.
    """
    resolved = os.path.realpath(path)
    if os.path.exists(resolved) and os.path.samefile(resolved, path):
        return resolved
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _elf_kind(path: str) -> tuple[int, str, int] | None:
    """The file's class, byte order and machine. The dynamic loader passes over a library of another kind."""
    try:
        elf = open_elf(path)
    except ElfError:
        return None
    if elf is None:
        return None
    with elf:
        return elf.bits, elf.prefix, elf.machine


def _candidates(name: str) -> Iterator[str]:
    """Paths in the order in which the dynamic loader tries them, and then the program that the shell would run."""
    if library := if_loaded(name):
        link = ctypes.POINTER(_LinkMap)()
        # Older C libraries keep dlinfo in libdl, which Python itself has loaded.
        if ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link)) == 0:
            yield os.fsdecode(link.contents.path)
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if folder:
            yield os.path.join(folder, name)
    yield from _in_loader_cache(name)
    for folder in "/lib64", "/usr/lib64", "/lib", "/usr/lib":
        yield os.path.join(folder, name)
    if program := shutil.which(name):
        yield program


def _in_loader_cache(name: str) -> Iterator[str]:
    """``ldconfig -p`` prints lines of the form "name (kind) => path"."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin")
    if ldconfig is None:
        return
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout
    for line in os.fsdecode(listing).split("\n"):
        if line.split()[:1] == [name]:
            yield line.rpartition(" => ")[2]
