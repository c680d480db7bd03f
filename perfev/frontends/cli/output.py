"""The file that ``record`` or ``convert`` writes, and the format that its name stands for."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

from perfev.frontends.parsing import UsageError
from perfev.profiling import formats

FORMATS = {
    **formats.FORMATS,
    "autofdo": formats.Format((".autofdo",), is_text=True),
    "llvm": formats.Format((".profgen",), is_text=True),
    "bolt": formats.Format((".preagg",), is_text=True),
}


def format_named_by(path: str) -> str | None:
    """The key of FORMATS that the ending of ``path`` stands for."""
    return formats.format_named_by(path, FORMATS)


def is_standard_output(output: str) -> bool:
    return output in ("-", "/dev/stdout")


@contextlib.contextmanager
def output_path(output: str, *, is_text: bool = False) -> Iterator[str]:
    """The path to write to, which is ``output`` itself if that can be a regular file.

    The header of a recording is written last, so its file has to be seekable. For standard output, a pipe or a
    device such as /dev/null, the path is thus a temporary file, which is copied there once it is whole.
    """
    with contextlib.ExitStack() as resources:
        stream: IO[bytes]
        if is_standard_output(output):
            stream = sys.stdout.buffer
        elif os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output)):
            stream = resources.enter_context(open(output, "wb"))
        else:
            yield output
            return
        if stream.isatty() and not is_text:
            raise UsageError(f"-o {output} would write binary data to the terminal; name a file, or add a pipe.")
        path = os.path.join(resources.enter_context(tempfile.TemporaryDirectory(prefix="perfev-")), "output")
        yield path
        with open(path, "rb") as file:
            shutil.copyfileobj(file, stream)
