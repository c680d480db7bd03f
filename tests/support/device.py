"""A ring and an AUX area in ordinary memory, which a test fills as the kernel would."""

import mmap
import os
import struct

import perfev
from perfev.kernel.sink import Sink, Trace

PAGE = mmap.PAGESIZE
DATA_HEAD, AUX_HEAD, AUX_TAIL, AUX_OFFSET = 1024, 1056, 1064, 1072


class Device:
    """A file stands for the event, so that perfev maps it as it would the kernel's memory."""

    def __init__(self, attr, *, overwrite=False):
        file = os.memfd_create("ring")
        os.ftruncate(file, 3 * PAGE)
        self.memory = mmap.mmap(file, 3 * PAGE)
        self.fd = perfev.PerfFd(file, attr)
        self.fd.id = lambda: 1
        self.ring = self.fd.mmap(PAGE, overwrite=overwrite)

    def get(self, offset):
        return struct.unpack_from("Q", self.memory, offset)[0]

    def set(self, offset, value):
        struct.pack_into("Q", self.memory, offset, value % 2**64)

    def write(self, data, *, aux=False, backward=False):
        head_at, start = (AUX_HEAD, 2 * PAGE) if aux else (DATA_HEAD, PAGE)
        position = self.get(head_at) - len(data) * backward
        for n, byte in enumerate(data):
            self.memory[start + (position + n) % PAGE] = byte
        self.set(head_at, position + len(data) * (not backward))

    def sink(self, max_bytes=1 << 20):
        """epoll takes no file, so the sink watches an eventfd instead."""
        self.wakeup = os.fdopen(os.eventfd(0), "rb", buffering=0)
        sink = Sink(max_bytes)
        trace = Trace(self.ring._aux, -1, 3, []) if self.ring._aux else None
        sink.add(self.ring, self.wakeup.fileno(), trace)
        return sink
