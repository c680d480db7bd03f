"""Tools for profiler authors: symbols, stacks, totals, pages and exports. They take any recording, live or loaded."""

from typing import TYPE_CHECKING

from perfev._util.lazy import on_first_use

if TYPE_CHECKING:
    from perfev.analysis.annotation.listing import Annotation
    from perfev.analysis.annotation.shares import annotate
    from perfev.analysis.exports.flame import flamegraph_html, write_flamegraph
    from perfev.analysis.exports.folded import write_folded
    from perfev.analysis.exports.parquet import write_parquet
    from perfev.analysis.exports.pprof import write_pprof
    from perfev.analysis.exports.speedscope import write_speedscope
    from perfev.analysis.memory.page_sizes import fill_page_sizes
    from perfev.analysis.memory.pages import Pages, pages
    from perfev.analysis.memory.summaries import by_mapping, by_node, by_page, by_page_size, within
    from perfev.analysis.symbolized import Symbolized
    from perfev.analysis.symbolizer import Symbolizer, symbolize
    from perfev.analysis.totals import top

__all__ = [
    "Annotation",
    "Pages",
    "Symbolized",
    "Symbolizer",
    "annotate",
    "by_mapping",
    "by_node",
    "by_page",
    "by_page_size",
    "fill_page_sizes",
    "flamegraph_html",
    "pages",
    "symbolize",
    "top",
    "within",
    "write_flamegraph",
    "write_folded",
    "write_parquet",
    "write_pprof",
    "write_speedscope",
]

# A script uses few of these, and importing them all would take longer than many analyses do.
_NAMES_BY_MODULE = {
    "annotation.listing": ["Annotation"],
    "annotation.shares": ["annotate"],
    "exports.flame": ["flamegraph_html", "write_flamegraph"],
    "exports.folded": ["write_folded"],
    "exports.parquet": ["write_parquet"],
    "exports.pprof": ["write_pprof"],
    "exports.speedscope": ["write_speedscope"],
    "memory.page_sizes": ["fill_page_sizes"],
    "memory.pages": ["Pages", "pages"],
    "memory.summaries": ["by_mapping", "by_node", "by_page", "by_page_size", "within"],
    "symbolized": ["Symbolized"],
    "symbolizer": ["Symbolizer", "symbolize"],
    "totals": ["top"],
}
__getattr__ = on_first_use(globals(), _NAMES_BY_MODULE)


def __dir__() -> list[str]:
    return __all__
