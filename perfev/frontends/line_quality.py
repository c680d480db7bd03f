"""What the front ends say about samples that have no source line."""

from collections import Counter

import numpy as np

from perfev.analysis import Symbolized

_MOST_FILES = 3


class LineQuality:
    """Counts, batch after batch, the samples without a line, by the file that they are in."""

    def __init__(self) -> None:
        self._samples = 0
        self._in_kernel = 0
        self._without_line = Counter[str]()
        self._problems: dict[str, str] = {}

    def add(self, samples: Symbolized) -> None:
        if not samples.has_lines:
            return
        self._samples += len(samples)
        frames = samples["frame"]
        self._in_kernel += int(np.count_nonzero(samples.frames["kernel"][frames]))
        paths = samples.frames["path"]
        counts = np.bincount(paths.codes[frames], samples.frames["line"][frames] == 0, len(paths.names))
        for code in np.flatnonzero(np.bincount(paths.codes[frames])).tolist():
            self._without_line[paths.names[code]] += int(counts[code])
        self._problems |= samples.problems

    def notes(self) -> list[str]:
        """The share of those samples, and what is wrong with the files that have most of them."""
        notes = []
        if missing := self._without_line.total():
            note = f"{missing / self._samples:.1%} of the samples have no known line"
            if self._in_kernel:
                note += f"; {self._in_kernel / self._samples:.1%} are in the kernel, whose lines are not read"
            notes.append(note)
        paths = [path for path, _ in self._without_line.most_common() if path in self._problems]
        return notes + [f"{path}: {self._problems[path]}" for path in paths[:_MOST_FILES]]
