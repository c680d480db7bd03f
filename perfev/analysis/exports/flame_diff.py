"""A differential flame graph: the stacks of two profiles on one page, coloured by how they have changed."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis.exports.flame import graphs_of, page
from perfev.analysis.exports.profiles import Function, Profile, functions_of, profiles_of
from perfev.analysis.symbolized import Symbolized


class Pair(NamedTuple):
    """The samples of one event in two profiles."""

    event: str
    old: Symbolized
    new: Symbolized
    scale: float
    """The factor for the periods of the old samples."""
    drift: float
    """The fraction by which a stack may change with the machine's speed alone."""


def differential_html(pairs: Sequence[Pair], title: str, notes: Sequence[str]) -> str:
    functions = _MatchedFunctions()
    pairs = [pair for pair in pairs if len(pair.old) or len(pair.new)]
    profiles = [functions.profile_of(side) for pair in pairs for side in (pair.new, pair.old)]
    content: dict[str, Any] = graphs_of(functions.found, profiles)

    sides = iter(zip(content["graphs"], profiles, strict=True))
    graphs = []
    for pair in pairs:
        new, old = next(sides), next(sides)
        graph = {"event": printable(pair.event), "unit": new[1].unit or old[1].unit, "drift": pair.drift}
        graphs.append(graph | {"stacks": _stacks(*new, 1, "new") + _stacks(*old, pair.scale, "old")})
    counted = f"{sum(len(pair.old) for pair in pairs):,} old and {sum(len(pair.new) for pair in pairs):,} new samples"
    note = printable("; ".join([counted, *notes]))
    return page(content | {"title": printable(title), "note": note, "graphs": graphs, "isDifferential": True})


class _MatchedFunctions:
    """The functions of both profiles. They match by name, as an edit moves lines and a build may be anywhere."""

    def __init__(self) -> None:
        self.found: list[Function] = []
        self._numbers: dict[tuple[str, str, str], int] = {}

    def profile_of(self, samples: Symbolized) -> Profile:
        """Its stacks, with the numbers of the matched functions."""
        if not len(samples):
            return Profile("", "", [])
        functions, function_of_frame = functions_of(samples)
        numbers = np.array([self._number_of(function) for function in functions], np.int32)
        (profile,) = profiles_of(samples, numbers[function_of_frame], "period")
        return profile

    def _number_of(self, function: Function) -> int:
        key = function.name, function.kind, os.path.basename(function.file)
        if key not in self._numbers:
            self._numbers[key] = len(self.found)
            self.found.append(function)
        return self._numbers[key]


def _stacks(graph: dict[str, Any], profile: Profile, scale: float, side: str) -> list[list[object]]:
    """The stacks of one side, each with that side and with the variance that sampling gives its weight."""
    return [
        [call, thread, weight * scale, side, round((weight * scale) ** 2 / stack.samples, 3)]
        for (call, thread, weight), stack in zip(graph["stacks"], profile.stacks, strict=True)
    ]
