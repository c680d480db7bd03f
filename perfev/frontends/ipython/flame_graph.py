"""A flame graph in a notebook."""

from perfev.analysis import Symbolized
from perfev.analysis.exports.flame import framed


class FlameGraph:
    """Shows in a sandboxed frame, so that the graph's script has no access to the notebook around it."""

    def __init__(self, samples: Symbolized, title: str = "Flame graph") -> None:
        self._samples, self._title = samples, title

    def __repr__(self) -> str:
        return "<a flame graph, which shows in a notebook; perfev.analysis.write_flamegraph() saves one>"

    def _repr_html_(self) -> str:
        return framed(self._samples, self._title)
