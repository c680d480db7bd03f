import pickle
import random
import struct

import numpy as np
import pytest

import perfev
from perfev import Attr, BranchSampleType, FormatError, PerfevWarning, SampleType

from support import encoding, seeds
from support.encoding import RandomSample, decoded, record, values_of, words

S = SampleType
ORDERS = pytest.mark.parametrize("order", ["little", "big"])


@ORDERS
@pytest.mark.parametrize("seed", seeds(40))
def test_random_layouts(seed, order):
    rng = random.Random(seed)
    attr = encoding.random_attr(rng)
    made = [RandomSample(attr, rng, order, time=n) for n in range(20)]
    samples = decoded([attr], [sample.data for sample in made], order).samples
    assert list(map(values_of, samples)) == [sample.expected | {"event": 0} for sample in made]
    encoding.assert_objects_agree_with_columns(samples)


@ORDERS
@pytest.mark.parametrize("seed", seeds(6, emulated=1))
def test_several_events_are_merged_by_time_and_ties_keep_their_order(seed, order):
    attrs, records, expected = encoding.random_recording(seed, order)
    samples = decoded(attrs, records, order).samples
    assert list(map(values_of, samples)) == expected
    encoding.assert_objects_agree_with_columns(samples)


@ORDERS
def test_fixed_size_samples_across_blocks(order):
    rng = random.Random(1)
    attr = Attr(sample_type=S.IP | S.TID | S.TIME | S.CPU | S.WEIGHT_STRUCT | S.PHYS_ADDR | S.DATA_PAGE_SIZE)
    made = [RandomSample(attr, rng, order, time=n) for n in range(1000)]
    samples = decoded([attr], [sample.data for sample in made], order).samples
    assert list(map(values_of, samples)) == [sample.expected | {"event": 0} for sample in made]
    dtypes = {name: samples[name].dtype.name for name in ("pid", "cpu", "ip", "weight2", "exact_ip")}
    assert dtypes == {"pid": "int32", "cpu": "int32", "ip": "uint64", "weight2": "uint64", "exact_ip": "bool"}


def test_a_fixed_period_comes_from_the_attr():
    assert decoded([Attr(sample_type=S.IP, sample_period=100)], [record(9, words(1))]).samples["period"].tolist() == [
        100
    ]
    assert "period" not in decoded([Attr(sample_type=S.IP, sample_freq=100)], [record(9, words(1))]).samples


def test_an_empty_branch_stack_may_lack_its_hw_idx():
    attr = Attr(sample_type=S.BRANCH_STACK | S.DATA_SRC, branch_sample_type=BranchSampleType.HW_INDEX)
    samples = decoded([attr], [record(9, words(0, 77)), record(9, words(0, 5, 78))]).samples
    assert (samples["data_src"].tolist(), samples["hw_idx"].tolist()) == ([77, 78], [0, 5])


def test_branch_counters_appear_when_another_member_asks():
    kind = S.IDENTIFIER | S.BRANCH_STACK | S.DATA_SRC
    attrs = [Attr(sample_type=kind, branch_sample_type=BranchSampleType.COUNTERS), Attr(sample_type=kind)]
    sample = decoded(attrs, [record(9, words(2, 1, 10, 20, 0, 3, 77))]).samples[0]
    assert (sample.event, sample.branch_stack[0].counters, sample.data_src) == (1, 3, 77)


def test_simd_registers_follow_the_general_ones():
    known = bytes(Attr(sample_type=S.REGS_USER | S.DATA_SRC, sample_regs_user=1).to_bytes("little"))
    attr = Attr.from_bytes(known[:4] + struct.pack("<I", 176) + known[8:] + b"\1" + bytes(31), "little")
    samples = decoded([attr], [record(9, words(2 | 4, 9, 1, 2, 1, 1, 31, 32, 33, 77))]).samples
    assert (samples[0].regs_user, samples[0].data_src) == ((9,), 77)
    assert samples[0]["simd_user"] == (1, 2, 1, 1, 31, 32, 33)


def test_a_field_from_a_newer_kernel_is_passed_over():
    assert decoded([Attr(sample_type=S.IP | 1 << 30)], [record(9, words(1, 2))]).samples["ip"].tolist() == [1]


def test_the_server_pids_of_hiperf_come_before_the_stack():
    attr = Attr(sample_type=S.IP | S.STACK_USER | 1 << 31)
    assert decoded([attr], [record(9, words(1, 2, 100, 101, 8, 0x41, 8))]).samples[0].stack_user == b"A" + bytes(7)


def test_bytes_left_over_are_reported():
    with pytest.warns(PerfevWarning, match="1 samples are longer"):
        decoded([Attr(sample_type=S.IP)], [record(9, words(1, 2)), record(9, words(1))])


@pytest.mark.parametrize("count", [2, 2**13, 2**61, 2**64 - 1])
@pytest.mark.parametrize("field", [S.CALLCHAIN, S.BRANCH_STACK, S.STACK_USER, S.READ])
def test_a_count_past_the_record_is_an_error_with_its_offset(field, count):
    attr = Attr(sample_type=field, read_format=perfev.ReadFormat.GROUP)
    with pytest.raises(FormatError, match="too short for the fields") as caught:
        decoded([attr], [record(9, words(0)), record(9, words(count, 1))])
    assert caught.value.offset == len(encoding.pipe_file([attr], [record(9, words(0))]))


