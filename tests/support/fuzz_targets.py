"""What must hold for any input to a parser: a result, or that parser's own error. Also some inputs to start from."""

import collections
import contextlib
import functools
import io
import itertools
import math
import random
import struct
import tempfile
import warnings

import numpy as np

import perfev
from perfev.analysis.symbols.jit_tables import names_in
from perfev.binary import excerpts
from perfev.binary.elf import Elf, ElfError
from perfev.binary.go import go_functions
from perfev.binary.search import Unusable
from perfev.jit import saved
from perfev.jit.dump import Dump
from perfev.perfdata import tracing_data
from perfev.python_frames.saved import functions_in
from perfev.records.trace_columns import trace_columns
from perfev.records.trace_format import parse_trace_format

from support import ROOT, encoding, fuzz_tables, metrics, spe
from support.hosts import MadeUpMachine
from support.jit import GO_MAGICS, DumpWriter, elf_with_go_table, go_table

STORED = ROOT / "tests/perfdata/version-1.data"


@contextlib.contextmanager
def tolerating(error):
    with warnings.catch_warnings(), contextlib.suppress(error):
        warnings.simplefilter("ignore", perfev.PerfevWarning)
        yield


def perfdata(data):
    with tolerating(perfev.FormatError):
        recording = perfev.load(io.BytesIO(data), partial=True)
        repr((recording, recording.metadata, recording.samples[:2], recording.events[:3]))
        for sample in recording.samples[:3]:
            assert sample.to_dict() and sample.fields != ()
        repr(list(recording.records(perfev.records.Record))[:20])
        list(recording.aux_chunks())
        saved = io.BytesIO()
        perfev.save(recording, saved)
        assert len(perfev.load(io.BytesIO(saved.getvalue())).samples) == len(recording.samples)
    with tolerating(perfev.FormatError):
        list(perfev.stream(io.BytesIO(data), batch_size=max(len(data) // 3, 1)))


def trace_format(data):
    text, _, payload = data.partition(b"\0")
    with tolerating(perfev.FormatError):
        tracing_data.read_formats(data)
    with tolerating(perfev.FormatError):
        found = parse_trace_format("fuzz", text.decode("utf-8", "surrogateescape"))
        payload = payload[:200] + bytes(4 - len(payload[:200]) % 8 + 8)
        sample = encoding.record(9, struct.pack("<I", len(payload)) + payload)
        samples = encoding.decoded([perfev.Attr(sample_type=perfev.SampleType.RAW)], [sample]).samples
        row = trace_columns(samples, found, "little")[0]
        for name, value in found.decode(payload, "little").items():
            assert row[name].tolist() == list(value) if hasattr(row[name], "tolist") else row[name] == value


@functools.cache
def _host():
    folder = tempfile.TemporaryDirectory()
    terms = {"event": "config:0-7,32-35", "ldlat": "config1:0-63", "odd": "config9:1"}
    machine = MadeUpMachine(folder.name).write("sys/kernel/tracing/events/sched/sched_switch/id", 7)
    for name, number in ("cpu_core", 4), ("cpu_atom", 10), ("uncore_imc_0", 20), ("uncore_imc_1", 21):
        machine.pmu(name, number, format=terms, events={"mem-loads": "event=0xcd,ldlat=?", "ticks": "event=1"})
    return machine.host, folder


def event_string(data):
    with tolerating(perfev.EventError):
        for found in perfev.parse_events(data.decode("utf-8", "surrogateescape"), _host()[0]):
            assert found.attrs and repr(found)


def formula(data):
    """Each line is a formula, which the others can use as f0, f1 and so on."""
    with tolerating(perfev.EventError), tolerating(perfev.UnsupportedError):
        lines = data.decode("utf-8", "surrogateescape").split("\n")
        formulas = [perfev.Formula(f"f{number}", line, threshold=lines[0]) for number, line in enumerate(lines)]
        planned = metrics.plan(_host()[0], *formulas)
        values = metrics.read(planned, collections.defaultdict(itertools.cycle([7, 0, (0, 0), (3, 5)]).__next__))
        assert repr(values)
        assert all(math.isfinite(each.value) if each.counted else each.reason for each in values.values())


def vendor_tables(data):
    fuzz_tables.check(data, _host()[0])


def _dump_code(data):
    dump = Dump("fuzz")
    with tempfile.TemporaryFile() as file:
        file.write(data)
        dump.refresh(file)
    return dump.code


def _look_up(code):
    addresses = np.array([0, 0x1008, *code.starts[:8]], np.uint64)
    for times in None, np.arange(len(addresses), dtype=np.uint64):
        assert len(names_in(code, addresses, times)[0]) == len(addresses)


def jitdump(data):
    with tolerating(Unusable):
        code = _dump_code(data)
        _look_up(code)
        (entry,) = saved.from_part(saved.to_part([saved.SavedCode.of(5, code)]))
        assert vars(entry.unpacked()) == vars(code)


def gopclntab(data):
    with tolerating(ElfError):
        table = go_functions(Elf(io.BytesIO(elf_with_go_table(data))))
        assert table is None or sorted(table.bounds) == list(table.bounds)


def saved_names(data):
    """The parts of a recording that hold names."""
    for function in functions_in(data):
        assert len(function.name) + len(function.file) < len(data)
    for entry in saved.from_part(data):
        with tolerating(Unusable):
            _look_up(entry.unpacked())
    for excerpt in excerpts.from_part(data):
        with tolerating(ElfError), Elf(excerpt.open()) as elf:
            go_functions(elf)


def _name_seeds(target):
    writers = [DumpWriter(prefix, flags) for prefix, flags in (("<", 0), (">", 0), ("<", 1))]
    for writer in writers:
        writer.load(1, 0x1000, 16, "a").record(2, 1, bytes(16)).load(3, 0x1008, 4, "b").move(4, 0, 0x1000, 0x2000, 16)
    tables = [go_table(version, ["main.a", "main.b"]) for version in GO_MAGICS]
    excerpt = excerpts.excerpt_of(Elf(io.BytesIO(elf_with_go_table(tables[0]))), "/job", 7)
    parts = [saved.to_part([saved.SavedCode.of(5, _dump_code(writers[0].data))]), excerpts.to_part([excerpt])]
    parts.append(struct.pack("<IIQiHHBB6x", 3, 40, 7 << 60, 1, 4, 4, 1, 2) + b"worka\0b\0")
    return {"jitdump": [writer.data for writer in writers], "gopclntab": tables, "saved_names": parts}[target]


def seeds(target):
    if target == "vendor_tables":
        return fuzz_tables.seeds()
    if target in ("jitdump", "gopclntab", "saved_names"):
        return _name_seeds(target)
    if target == "unwinder":
        # A frame of 16 bytes, and a stack full of return addresses into it, on each architecture.
        settings = [bytes([flags, 16, 5, 0, 8, 0, 0x10, 0x80, 0x10, 0x10]) for flags in (0, 1)]
        programs = b"\x0c\x07\x10\x90\x01\x41\x0f\x02\x77\x10", b"\x0c\x1f\x10\x9e\x01"
        return [start + b"\x20\x10" * 16 + program for start, program in zip(settings, programs, strict=True)]
    if target == "python_stack":
        return [bytes([version]) for version in range(16)]
    if target == "formula":
        return [
            rb"d_ratio(major\-faults, page-faults) * 1e2 % 7 - -.5 if cs:u > 0x1 | #has_pmem else NaN",
            rb"max(cpu_core@event\=0x3c\,ldlat\=3@k, min(cycles, imc@ticks@)) / source_count(imc@ticks@) ^ 1",
            b"ipc < 1 & has_event(cycles)\n(f0 + cpus_used) / duration_time\nf1 if strcmp_cpuid_str(0x410fd493) else 1",
        ]
    if target == "spe":
        rng = random.Random(0)
        return [bytes([20]) + b"".join(bytes(spe.random_operation(rng, 5, 7)) for _ in range(n)) for n in (1, 4)]
    if target == "event_string":
        texts = ["cycles:upp", "{cs,L1-dcache-load-misses/period=5,name='a b'/k}:D", "cpu_core/mem-loads,ldlat=0x1e/P"]
        texts += [
            "imc/ticks/,r1a8",
            "sched:sched_*:u",
            "mem:0x1000/8:w:u",
            "faults/call-graph=lbr,branch_type=any_call/",
        ]
        return [text.encode() for text in texts]
    if target == "trace_format":
        recording = perfev.load(STORED)
        kinds = ["char comm[8]", "__data_loc char[] s", "__rel_loc u16[] a", "int pair[2]", "u8 rest[]"]
        fields = "".join(
            f"field:{kind}; offset:{4 * n}; size:{8 * (n < 4)}; signed:1;\n" for n, kind in enumerate(kinds)
        )
        texts = recording.events[1].trace_format.text, "name: a\nID: 1\n" + fields
        return [recording.metadata.tracing_data, *(text.encode() + b"\0" + bytes([8, 0, 4, 0]) * 10 for text in texts)]
    made = [(encoding.random_recording(seed, order, 4)[:2], order) for seed in range(4) for order in ("little", "big")]
    if target == "decoder":
        return [_decoder_input(*parts, order) for parts, order in made]
    sideband = [
        encoding.record(kind, random.Random(kind).randbytes(8) + bytes(120))
        for kind in (*range(1, 9), *range(10, 23), 68, 71, 78)
    ]
    files = [make(*parts, order) for parts, order in made for make in (encoding.pipe_file, encoding.seekable_file)]
    stored = [path.read_bytes() for path in (STORED, STORED.with_name("version-2.data"))]
    traces = [spe.busy_machine(rounds=1, most=2, contexts=False, order=order)[0] for order in ("little", "big")]
    files += [traces[0].file(), traces[1].pipe()]
    return [*stored, encoding.pipe_file(made[0][0][0], sideband), *files]


def _decoder_input(attrs, records, order):
    flags = 1 | 2 * (order == "big") | 2 << 2
    layouts = (
        struct.pack("IIBBBB", a.sample_type, a.branch_sample_type, a.read_format, 1, 1, flags) for a in (attrs * 2)[:2]
    )
    return b"".join((*layouts, *records))


TARGETS = {"perfdata": perfdata, "trace_format": trace_format, "event_string": event_string, "formula": formula}
TARGETS |= {"jitdump": jitdump, "gopclntab": gopclntab, "saved_names": saved_names}
TARGETS |= {"vendor_tables": vendor_tables}
