"""A second writer of the kernel's and perf's formats, which shares no code with perfev's reader."""

import io
import random
import struct
import sys

import perfev
from perfev import BranchSampleType, ReadFormat, SampleType

S = SampleType
NATIVE = sys.byteorder
PREFIX = {"little": "<", "big": ">"}
BRANCH_BITS = {
    "mispred": 1,
    "predicted": 1,
    "in_tx": 1,
    "abort": 1,
    "cycles": 16,
    "type": 4,
    "spec": 2,
    "new_type": 4,
    "priv": 3,
}


def record(kind, body, order="little", misc=0):
    return struct.pack(PREFIX[order] + "IHH", kind, misc, 8 + len(body)) + body


def words(*values, order="little"):
    return struct.pack(f"{PREFIX[order]}{len(values)}Q", *values)


def random_attr(rng, **fixed):
    sample_type = rng.getrandbits(25)
    if sample_type & S.WEIGHT_STRUCT:
        sample_type &= ~int(S.WEIGHT)
    options = rng.choice([0, BranchSampleType.HW_INDEX]) | rng.choice([0, BranchSampleType.COUNTERS])
    fields = {
        "sample_type": sample_type | fixed.pop("sample_type", 0),
        "read_format": rng.getrandbits(5),
        "branch_sample_type": BranchSampleType.ANY | options,
        "sample_regs_user": rng.getrandbits(24) | 1,
        "sample_regs_intr": rng.getrandbits(12) | 1,
        "sample_id_all": True,
    }
    return perfev.Attr(**fields | fixed)


class RandomSample:
    """``data`` is a sample for that attr, and ``expected`` what each attribute of its Sample should be."""

    def __init__(self, attr, rng, order="little", **given):
        self.attr, self.rng, self.order, self.given = attr, rng, order, given
        self.body, self.expected = b"", {}
        has = attr.sample_type.__contains__
        given.setdefault("id", rng.getrandbits(64))
        for flag, write in [
            (S.IDENTIFIER, lambda: self.scalar("id")),
            (S.IP, lambda: self.scalar("ip")),
            (S.TID, lambda: (self.scalar("pid", "i"), self.scalar("tid", "i"))),
            (S.TIME, lambda: self.scalar("time")),
            (S.ADDR, lambda: self.scalar("addr")),
            (S.ID, lambda: self.scalar("id")),
            (S.STREAM_ID, lambda: self.scalar("stream_id")),
            (S.CPU, lambda: (self.scalar("cpu", "i"), self.put("I", 0))),
            (S.PERIOD, lambda: self.scalar("period")),
            (S.READ, self.read),
            (S.CALLCHAIN, self.callchain),
            (S.RAW, self.raw),
            (S.BRANCH_STACK, self.branches),
            (S.REGS_USER, lambda: self.registers("regs_user")),
            (S.STACK_USER, self.stack),
            (S.WEIGHT, lambda: self.scalar("weight")),
            (S.WEIGHT_STRUCT, self.weights),
            (S.DATA_SRC, lambda: self.scalar("data_src")),
            (S.TRANSACTION, lambda: self.scalar("transaction")),
            (S.REGS_INTR, lambda: self.registers("regs_intr")),
            (S.PHYS_ADDR, lambda: self.maybe_unknown("phys_addr")),
            (S.CGROUP, lambda: self.scalar("cgroup")),
            (S.DATA_PAGE_SIZE, lambda: self.maybe_unknown("data_page_size")),
            (S.CODE_PAGE_SIZE, lambda: self.maybe_unknown("code_page_size")),
            (S.AUX, self.aux),
        ]:
            if has(flag):
                write()
        mode, exact = rng.randrange(6), rng.random() < 0.5
        self.expected |= {"cpumode": mode, "exact_ip": exact}
        self.data = record(9, self.body, order, mode | exact << 14)

    def put(self, code, *values):
        self.body += struct.pack(PREFIX[self.order] + code, *values)
        return values[0] if values else None

    def word(self):
        return self.put("Q", self.rng.getrandbits(64))

    def scalar(self, name, code="Q"):
        value = self.rng.getrandbits(64) if code == "Q" else self.rng.randrange(-1, 2**31)
        self.expected[name] = self.put(code, self.given.get(name, value))

    def maybe_unknown(self, name):
        if value := self.put("Q", self.rng.choice([0, 1 << self.rng.randrange(12, 40)])):
            self.expected[name] = value

    def read(self):
        def optional(flag):
            return self.word() if flag in self.attr.read_format else None

        is_group = ReadFormat.GROUP in self.attr.read_format
        first = self.put("Q", self.rng.randrange(1, 5)) if is_group else self.word()
        times = optional(ReadFormat.TOTAL_TIME_ENABLED), optional(ReadFormat.TOTAL_TIME_RUNNING)
        self.expected["read"] = tuple(
            perfev.Reading(
                self.word() if is_group else first, *times, optional(ReadFormat.ID), optional(ReadFormat.LOST)
            )
            for _ in range(first if is_group else 1)
        )

    def callchain(self):
        self.expected["callchain"] = tuple(self.word() for _ in range(self.put("Q", self.rng.randrange(6))))

    def raw(self):
        self.expected["raw"] = data = self.rng.randbytes(8 * self.rng.randrange(4) + 4)
        self.put(f"I{len(data)}s", len(data), data)

    def branches(self):
        count, entries = self.put("Q", self.rng.randrange(5)), []
        if BranchSampleType.HW_INDEX in self.attr.branch_sample_type:
            self.scalar("hw_idx")
        for _ in range(count):
            entry, packed, used = {"from_ip": self.word(), "to_ip": self.word()}, 0, 0
            for name, width in BRANCH_BITS.items():
                entry[name] = self.rng.getrandbits(width)
                packed |= entry[name] << (used if self.order == "little" else 64 - used - width)
                used += width
            self.put("Q", packed)
            entries.append(entry)
        for entry in entries if BranchSampleType.COUNTERS in self.attr.branch_sample_type else ():
            entry["counters"] = self.word()
        self.expected["branch_stack"] = tuple(perfev.records.Branch(**entry) for entry in entries)

    def registers(self, name):
        self.expected[f"{name}_abi"] = abi = self.put("Q", self.rng.randrange(3))
        count = getattr(self.attr, f"sample_{name}").bit_count() if abi else 0
        self.expected[name] = tuple(self.word() for _ in range(count))

    def stack(self):
        data = self.rng.randbytes(self.put("Q", self.rng.choice([0, 8, 64])))
        filled = self.rng.randint(0, len(data))
        if data:
            self.put(f"{len(data)}sQ", data, filled)
        self.expected["stack_user"] = data[:filled]

    def weights(self):
        parts = [self.rng.getrandbits(width) for width in (32, 16, 16)]
        self.put("IHH", *parts) if self.order == "little" else self.put("HHI", *reversed(parts))
        self.expected |= zip(("weight", "weight2", "weight3"), parts, strict=True)

    def aux(self):
        self.expected["aux"] = data = self.rng.randbytes(8 * self.rng.randrange(3))
        self.put(f"Q{len(data)}s", len(data), data)


