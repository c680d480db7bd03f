"""Writing a named file so that what was there before is lost only once the new content is complete."""

import contextlib
import errno
import functools
import io
import os
import stat

from perfev.targets import Path

_MAX_LINKS = 40  # as in the kernel
_MAX_NAME_KEPT = 50  # characters, so that the temporary name is not too long for any file system
_MAX_COPY = 1 << 30


def descriptor_named(path: Path) -> int | None:
    """Give the descriptor that a path such as /dev/stdout stands for, or None for any other path.

    Such a link leads to whatever file the shell has opened, which is not ours to replace.
    """
    link = os.fspath(path)
    for _ in range(_MAX_LINKS):
        if not os.path.islink(link):
            break
        folder, name = os.path.split(link)
        if os.path.realpath(folder) == os.path.realpath("/proc/self/fd"):
            return int(name)
        link = os.path.join(folder, os.readlink(link))
    return None


class SafeOutput:
    """A new file for ``path``. It is written under a temporary name, and :meth:`commit` gives it the real one.

    :param show_early: if there is no file at ``path`` yet, write under the real name from the start.
    """

    def __init__(self, path: Path, *, show_early: bool = False) -> None:
        self.name = os.fspath(path)
        self._final = os.path.realpath(path)
        try:
            self._old_mode: int | None = os.stat(self._final).st_mode
        except FileNotFoundError:
            self._old_mode = None
        self._check_is_replaceable()
        self.path = self._final if show_early and self._old_mode is None else self._temporary_path()
        """Where the new content is."""
        self._file: io.FileIO | None = None
        self._is_discardable = False

    def _check_is_replaceable(self) -> None:
        mode = self._old_mode
        if descriptor_named(self.name) is not None or (mode is not None and not stat.S_ISREG(mode)):
            code = errno.EISDIR if stat.S_ISDIR(mode or 0) else errno.ESPIPE
            raise OSError(code, "the output must be the name of a regular file", self.name)
        if mode is not None and not os.access(self._final, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), self.name)

    def _temporary_path(self) -> str:
        folder, name = os.path.split(self._final)
        return f"{folder}/{name[:_MAX_NAME_KEPT]}.{os.urandom(4).hex()}.partial"

    def create(self) -> None:
        """Create the file. The constructor does not, so that whenever Ctrl-C comes there is an owner to discard it."""
        self._is_discardable = True
        try:
            # Recordings hold addresses and stacks, so as with perf only their owner may read a new one.
            self._file = open(self.path, "xb+", buffering=0, opener=functools.partial(os.open, mode=0o600))  # noqa: SIM115
        except OSError as error:
            self._is_discardable = False
            raise OSError(error.errno, error.strerror, self.name) from None
        if self._old_mode is not None:
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(self.fd, stat.S_IMODE(self._old_mode))

    @property
    def fd(self) -> int:
        assert self._file
        return self._file.fileno()

    @property
    def closed(self) -> bool:
        return self._file is None or self._file.closed

    @property
    def is_in_place(self) -> bool:
        """Whether ``path`` still leads to the file that is being written. Anyone could have removed or replaced it."""
        if self.closed:
            return False
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self.fd))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.fd, view, offset)
            view = view[written:]
            offset += written

    def commit(self) -> None:
        """Put the new content under the real name, and close the file."""
        if not self.is_in_place:
            self._restore()
        if self.path != self._final:
            if os.path.exists(self._final):
                os.fsync(self.fd)  # or a crash could leave neither the old content nor the new
            try:
                os.replace(self.path, self._final)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                self._overwrite_mounted_file()
        self.close()

    def _restore(self) -> None:
        """Copy the content of a file that has lost its name, which the descriptor still leads to, to a new one."""
        assert self._file
        with self._file as nameless:
            self.path = self._temporary_path()
            self._file = None
            try:
                self.create()
                _copy(nameless.fileno(), self.fd)
            except OSError as error:
                self.discard()
                problem = f"it was removed while it was being written, and cannot be made again ({error.strerror})"
                raise OSError(error.errno, problem, self.name) from None

    def _overwrite_mounted_file(self) -> None:
        """Copy the content into a file that is a mount point, as in a container. The kernel will not replace one."""
        # From here on the old content is going, so the complete copy has to stay if anything fails.
        self._is_discardable = False
        try:
            with open(self._final, "wb", buffering=0) as mounted:
                _copy(self.fd, mounted.fileno())
                os.fsync(mounted.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path, None, self.name) from None
        os.unlink(self.path)

    def close(self) -> None:
        """Close the file, and leave it where it is."""
        self._is_discardable = False
        if self._file:
            self._file.close()

    def discard(self) -> None:
        """Remove the new file, unless it was committed or closed."""
        if self._is_discardable and (self._file is None or self.is_in_place):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        self.close()


def _copy(source_fd: int, target_fd: int) -> None:
    offset = 0
    while count := os.sendfile(target_fd, source_fd, offset, _MAX_COPY):
        offset += count
