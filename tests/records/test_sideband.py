import struct

import pytest

from perfev import Attr, AuxFlag, FormatError, ReadFormat, Reading, RecordType, Sample, SampleType, records

from support.encoding import PREFIX, decoded, record, words

S = SampleType
ATTR = Attr(
    sample_type=S.TID | S.TIME | S.ID | S.STREAM_ID | S.CPU | S.IDENTIFIER,
    sample_id_all=True,
    read_format=ReadFormat.ID,
)
TRAILER = records.SampleId(pid=11, tid=12, time=500, id=1, stream_id=14, cpu=3)
BIT_13, BIT_14 = 1 << 13, 1 << 14

# type, misc, struct code, values, the class, its positional fields and its keywords
CASES = [
    (1, 0, "iiQQQ8s", (-1, 0, 1, 2, 3, b"a\xff"), records.Mmap, (-1, 0, 1, 2, 3, "a\udcff"), {}),
    (2, 0, "QQ", (1, 9), records.Lost, (1, 9), {}),
    (3, BIT_13, "ii8s", (1, 2, b"sh"), records.Comm, (1, 2, "sh"), {}),
    (4, 0, "iiiiQ", (1, 2, 3, 4, 499), records.Exit, (1, 2, 3, 4), {"time": 499}),
    (5, 0, "QQQ", (499, 1, 2), records.Throttle, (1, 2), {"time": 499}),
    (6, 0, "QQQ", (499, 1, 2), records.Unthrottle, (1, 2), {"time": 499}),
    (7, 0, "iiiiQ", (1, 2, 3, 4, 499), records.Fork, (1, 2, 3, 4), {"time": 499}),
    (8, 0, "iiQQ", (1, 2, 30, 40), records.Read, (1, 2, Reading(30, id=40)), {}),
    (10, 0, "iiQQQIIQQII8s", (*range(1, 12), b"/x"), records.Mmap2, (1, 2, 3, 4, 5, "/x", 10, 11, 6, 7, 8, 9), {}),
    (
        10,
        BIT_14,
        "iiQQQB3x20sII8s",
        (1, 2, 3, 4, 5, 3, b"abcd", 6, 7, b"/x"),
        records.Mmap2,
        (1, 2, 3, 4, 5, "/x", 6, 7),
        {"build_id": b"abc"},
    ),
    (11, 0, "QQQ", (1, 2, 1), records.Aux, (1, 2, AuxFlag.TRUNCATED), {}),
    (12, 0, "ii", (1, 2), records.ItraceStart, (1, 2), {}),
    (13, 0, "Q", (4,), records.LostSamples, (4,), {}),
    (14, BIT_13 | BIT_14, "", (), records.Switch, (11, 12, True, True), {}),
    (15, 0, "ii", (1, 2), records.SwitchCpuWide, (11, 12, False, False, 1, 2), {}),
    (16, 0, "iiQ4Q", (1, 2, 2, 3, 4, 5, 6), records.Namespaces, (1, 2, ((3, 4), (5, 6))), {}),
    (17, 0, "QIHH8s", (1, 2, 3, 4, b"f"), records.Ksymbol, (1, 2, 3, 4, "f"), {}),
    (18, 0, "HHI8s", (1, 2, 3, b"12345678"), records.BpfEvent, (1, 2, 3, b"12345678"), {}),
    (19, 0, "Q8s", (1, b"/a"), records.Cgroup, (1, "/a"), {}),
    (20, 0, "QHH4s", (1, 1, 2, b"abc"), records.TextPoke, (1, b"a", b"bc"), {}),
    (21, 0, "Q", (5,), records.AuxOutputHwId, (5,), {}),
    (22, 0, "QQQQ", (9, 2, 7, 8), records.CallchainDeferred, (9, (7, 8)), {}),
]


def trailer(order="little", time=500):
    return struct.pack(PREFIX[order] + "iiQQQIIQ", 11, 12, time, 1, 14, 3, 0, 1)


def sample(time):
    return record(9, struct.pack("<QiiQQQII", 1, 11, 12, time, 1, 14, 3, 0))


def test_the_cases_cover_every_record_of_the_kernel():
    assert {case[0] for case in CASES} | {9} == {kind for kind in RecordType if kind < 64}


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[4].__name__)
def test_each_record(case, order):
    number, misc, code, values, kind, fields, keywords = case
    body = struct.pack(PREFIX[order] + code, *values)
    recording = decoded([ATTR], [record(number, body + trailer(order), order, misc)], order)
    expected = kind(*fields, **{"misc": misc, "time": 500, "cpu": 3, "sample_id": TRAILER} | keywords)
    assert list(recording.records()) == list(recording.records(kind)) == [expected]
    assert expected.type == number
    assert repr(expected).startswith(kind.__name__ + "(")


def test_without_sample_id_all_there_is_no_trailer():
    (comm,) = decoded([Attr(sample_type=S.TIME)], [record(3, struct.pack("<ii8s", 1, 2, b"sh"))]).records()
    assert (comm.comm, comm.time, comm.sample_id, comm.exec) == ("sh", None, None, False)


def test_a_record_without_a_time_comes_before_every_sample_that_was_written_after_it():
    comm = record(3, struct.pack("<ii8s", 1, 2, b"sh"))
    recording = decoded(
        [Attr(sample_type=S.TIME)], [record(9, words(5)), record(9, words(100)), comm, record(9, words(10))]
    )
    assert [each.time for each in recording.records()] == [5, None, 10, 100]


def test_an_unknown_type_is_kept_as_bytes():
    recording = decoded([ATTR], [record(60, b"12345678"), record(4000, b"abcdefgh", misc=2)])
    assert [(each.type, each.data, each.misc) for each in recording.records(records.Unknown)] == [
        (60, b"12345678", 0),
        (4000, b"abcdefgh", 2),
    ]


@pytest.mark.parametrize("body", [b"", words(0, 2**60)])
def test_a_record_too_short_for_its_type(body):
    with pytest.raises(FormatError, match=r"NAMESPACES record .* too short"):
        list(decoded([Attr()], [record(16, body)]).records())


def test_records_are_in_time_order_and_can_be_chosen_by_class():
    def switch(time):
        return record(14, trailer(time=time))

    recording = decoded(
        [ATTR], [sample(30), switch(35), sample(10), switch(20), sample(20), record(13, words(4) + trailer(time=5))]
    )
    assert [(type(each).__name__, each.time) for each in recording.records(Sample, records.Switch)] == [
        ("Sample", 10),
        ("Switch", 20),
        ("Sample", 20),
        ("Sample", 30),
        ("Switch", 35),
    ]
    assert [each.time for each in recording.select(recording.samples["time"] > 10).records()] == [5, 20, 20, 30, 35]
    assert (recording.lost_samples, recording.lost, recording.throttled) == (4, 0, 0)
    with pytest.raises(TypeError, match=r"classes from perfev\.records"):
        recording.records("mmap")


def test_aux_records_get_their_bytes():
    def trace(offset, data):
        return record(71, struct.pack("<QQQIiiI", len(data), offset, 0, 0, -1, 3, 0)) + data

    announced = [record(11, words(offset, size, 0) + trailer()) for offset, size in [(0, 3), (3, 6), (100, 4)]]
    recording = decoded([ATTR], [*announced, trace(0, b"abcde\0\0\0"), trace(5, b"fghijklm")])
    assert [chunk.data for chunk in recording.aux_chunks()] == [b"abc", b"defghi", b""]
