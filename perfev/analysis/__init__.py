"""Tools for profiler authors: symbols, stacks, totals, pages and exports. They take any recording, live or loaded."""

from perfev.analysis.exports.flame import flamegraph_html, write_flamegraph
from perfev.analysis.exports.folded import write_folded
from perfev.analysis.exports.parquet import write_parquet
from perfev.analysis.exports.pprof import write_pprof
from perfev.analysis.exports.speedscope import write_speedscope
from perfev.analysis.page_samples import by_mapping, by_node, by_page, by_page_size, fill_page_sizes, within
from perfev.analysis.page_tables import Pages, pages
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import Symbolizer, symbolize
from perfev.analysis.totals import top

__all__ = [
    "Pages",
    "Symbolized",
    "Symbolizer",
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
