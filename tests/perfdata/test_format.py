"""The versions of perfev's own format, and what perf needs to find in a file that perfev wrote."""

import io
import pickle
import random
import struct
from pathlib import Path

import pytest

import perfev
from perfev import Attr, BranchSampleType, FormatError, SampleType
from perfev.frontends import cli
from perfev.perfdata import inventory
from perfev.records import AuxTrace, Unknown
from perfev.records.recording import decode_recording

from support import needs
from support.encoding import decoded, record, seekable_file, words

# These two files were written by perfev and must never be made anew: they stand for what users have stored.
VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version-{number}.data") for number in (1, 2))
TIMED = Attr(sample_type=SampleType.IP | SampleType.TIME, sample_id_all=True)
VERSION_FEATURE, BRANCH_STACK_FEATURE, AUXTRACE_FEATURE = 5, 15, 18


def saved(recording):
    file = io.BytesIO()
    perfev.save(recording, file)
    return file.getvalue()


def load(data):
    return perfev.load(io.BytesIO(data))


def assert_is_the_stored_recording(recording):
    assert [event.name for event in recording.events] == ["minor-faults", "syscalls:sys_enter_close"]
    assert recording.samples["event"].tolist().count(0) == 16
    assert recording.trace("syscalls:sys_enter_close")["fd"].tolist() == [90001]
    assert (recording.lost, recording.lost_sideband, recording.lost_exact) == (7, 2, True)
    assert str(recording.wall_time()[0]).startswith("2026-12-25")
    assert (recording.metadata.hostname, recording.metadata.perf_version) == ("example", "perfev 0.1.0")


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=lambda path: path.name)
def test_a_stored_file_opens(path):
    assert_is_the_stored_recording(perfev.load(path))


def test_unknown_parts_of_a_stored_file_are_kept():
    expected = {"from a later perfev": b"\0\1\2 kept as it is", "empty": b""}
    assert perfev.load(VERSION_2)._parts == load(saved(perfev.load(VERSION_2)))._parts == expected


def test_convert_upgrades_version_1(tmp_path):
    assert cli.main(["convert", str(VERSION_1), "-o", str(tmp_path / "new.data")]) == 0
    old, new = perfev.load(VERSION_1), perfev.load(tmp_path / "new.data")
    assert_is_the_stored_recording(new)
    assert list(new.records()) == list(old.records())
    assert 240 in old.metadata.features and max(new.metadata.features) < 32


@pytest.mark.parametrize("order", ["little", "big"])
def test_parts_stay_with_a_recording(order):
    parts = {"names": random.Random(0).randbytes(3 << 20), "nötes": b"x"}
    samples = [record(9, words(time, time, order=order), order) for time in range(1, 101)]
    recording = decoded([TIMED], samples, order)._with_parts(parts)
    changed = pickle.loads(pickle.dumps(recording.select(slice(50)).with_columns(ip=range(50))))
    data = saved(changed)
    batches = list(perfev.stream(io.BytesIO(data), batch_size=200))
    assert all(each._parts == parts for each in (load(data), *batches))
    assert (load(data).metadata.perf_version, len(load(data).metadata.features[VERSION_FEATURE])) == (None, 68)


@needs("perf_event")
def test_output_stores_parts_that_come_at_the_end(tmp_path, monkeypatch):
    from perfev.live.sampling.output import OutputFile

    finish = OutputFile.finish
    monkeypatch.setattr(OutputFile, "finish", lambda *args, **more: finish(*args, **more | {"parts": {"late": b"1"}}))
    with perfev.Sampler("minor-faults", output=tmp_path / "file"):
        pass
    assert perfev.load(tmp_path / "file")._parts["late"] == b"1"


def with_own_data(version, *parts):
    """A file made from the specification in docs/files.md."""
    section = struct.pack("<I4s", 4, b"6.1") + b"perfev\0\0" + struct.pack("<II", version, len(parts))
    for tag, content in parts:
        section += struct.pack("<IQ", len(tag), len(content)) + tag + content
    return seekable_file([TIMED], [record(9, words(1, 1))], features={VERSION_FEATURE: section})


def test_a_known_part_may_grow():
    recording = load(with_own_data(2, (b"truncated", b"why"), (b"loss", words(3, 4, 5, 1, 99))))
    assert (recording.lost, recording.lost_sideband, recording.lost_aux_bytes, recording.lost_exact) == (3, 4, 5, True)
    assert (recording.metadata.truncated, recording.metadata.perf_version, recording._parts) == (True, "6.1", {})


@pytest.mark.parametrize(
    ("data", "message"),
    [(with_own_data(3), "version 3"), (with_own_data(2), "damaged"), (with_own_data(2, (b"loss", b"1")), "damaged")],
    ids=["newer", "no loss", "short loss"],
)
def test_own_data_that_cannot_be_read_is_refused(data, message):
    with pytest.raises(FormatError, match=message):
        load(data)


@pytest.mark.parametrize(
    ("branch_type", "is_shown_as_branches"),
    [(BranchSampleType.ANY, True), (BranchSampleType.CALL_STACK | BranchSampleType.USER, False)],
)
@pytest.mark.parametrize("features", [{}, {BRANCH_STACK_FEATURE: b""}], ids=["new", "marked before"])
def test_lbr_call_stacks_are_not_marked_as_branches(branch_type, is_shown_as_branches, features):
    attr = Attr(sample_type=SampleType.BRANCH_STACK, branch_sample_type=branch_type)
    recording = load(seekable_file([attr], [record(9, words(0))], features=features))
    assert (BRANCH_STACK_FEATURE in load(saved(recording)).metadata.features) == is_shown_as_branches


def aux_trace(size):
    return record(71, words(size, 0, 0, 0, 0)) + bytes(size)


@pytest.mark.parametrize("set_up_at", [0, 2], ids=["first", "late"])
def test_aux_data_is_saved_after_its_set_up_and_with_an_index(set_up_at):
    pieces = [record(9, words(1, 5)), aux_trace(16), record(9, words(1, 7)), aux_trace(8)]
    pieces[set_up_at:set_up_at] = [record(79, words(1, 2, 3)), record(70, words(1, 4))]
    live = decode_recording(pieces, (perfev.RecordedEvent("trace", TIMED),), perfev.Metadata(byteorder="little"))
    data = saved(live)
    again = load(data)
    assert [each.type for each in again.records(Unknown, AuxTrace)] == [79, 70, 71, 71]
    count, *entries = struct.unpack("<5Q", again.metadata.features[AUXTRACE_FEATURE])
    indexed = [data[offset : offset + size] for offset, size in zip(entries[::2], entries[1::2], strict=True)]
    assert (count, indexed) == (2, [aux_trace(16)[:48], aux_trace(8)[:48]])


def test_aux_data_is_found_in_a_file_that_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "_BLOCK_SIZE", 100)
    pieces = [record(70, words(1)), aux_trace(1000), *[record(9, words(1, 5))] * 20, aux_trace(8), aux_trace(16)]
    (tmp_path / "file").write_bytes(b"head" + b"".join(pieces) + aux_trace(8))
    events = [perfev.RecordedEvent("trace", TIMED)]
    with open(tmp_path / "file", "rb") as file:
        offsets, _ = inventory.read_back(file.fileno(), 4, sum(map(len, pieces)), events, "little")
    assert offsets == [16, 1544, 1600]
