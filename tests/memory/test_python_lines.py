"""The Python line that touched each object, on real faults."""

import re
import threading

import numpy as np
import pytest

import perfev
from perfev import mem
from perfev.frontends import cli

from support import needs
from support.accesses import HITM
from support.workload import PAGE, Pages

pytestmark = needs("perf_event", "python_frames")


def touch(first, second, third):
    first[::PAGE] = 1
    second[: 40 * PAGE : PAGE] = 1
    second[40 * PAGE :: PAGE] = 1
    thread = threading.Thread(target=lambda: third.fill(1))
    thread.start()
    thread.join()


def line(number):
    """The text for a line of the body of ``touch``."""
    return f"test_python_lines.py:{touch.__code__.co_firstlineno + number}"


@pytest.fixture(scope="module")
def touched():
    memories = {"first": Pages(60), "second": Pages(50), "third": Pages(20)}
    arrays = {name: memory.array for name, memory in memories.items()}
    with perfev.Sampler(
        "minor-faults", fields="ip,addr", track="mmap,mmap_data,comm,task", call_graph="python"
    ) as sampler:
        touch(**arrays)
    yield sampler.recording, arrays


def buffers(table):
    return [(row["object"], row["python_line"], row["samples"]) for row in table[table["kind"] == "buffer"]]


def test_each_array_has_its_lines(touched):
    first, third = ("first", line(1), 60), ("third", line(4), 20)
    assert buffers(mem.by_object(*touched)) == [first, ("second", line(2), 50), third]
    split = [first, ("second", line(2), 40), third, ("second", line(3), 10)]
    assert buffers(mem.by_object(*touched, by="python_line")) == split


def test_the_file_alone_gives_the_lines(touched, tmp_path, capsys):
    perfev.save(touched[0], tmp_path / "perf.data")
    assert cli.main(["mem", "report", str(tmp_path / "perf.data")]) == 0
    assert re.search(rf"% +60  \[anon\] .* {line(1)}$", capsys.readouterr().out, re.MULTILINE)


def test_the_accesses_of_a_contended_line_have_theirs(touched):
    """No machine here samples loads, so each fault stands in for one."""
    recording, arrays = touched
    as_loads = recording.with_columns(data_src=np.full(len(recording.samples), HITM, np.uint64))
    accesses = mem.contention(as_loads, arrays).accesses
    lines = accesses[accesses["object"] == "second"]["python_line"].tolist()
    assert sorted(lines) == [line(2)] * 40 + [line(3)] * 10
