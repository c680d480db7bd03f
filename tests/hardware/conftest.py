"""Made-up machines and recordings, for the hardware that no test machine has."""

import itertools
import struct
import sys

import pytest

import perfev
from perfev import SampleType
from perfev.records.recording import decode_recording
from perfev.records.sideband import PREFIX, frame

from support.hosts import MadeUpMachine

INTEL_FORMAT = {"event": "config:0-7", "umask": "config:8-15", "ldlat": "config1:0-15"}
BIG_CORE = {"mem-loads": "event=0xcd,umask=0x1,ldlat=3", "mem-stores": "event=0xcd,umask=0x2"}
SMALL_CORE = {"mem-loads": "event=0xd0,umask=0x5,ldlat=3", "mem-stores": "event=0xd0,umask=0x6"}
AUX = {"mem-loads-aux": "event=0x03,umask=0x82"}


@pytest.fixture
def made_up(tmp_path):
    """Each call gives a new, empty machine."""
    numbers = itertools.count()
    return lambda **keywords: MadeUpMachine(tmp_path / f"made-up-{next(numbers)}", **keywords)


@pytest.fixture
def made_up_intel(made_up):
    def build(name="icelake", kernel="6.1.195", max_precise=3):
        machine = made_up().packages([0, 1, 2, 3])
        caps = {cap: text for cap, text in (("pmu_name", name), ("max_precise", max_precise)) if text is not None}
        common = {"format": INTEL_FORMAT, "caps": caps}
        if name and name.endswith("hybrid"):
            machine.pmu("cpu_core", 4, events=BIG_CORE | AUX, cpus="0-1", **common)
            machine.pmu("cpu_atom", 10, events=SMALL_CORE, cpus="2-3", **common)
        else:
            machine.pmu("cpu", 4, events=BIG_CORE | (AUX if name == "sapphire_rapids" else {}), **common)
        return machine.setting("osrelease", kernel) if kernel else machine

    return build


class MadeUpRecording:
    """Records in the kernel's layout. Each event has an identifier, an ip, a tid, a time and a cpu."""

    BASIC = SampleType.IDENTIFIER | SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU

    def __init__(self, *attrs, byteorder=sys.byteorder):
        attrs = [attr.replace(sample_type=attr.sample_type | self.BASIC, sample_id_all=True) for attr in attrs]
        self.events = tuple(perfev.RecordedEvent(f"made-up-{n}", attr, (n + 1,)) for n, attr in enumerate(attrs))
        self.byteorder, self.records = byteorder, []

    def add(self, record_type, code, *values, misc=0):
        body = struct.pack(PREFIX[self.byteorder] + code, *values)
        self.records.append(frame(record_type, body, self.byteorder, misc))
        return self

    def sample(self, *words, event=0, ip=0x1000, pid=7, tid=None, time=None, cpu=0, mode=perfev.CpuMode.USER):
        """``words`` are the fields after the cpu."""
        basic = event + 1, ip, pid, pid if tid is None else tid, len(self.records) + 1 if time is None else time, cpu
        return self.add(perfev.RecordType.SAMPLE, f"QQiiQi4x{len(words)}Q", *basic, *words, misc=mode)

    def sideband(self, record_type, code, *values, task=(0, 0), time, cpu=0, misc=0):
        return self.add(record_type, code + "iiQi4xQ", *values, *task, time, cpu, 1, misc=misc)

    def recording(self, loss=None, **metadata):
        metadata = perfev.Metadata(byteorder=self.byteorder, **metadata)
        return decode_recording([b"".join(self.records)], self.events, metadata, loss)


@pytest.fixture
def made_up_recording():
    return MadeUpRecording
