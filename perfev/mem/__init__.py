"""Memory sampling: the host's events for loads and stores, where their data came from, and what they touched."""

from perfev.mem.events import loads, stores
from perfev.mem.ibs import ibs_fetch, ibs_op
from perfev.mem.objects import by_object, contention, huge_page_gains
from perfev.mem.spe import spe_operations
from perfev.mem.tables import data_sources, latency_by_level, levels
from perfev.records.data_source import DataSource

__all__ = [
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
