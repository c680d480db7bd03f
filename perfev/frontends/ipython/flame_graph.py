"""A flame graph in a notebook."""

from html import escape

from perfev.analysis import Symbolized, flamegraph_html

_HEIGHT_IN_PIXELS = 480


class FlameGraph:
    """Shows in a sandboxed frame, so that the graph's script has no access to the notebook around it."""

    def __init__(self, samples: Symbolized) -> None:
        self._samples = samples

    def __repr__(self) -> str:
        return "<a flame graph, which shows in a notebook; perfev.analysis.write_flamegraph() saves one>"

    def _repr_html_(self) -> str:
        style = f"width:100%;height:{_HEIGHT_IN_PIXELS}px;border:0"
        page = escape(flamegraph_html(self._samples))
        return f'<iframe title="Flame graph" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
