"""Compiled code reads the arrays that users give and change. Each must give its values, or a clear error."""

import gc

import numpy as np
import pytest

import perfev
from perfev import Attr, Columns, Labels, Ragged, SampleType

from support import needs
from support.encoding import decoded, record, words

COUNT = 50_000  # enough that freed columns go back to the kernel, where a stale pointer would fault
VALUES = np.arange(COUNT, dtype=np.uint64) * np.uint64(3)


@pytest.fixture
def samples():
    return decoded([Attr(sample_type=SampleType.IP)], [record(9, words(7))] * COUNT).samples


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1)


@pytest.mark.parametrize(
    "column",
    [
        np.repeat(VALUES, 2)[::2],
        VALUES[::-1].copy()[::-1],
        VALUES.astype(VALUES.dtype.newbyteorder()),
        VALUES.astype(np.int32),
        VALUES.astype(float),
        VALUES.astype(object),
        unaligned(VALUES),
    ],
    ids=["strided", "reversed", "swapped", "narrow", "float", "object", "unaligned"],
)
def test_rows_read_any_layout_of_a_column(samples, column):
    changed = samples.with_columns(ip=column, valid={"ip": np.repeat(np.arange(COUNT) % 3, 2)[::2]})
    assert [changed[row].ip for row in (0, 1, 2, -1)] == [None, 3, 6, 3 * (COUNT - 1)]
    assert changed.valid("ip")[:3].tolist() == [False, True, True]


@pytest.mark.parametrize("shape", [(COUNT, 0), (COUNT, 1), (COUNT, 2), ()])
def test_a_built_in_column_or_a_mask_of_another_shape_is_refused(samples, shape):
    with pytest.raises(perfev.EventError, match="'ip' needs one number for each sample"):
        samples.with_columns(ip=np.zeros(shape, np.uint64))
    with pytest.raises(ValueError, match="mask of 'ip' needs one value for each row"):
        samples.with_columns(ip=VALUES, valid={"ip": np.ones(shape, bool)})


def test_rows_cannot_be_selected_in_two_dimensions(samples):
    with pytest.raises(TypeError, match="flat"):
        samples[np.zeros((COUNT, 0), int)]


@pytest.mark.parametrize("make", ["with_columns", "constructor"])
def test_a_row_outlives_the_memory_that_it_was_given(samples, make):
    values, mask = VALUES.copy(), np.ones(COUNT, bool)
    if make == "with_columns":
        changed = samples.with_columns(ip=values, valid={"ip": mask})
    else:
        changed = perfev.Samples({"ip": values}, samples.events, samples.metadata)
    row = changed[-1]
    assert row.ip == VALUES[-1]
    values.resize(0, refcheck=False)
    mask.resize(0, refcheck=False)
    changed["ip"].__setstate__(np.zeros(0).__reduce__()[2])
    vars(changed).clear()
    gc.collect()
    assert row.ip == VALUES[-1]


@pytest.mark.parametrize("rows", [slice(None), np.ones(COUNT, bool)], ids=["slice", "mask"])
def test_a_table_s_own_column_cannot_be_resized(samples, rows):
    for table in samples, samples[rows]:
        assert table[0].ip == 7
        with pytest.raises(ValueError, match="does not own its data"):
            table["ip"].resize(0, refcheck=False)


def test_a_column_that_was_reshaped_gives_an_error(samples):
    samples["ip"].__setstate__(np.zeros((COUNT, 0), np.uint64).__reduce__()[2])
    with pytest.raises(ValueError, match="'ip' has been given the shape"):
        _ = samples[-1].ip


def test_an_iterator_that_is_ahead_of_its_table_gives_an_error(samples):
    rows = samples[-1], samples[0]
    vars(samples).update(vars(samples[:1]))
    assert rows[1].ip == 7
    with pytest.raises(IndexError):
        _ = rows[0].ip


@needs("module:pyarrow", "module:pandas")
class TestDataFrames:
    @pytest.fixture(params=[Columns.to_arrow, Columns.to_pandas], ids=["arrow", "pandas"])
    def convert(self, request):
        return request.param

    @pytest.mark.parametrize("offsets", [[0, 1 << 40, 3], [-5, 1, 3], [0, 2, 4], [2, 1, 3]])
    def test_bad_offsets_are_refused(self, convert, offsets):
        with pytest.raises(ValueError, match="offsets of 'lists'"):
            convert(Columns({"lists": Ragged(np.array(offsets), np.arange(3))}))

    def test_bad_codes_are_refused(self, convert):
        with pytest.raises((ValueError, IndexError)):
            convert(Columns({"names": Labels(np.array([0, 1 << 30]), ["a"])}))

    def test_a_wrong_shape_is_refused(self, convert):
        with pytest.raises(ValueError, match="'wide' needs one value for each row"):
            convert(Columns({"wide": np.zeros((COUNT, 0))}, valid={"wide": VALUES > 0}))
        mask = VALUES > 0
        table = Columns({"numbers": VALUES}, valid={"numbers": mask})
        mask.resize(1, refcheck=False)
        with pytest.raises(ValueError, match="'numbers' has 50000 rows"):
            convert(table)

    def test_the_other_byte_order_keeps_its_values(self):
        swapped = np.array([1, 2, 3], np.dtype("u8").newbyteorder())
        table = Columns({"a": swapped, "b": Ragged(np.arange(4, dtype="i2"), swapped)}, valid={"a": [1, 0, 2]})
        assert table.to_arrow().to_pydict() == {"a": [1, None, 3], "b": [[1], [2], [3]]}
        assert table.to_pandas()["a"].sum() == 4

    def test_arrow_does_not_see_later_changes_to_offsets_or_codes(self):
        table = Columns({"lists": Ragged(np.array([0, 1]), np.array([5])), "names": Labels.of(["a"])})
        converted = table.to_arrow()
        table["lists"].offsets[1] = table["names"].codes[0] = 1 << 30
        assert converted.to_pydict() == {"lists": [[5]], "names": ["a"]}
