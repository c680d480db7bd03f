import io
import subprocess
import sys

import numpy as np
import pytest

import perfev

from support import CORPUS, needs
from support.workload import SLACK, Pages

pytestmark = needs("perf_event", "module:matplotlib")
L1_LOAD, RAM_LOAD = 0x142, 0x1042


@pytest.fixture(autouse=True)
def pyplot():
    import matplotlib.pyplot

    matplotlib.pyplot.switch_backend("agg")
    yield matplotlib.pyplot
    for number in matplotlib.pyplot.get_fignums():
        matplotlib.pyplot.figure(number).savefig(io.BytesIO())  # some mistakes show only when drawn
    matplotlib.pyplot.close("all")


def faults(*memories, fields="tid,time,addr"):
    with perfev.Sampler("minor-faults", fields=fields, target=perfev.Thread()) as sampler:
        for memory in memories:
            memory.touch()
    return sampler.recording.samples


def points(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines if line.get_marker() == "o"}


@needs("huge_pages", "format_lost")
def test_addresses_are_coloured_by_page_size():
    small, huge = Pages(100), Pages(3, huge=True)
    samples = faults(small, huge, fields="time,addr,data_page_size")
    ax = perfev.plot.addresses(samples[np.isin(samples["addr"], small.addresses + huge.addresses)])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["4 KiB: 100", "2 MiB: 3"]
    assert len({line.get_color() for line in ax.lines if line.get_marker() == "o"}) == 2
    assert (np.diff(points(ax)["2 MiB: 3"], axis=0) > 0).all()
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == tuple(hex(end(small.addresses + huge.addresses)) for end in (min, max))


def test_distant_addresses_get_bands_and_unknown_ones_are_counted(pyplot):
    places = np.array([0, 0x1000, 0x2000, 0x7F00_0000_0000, 2**64 - 4096, 2**64 - 4088, 2**64 - 4080], np.uint64)
    samples = faults(Pages(7))[:7].with_columns(addr=places, time=np.arange(7) * 10**9)
    own = pyplot.subplots()[1]
    assert perfev.plot.addresses(samples, ax=own) is own
    ((seconds, heights),) = (xy.T for xy in points(own).values())
    assert seconds.tolist() == [0, 1, 2, 3, 4, 5] and heights.astype(int).tolist() == [0, 0, 1, 2, 2, 2]
    assert np.diff(heights).min() > 0.1
    assert own.get_title() == "6 samples; 1 without an address are left out"


def test_a_million_samples_make_a_small_figure():
    rows = np.arange(1_000_000)
    samples = faults(Pages(1))[rows * 0].with_columns(addr=4096 + 4096 * rows, time=rows)
    ax = perfev.plot.addresses(samples)
    (drawn,) = points(ax).values()
    assert 2000 < len(drawn) < 10_000 and ax.get_title() == "1,000,000 samples"


def test_latency_has_a_row_for_each_level():
    samples = faults(Pages(201), fields="data_src,weight")[:201].with_columns(
        data_src=[RAM_LOAD] * 100 + [L1_LOAD] * 101, weight=[*range(201, 301), *[5] * 100, 0]
    )
    ax = perfev.plot.latency(samples)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["load, L1 (100)", "load, RAM (100)"]
    widths = {bars.get_label(): [bar.get_width() for bar in bars] for bars in ax.containers}
    assert widths == {"median": [5, 250], "p90": [5, 290], "p99": [5, 299]}
    assert ax.get_title() == "200 samples; 1 without a latency are left out"


@needs("corpus")
def test_latency_of_real_loads():
    recording = perfev.load(CORPUS / "perfdata/google+perf_data_converter/perf.data.weight_struct")
    assert max(perfev.plot.latency(recording).lines[0].get_xdata()) == recording.samples["weight"].max()


def test_the_area_under_counts_is_the_count_and_names_stay_text():
    hostile = perfev.parse_event("minor-faults:u").named(r"$\nonesuch{$ <b>")
    memories, intervals = [Pages(1000), Pages(3000)], []
    with perfev.Counters(hostile, "task-clock", target=perfev.Thread()) as counters:
        for interval in counters.intervals(0.01):
            intervals.append(interval)
            memories.pop(0).touch() if memories else counters.stop()
    top, bottom = perfev.plot.counts(intervals)
    corners = top.collections[0].get_paths()[0].vertices[1:13].reshape(3, 4, 2)
    areas = [(right[0] - left[0]) * left[1] for _, left, right, _ in corners]
    assert areas == pytest.approx([0, 1000, 3000], abs=SLACK)
    assert top.get_title("left") == f"{hostile.name}, user only" and bottom.get_ylabel() == "CPUs"
    assert len(perfev.plot.counts(intervals, "task-clock")) == 1
    with pytest.raises(perfev.EventError, match="Did you mean 'task-clock'"):
        perfev.plot.counts(intervals, ["task-clok"])
    with pytest.raises(perfev.EventError, match=r"intervals\(\)"):
        perfev.plot.counts(counters.read())


def test_what_cannot_be_drawn_is_an_error_and_opens_no_figure(pyplot):
    samples = faults(Pages(5), fields="time,addr,data_src")
    with pytest.raises(perfev.EventError, match="no phys_addr"):
        perfev.plot.addresses(samples, physical=True)
    with pytest.raises(perfev.EventError, match="none of the 0 samples"):
        perfev.plot.addresses(samples[:0])
    with pytest.raises(perfev.EventError, match="no sample has a latency"):
        perfev.plot.latency(samples)
    assert not pyplot.get_fignums()


def test_matplotlib_and_ipython_are_optional():
    code = (
        "import sys; sys.modules['matplotlib'] = sys.modules['IPython'] = None\nfrom perfev import *\n"
        "with Counters('faults') as c: plot.counts([next(c.intervals(0.001))])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ImportError: perfev.plot needs matplotlib, from perfev's 'plot'")
