"""The formats that a profile can be written in, and the endings of their files."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from perfev.errors import EventError

if TYPE_CHECKING:
    from perfev.analysis import Symbolized
    from perfev.perfdata.destination import Destination

PERF = "perf"
ENDINGS_OF_OTHER_FILES = ".svg", ".txt", ".csv", ".gz", ".zst", ".xz", ".bz2", ".zip"
"""Whoever gives a recording such a name expects something else than perf.data."""


class Format(NamedTuple):
    endings: tuple[str, ...]
    is_text: bool


FORMATS = {
    "flamegraph": Format((".html", ".htm"), is_text=True),
    "folded": Format((".folded", ".collapsed"), is_text=True),
    "pprof": Format((".pb.gz", ".pprof"), is_text=False),
    "speedscope": Format((".json",), is_text=True),
    "parquet": Format((".parquet",), is_text=False),
    PERF: Format((".data",), is_text=False),
}
"""Each but PERF has its writer in ``analysis``, as ``write_`` and its name."""


def format_named_by(path: str | os.PathLike[str], formats: Mapping[str, Format] = FORMATS) -> str | None:
    """The key of ``formats`` that the ending of ``path`` stands for."""
    for name, each in formats.items():
        if os.fspath(path).lower().endswith(each.endings):
            return name
    return None


def format_of(path: "Destination") -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a file object needs a format, one of {listed()}")
    kind = format_named_by(path)
    if kind is None:
        raise EventError(f"the name {os.path.basename(path)!r} does not tell the format; there are {listed()}")
    return kind


def listed(formats: Mapping[str, Format] = FORMATS) -> str:
    return ", ".join(f"{name} ({each.endings[0]})" for name, each in formats.items())


def export(kind: str, samples: "Symbolized", path: "Destination", **keywords: object) -> None:
    """Write samples with their names, in any of FORMATS but PERF."""
    from perfev import analysis

    getattr(analysis, f"write_{kind}")(samples, path, **keywords)
