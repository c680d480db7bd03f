"""Samples by the object and by the cache line that they touched. The work is done in ``analysis/memory``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from perfev.records.columns import Columns
from perfev.records.recording import Recording

if TYPE_CHECKING:
    from perfev.analysis.memory.contended import Contention
    from perfev.analysis.memory.data_map import DataMap
    from perfev.analysis.memory.objects import Objects
    from perfev.analysis.symbolizer import Symbolizer


def by_object(
    recording: Recording, objects: Mapping[str, Any] | None = None, *, by: str | Sequence[str] = (), **options: Any
) -> Columns:
    """Give a row for each object that the samples touched, the costliest first.

    ``kind`` is "buffer", "static", "stack", "heap", "file", "anonymous", "kernel" or "unknown". After ``samples`` and
    ``share`` come the figures that the recording has the fields for: ``latency``, ``latency_share``, ``mean_latency``,
    ``cache_misses``, ``tlb_misses`` and ``huge_samples``, and the commonest ``level``, ``page_size``, ``node`` and
    ``python_line``. Events are never added together.

    :param recording: one with the fields ``addr`` and ``tid``, and with ``mmap_data`` in ``track=``.
    :param objects: buffers by name: NumPy arrays and views, or other buffers, of this process. A ``range`` of addresses
        stands for those in any process. Where two overlap, a sample counts for the smaller one.
    :param by: split each row by "level", "op", "page_size", "node", "python_line", "symbol", "srcline", or columns
        of the samples such as "tid".
    :param options: keywords of :func:`perfev.symbolize`, such as ``symfs``.

    Example::

        with perfev.Sampler(mem.loads()) as sampler:
            c = a @ b
        print(mem.by_object(sampler.recording, {"a": a, "b": b, "c": c}))
    """
    from perfev.analysis.memory.object_totals import object_totals

    keys = by.replace(",", " ").split() if isinstance(by, str) else list(by)
    if "srcline" in keys:
        options["lines"] = True
    data, found, symbolizer = _located("by_object", recording, [], objects, options)
    return object_totals(data, found, keys, symbolizer)


def huge_page_gains(recording: Recording, objects: Mapping[str, Any] | None = None, **options: Any) -> Columns:
    """Give the objects that would gain from huge pages, with the most to gain first.

    They are on small pages where whole huge ones would fit, and either miss the TLB there or use at least half of the
    room. ``huge_pages`` would take the place of the ``small_pages`` that have samples, which fill the share ``used``.

    :param recording: as for :func:`by_object`, and with the field ``data_page_size``.
    :param objects: buffers by name, as for :func:`by_object`.
    :param options: keywords of :func:`perfev.symbolize`, such as ``symfs``.

    Example::

        print(mem.huge_page_gains(sampler.recording, {"table": table}))
    """
    from perfev.analysis.memory import huge_pages

    data, found, _ = _located("huge_page_gains", recording, ["data_page_size"], objects, options)
    return huge_pages.huge_page_gains(data, found)


def contention(
    recording: Recording, objects: Mapping[str, Any] | None = None, *, line_size: int | None = None, **options: Any
) -> "Contention":
    """Give the cache lines that a load had to fetch from another core, with who reads and writes which bytes.

    ``sharing`` is "true" if such loads read what another thread wrote, and "false" if other threads wrote only to
    other offsets of the line. It is "both" if there are loads of each kind, and "unknown" if no other thread's write
    was sampled. Lines are told apart by physical address where there is one.

    :param recording: one of :func:`loads` and :func:`stores`, best with the field ``phys_addr``.
    :param objects: buffers by name, as for :func:`by_object`.
    :param line_size: in bytes. The default is 64, or 128 on POWER and 256 on s390x.
    :param options: keywords of :func:`perfev.symbolize`. With ``lines=True``, each access has a ``srcline``.

    Example::

        with perfev.Sampler(mem.loads(30), mem.stores()) as sampler:
            work()
        lines = mem.contention(sampler.recording)
        print(lines[lines["sharing"] == "false"])
    """
    from perfev.analysis.memory import contention as work

    data, found, symbolizer = _located("contention", recording, ["data_src", "ip"], objects, options)
    return work.contention(data, found, symbolizer, line_size)


def _located(
    function: str, recording: Recording, columns: list[str], objects: Mapping[str, Any] | None, options: dict[str, Any]
) -> "tuple[DataMap, Objects, Symbolizer]":
    from perfev.analysis.memory.buffers import buffers_of
    from perfev.analysis.memory.data_map import DataMap
    from perfev.analysis.memory.fields import samples_with
    from perfev.analysis.memory.objects import objects_of
    from perfev.analysis.symbolizer import Symbolizer, check_is_recording

    check_is_recording(recording, function)
    samples_with(recording, function, ["addr", "pid", *columns])
    symbolizer = Symbolizer(**options)
    buffers = buffers_of(objects)
    data = DataMap(recording)
    return data, objects_of(data, buffers, symbolizer._options), symbolizer
