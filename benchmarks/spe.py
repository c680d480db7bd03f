"""From the packets of Arm SPE to columns. The packets are made up, so that no such CPU is needed."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, benchmark
from benchmarks.table import count_text
from perfev import RecordType, SampleType

_COLUMNS = "pid", "tid", "time", "cpu", "ip", "addr", "phys_addr", "weight", "data_src"
_PMU_TYPE = 9
_CPUS = 4
_LOADS_IN_A_PIECE = 32_768
_RECORD_SIZE = 64  # a Neoverse pads each record to this


def _record(kind: int, body: bytes) -> bytes:
    return struct.pack("<IHH", kind, 0, 8 + len(body)) + body


def _loads(count: int, cpu: int, first_tick: int, rng: np.random.Generator) -> bytes:
    """Give the records of that many loads by the thread of one CPU."""
    addresses = rng.integers(1 << 32, size=count)
    packets = [
        (0xB0, "<u8", rng.integers(1 << 12, size=count, dtype=np.uint64) * 4 + np.uint64(0x8000_0000_0040_0000)),
        (0x65, "<u4", 100 + cpu),
        (0x49, "u1", 0),
        (0x52, "<u2", rng.choice([0x16, 0x1E, 0x33E], count)),
        (0x99, "<u2", 3),
        (0x98, "<u2", rng.integers(4, 400, size=count)),
        (0xB2, "<u8", addresses),
        (0x9A, "<u2", 1),
        (0xB3, "<u8", addresses),
        (0x43, "u1", rng.choice([0, 8, 11, 14], count)),
        (0x71, "<u8", first_tick + _CPUS * np.arange(count) + cpu),
    ]
    columns = []
    for header, code, payload in packets:
        columns.append(np.full((count, 1), header, np.uint8))
        columns.append(np.broadcast_to(payload, count).astype(code).view(np.uint8).reshape(count, -1))
    padding = np.zeros((count, _RECORD_SIZE - sum(column.shape[1] for column in columns)), np.uint8)
    return np.hstack([*columns, padding]).tobytes()


def _recording(lab: Lab, samples: int) -> Path:
    """Write the file as a pipe would have it, and let perfev add the index of pieces that perf needs."""
    fields = SampleType.IDENTIFIER | SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU
    attr = perfev.Attr(type=_PMU_TYPE, sample_period=4096, sample_type=fields, sample_id_all=True)
    records = [
        b"PERFILE2" + struct.pack("<Q", 16),
        _record(RecordType.HEADER_ATTR, attr.to_bytes("little") + struct.pack("<Q", 1)),
        _record(RecordType.HEADER_FEATURE, struct.pack("<QI20s", 9, 20, b"0x00000000413fd0c1")),
        _record(RecordType.TIME_CONV, struct.pack("<5Q2B6x", 0, 40, 0, 0, 0, 1, 0)),
        _record(RecordType.AUXTRACE_INFO, struct.pack("<I4xQQ", 4, _PMU_TYPE, 1)),
    ]
    for tid in range(100, 100 + _CPUS):
        records.append(_record(RecordType.COMM, struct.pack("<ii8siiQi4xQ", 100, tid, b"work", 100, tid, 1, 0, 1)))
    rng = np.random.default_rng(0)
    for done in range(0, samples // _CPUS, _LOADS_IN_A_PIECE):
        for cpu in range(_CPUS):
            data = _loads(min(samples // _CPUS - done, _LOADS_IN_A_PIECE), cpu, 1 + _CPUS * done, rng)
            body = struct.pack("<QQQIii4x", len(data), _RECORD_SIZE * done, 0, cpu, -1, cpu)
            records += [_record(RecordType.AUXTRACE, body), data]
    path = lab.folder / "spe.data"
    path.write_bytes(b"".join(records))
    perfev.save(perfev.load(path), path)
    return path


@benchmark
def packets(lab: Lab) -> Iterator[Row]:
    inputs.need_program("perf")
    count = lab.scaled(inputs.SAMPLES)
    path = _recording(lab, count)
    work = f"samples = load({str(path)!r}).samples\nresult = [int(samples[name].sum()) for name in {_COLUMNS!r}]"
    ours = lab.script("import numpy; from perfev import load", work)

    def perf_script() -> float:
        return lab.seconds_of("perf", "script", "-i", path, "--itrace=M", "-F", ",".join(_COLUMNS))

    title = f"`load` and nine columns of Arm SPE, {count_text(count)} samples"
    yield Row(title, "`perf script -F`", *lab.medians(ours.seconds, perf_script, rounds=3), goal=1 / 10)
    added = ours.run().added_memory
    yield Row("memory that this adds", "the file's size", added, path.stat().st_size, unit="B")
    path.unlink()
