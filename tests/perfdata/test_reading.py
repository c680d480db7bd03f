"""The format's corners, and damaged files."""

import bz2
import gzip
import io
import lzma
import os
import random
import struct
import tarfile
import threading
import tracemalloc

import numpy as np
import pytest

import perfev
from perfev import Attr, FormatError, PerfevWarning, SampleType
from perfev.abi.attr import SIZES
from perfev.perfdata import budget, ordering, source

from support import encoding
from support.encoding import pipe_file, record, seekable_file, values_of, words

ATTR = Attr(type=1, config=5, sample_type=SampleType.IP | SampleType.TIME, sample_id_all=True)
ROUND = record(68, b"")
zstd = source.zstd_module()


def sample(time, order="little"):
    return record(9, words(time * 2, time, order=order), order)


def samples(count, order="little"):
    return [sample(time, order) for time in range(1, count + 1)]


def load(data, **options):
    return perfev.load(io.BytesIO(data), **options)


def times(recordings):
    return [time for recording in recordings for time in recording.samples["time"].tolist()]


class Trickle:
    """A file that cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 777))


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("make", [pipe_file, seekable_file])
@pytest.mark.parametrize("size", [*SIZES, 176, 1024])
def test_every_attr_size(size, make, order):
    recording = load(make([ATTR.replace(size=size)], samples(3, order), order))
    assert (recording.events[0].attr, recording.events[0].name, times([recording])) == (ATTR, "minor-faults", [1, 2, 3])


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("header_size", [72, 104])
def test_the_header_of_linux_2_6(order, header_size):
    data = seekable_file([ATTR.replace(size=64)], samples(3, order), order, magic=b"PERFFILE", header_size=header_size)
    assert times([load(data)]) == [1, 2, 3]


@pytest.mark.parametrize(("order", "long_size"), [("little", 4), ("big", 4), ("big", 8)])
def test_the_feature_bitmap_of_each_kind_of_writer(order, long_size):
    features = {3: (4).to_bytes(4, order) + b"box\0", 4: bytes(4), 33: b"", 77: b"unknown"}
    metadata = load(seekable_file([ATTR], samples(1, order), order, features=features, long_size=long_size)).metadata
    assert (metadata.hostname, metadata.features[77]) == ("box", b"unknown")


def test_a_damaged_feature_costs_only_itself():
    data = seekable_file([ATTR], samples(2), features={3: struct.pack("<I", 2**32 - 1), 4: b"\4\0\0\0006.1\0"})
    with pytest.warns(PerfevWarning, match="HOSTNAME section is damaged"):
        recording = load(data)
    assert (recording.metadata.hostname, recording.metadata.kernel_release, times([recording])) == (None, "6.1", [1, 2])


@pytest.mark.parametrize("make", [pipe_file, seekable_file])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, zstd.compress, bz2.compress])
def test_compressed_whole_and_from_a_source_that_cannot_seek(make, compress, tmp_path):
    attrs, records, expected = encoding.random_recording(3)
    data = compress(make(attrs, records))
    (tmp_path / "file").write_bytes(data)
    for each in tmp_path / "file", str(tmp_path / "file"), Trickle(data):
        assert list(map(values_of, perfev.load(each).samples)) == expected
    assert [values_of(s) for batch in perfev.stream(Trickle(data), batch_size=4000) for s in batch.samples] == expected


def compressed_records(data, kind, piece=1000):
    compressor = zstd.ZstdCompressor()
    for at in range(0, len(data), piece):
        packed = compressor.compress(data[at : at + piece], compressor.FLUSH_BLOCK)
        yield record(81, packed) if kind == 81 else record(83, words(len(packed)) + packed + bytes(-len(packed) % 8))


@pytest.mark.parametrize("kind", [81, 83])
def test_records_that_span_compressed_records(kind):
    data = pipe_file([ATTR], compressed_records(b"".join(samples(500)), kind))
    assert times([load(data)]) == times(perfev.stream(io.BytesIO(data), batch_size=100)) == list(range(1, 501))


def test_a_last_block_that_perf_failed_to_write():
    attr = ATTR.replace(read_format=perfev.ReadFormat.LOST)
    for missing in 0, 10:
        records = b"".join(samples(5))
        recording = load(seekable_file([attr], compressed_records(records[: len(records) - missing], 81)))
        assert (len(recording.samples), recording.lost_exact) == ((4, False) if missing else (5, True))


def test_the_totals_of_switch_output_are_not_this_file_s():
    attr, lost = ATTR.replace(read_format=perfev.ReadFormat.LOST), [record(2, words(1, 5, 2)), record(13, words(70, 0))]
    for word, expected in (b"--switch-output\0", (5, False)), (b"--quiet".ljust(16, b"\0"), (70, True)):
        recording = load(seekable_file([attr], [sample(1), *lost], features={11: struct.pack("<II", 1, 16) + word}))
        assert (recording.lost, recording.lost_exact) == expected


@pytest.mark.parametrize("outer", [False, True])
def test_the_limit_on_decompression(outer, monkeypatch):
    monkeypatch.setattr(budget, "FREE_EXPANSION", 1 << 20)
    records = sample(1) * 400_000
    data = (
        zstd.compress(pipe_file([ATTR], [records]))
        if outer
        else pipe_file([ATTR], compressed_records(records, 83, 1 << 24))
    )
    with pytest.raises(FormatError, match="raise max_ratio"):
        load(data)
    assert len(load(data, max_ratio=100_000).samples) == 400_000


@pytest.mark.parametrize("slow", [record(81, b""), record(78, bytes(16))])
def test_a_few_bytes_cannot_make_millions_of_slow_records(slow):
    with pytest.raises(FormatError, match="records that describe or hold others"):
        load(zstd.compress(pipe_file([ATTR], [slow * 2_000_000])))


def test_a_file_object_is_read_from_where_it_stands_and_left_open():
    file = io.BytesIO(b"junk" + seekable_file([ATTR], samples(2)))
    file.seek(4)
    assert times([perfev.load(file)]) == [1, 2]
    assert not file.closed


def test_stream_keeps_time_order_across_rounds():
    rng, records = random.Random(1), []
    for start in range(0, 100_000, 500):
        # Each ring is in order, but a record can be as old as the start of the round before.
        for _cpu in range(4):
            records += map(sample, sorted(rng.randrange(max(start - 500, 1), start + 500) for _ in range(50)))
        records += [sample(start + 499), ROUND]
    data = pipe_file([ATTR], records)
    batches = list(perfev.stream(io.BytesIO(data), batch_size=20_000))
    assert times(batches) == times([load(data)]) == sorted(times(batches))
    assert max(len(batch.samples) for batch in batches) < 2000


def test_stream_says_when_a_file_is_further_out_of_order_than_it_looks(monkeypatch):
    data = pipe_file([ATTR], [*samples(5000)[100:], *samples(100)])
    assert times(perfev.stream(io.BytesIO(data), batch_size=2400)) == list(range(1, 5001))
    monkeypatch.setattr(ordering, "WINDOW", 10_000)
    with pytest.warns(PerfevWarning, match="out of time order"):
        assert sorted(times(perfev.stream(io.BytesIO(data), batch_size=2400))) == list(range(1, 5001))


def test_stream_does_not_wait_for_a_pipe_to_end():
    reader, writer = os.pipe()
    os.write(writer, pipe_file([ATTR], [sample(1), ROUND, sample(2), ROUND]))
    give_up = threading.Timer(30, os.close, [writer])
    give_up.start()
    with open(reader, "rb") as pipe:
        batches = perfev.stream(pipe)
        assert times([next(batches)]) == [1]
        assert give_up.is_alive()
        give_up.cancel()
        os.close(writer)
        assert times(batches) == [2]


def test_stream_holds_only_a_few_batches(tmp_path):
    with open(tmp_path / "file", "wb") as file:
        file.write(pipe_file([ATTR], []))
        rows = np.full((10_000, 3), int.from_bytes(sample(0)[:8], "little"), "<u8")
        for start in range(0, 2_000_000, 10_000):
            rows[:, 2] = np.arange(start, start + 10_000) + 1
            file.write(rows.tobytes() + ROUND)
    tracemalloc.start()
    count = sum(len(batch.samples) for batch in perfev.stream(tmp_path / "file", batch_size=1 << 19))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2_000_000
    assert peak < 12 << 20  # the file has 48 MB


def tar_archive():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("perf.data"))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"python 123 cycles: ffff\n" * 50, "it is a text file"),
        ("# Overhead\r\n".encode("utf-16"), "it starts with .* not reports"),
        (gzip.compress(b"hello\n"), "it is a text file"),
        (b"\x7fELF" + bytes(99), "ELF"),
        (gzip.compress(tar_archive()), "tar archive"),
        (bytes(range(256)), "it starts with"),
        (b"PERFILE2", "ends within its header"),
        (b"PERFILE2" + words(3), "gives its own size as 3"),
        (b"PERFILE2" + words(16), "describes no event"),
        (b"\x1f\x8b" + bytes(50), "gzip compression .* is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_perf_data(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    for read in perfev.load, lambda path: list(perfev.stream(path)):
        with pytest.raises(FormatError, match=f"^{tmp_path}/file: .*{message}"):
            read(tmp_path / "file")


def test_wrong_sources(tmp_path):
    with pytest.raises(FormatError, match="it is a folder"):
        perfev.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        perfev.load(tmp_path / "none")
    for wrong, message in (io.StringIO(), "binary"), (b"PERFILE2", "BytesIO"):
        with pytest.raises(TypeError, match=message):
            perfev.load(wrong)


@pytest.mark.parametrize(
    "make", [pipe_file, lambda attrs, records: seekable_file(attrs, records, features={3: bytes(12)})]
)
def test_a_cut_at_any_byte(make):
    data = make([ATTR], samples(4))
    first = data.index(sample(1))
    for size in range(len(data)):
        whole = min((size - first) // 24, 4)
        if make is pipe_file and size >= first and (size - first) % 24 == 0:
            continue  # nothing shows that a pipe's stream did not end here
        with pytest.raises(FormatError, match="partial=True" if size >= first else None):
            load(data[:size])
        if size >= first:
            batches = list(perfev.stream(io.BytesIO(data[:size]), partial=True))
            recording = load(data[:size], partial=True)
            assert times([recording]) == times(batches) == list(range(1, whole + 1))
            assert recording.metadata.truncated and batches[-1].metadata.truncated
    assert not load(data, partial=True).metadata.truncated


@pytest.mark.parametrize("make", [pipe_file, seekable_file])
def test_a_compressed_file_that_is_cut(make):
    data = gzip.compress(make([ATTR], samples(20_000)))
    with pytest.raises(FormatError, match="partial=True"):
        load(data[: len(data) // 2])
    found = times([load(data[: len(data) // 2], partial=True)])
    assert len(found) > 5000
    assert found == list(range(1, len(found) + 1))


@pytest.mark.parametrize(
    "bad",
    [
        bytes(64),
        record(71, words(2**63, 0, 0, 0, 0)),
        record(66, words(2**32 - 1)),
        record(71, b""),
        record(81, b"not zstd"),
    ],
    ids=["zeros", "huge AUX payload", "huge tracing data", "short AUXTRACE", "not zstd"],
)
def test_sizes_that_lie(bad):
    data = pipe_file([ATTR], [sample(1), bad, sample(2)])
    with pytest.raises(FormatError, match="partial=True") as caught:
        load(data)
    assert caught.value.offset == data.index(sample(1)) + 24
    assert times([load(data, partial=True)]) == [1]


@pytest.mark.parametrize("field", range(1, 9))
@pytest.mark.parametrize("value", [1, 2**31, 2**63, 2**64 - 1])
def test_a_header_that_lies_allocates_nothing(field, value):
    data = bytearray(seekable_file([ATTR], samples(3)))
    data[8 * field : 8 * field + 8] = words(value)
    tracemalloc.start()
    try:
        outcome = times([load(data)])
    except FormatError:
        outcome = "refused"
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # Fields 7 and 8 are a section of names that only old files use.
    assert outcome == "refused" or (field >= 7 and outcome == [1, 2, 3])
    assert peak < 1 << 20
