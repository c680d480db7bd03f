"""What a Recording holds in memory, and when."""

import copy
import gc
import io
import pickle
import random
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import perfev
from perfev import Attr, SampleType
from perfev.records import store

from support import encoding
from support.encoding import decoded, record, seekable_file, values_of, words

S = SampleType
PLAIN = Attr(sample_type=S.IP | S.TID | S.TIME | S.ADDR | S.CPU | S.PHYS_ADDR | S.DATA_PAGE_SIZE)
WITH_STACKS = Attr(sample_type=S.IP | S.TIME | S.STACK_USER)


@pytest.fixture
def traced():
    """Gives a function that tells the bytes that are allocated now, and their peak, since the test began."""
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.fixture(scope="module")
def plain_file():
    """20,000 samples of 64 bytes. Every field is the sample's time, and each two are swapped."""
    perfev.load(io.BytesIO(seekable_file([PLAIN], [record(9, bytes(56))])))  # so that no test counts the imports
    return seekable_file([PLAIN], [record(9, words(*[time ^ 1] * 7)) for time in range(20_000)])


@pytest.fixture(scope="module")
def stacks():
    samples = [record(9, words(n, n, 4096) + bytes([n]) * 4096 + words(4096)) for n in range(200)]
    return seekable_file([WITH_STACKS], samples)


def test_load_and_two_columns_add_little_to_the_file(plain_file, tmp_path, traced):
    (tmp_path / "file").write_bytes(plain_file)
    samples = perfev.load(tmp_path / "file").samples
    assert traced()[0] < 1.1 * len(plain_file)
    columns = samples["ip"], samples["addr"]
    assert traced()[1] < 1.4 * len(plain_file)
    assert [column.tolist() for column in columns] == [list(range(20_000))] * 2


