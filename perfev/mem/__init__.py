"""Memory sampling: the host's events for loads and stores, where their data came from, and what they touched."""

from typing import TYPE_CHECKING

from perfev.mem.events import loads, stores
from perfev.mem.ibs import ibs_fetch, ibs_op
from perfev.mem.objects import by_object, contention, huge_page_gains
from perfev.mem.spe import spe_operations
from perfev.mem.tables import data_sources, latency_by_level, levels
from perfev.records.data_source import DataSource

if TYPE_CHECKING:
    from perfev.analysis.memory.contended import Contention

__all__ = [
    "Contention",
    "DataSource",
    "by_object",
    "contention",
    "data_sources",
    "huge_page_gains",
    "ibs_fetch",
    "ibs_op",
    "latency_by_level",
    "levels",
    "loads",
    "spe_operations",
    "stores",
]


def __getattr__(name: str) -> object:
    """A program that only samples imports none of the analysis."""
    if name != "Contention":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perfev.analysis.memory.contended import Contention

    return Contention
