"""A writer of Arm SPE's packets and of files that hold them, which shares no code with perfev's reader."""

import itertools
import random
import struct
from dataclasses import dataclass

import perfev
from perfev import SampleType as S

from support.encoding import PREFIX, pipe_file, record, seekable_file, words

PMU_TYPE = 9
PERIOD = 4096
_MAGIC = 0x1010101010101010
NEOVERSE_N1, AMPERE_ONE, HISILICON_12, UNLISTED = 0x413FD0C1, 0xC00FAC40, 0x480FD060, 0x481FD010
LOAD, STORE, BRANCH, OTHER = (1, 0), (1, 1), (2, 0), (0, 0)
RETIRED, L1_ACCESS, L1_MISS, TLB_ACCESS, TLB_WALK = 2, 4, 8, 16, 32
KERNEL = 0xFFFF_8000_0800_0000
TRAILER = S.TID | S.TIME | S.CPU | S.IDENTIFIER
# The timer ticks every 40 ns, and was at 0 at this time.
SHIFT, MULTIPLIER, ZERO = 21, 40 << 21, 1_000_000


def time_of(ticks):
    return ZERO + 40 * ticks


@dataclass
class Operation:
    """One sampled operation. A packet is left out where its value is None."""

    ticks: int | None
    ip: int = 0x40_1000
    kind: tuple[int, int] | None = LOAD
    addr: int | None = None
    phys_addr: int | None = None
    latencies: tuple[int, ...] = (7,)
    events: int = RETIRED
    source: int | None = None
    context: int | None = None
    target: int | None = None
    tag: int = 0

    def __bytes__(self):
        packets = [_code_address(0, self.ip)]
        if self.context is not None:
            packets.append(struct.pack("<BI", 0x65, self.context))
        if self.kind is not None:
            packets.append(bytes([0x48 | self.kind[0], self.kind[1]]))
        size = next(size for size in range(4) if self.events < 1 << (8 << size))
        packets.append(bytes([0x42 | size << 4]) + self.events.to_bytes(1 << size, "little"))
        packets += [struct.pack("<BH", 0x98 | index, cycles) for index, cycles in enumerate(self.latencies)]
        if self.addr is not None:
            packets.append(struct.pack("<BQ", 0xB2, self.addr % 2**56 | self.tag << 56))
        if self.phys_addr is not None:
            packets.append(struct.pack("<BQ", 0xB3, self.phys_addr | 1 << 63))
        if self.target is not None:
            packets.append(_code_address(1, self.target))
        if self.source is not None:
            packets.append(struct.pack("<BH", 0x53, self.source))
        packets.append(b"\x01" if self.ticks is None else struct.pack("<BQ", 0x71, self.ticks))
        return b"".join(packets)


def _code_address(index, address):
    level = 2 if address >= KERNEL else 0
    return struct.pack("<BQ", 0xB0 | index, address % 2**56 | level << 61 | 1 << 63)


def random_operation(rng, ticks, context=None):
    kind = rng.choice([LOAD, LOAD, LOAD, STORE, (1, 6), (1, 11), (2, rng.randrange(4)), OTHER])
    base = rng.choice([0x40_0000, 0xFFFF_8000_0000, KERNEL])
    operation = Operation(ticks, base + 4 * rng.randrange(4096), kind, context=context)
    operation.latencies = tuple(rng.randrange(4096) for _ in range(3))
    operation.events = rng.getrandbits(rng.choice([8, 12, 24])) & rng.getrandbits(24)
    if kind[0] == 1:
        operation.addr, operation.tag = base + rng.getrandbits(24), rng.getrandbits(8)
        operation.phys_addr, operation.source = rng.getrandbits(40), rng.randrange(20)
    if kind[0] == 2:
        operation.target = base + 4 * rng.randrange(4096)
    return operation