def test_printing_decodes_only_the_rows_that_are_shown(stacks):
    recording = perfev.load(io.BytesIO(stacks))
    tracemalloc.start()
    text = repr((recording, recording.samples, recording.samples[150]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "stack_user=[4096 bytes]" in text
    assert peak < len(stacks) / 3


@pytest.mark.parametrize("was_used", [False, True])
def test_a_selection_copies_no_stack_dump(stacks, was_used):
    recording = perfev.load(io.BytesIO(stacks))
    samples = recording.samples
    if was_used:
        assert len(samples["stack_user"]) == 200
    tracemalloc.start()
    is_odd = samples["ip"] % 2 == 1
    parts = samples[is_odd], recording.select(is_odd).with_columns(ip=np.zeros(100)).samples
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(stacks) / 20
    for part in parts:
        assert [sample.stack_user for sample in part] == [bytes([n]) * 4096 for n in range(1, 200, 2)]


def test_long_rows_are_selected_without_an_index_for_each_item(traced):
    ragged = perfev.Ragged(np.arange(101) * 10_000, np.repeat(np.arange(100, dtype=np.uint8), 10_000))
    part = ragged[[99, 3] * 50]
    assert traced()[1] < 2.5e6
    assert [(len(row), row[0], row[-1]) for row in part[:2]] == [(10_000, 99, 99), (10_000, 3, 3)]


def test_a_few_samples_do_not_keep_their_recording_in_memory(plain_file, traced):
    few = perfev.load(io.BytesIO(plain_file)).samples[np.arange(0, 20_000, 100)]
    assert traced()[0] < len(plain_file) / 20
    assert few["addr"].tolist() == list(range(0, 20_000, 100))


def test_the_fields_that_were_asked_for_do_not_keep_the_records_in_memory(stacks, plain_file, traced):
    kept = [batch.samples for batch in perfev.stream(io.BytesIO(stacks), fields=["ip"], batch_size=200_000)]
    assert traced()[0] < len(stacks) / 10
    assert np.concatenate([samples["ip"] for samples in kept]).tolist() == list(range(200))


def test_a_pickled_selection_has_only_its_own_samples(stacks):
    data = pickle.dumps(perfev.load(io.BytesIO(stacks)).samples[:100])
    assert bytes([150]) * 100 not in data
    assert pickle.loads(data)[99].stack_user == bytes([99]) * 4096


def test_a_recording_does_not_depend_on_its_file(plain_file, tmp_path):
    (tmp_path / "file").write_bytes(plain_file)
    samples = perfev.load(tmp_path / "file").samples
    with open(tmp_path / "file", "r+b") as file:
        file.write(bytes(len(plain_file)))
        file.truncate(100)
    assert samples["phys_addr"].tolist() == list(range(20_000))


def test_tables_share_a_column_and_any_change_to_it(plain_file):
    samples = perfev.load(io.BytesIO(plain_file)).samples
    wider = samples.with_columns(extra=np.zeros(len(samples)))
    wider["ip"][5] = 77
    copies = samples, samples[[0] * 5 + [5]], pickle.loads(pickle.dumps(samples)), copy.deepcopy(samples)
    assert [each[5].ip for each in copies] == [77] * 4


def test_threads_that_ask_at_once_get_the_same_columns():
    attrs, records, expected = encoding.random_recording(4)
    for _ in range(5):
        samples = decoded(attrs, records).samples

        def use(_, samples=samples):
            return [id(samples[name]) for name in samples.columns], list(map(values_of, samples[::50]))

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(use, range(4)))
        assert results == [(results[0][0], expected[::50])] * 4


@pytest.mark.parametrize("n_events", [1, 8, 9])
@pytest.mark.parametrize("filler", [b"", record(120, b"four")], ids=["aligned", "unaligned"])
def test_samples_that_do_and_do_not_fit_a_narrow_index(n_events, filler):
    attrs = [Attr(sample_type=S.IDENTIFIER | S.TIME | S.ADDR)] * n_events
    records = [record(9, words(n % n_events + 1, 100 - n, n)) + filler for n in range(40)]
    samples = decoded(attrs, records).samples
    assert [(sample.addr, sample.event) for sample in samples] == [(n, n % n_events) for n in reversed(range(40))]


def test_pieces_of_any_size_join_in_order(monkeypatch):
    monkeypatch.setattr(store, "_MAPPED_FROM", 1000)
    monkeypatch.setattr(store, "_GROWTH_STEP", 4096)
    rng, pieces = random.Random(0), store.ByteStore()
    for sizes in [], [5000], [10, 0, 20], [600, 600, 0, 50_000, 1, 200_000]:
        given = [rng.randbytes(size) for size in sizes]
        for number, piece in enumerate(given):
            pieces.append(np.frombuffer(piece, np.uint8) if number % 2 else piece)
        assert pieces.take().tobytes() == b"".join(given)


@pytest.mark.parametrize("held", [lambda samples: samples[0], iter], ids=["row", "iterator"])
def test_a_cycle_through_a_row_is_collected(held):
    samples = decoded([PLAIN], [record(9, bytes(56))]).samples
    samples.remembered = held(samples)
    assert samples[0].ip == 0
    watch = weakref.ref(samples)
    del samples
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import perfev.tables.printing, perfev.tables.named, perfev.records.metadata", {"numpy"}),
        ("import perfev; perfev.load(PATH).samples['ip']; list(perfev.stream(PATH))", {"numpy.ma", "json", "tempfile"}),
    ],
    ids=["printing", "load"],
)
def test_what_is_slow_to_import_is_left_out(code, unwanted, tmp_path):
    perfev.save(decoded([PLAIN.replace(sample_id_all=True)], [record(9, bytes(56))]), tmp_path / "file")
    # Some versions of NumPy import these themselves.
    prelude = "import numpy;" if "numpy" not in unwanted else ""
    script = (
        f"import sys; {prelude} before = set(sys.modules); PATH = 'file'; {code}; print(*set(sys.modules) - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert {*unwanted, "perfev.records.kinds"}.isdisjoint(imported)
