"""Writing a file whole or not at all."""

import contextlib
from collections.abc import Iterator
from typing import IO

from perfev.perfdata.writer import SafeOutput
from perfev.targets import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that becomes ``path`` if the block ends well."""
    output = SafeOutput(path)
    try:
        with open(output.fd, "wb", closefd=False) as file:
            yield file
        output.commit()
    finally:
        output.discard()
