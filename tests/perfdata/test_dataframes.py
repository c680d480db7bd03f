import sys

import numpy as np
import pytest

import perfev
from perfev import Attr, SampleType

from support import encoding, needs
from support.encoding import decoded, record, words

S = SampleType


@pytest.fixture(scope="module")
def samples():
    attrs = [
        Attr(sample_type=S.IDENTIFIER | S.IP | S.CALLCHAIN | S.BRANCH_STACK | S.PHYS_ADDR),
        Attr(sample_type=S.IDENTIFIER | S.IP),
    ]
    bodies = words(1, 2**64 - 1, 2, 5, 6, 1, 10, 20, 1, 2**63 + 1), words(2, 7), words(1, 8, 0, 0, 0)
    found = decoded(attrs, [record(9, body) for body in bodies]).samples
    return found.with_columns(symbol=perfev.Labels.of(["a\udcff", "<b>", "a\\xff"]))


@needs("module:pandas")
def test_pandas(samples):
    frame = samples.to_pandas()
    assert list(frame) == list(samples.columns)
    assert frame["phys_addr"].isna().tolist() == [False, True, True]
    assert (frame["phys_addr"][0], frame["ip"][0]) == (2**63 + 1, 2**64 - 1)
    assert (frame["callchain"][0].tolist(), frame["callchain"][1], frame["callchain"][2].tolist()) == ([5, 6], None, [])
    assert frame["symbol"].tolist() == ["a\\xff", "<b>", "a\\xff"]
    assert np.shares_memory(frame["ip"].to_numpy(), samples["ip"])


@needs("module:pyarrow")
def test_arrow_copies_nothing_that_it_need_not(samples):
    table = samples.to_arrow()
    table.validate(full=True)
    assert table["phys_addr"].to_pylist() == [2**63 + 1, None, None]
    assert table["callchain"].to_pylist() == [[5, 6], None, []]
    assert table["branch_stack"][0][0].as_py().items() >= {"from_ip": 10, "to_ip": 20, "mispred": True}.items()
    for name in "ip", "phys_addr":
        assert table[name].chunk(0).buffers()[1].address == samples[name].ctypes.data
    assert table["callchain"].chunk(0).values.buffers()[1].address == samples["callchain"].values.ctypes.data


@needs("module:pyarrow", "module:pandas")
@pytest.mark.parametrize("rows", [slice(None), slice(0), slice(3, 50, 7)])
def test_every_column_converts(rows):
    samples = decoded(*encoding.random_recording(0)[:2]).samples[rows]
    table, frame = samples.to_arrow(), samples.to_pandas()
    for name in samples.columns:
        assert table[name].is_valid().to_pylist() == frame[name].notna().tolist() == samples.valid(name).tolist()


@needs("module:pyarrow", "module:polars")
def test_polars(samples):
    import polars

    frame = polars.DataFrame(samples)
    assert frame["callchain"].list.len().to_list() == [2, None, 0]
    assert frame["phys_addr"].null_count() == 2


@needs("module:pyarrow", "module:duckdb")
def test_duckdb(samples):
    import duckdb

    query = "select count(phys_addr), sum(len(callchain)), max(branch_stack[1].to_ip) from samples"
    assert duckdb.sql(query).fetchall() == [(1, 2, 20)]


@needs("module:pandas", "perf_event")
def test_counts():
    with perfev.Counters("minor-faults", "task-clock") as counters:
        pass
    frame = counters.read().to_pandas()
    assert frame["value"].to_dict() == {name: count.value for name, count in counters.read().items()}


@pytest.mark.parametrize(("module", "method"), [("pandas", "to_pandas"), ("pyarrow", "to_arrow")])
def test_a_missing_extra_gives_the_install_command(samples, module, method, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module}"):
        getattr(samples, method)()
