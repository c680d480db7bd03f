"""Numbering equal rows, and looking up and adding up by those numbers."""

import numpy as np
import pytest

from perfev.records import grouping, parallel


@pytest.fixture(params=[1, 2, 5], autouse=True)
def threads(request, monkeypatch):
    monkeypatch.setattr(parallel, "share_count", lambda size, least_share: request.param)


@pytest.mark.parametrize(("count", "kinds"), [(0, 1), (1, 1), (1000, 10), (200_000, 50), (200_000, 10**6)])
def test_distinct_rows_are_exactly_those_of_numpy(count, kinds):
    rng = np.random.default_rng(count)
    keys = rng.integers(-2, 2, count, np.int32), rng.integers(0, kinds, count, np.uint64) << np.uint64(44)
    examples, codes = grouping.distinct(*keys)
    assert len(examples) == len(set(zip(*(key.tolist() for key in keys), strict=True)))
    assert all(np.array_equal(key[examples][codes], key) for key in keys)


@pytest.mark.parametrize("varying", range(6))
def test_distinct_rows_in_runs_and_beside_constant_columns(varying):
    rng = np.random.default_rng(varying)
    lengths = rng.choice([1, 255, 256, 700], 60)
    types = np.uint8, np.int16, np.int32, np.uint64, bool
    keys = [np.repeat(rng.integers(0, 3, 60), lengths).astype(dtype) for dtype in types[:varying]]
    keys.insert(0, np.full(lengths.sum(), 7))
    numbers = {}
    expected = [numbers.setdefault(row, len(numbers)) for row in zip(*(key.tolist() for key in keys), strict=True)]
    examples, codes = grouping.distinct(*keys)
    assert codes.tolist() == expected
    assert examples.tolist() == [expected.index(number) for number in range(len(numbers))]


def test_grouping_refuses_columns_that_it_would_read_past():
    for keys in [np.zeros(3, int), np.zeros(2, int)], [np.zeros((3, 0), int)], [np.zeros(3)]:
        with pytest.raises(TypeError, match="same length"):
            grouping.distinct(*keys)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.int32, np.uint64])
def test_looking_up_and_adding_up_agree_with_numpy(dtype):
    rng = np.random.default_rng(1)
    table = rng.integers(-(2**62), 2**62, 100).astype(dtype)[::2]
    codes = rng.integers(0, 49, 1001)
    values = grouping.look_up(table, codes)
    assert values.dtype == dtype and np.array_equal(values, table[codes])
    assert grouping.counts(codes, 50).tolist() == np.bincount(codes, minlength=50).tolist()
    expected = np.zeros(50, grouping.sum_type(values))
    np.add.at(expected, codes, values)
    assert grouping.sums(codes, values, 50).tolist() == expected.tolist()


@pytest.mark.parametrize("code", [-1, 3])
def test_a_code_out_of_range_is_refused(code):
    codes = np.array([0, 1, 2, code, 0], np.int32)
    with pytest.raises(IndexError):
        grouping.look_up(np.arange(3), codes)
    with pytest.raises(IndexError):
        grouping.counts(codes, 3)
