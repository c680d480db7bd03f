"""A large recording is shared out among threads. Here a few bytes count as large."""

import io
import os
import random
import threading
import warnings

import pytest

import perfev
from perfev import Attr, FormatError, SampleType

from support import encoding
from support.encoding import record, seekable_file, values_of, words

FIELDS = SampleType.IDENTIFIER | SampleType.TIME | SampleType.CALLCHAIN
ATTRS = [Attr(type=1, config=config, sample_type=FIELDS, sample_id_all=True) for config in (2, 5)]
pytestmark = pytest.mark.usefixtures("five_threads")


@pytest.fixture
def five_threads(monkeypatch):
    monkeypatch.setattr("perfev.records.parallel.LEAST_RECORDS", 7)
    monkeypatch.setattr("perfev.records.parallel.LEAST_BYTES", 100)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(5))


def sample(time, chain=b"", event_id=1):
    return record(9, words(event_id, time, len(chain) // 8) + chain, misc=2)


def load(records, attrs=ATTRS):
    return perfev.load(io.BytesIO(seekable_file(attrs, records)))


def in_order(recording):
    """Each record by the field that holds its number."""
    numbered = {perfev.Sample: "callchain", perfev.records.Lost: "lost", perfev.records.Unknown: "data"}
    return [getattr(each, numbered[type(each)]) for each in recording.records()]


@pytest.mark.parametrize("order", ["little", "big"])
def test_every_field(order, tmp_path):
    attrs, records, expected = encoding.random_recording(2, order, count=1000)
    (tmp_path / "file").write_bytes(seekable_file(attrs, records, order))
    assert list(map(values_of, perfev.load(tmp_path / "file").samples)) == expected


def test_a_payload_that_looks_like_samples_is_not_taken_for_them():
    decoys = sample(999) * 40
    recording = load([sample(time, decoys) for time in range(1, 24)])
    assert recording.samples["time"].tolist() == list(range(1, 24))


@pytest.mark.parametrize("cpus", [1, 2, 3, 64])
@pytest.mark.parametrize("latest", [1, 5, 10**6, 2**64 - 1])
def test_runs_merge_by_time_and_then_as_they_were_written(cpus, latest):
    rng = random.Random(0)
    times = [time for _ in range(cpus) for time in sorted(rng.choices([0, latest, rng.randint(0, latest)], k=5))]
    times += [time for _ in range(cpus) for time in sorted(rng.randint(0, latest) for _ in range(50))]
    samples = load([sample(time, words(number)) for number, time in enumerate(times)]).samples
    assert samples["callchain"].values.tolist() == sorted(range(len(times)), key=times.__getitem__)


@pytest.mark.parametrize("strays", [0, 1])
@pytest.mark.parametrize("sample_id_all", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_other_records_stand_where_one_thread_puts_them(seed, sample_id_all, strays, monkeypatch):
    rng, attrs = random.Random(seed), [attr.replace(sample_id_all=sample_id_all) for attr in ATTRS]

    def any_record(number):
        time = rng.randrange(1, 50) + (1000 if number == 3 else 0)
        lost = record(2, words(1, number) + (words(time, 1) if sample_id_all else b""))
        by_a_tool, stray = record(120, words(number)), sample(time, words(number), event_id=77)
        return rng.choices([sample(time, words(number)), lost, by_a_tool, stray], [4, 1, 1, strays])[0]

    records = [any_record(number) for number in range(200)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)
        shared = in_order(load(records, attrs))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: [0])
        assert shared == in_order(load(records, attrs))
    assert len(set(shared)) == 200


@pytest.mark.parametrize("damaged", [bytes(8), record(9, words(1, 500, 9))], ids=["no size", "short"])
@pytest.mark.parametrize("sound", [0, 30, 99])
def test_the_first_damage_is_the_one_reported(damaged, sound):
    records = [sample(time) for time in range(1, 101)]
    data = seekable_file(ATTRS, [*records[:sound], damaged, *records[sound:], damaged])
    with pytest.raises(FormatError) as raised:
        perfev.load(io.BytesIO(data))
    assert raised.value.offset == len(seekable_file(ATTRS, records[:sound]))


def test_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        refused.append(thread)
        raise RuntimeError("can't start new thread")

    refused = []
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert load([sample(time) for time in range(100, 0, -1)]).samples["time"].tolist() == list(range(1, 101))
    assert refused