def pipe_file(attrs, records, order="little"):
    """perf.data in pipe mode. Event number n has the id n + 1."""
    described = (record(64, attr.to_bytes(order) + words(n + 1, order=order), order) for n, attr in enumerate(attrs))
    return words(0x32454C4946524550, 16, order=order) + b"".join(described) + b"".join(records)


def seekable_file(attrs, records, order="little", *, features=None, magic=None, header_size=104, long_size=8):
    """perf.data in file mode. Event number n has the id n + 1."""
    features, data = features or {}, b"".join(records)
    ids = words(*range(1, len(attrs) + 1), order=order)
    table = b"".join(attr.to_bytes(order) + words(header_size + 8 * n, 8, order=order) for n, attr in enumerate(attrs))
    data_at = header_size + len(ids) + len(table)
    sections, at = b"", data_at + len(data) + 16 * len(features)
    for number in sorted(features):
        sections, at = sections + words(at, len(features[number]), order=order), at + len(features[number])
    bits = sum(1 << number for number in features).to_bytes(32, "little")
    longs = (bits[at : at + long_size] for at in range(0, 32, long_size))
    bitmap = b"".join(long[::-1] for long in longs) if order == "big" else bits
    sizes = header_size, len(table) // len(attrs), header_size + len(ids), len(table), data_at, len(data), 0, 0
    header = (magic or words(0x32454C4946524550, order=order)) + words(*sizes, order=order) + bitmap
    return header[:header_size] + ids + table + data + sections + b"".join(features[n] for n in sorted(features))


def decoded(attrs, records, order="little", **options):
    return perfev.load(io.BytesIO(pipe_file(attrs, records, order)), **options)


def random_recording(seed, order="little", count=300):
    """Several events with different layouts: (attrs, records, what each sample should be, in time order)."""
    rng = random.Random(seed)
    attrs = [random_attr(rng, sample_type=S.IDENTIFIER | S.TIME) for _ in range(rng.randint(1, 4))]
    samples = []
    for _ in range(count):
        number = rng.randrange(len(attrs))
        samples.append(RandomSample(attrs[number], rng, order, id=number + 1, time=rng.randrange(1, count)))
        samples[-1].expected["event"] = number
    return attrs, [s.data for s in samples], sorted((s.expected for s in samples), key=lambda each: each["time"])


ATTRIBUTES = [
    name for name in vars(perfev.Sample) if name[0] != "_" and name not in ("type", "event_name", "fields", "to_dict")
]


def values_of(sample):
    values = {name: value for name in ATTRIBUTES if (value := getattr(sample, name)) is not None}
    if "branch_stack" in values:  # beside an event that has counters, one that has none reads as 0
        values["branch_stack"] = tuple(
            entry._replace(counters=entry.counters or None) for entry in values["branch_stack"]
        )
    return values


def assert_objects_agree_with_columns(samples):
    objects = list(samples)
    assert len(objects) == len(samples)
    for name in set(samples.columns) & set(ATTRIBUTES):
        for sample, value, valid in zip(objects, samples[name], samples.valid(name), strict=True):
            attribute = getattr(sample, name)
            assert (attribute is not None) == valid, name
            if name in ("read", "branch_stack"):
                assert [entry[:2] if name != "read" else entry.value for entry in attribute or ()] == [
                    entry[:2] if name != "read" else entry[0] for entry in value.tolist()
                ]
            elif isinstance(samples[name], perfev.Ragged):
                assert list(attribute or ()) == value.tolist(), name
            else:
                assert (attribute or 0) == value, name
