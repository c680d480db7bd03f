"""One of each table that perfev gives, made from written records, so that the columns are the same on any machine."""

import io
import random
import struct
import warnings

import numpy as np

import perfev
from perfev import Attr, BranchSampleType, ReadFormat, SampleType, analysis, lbr, mem

from support import ROOT, accesses, encoding, ibs, made_up_stacks, spe

_NUMA_TOPOLOGY = 14


def _with_every_field():
    fields = sum(SampleType) - SampleType.WEIGHT
    known = Attr(
        sample_type=fields,
        read_format=ReadFormat.ID,
        branch_sample_type=BranchSampleType.ANY | BranchSampleType.HW_INDEX,
        sample_regs_user=1,
        sample_regs_intr=1,
    )
    rng = random.Random(1)
    samples = [encoding.RandomSample(known, rng, time=time, id=1).data for time in range(20)]
    # An attr that is long enough to ask for SIMD registers gives their columns too.
    data = bytes(known.to_bytes("little"))
    longer = data[:4] + struct.pack("<I", 176) + data[8:].ljust(136, b"\0") + b"\1" + bytes(31)
    one_node = struct.pack("<IIQQI8s", 1, 0, 0, 0, 8, b"0")
    file = encoding.seekable_file([Attr.from_bytes(longer, "little")], samples, features={_NUMA_TOPOLOGY: one_node})
    return perfev.load(io.BytesIO(file))


def _contended():
    script = accesses.Accesses(5)
    source = accesses.HITM | accesses.TLB_MISS
    script.access(5, accesses.DATA, source, latency=9, phys=1 << 20).access(5, accesses.DATA, accesses.L1_STORE, tid=6)
    return script.recording()


def tables():
    """Each table, by the expression that gives it."""
    recording = _with_every_field()
    with_ibs = perfev.load(io.BytesIO(ibs.random_file(ibs.ZEN_4, 2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)  # random addresses have no names
        symbolized = perfev.symbolize(recording)
        traced = perfev.load(ROOT / "tests/perfdata/version-1.data")
        contended = _contended()
        python = made_up_stacks.samples_with((5, 10, "start;main /no/app.py:2"))
        return {
            "Recording.samples": recording.samples,
            "Recording.trace()": traced.trace("syscalls:sys_enter_close"),
            "symbolize()": symbolized,
            "symbolize().frames": symbolized.frames,
            "analysis.top()": analysis.top(symbolized),
            "analysis.top(inclusive=True)": analysis.top(symbolized, inclusive=True),
            "analysis.by_mapping()": analysis.by_mapping(recording),
            "analysis.by_page()": analysis.by_page(recording),
            "analysis.by_page_size()": analysis.by_page_size(recording),
            "analysis.by_node()": analysis.by_node(recording),
            "pages()": perfev.pages(np.ones(1 << 14)),
            "lbr.hot_edges()": lbr.hot_edges(recording),
            "lbr.basic_blocks()": lbr.basic_blocks(recording),
            "lbr.mispredictions()": lbr.mispredictions(symbolized),
            "lbr.block_cycles()": lbr.block_cycles(symbolized),
            "analysis.top() of Python": analysis.top(python),
            "analysis.annotate()": analysis.annotate(python, "main"),
            "compare()": perfev.compare(python, python),
            "mem.by_object()": mem.by_object(contended),
            "mem.huge_page_gains()": mem.huge_page_gains(contended),
            "mem.contention()": mem.contention(contended),
            "mem.contention().accesses": mem.contention(contended).accesses,
            "mem.data_sources()": mem.data_sources(recording),
            "mem.latency_by_level()": mem.latency_by_level(recording),
            "mem.spe_operations()": mem.spe_operations(perfev.load(io.BytesIO(spe.busy_machine(rounds=1)[0].file()))),
            "mem.ibs_op()": mem.ibs_op(with_ibs),
            "mem.ibs_fetch()": mem.ibs_fetch(with_ibs),
        }


def _dtype_texts(dtype):
    if dtype.names:
        return [f"records with {name}: {dtype[name].name}" for name in dtype.names]
    return [dtype.name]


def columns():
    """A line for each column, with its type."""
    for source, table in tables().items():
        for name in table.columns:
            column = table[name]
            if isinstance(column, perfev.Labels):
                types = ["Labels"]
            elif isinstance(column, perfev.Ragged):
                types = [f"Ragged of {text}" for text in _dtype_texts(column.values.dtype)]
            else:
                types = _dtype_texts(column.dtype)
            yield from (f"[{source}] {name} is {text}" for text in types)
