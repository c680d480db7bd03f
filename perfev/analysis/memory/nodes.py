"""Which NUMA node a page is on. -1 stands for a node that is not known."""

import ctypes
import os
import sys

import numpy as np

from perfev.host import Host
from perfev.live.sampling.metadata import memory_topology
from perfev.records.grouping import distinct
from perfev.records.metadata import MemoryTopology
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

# The number of the system call move_pages, for which the C library has no function.
_MOVE_PAGES = {"x86_64": 279, "aarch64": 239, "riscv64": 239, "ppc64": 301, "ppc64le": 301, "s390x": 310}


def nodes_of(physical: Array, topology: MemoryTopology | None) -> Array:
    """The node of each physical address. It is unknown if no node, or more than one, has that block of memory."""
    if topology is None or not topology.block_size:
        return np.full(len(physical), -1, np.int32)
    blocks = physical // np.uint64(topology.block_size)
    examples, codes = distinct(blocks)
    blocks = blocks[examples]
    node_of_block = np.full(len(blocks), -1, np.int32)
    for number, block in enumerate(blocks.tolist()):
        owners = [node for node, bitmap in topology.bitmaps.items() if bitmap >> block & 1]
        if len(owners) == 1:
            node_of_block[number] = owners[0]
    return np.where(physical != 0, node_of_block[codes], np.int32(-1))


def sampled_nodes(samples: Samples) -> Array | None:
    """The node of each sample's ``phys_addr``. None if the recording does not say where its memory is."""
    metadata = samples.metadata
    if len(metadata.numa_nodes) == 1:
        return np.where(samples.valid("phys_addr"), np.int32(metadata.numa_nodes[0].node), np.int32(-1))
    if metadata.memory_topology:
        return nodes_of(samples["phys_addr"], metadata.memory_topology)
    return None


def current_nodes(pid: int, addresses: Array, physical: Array) -> Array:
    """The node that each present page of a process is on now."""
    nodes = _ask_kernel(pid, addresses)
    if nodes is not None:
        return nodes
    host = Host()
    if len(host.numa_nodes) == 1:
        return np.full(len(addresses), min(host.numa_nodes), np.int32)
    return nodes_of(physical, memory_topology(host))


def _ask_kernel(pid: int, addresses: Array) -> Array | None:
    """Without destinations, move_pages(2) moves nothing and only reports. Containers often forbid it even so."""
    number = _MOVE_PAGES.get(os.uname().machine)
    if number is None or sys.maxsize < 2**32:
        return None
    nodes = np.full(len(addresses), -1, np.int32)
    destinations = flags = 0
    arguments = number, pid, len(addresses), addresses.ctypes.data, destinations, nodes.ctypes.data, flags
    if ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments)) != 0:
        return None
    return np.maximum(nodes, -1)  # a page that has gone meanwhile gets a negative errno
