"""The names of Python frames, which come from the recording alone."""

import numpy as np

from perfev.analysis.spaces.locate import Located, Place
from perfev.analysis.spaces.sideband import NOBODY, PythonCode
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.frames import Frames
from perfev.python_frames import saved
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Labels

_PLACE = Place(
    NOBODY, PythonCode(NOBODY, NOBODY, saved.FIRST_WORD, saved.END_OF_WORDS - saved.FIRST_WORD, 0, "[python]")
)
_MAX_LINE = 2**31 - 1


class PythonNames:
    """The functions of one recording, batch after batch."""

    def __init__(self) -> None:
        self.interpreters: set[str] = set()
        """The paths of the files that have an interpreter's own code."""
        self._is_recorded = False
        self._part = b""
        self._functions: dict[int, saved.Function] = {}
        self._words = np.empty(0, np.uint64)

    def notice(self, recording: Recording) -> None:
        part = recording._parts.get(saved.FUNCTIONS)
        if part is None:
            return
        self._is_recorded = True
        self.interpreters |= saved.interpreters_in(recording._parts.get(saved.INTERPRETERS, b""))
        if part != self._part:
            # Each batch of a Sampler has the names of the one before, and perhaps more.
            start = len(self._part) if part.startswith(self._part) else 0
            self._functions |= {function.word: function for function in saved.functions_in(part, start)}
            self._words = np.sort(np.fromiter(self._functions, np.uint64))
            self._part = part

    def refined(self, located: Located) -> Located:
        """Python frames are in no mapping, and get a place of their own."""
        if not self._is_recorded:
            return located
        is_python = (located.addresses >= saved.FIRST_WORD) & (located.addresses < saved.END_OF_WORDS)
        if not is_python.any():
            return located
        place_numbers = np.where(is_python, len(located.places), located.place_numbers)
        return located._replace(place_numbers=place_numbers, places=[*located.places, _PLACE])

    def frames(self, words: Array) -> Frames:
        bases = np.concatenate([np.zeros(1, np.uint64), self._words])[self._words.searchsorted(words, "right")]
        bases[words - bases > _MAX_LINE] = 0
        used, codes = np.unique(bases, return_inverse=True)
        functions = [self._functions.get(word) for word in used.tolist()]
        names = Labels(codes, [function.name if function else UNKNOWN for function in functions])
        files = Labels(codes, [function.file if function else UNKNOWN for function in functions])
        return Frames(names, None, files, np.where(bases > 0, words - bases, 0).astype(np.int32))