def test_a_sample_of_no_known_event_is_kept_and_reported():
    attrs = [Attr(sample_type=S.IDENTIFIER)] * 2
    with pytest.warns(PerfevWarning, match="no known event"):
        recording = decoded(attrs, [record(9, words(2)), record(9, words(99))])
    assert [type(each).__name__ for each in recording.records()] == ["Sample", "Unknown"]


def test_events_that_cannot_be_told_apart():
    with pytest.raises(FormatError, match="cannot be told apart"):
        decoded([Attr(sample_type=S.IP), Attr(sample_type=S.TID)], [record(9, words(1))])
    assert len(decoded([Attr(), Attr()], []).events) == 2  # as from `perf stat record`


@pytest.fixture(scope="module")
def mixed():
    attrs = [
        Attr(sample_type=S.IDENTIFIER | S.TIME | S.CALLCHAIN | S.PHYS_ADDR),
        Attr(sample_type=S.IDENTIFIER | S.TIME | S.IP),
    ]
    bodies = words(1, 10, 2, 5, 6, 0x1000), words(2, 7, 20), words(1, 30, 1, 8, 0), words(1, 40, 0, 0x2000)
    return decoded(attrs, [record(9, body) for body in bodies])


def test_gaps_are_zero_in_columns_and_none_in_objects(mixed):
    samples = mixed.samples
    assert samples["phys_addr"].tolist() == [0x1000, 0, 0, 0x2000]
    assert samples.valid("phys_addr").tolist() == [True, False, False, True]
    assert [sample.phys_addr for sample in samples] == [0x1000, None, None, 0x2000]
    assert [sample.callchain for sample in samples] == [(5, 6), None, (8,), ()]
    assert [sample.ip for sample in samples] == [None, 7, None, None]
    assert samples[0].weight is None


@pytest.mark.parametrize(
    "rows", [slice(1, 3), slice(None, None, -2), slice(3, 1), [3, 0, 0], [], np.array([True, False, True, True])]
)
def test_selections_keep_rows_whole(mixed, rows):
    whole = list(mixed.samples)
    assert list(mixed.samples[rows]) == [whole[n] for n in np.arange(4)[rows]]


def test_bad_keys(mixed):
    with pytest.raises(KeyError, match="Did you mean 'phys_addr'"):
        mixed.samples["phys_adr"]
    with pytest.raises(IndexError):
        mixed.samples[4]
    with pytest.raises(TypeError, match="one column with its name"):
        mixed.samples[["ip", "time"]]
    with pytest.raises(TypeError, match="comes from"):
        _ = perfev.Sample().ip


def test_a_sample_outlives_its_recording_and_pickles():
    sample = decoded([Attr(sample_type=S.IP)], [record(9, words(n)) for n in range(5000)]).samples[-1]
    _churn = [np.ones(5000, np.uint64) for _ in range(20)]
    assert sample.ip == pickle.loads(pickle.dumps(sample)).ip == 4999
    assert len(pickle.dumps(sample)) < 5000


def test_a_recording_pickles(mixed):
    list(mixed.samples)
    copy = pickle.loads(pickle.dumps(mixed))
    assert (list(copy.records()), copy.events, copy.metadata) == (list(mixed.records()), mixed.events, mixed.metadata)


def test_added_columns(mixed):
    named = mixed.samples.with_columns(symbol=perfev.Labels(np.array([0, 1, 2, 0]), ["a", "b", "a"]), ip=[1, 2, 3, 4])
    assert (named["symbol"] == "a").tolist() == [True, False, True, True]
    assert [(sample["symbol"], sample.ip) for sample in named[1:3]] == [("b", 2), ("a", 3)]
    assert mixed.samples[0].ip is None
    with pytest.raises(ValueError, match="'short' has 1 rows"):
        mixed.samples.with_columns(short=np.ones(1))


def test_only_the_fields_asked_for_are_decoded():
    attrs, records = [Attr(sample_type=S.IP | S.TID)], [record(9, words(1, 2))]
    assert decoded(attrs, records, fields=["tid"]).samples.columns == ("event", "cpumode", "exact_ip", "pid", "tid")
    assert decoded(attrs, records, fields=S.TID).samples.columns[3:] == ("pid", "tid")
    with pytest.raises(perfev.EventError, match="Did you mean 'callchain'"):
        decoded(attrs, records, fields=["callchian"])


@pytest.mark.parametrize("values", [[0.5], [-1], np.array([-1]), [float("nan")], ["one"], [2**64]], ids=repr)
def test_a_built_in_column_refuses_what_it_cannot_hold(values):
    samples = decoded([Attr(sample_type=S.IP)], [record(9, words(1))]).samples
    with pytest.raises(perfev.EventError, match="'weight' is uint64"):
        samples.with_columns(weight=values)
    assert samples.with_columns(weight=[2.0], ip=[2**64 - 1])[0].to_dict().items() >= {("weight", 2), ("ip", 2**64 - 1)}


def test_a_period_that_could_not_be_saved_is_not_replaced():
    recording = decoded([Attr(sample_type=S.IP, sample_period=3)], [record(9, words(1))])
    with pytest.raises(perfev.EventError, match="'period' cannot be replaced"):
        recording.with_columns(period=[6])


def test_labels_take_one_name_as_a_whole():
    assert perfev.Labels.of(["a", "ab", "b"]).isin("ab").tolist() == [False, True, False]
