"""Memory sampling: the host's events for loads and stores, and where their data came from."""

from perfev.mem.events import loads, stores
from perfev.mem.source import DataSource
from perfev.mem.tables import data_sources, latency_by_level, levels

__all__ = ["DataSource", "data_sources", "latency_by_level", "levels", "loads", "stores"]
