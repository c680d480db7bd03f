"""The ``output=`` of a profile. Samples go to disk as perf.data, and any other format is made from that at the end."""

import errno
import os
import tempfile
from collections.abc import Callable

from perfev._util.extras import require
from perfev.errors import warn
from perfev.profiling.formats import ENDINGS_OF_OTHER_FILES, PERF, format_named_by, format_of
from perfev.targets import Path


class Output:
    """Whatever can be seen to fail at the end fails now, before the program has run."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.abspath(path)  # the program may change its folder
        self._owner = os.getpid()
        kind = _kind_of(self._path)
        if kind == "parquet":
            require("pyarrow.parquet", "arrow", "a .parquet file")
        self._is_pending = kind != PERF
        self.recorded_path = _free_name_beside(self._path) if self._is_pending else self._path

    def finish(self, write: Callable[[str], None]) -> None:
        """It follows the closing of the Sampler. One that never started has left no file."""
        # A forked child leaves the with block too, while its parent still records.
        if not self._is_pending or os.getpid() != self._owner or not os.path.exists(self.recorded_path):
            return
        self._is_pending = False
        try:
            write(self._path)
        except BaseException:
            warn(f"{self._path} was not written. The samples are in {self.recorded_path}, for `perfev convert`")
            raise
        os.remove(self.recorded_path)


def _kind_of(path: str) -> str:
    """As with a Sampler, any name will do for perf.data, unless it promises something else."""
    if format_named_by(path) is None and not path.lower().endswith(ENDINGS_OF_OTHER_FILES):
        return PERF
    return format_of(path)


def _free_name_beside(path: str) -> str:
    """/tmp may be memory, and here the user finds the samples if the process is killed."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    try:
        with tempfile.NamedTemporaryFile(prefix="profile-", suffix=".data", dir=os.path.dirname(path)) as file:
            return file.name
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
