"""Files whose samples have random values in the registers of AMD's IBS."""

import random
import struct
from typing import NamedTuple

import perfev
from perfev import SampleType as S

from support.encoding import record, seekable_file, words

OP, FETCH = 11, 10


class Cpu(NamedTuple):
    family: int
    model: int
    capabilities: int
    caps: tuple[str, ...] = ()


ZEN_2 = Cpu(0x17, 0x31, 0x3FF)
ZEN_3 = Cpu(0x19, 0x01, 0x3FF)
ZEN_4 = Cpu(0x19, 0x11, 0xBFF, ("zen4_ibs_extensions",))
ZEN_5 = Cpu(0x1A, 0x02, 0xBFF, (*ZEN_4.caps, "dtlb_pgsize"))
LATER = Cpu(0x1A, 0x50, 0xBFF, (*ZEN_5.caps, "rmtsocket", "strmst"))


def _string(text):
    return struct.pack("<I64s", 64, text.encode())


def random_file(cpu, count, sample_type=S.RAW):
    """Samples of ibs_op and of ibs_fetch take turns, ``count`` of each."""
    rng = random.Random(cpu.model)
    attrs = [perfev.Attr(type=pmu, sample_period=4096, sample_type=S.IDENTIFIER | sample_type) for pmu in (OP, FETCH)]
    samples = []
    # The first register says that sampling is on and that the sample is valid.
    for event_id, registers, status in [(1, 8, 3 << 17), (2, 4, 3 << 48)] * count:
        values = [rng.getrandbits(64) for _ in range(registers)]
        payload = struct.pack("<I", cpu.capabilities) + words(values[0] | status, *values[1:])
        samples.append(record(9, words(event_id) + (struct.pack("<I", len(payload)) + payload if sample_type else b"")))
    features = {
        6: _string("x86_64"),
        9: _string(f"AuthenticAMD,{cpu.family},{cpu.model},0"),
        16: struct.pack("<II", 2, OP) + _string("ibs_op") + struct.pack("<I", FETCH) + _string("ibs_fetch"),
    }
    if cpu.caps:
        caps = b"".join(_string(name) + _string("1") for name in cpu.caps)
        features[31] = struct.pack("<II", 1, len(cpu.caps)) + caps + _string("ibs_op")
    return seekable_file(attrs, samples, features=features)
