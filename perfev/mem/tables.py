"""The ``data_src`` column, decoded. Only its few distinct values go through Python."""

import numpy as np

from perfev.errors import EventError
from perfev.records.columns import Columns
from perfev.records.data_source import LEVELS, DataSource
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Column, Labels

_COLUMN_TYPES: dict[str, type] = {
    "op": str,
    "level": str,
    "hit": bool,
    "remote": bool,
    "hops": np.int8,
    "snoop": str,
    "tlb": str,
    "tlb_hit": bool,
    "locked": bool,
    "blocked": str,
    "region": str,
}
_PERCENTILES = {"median": 50, "p90": 90, "p99": 99, "max": 100}
_DISTANCE = {level: rank for rank, level in enumerate(LEVELS.values())}


def levels(recording: Recording | Samples) -> Labels:
    """For each sample, where its data was: "L1", "remote RAM", "L1 miss", "unknown" and so on.

    :param recording: a recording, or its samples, with the field data_src.

    Example::

        from_ram = samples[mem.levels(samples) == "RAM"]
    """
    _, sources, codes = _decoded(recording)
    return Labels(codes, [source.where for source in sources])


def data_sources(recording: Recording | Samples) -> Columns:
    """A row for each sample, with the properties of :class:`DataSource` as columns.

    Where a property is None, ``valid(name)`` is false and the column holds "unknown", False or 0.

    :param recording: a recording, or its samples, with the field data_src.

    Example::

        tlb_misses = samples[mem.data_sources(samples)["tlb"] == "walker"]
    """
    _, sources, codes = _decoded(recording)
    columns: dict[str, Column] = {}
    valid = {}
    for name, kind in _COLUMN_TYPES.items():
        values = [getattr(source, name) for source in sources]
        valid[name] = np.array([value is not None for value in values], bool)[codes]
        if kind is str:
            columns[name] = Labels(codes, [value or "unknown" for value in values])
        else:
            columns[name] = np.array([value or 0 for value in values], kind)[codes]
    return Columns(columns, valid=valid)


def latency_by_level(recording: Recording | Samples) -> Columns:
    """A row for each ``op`` and ``level``, from the core outwards, with its latencies in cycles.

    ``samples`` and ``share`` count every access. ``timed`` counts those with a ``weight`` above 0; ``mean``,
    ``median``, ``p90``, ``p99``, ``max`` and ``latency_share`` are over those, and null if there are none.

    :param recording: a recording, or its samples, with the field data_src.

    Example::

        print(mem.latency_by_level(sampler.recording))
    """
    samples, sources, codes = _decoded(recording)
    if not (is_sampled := samples.valid("data_src")).all():
        return latency_by_level(samples[is_sampled])
    keys = [(source.op or "unknown", source.where) for source in sources]
    rows = list(dict.fromkeys(key for _, key in sorted(zip(map(_outwards, sources), keys, strict=True))))
    row_of = np.array([rows.index(key) for key in keys], np.int16)[codes]
    weights = samples["weight"] if "weight" in samples else np.zeros(len(samples), np.uint64)
    is_timed = weights > 0
    counts = np.bincount(row_of, minlength=len(rows))
    timed = np.bincount(row_of[is_timed], minlength=len(rows))
    totals = np.bincount(row_of, weights, minlength=len(rows))

    # The latencies are sorted by row, so that each row's percentiles come from one slice.
    by_row = weights[is_timed][np.argsort(row_of[is_timed], kind="stable")]
    points = np.zeros((len(_PERCENTILES), len(rows)), np.uint64)
    for row, latencies in enumerate(np.split(by_row, np.cumsum(timed)[:-1])):
        if len(latencies):
            ranks = [(len(latencies) * percent - 1) // 100 for percent in _PERCENTILES.values()]
            points[:, row] = np.partition(latencies, ranks)[ranks]
    figures = {
        "mean": totals / np.maximum(timed, 1),
        **dict(zip(_PERCENTILES, points, strict=True)),
        "latency_share": totals / max(totals.sum(), 1),
    }
    return Columns(
        {
            "op": Labels.of([op for op, _ in rows]),
            "level": Labels.of([where for _, where in rows]),
            "samples": counts,
            "share": counts / max(len(samples), 1),
            "timed": timed,
            **figures,
        },
        valid=dict.fromkeys(figures, timed > 0),
        title=f"Latency in cycles of {len(samples):,} samples",
        formats={"share": "percent", "latency_share": "percent"},
    )


def _outwards(source: DataSource) -> tuple[str, int, bool, bool]:
    """The key that sorts sources by operation, and then from the core outwards."""
    distance = _DISTANCE.get(source.level or "", len(_DISTANCE))
    return source.op or "unknown", distance, bool(source.remote), source.hit is False


def _decoded(recording: Recording | Samples) -> tuple[Samples, list[DataSource], Array]:
    """The samples, their distinct sources, and which of those each sample has."""
    samples = samples_of(recording, "a summary of data sources")
    if "data_src" not in samples:
        raise EventError("these samples have no data_src; sample mem.loads() or mem.stores(), or use `perf mem record`")
    words = np.unique(samples["data_src"])
    return samples, [DataSource(word) for word in words.tolist()], np.searchsorted(words, samples["data_src"])
