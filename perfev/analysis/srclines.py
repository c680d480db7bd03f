"""A place in the source as one text, such as "parse.c:12"."""

from collections import Counter
from collections.abc import Iterable

from perfev._util.cells import cell_name
from perfev.analysis.symbolized import UNKNOWN
from perfev.records.columns import Columns
from perfev.records.grouping import distinct
from perfev.tables.arrays import Labels

SOURCE_KEYS = "srcline", "file", "line"
"""The keys of totals that need ``lines=True``."""


def srclines(frames: Columns) -> Labels:
    """Each frame's whole path and line."""
    examples, codes = distinct(frames["file"].codes, frames["line"])
    places = zip(frames["file"][examples], frames["line"][examples].tolist(), strict=True)
    return Labels(codes, [UNKNOWN if file == UNKNOWN else f"{file}:{line}" for file, line in places])


def short_srclines(whole: Iterable[str]) -> dict[str, str]:
    """For each of those, the same without folders, as perf shows it. Files of one name keep enough to differ."""
    parts = {text: text.rpartition(":") for text in whole}
    paths = {path for path, _, _ in parts.values()}
    short_paths = _of_cells(parts.values())
    paths = paths.difference(short_paths)
    depth = 0
    while paths:
        depth += 1
        endings = {path: "/".join(path.split("/")[-depth:]) for path in paths}
        uses = Counter(endings.values())
        short_paths |= {path: ending for path, ending in endings.items() if uses[ending] == 1}
        paths = paths.difference(short_paths)
    return {text: short_paths[path] + colon + line for text, (path, colon, line) in parts.items()}


def _of_cells(places: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    """A magic's code is a second file in its cell. Where both have the same line, they keep their own names."""
    in_cells = [(path, name, line) for path, _, line in places if (name := cell_name(path))]
    uses = Counter((name, line) for _, name, line in in_cells)
    ambiguous = {path for path, name, line in in_cells if uses[name, line] > 1}
    return {path: name for path, name, _ in in_cells if path not in ambiguous}
