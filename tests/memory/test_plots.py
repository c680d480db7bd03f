"""plot.objects and plot.contention."""

import io

import pytest

import perfev
from perfev import mem

from support import needs
from support.accesses import DATA, HITM, L1_STORE, Accesses

pytestmark = needs("module:matplotlib")
NAME = r"$\broken{$"


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())  # some mistakes show only when drawn


def recording():
    script = Accesses(7).access(7, DATA, HITM, tid=8, latency=100, times=3).access(7, DATA + 8, L1_STORE, tid=9)
    return script.access(7, DATA + 4096, HITM, latency=500).recording()


def test_objects_are_bars_of_latency(ax):
    perfev.plot.objects(mem.by_object(recording(), {NAME: range(DATA, DATA + 64)}), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"[anon] at {DATA:#x}", NAME]
    assert [bar.get_width() for bar in sorted(ax.patches, key=lambda bar: bar.get_y())] == [500, 300]


def test_a_line_has_a_mark_for_each_thread_and_offset(ax):
    perfev.plot.contention(mem.contention(recording(), {NAME: range(DATA, DATA + 64)}), ax=ax)
    marks = {each.get_label(): each.get_offsets().round().tolist() for each in ax.collections}
    assert marks == {"loads": [[0, 0]], "stores": [[8, 1]]}
    assert [label.get_text() for label in ax.get_yticklabels()] == ["thread 8", "thread 9"]
    assert ax.get_title() == f"{NAME}, line at {DATA:#x}; sharing: false"


@pytest.mark.parametrize("name", ["objects", "contention"])
def test_nothing_to_plot(name):
    with pytest.raises(perfev.EventError, match="to plot"):
        getattr(perfev.plot, name)(Accesses(7).recording())
    with pytest.raises(TypeError, match="takes a Recording"):
        getattr(perfev.plot, name)(recording().samples)
