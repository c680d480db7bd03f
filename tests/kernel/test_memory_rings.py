"""The C ring code on memory that the test fills as the kernel would."""

import os
import struct
import sys

import pytest

import perfev
from perfev.records.event import RecordedEvent
from perfev.records.recording import decode_recording

from support.device import AUX_HEAD, AUX_OFFSET, AUX_TAIL, DATA_HEAD, PAGE, Device
from support.encoding import record, words

ATTR = perfev.Attr(sample_type=perfev.SampleType.CALLCHAIN | perfev.SampleType.CPU, sample_id_all=True)


def sample(*chain):
    return record(9, struct.pack("II", 3, 0) + words(len(chain), *chain, order=sys.byteorder), sys.byteorder)


def drained(sink):
    status, pieces = sink.flush(), []
    sink.take(pieces, frees_room=True)
    return decode_recording(pieces, (RecordedEvent("made-up", ATTR),), perfev.Metadata()), status


def test_a_record_split_at_every_point_of_the_wrap():
    device = Device(ATTR)
    sink = device.sink(max_bytes=100)
    for before_the_end in range(0, 72, 8):
        for reader in lambda: device.ring.drain(), lambda: drained(sink)[0]:
            for offset in DATA_HEAD, DATA_HEAD + 8:
                device.set(offset, 5 * PAGE - before_the_end)
            device.write(sample(1, 2, 3, 4, 5))
            assert [each.callchain for each in reader().samples] == [(1, 2, 3, 4, 5)]
        # With more than the sink has room for, it takes the records one by one.
        for offset in DATA_HEAD, DATA_HEAD + 8:
            device.set(offset, 5 * PAGE - before_the_end)
        device.write(sample(1, 2, 3, 4, 5) + sample(6, 7, 8, 9, 10))
        assert [each.callchain for each in drained(sink)[0].samples] == [(1, 2, 3, 4, 5)]
    assert sink.flush().dropped_samples == 9
    sink.close()


def test_a_backward_ring_gives_only_whole_records():
    device = Device(ATTR.replace(write_backward=True), overwrite=True)
    written = []
    for n in range(PAGE // 16):
        written.append(tuple(range(n, n + n % 7)))
        device.write(sample(*written[-1]), backward=True)
        if n % (PAGE // 241) == 0:
            found = [each.callchain for each in device.ring.snapshot().samples]
            assert found == written[-len(found) :]
            assert (
                len(found) == len(written)
                or len(b"".join(sample(*chain) for chain in written[-len(found) - 1 :])) > PAGE
            )


def test_the_aux_area_is_read_and_released():
    device = Device(ATTR)
    aux = device.ring.mmap_aux(1)
    assert (device.get(AUX_OFFSET), device.get(AUX_OFFSET + 8)) == (2 * PAGE, PAGE)
    first, second = os.urandom(PAGE - 10), os.urandom(100)
    device.write(first, aux=True)
    assert aux.read() == (0, first)
    device.write(second, aux=True)
    assert aux.read() == (PAGE - 10, second)
    assert device.get(AUX_TAIL) == PAGE + 90
    assert aux.data == second[10:] + first[90:] + second[:10]
    device.fd.close()
    with pytest.raises(perfev.StateError):
        aux.read()


def test_an_aux_snapshot_has_the_newest_bytes():
    device = Device(ATTR)
    aux = device.ring.mmap_aux(PAGE, overwrite=True)
    stream = bytes(n % 251 + 1 for n in range(PAGE + 300))
    device.write(stream[:200], aux=True)
    assert aux.snapshot() == (0, stream[:200])
    device.write(stream[200:], aux=True)
    assert aux.snapshot() == (300, stream[300:])
    device.set(AUX_HEAD, 300)  # as Intel PT gives it
    assert aux.snapshot()[1] == stream[300:]


def test_drained_aux_data_comes_with_its_records_and_is_saved(tmp_path):
    device = Device(ATTR)
    device.ring.mmap_aux(PAGE)
    sink = device.sink()
    pieces = [os.urandom(size) for size in (PAGE - 3, 21, 8)]
    for piece in pieces:
        announcement = words(device.get(AUX_HEAD), len(piece), 0, order=sys.byteorder) + struct.pack("II", 3, 0)
        device.write(piece, aux=True)
        device.write(record(11, announcement, sys.byteorder))
        sink.flush()
    recording, _ = drained(sink)
    sink.close()
    perfev.save(recording, tmp_path / "perf.data")
    for each in recording, perfev.load(tmp_path / "perf.data"):
        assert [chunk.data for chunk in each.aux_chunks()] == pieces


def test_aux_data_past_max_bytes_is_counted():
    device = Device(ATTR)
    device.ring.mmap_aux(PAGE)
    sink = device.sink(max_bytes=100)
    device.write(bytes(500), aux=True)
    assert (sink.flush().dropped_aux_bytes, device.get(AUX_TAIL)) == (500, 500)
    sink.close()
