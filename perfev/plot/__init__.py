"""Plots, with matplotlib from the ``plot`` extra. Each draws on the Axes that it is given, or on a new figure."""

from perfev.plot.accesses import addresses, latency
from perfev.plot.branches import block_cycles, mispredictions
from perfev.plot.data_objects import contention, objects
from perfev.plot.pids import attribution
from perfev.plot.rates import counts

__all__ = ["addresses", "attribution", "block_cycles", "contention", "counts", "latency", "mispredictions", "objects"]
