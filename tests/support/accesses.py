"""Made-up recordings of loads and stores."""

import mmap
import struct

import perfev
from perfev import CpuMode, SampleType
from perfev.live.sampling.metadata import describe

from support.programs import Script

LOAD, STORE = 2, 4
_HIT, _MISS = 2 << 5, 4 << 5
_L1, _L2, _L3, _LOCAL_RAM, _REMOTE_CACHE = (bit << 5 for bit in (0x8, 0x20, 0x40, 0x80, 0x400))
_NO_SNOOP, _SNOOP_HITM, _SNOOP_PEER = 2 << 19, 16 << 19, 2 << 38
LOCKED, TLB_HIT, TLB_MISS = 2 << 24, (2 | 8 | 16) << 26, (4 | 16) << 26

L1_LOAD = LOAD | _HIT | _L1 | _NO_SNOOP
RAM_LOAD = LOAD | _HIT | _LOCAL_RAM | _NO_SNOOP
HITM = LOAD | _HIT | _L3 | _SNOOP_HITM
REMOTE_HITM = LOAD | _HIT | _REMOTE_CACHE | _SNOOP_HITM
PEER = LOAD | _HIT | _L2 | _SNOOP_PEER
L1_STORE = STORE | _HIT | _L1
MISSED_STORE = STORE | _MISS | _L1
CODE, DATA = 0x40_0000, 0x7000_0000_0000


class Accesses(Script):
    """Each of ``pids`` starts with some code at CODE, and with 64 MiB of private memory at DATA."""

    def __init__(self, *pids):
        fields = SampleType.WEIGHT | SampleType.DATA_SRC | SampleType.PHYS_ADDR | SampleType.DATA_PAGE_SIZE
        super().__init__(sample_type=fields)
        for pid in pids:
            self.comm(pid, f"process{pid}").mmap(pid, CODE, 0x1000, "/nowhere/program").memory(pid, DATA, 64 << 20)

    def memory(self, pid, start, size, name="//anon", offset=0, *, inode=0, prot=3, shared=False):
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        values = pid, pid, start, size, offset, struct.pack("<8xQQ", inode, 0), prot, flags
        return self._add(10, "iiQQQ24sII", *values, text=name, misc=CpuMode.USER | 1 << 13)

    def access(self, pid, addr, source, *, tid=None, latency=0, phys=0, page_size=4096, ip=CODE, times=1):
        for _ in range(times):
            self.sample(pid, ip, tid=tid, addr=addr, more=(latency, source, phys, page_size))
        return self

    def save(self, path):
        """With this machine's CPUs and nodes, without which perf c2c refuses a file."""
        machine = describe(perfev.Host())
        names = "hostname", "arch", "cpus_available", "cpus_online", "topology", "numa_nodes"
        perfev.save(self.recording(**{name: getattr(machine, name) for name in names}), path)
        return path
