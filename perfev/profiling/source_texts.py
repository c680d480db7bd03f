"""The code at each line of a profile that was made on this machine."""

from perfev.analysis.annotation.source_files import PYTHON_PROGRAM, SourceFile, read_source
from perfev.analysis.symbolized import UNKNOWN


class SourceTexts:
    """Gives the text for a whole srcline such as "/src/app.py:12", or "" where that is not known for sure.

    :param began_at: when the profile began, in seconds since 1970. A file that has changed since gives no text.
    """

    def __init__(self, began_at: float) -> None:
        self._began_at = began_at
        self._files: dict[str, SourceFile] = {}

    def __call__(self, srcline: str) -> str:
        if srcline == UNKNOWN:
            return "[no Python stack]"
        path, _, line = srcline.rpartition(":")
        if path not in self._files:
            source = read_source(path, [], program=PYTHON_PROGRAM, last_line=0, recorded_at=self._began_at)
            self._files[path] = SourceFile() if source.notes else source
        return self._files[path].text(int(line)).strip()
