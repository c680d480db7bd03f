"""From perf.data to columns and objects. Columns are decoded on first use, so each script adds up what it asks for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Lab, Row, Script, benchmark
from benchmarks.table import count_text

_IMPORTS = "import numpy; from perfev import load, stream"
_TWO_COLUMNS = "time", "addr"
_EIGHT_COLUMNS = "pid", "tid", "time", "ip", "addr", "cpu", "phys_addr", "data_page_size"
_FOUR_FIELDS_BY_HAND = """
data = open({path!r}, "rb").read()
at, size = struct.unpack_from("QQ", data, 40)
end, header, body = at + size, struct.Struct("IHH").unpack_from, struct.Struct("Q4xiQQ").unpack_from
while at < end:
    kind, _, size = header(data, at)
    if kind == 9:
        ip, tid, when, addr = body(data, at + 8)
    at += size
"""


def _load_and_sum(lab: Lab, path: Path, columns: Sequence[str], more_work: str = "") -> Script:
    work = f"samples = load({str(path)!r}).samples\nresult = [int(samples[name].sum()) for name in {columns!r}]"
    return lab.script(_IMPORTS, f"{work}\n{more_work}")


@benchmark
def two_columns(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = inputs.fault_recording(lab, count)
    ours = _load_and_sum(lab, path, _TWO_COLUMNS)
    peer = lab.script("import numpy", f"result = int(numpy.fromfile({str(path)!r}, numpy.uint8)[-1])")
    work, beside = f"`load` and two columns, {count_text(count)} samples", "`numpy.fromfile`"
    yield Row(work, beside, *lab.medians(ours.seconds, peer.seconds, rounds=11), goal=2)
    yield Row("the same, whole process", beside, *lab.medians(ours.whole_process, peer.whole_process, rounds=7))
    added = ours.run().added_memory
    yield Row("memory that `load` and two columns add", "the file's size", added, path.stat().st_size, 1.4, "B")


def _beside_perf_script(lab: Lab, work: str, ours: Script, path: Path, printed: str, speedup: float) -> Iterator[Row]:
    """A hypervisor may take idle memory back while perf runs, so the first load after that has a row of its own."""
    inputs.need_program("perf")

    def perf_script() -> float:
        return lab.seconds_of("perf", "script", "-i", path, "-F", printed)

    peer, after_pause, again = lab.medians(perf_script, ours.seconds, ours.seconds, rounds=3)
    yield Row(work, "`perf script -F`", again, peer, goal=1 / speedup)
    yield Row("the same, after a pause", "`perf script -F`", after_pause, peer)


@benchmark
def eight_columns(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = inputs.fault_recording(lab, count)
    work = f"`load` and eight columns, {count_text(count)} samples"
    yield from _beside_perf_script(
        lab, work, _load_and_sum(lab, path, _EIGHT_COLUMNS), path, ",".join(_EIGHT_COLUMNS), 25
    )


@benchmark
def call_chains(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = inputs.fault_recording(lab, count, ["callchain"])
    ours = _load_and_sum(lab, path, _EIGHT_COLUMNS, "samples['callchain'].values.sum()")
    work = f"`load`, eight columns and call chains, {count_text(count)} samples"
    yield from _beside_perf_script(lab, work, ours, path, ",".join(_EIGHT_COLUMNS), 20)
    path.unlink()


@benchmark
def branch_stacks(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(500_000)
    path = inputs.branch_recording(lab, count)
    columns = "pid", "tid", "time", "ip", "cpu"
    ours = _load_and_sum(lab, path, columns, "samples['branch_stack'].values['to_ip'].sum()")
    work = f"`load`, five columns and {inputs.BRANCHES_IN_A_SAMPLE} branches, {count_text(count)} samples"
    yield from _beside_perf_script(lab, work, ours, path, ",".join([*columns, "brstack"]), 20)
    path.unlink()


@benchmark
def selection(lab: Lab) -> Iterator[Row]:
    """Nearly all of such a file is copies of stacks, which a selection of rows should not copy again."""
    path = lab.folder / "dwarf.data"
    command = inputs.faulter(lab, lab.scaled(20_000))
    lab.output_of(
        *lab.perfev, "record", "-e", "minor-faults", "--call-graph", "dwarf", "-m", "64M", "-o", path, *command
    )
    work = f"samples = load({str(path)!r}).samples\nchosen = samples[numpy.arange(len(samples)) % 10 != 0]"
    added = lab.script(_IMPORTS, f"{work}\nresult = int(chosen['ip'].sum())").run().added_memory
    title = "memory that `load` and `samples[mask]` add, `--call-graph dwarf`"
    yield Row(title, "the file's size", added, path.stat().st_size, 1.5, "B")
    path.unlink()


@benchmark
def sample_objects(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = str(inputs.fault_recording(lab, count))
    loop = f"for s in load({path!r}).samples:\n    ip, tid, when, addr = s.ip, s.tid, s.time, s.addr"
    ours = lab.script(_IMPORTS, loop)
    peer = lab.script("import struct", _FOUR_FIELDS_BY_HAND.format(path=path))
    work = f"`load` and four fields of {count_text(count)} `Sample` objects"
    yield Row(work, "a `struct.unpack_from` loop", *lab.medians(ours.seconds, peer.seconds, rounds=3), goal=1)


@benchmark
def growth(lab: Lab) -> Iterator[Row]:
    many, few = lab.scaled(5 * inputs.SAMPLES), lab.scaled(inputs.SAMPLES)
    paths = inputs.fault_recording(lab, many), inputs.fault_recording(lab, few)
    size, beside = f"{count_text(many)} samples", count_text(few)

    loads = [_load_and_sum(lab, path, _TWO_COLUMNS) for path in paths]
    yield Row(f"`load` and two columns, {size}", beside, *lab.medians(*(each.seconds for each in loads), rounds=5), 6)

    work = "result = sum(int(batch.samples['addr'].sum()) for batch in stream({!r}))"
    streams = [lab.script(_IMPORTS, work.format(str(path))) for path in paths]
    yield Row(f"`stream` and a column, {size}", beside, *lab.medians(*(each.seconds for each in streams), rounds=5), 6)
    large, small = (each.run().peak_memory for each in streams)
    yield Row(f"peak memory of `stream`, {size}", beside, large, small, 1.2, "B")
    yield Row(f"peak memory of `stream`, {size}", "300 MB", large, 300e6, 1, "B")
    paths[0].unlink()
