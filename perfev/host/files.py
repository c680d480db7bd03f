"""Reading the kernel's small text files, any of which may be missing."""

import errno
import os
import resource

from perfev._util.text import decode
from perfev.errors import ResourceError


def out_of_descriptors(doing: str) -> ResourceError:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return ResourceError(
        errno.EMFILE,
        f"cannot {doing}: this process has reached its limit of {soft} open descriptors (RLIMIT_NOFILE; the hard limit "
        f"is {hard}). An event takes one for each thread or CPU, or if sampled each pair. Raise it with `ulimit -n`",
    )


def _raise_if_out_of_descriptors(error: OSError) -> None:
    """Running out of descriptors must not look like a file that is not there."""
    if error.errno == errno.EMFILE:
        raise out_of_descriptors(f"read {error.filename}") from None


def read_bytes(path: str, most: int = -1) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(most)
    except OSError as error:
        _raise_if_out_of_descriptors(error)
        return None


def read_text(path: str) -> str | None:
    """The text up to the first NUL, with which the event files of hybrid Intel CPUs are padded."""
    data = read_bytes(path)
    return None if data is None else decode(data).strip()


def read_int(path: str) -> int | None:
    try:
        return int(read_text(path) or "", 0)
    except ValueError:
        return None


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError as error:
        _raise_if_out_of_descriptors(error)
        return []


def key_values(text: str | None) -> dict[str, str]:
    """The "key: value" lines of a file such as /proc/meminfo. The first of each key wins."""
    pairs = (line.partition(":") for line in reversed((text or "").split("\n")))
    return {key.strip(): value.strip() for key, _, value in pairs}