class Trace:
    """Collects records as perf record writes them. ``cores`` has the MIDR of each CPU, for the newer kind of file."""

    def __init__(self, cores=None, *, midr=NEOVERSE_N1, order="little", known_events=0, pmu_type=PMU_TYPE, **attr):
        self.order, self.midr = order, midr
        fields = {"type": pmu_type, "sample_period": PERIOD, "sample_type": S.IP | TRAILER, "sample_id_all": True}
        self.attrs = [perfev.Attr(**fields | attr), perfev.Attr(**fields | attr | {"type": 1, "config": 9})]
        settings = [pmu_type, 1]
        if cores:
            described = ([_MAGIC, cpu, 4, own, pmu_type, 1024, known_events] for cpu, own in enumerate(cores))
            settings = [2, 4, pmu_type, len(cores), *itertools.chain.from_iterable(described)]
        clock = self._pack("5Q2B6x", SHIFT, MULTIPLIER, ZERO, 0, 2**56 - 1, 1, 1)
        info = self._pack("I4x", 4) + words(*settings, order=order)
        self.records = [record(79, clock, order), record(70, info, order)]
        self._written = {}

    def _pack(self, code, *values):
        return struct.pack(PREFIX[self.order] + code, *values)

    def sideband(self, kind, body, pid, tid, time, cpu=0, misc=0, id=2):
        has = self.attrs[0].sample_type.__contains__
        parts = (S.TID, "ii", pid, tid), (S.TIME, "Q", time), (S.CPU, "i4x", cpu), (S.IDENTIFIER, "Q", id)
        trailer = b"".join(self._pack(code, *values) for flag, code, *values in parts if has(flag))
        self.records.append(record(kind, body + trailer, self.order, misc))

    def thread(self, pid, tid, time=0, name="work"):
        self.sideband(3, self._pack("ii16s", pid, tid, name.encode()), pid, tid, time)

    def mapping(self, pid, start, size, offset, path, time=0):
        name = path.encode() + bytes(8 - len(path) % 8)
        self.sideband(1, self._pack("iiQQQ", pid, pid, start, size, offset) + name, pid, pid, time, misc=2)

    def switch(self, cpu, time, leaving, coming):
        """As a CPU-wide event sees it. Each thread is (pid, tid)."""
        self.sideband(15, self._pack("ii", *coming), *leaving, time, cpu, misc=1 << 13)
        self.sideband(15, self._pack("ii", *leaving), *coming, time + 1, cpu)

    def own_switch(self, cpu, time, thread, *, out):
        self.sideband(14, b"", *thread, time, cpu, misc=out << 13)

    def announce(self, area, start, size, thread, time, cpu, flags=0):
        body = words(self._written.get(area, 0) + start, size, flags, order=self.order)
        self.sideband(11, body, *thread, time, cpu, id=1)

    def piece(self, cpu, operations, tid=-1):
        """``cpu`` is -1 for the area of a thread."""
        data = operations if isinstance(operations, bytes) else b"".join(map(bytes, operations))
        padded, position = data + bytes(-len(data) % 8), self._written.get(cpu, 0)
        body = self._pack("QQQIii4x", len(padded), position, 0, max(cpu, 0), tid, cpu)
        self.records.append(record(71, body, self.order) + padded)
        self._written[cpu] = position + len(data)

    def end_round(self):
        self.records.append(record(68, b"", self.order))

    def _string(self, text):
        return self._pack("I64s", 64, text.encode())

    def _features(self):
        pmus = self._pack("II", 1, self.attrs[0].type) + self._string("arm_spe_0")
        return {6: self._string("aarch64"), 7: self._pack("II", 4, 4), 9: self._string(f"{self.midr:#018x}"), 16: pmus}

    def file(self):
        """With the index of its pieces, from which perf decodes them all in the order of time."""
        features = self._features()
        at = len(seekable_file(self.attrs, [], self.order))
        entries = []
        for each in self.records:
            if each.startswith(self._pack("I", 71)):
                entries += [at, 48]
            at += len(each)
        features[18] = words(len(entries) // 2, *entries, order=self.order)
        return seekable_file(self.attrs, self.records, self.order, features=features)

    def pipe(self):
        bodies = (self._pack("Q", number) + data + bytes(-len(data) % 8) for number, data in self._features().items())
        features = (record(80, body, self.order) for body in bodies)
        return pipe_file(self.attrs, [*features, *self.records], self.order)


THREADS = [(100, 100), (100, 101), (200, 200)]


def busy_machine(seed=0, cores=(NEOVERSE_N1,) * 4, *, rounds=8, most=20, contexts=True, **options):
    """Give a trace of threads that take turns on four CPUs, and (time, cpu, pid, tid, operation) in order of time.

    The last CPU's packets wait in its area for several rounds.
    """
    rng, trace = random.Random(seed), Trace(cores, **options)
    for thread in THREADS:
        trace.thread(*thread)
    running = [(0, 0)] * 4
    waiting = [[] for _ in running]
    expected, ticks = [], 1000
    for number in range(rounds):
        for cpu in list(range(4)) * 3:
            coming = rng.choice(THREADS)
            trace.switch(cpu, time_of(ticks), running[cpu], coming)
            running[cpu] = coming
            for _ in range(rng.randrange(1, most)):
                ticks += rng.randrange(1, 50)
                operation = random_operation(rng, ticks, coming[1] if contexts else None)
                waiting[cpu].append(bytes(operation) + bytes(rng.choice([0, 0, 5])))
                expected.append((time_of(ticks), cpu, *coming, operation))
            ticks += 2
        for cpu in range(4 if number % 4 == 3 or number == rounds - 1 else 3):
            data = b"".join(waiting[cpu])
            trace.announce(cpu, 0, len(data), running[cpu], time_of(ticks), cpu)
            trace.piece(cpu, data)
            waiting[cpu].clear()
        trace.end_round()
    return trace, expected
