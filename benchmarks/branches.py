"""From a file of branch stacks to tables and to profiles for compilers, and the verdict on large PEBS."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, benchmark
from benchmarks.table import count_text
from perfev import RecordType, SampleType
from perfev.binary.files import open_elf

_FUNCTIONS = 2000
_SWITCH_OUT = 1 << 13
_SYMBOLIZE = "symbolize(recording)"
# The file has no build id and names no machine, so symfs says that the program is the right one.
_SETUP = """import functools, perfev
from perfev import lbr, load, pebs
symbolize = functools.partial(perfev.symbolize, symfs="/")"""


def _program(lab: Lab) -> tuple[Path, range]:
    """A program with many functions, and the addresses of its code."""
    inputs.need_program("cc")
    source, program = lab.folder / "branching.c", lab.folder / "branching"
    functions = (f"int f{number}(int n) {{ return n > {number} ? n * 3 : n - 1; }}\n" for number in range(_FUNCTIONS))
    source.write_text("".join(functions) + "int main(void) {}\n")
    lab.output_of("cc", "-g", "-no-pie", source, "-o", program)
    elf = open_elf(str(program))
    assert elf
    with elf:
        text = elf.section(".text")
    assert text
    return program, range(text.address, text.address + text.size)


def _seconds(lab: Lab, path: Path, work: str) -> float:
    return lab.script(_SETUP, f"recording = load({str(path)!r})\n{work}").seconds()


@benchmark
def analyses(lab: Lab) -> Iterator[Row]:
    program, code = _program(lab)
    count = lab.scaled(inputs.SAMPLES)
    small = inputs.branch_recording(lab, max(count // 10, 1), program, code)
    path = inputs.branch_recording(lab, count, program, code)
    works = {
        "`lbr.write_bolt`": f"lbr.write_bolt(recording, {str(program)!r}, 'profile')",
        "`lbr.write_autofdo`": f"lbr.write_autofdo(recording, {str(program)!r}, 'profile')",
        "`lbr.mispredictions`": "lbr.mispredictions(symbolize(recording, lines=True))['mispredicted'].sum()",
        "`lbr.block_cycles`": "lbr.block_cycles(symbolize(recording, lines=True))['cycles'].sum()",
    }
    measures = [lambda work=work: _seconds(lab, path, work) for work in [_SYMBOLIZE, *works.values()]]
    peer, *ours = lab.medians(*measures, rounds=1)
    for name, seconds in zip(works, ours, strict=True):
        yield Row(f"`load` and {name}, {count_text(count)} samples", "`load` and `symbolize`", seconds, peer, 2)
    for name, seconds in zip(works, ours, strict=True):
        if name in ("`lbr.write_bolt`", "`lbr.mispredictions`"):
            (tenth,) = lab.medians(lambda name=name: _seconds(lab, small, works[name]), rounds=3)
            yield Row(f"`load` and {name}, {count_text(count)} samples", count_text(count // 10), seconds, tenth, 12)
    path.unlink()


@benchmark
def convert_command(lab: Lab) -> Iterator[Row]:
    for name in "perf", "llvm-profgen-19":
        inputs.need_program(name)
    program, code = _program(lab)
    count = lab.scaled(inputs.SAMPLES // 20)
    path = inputs.branch_recording(lab, count, program, code)
    ours = *lab.perfev, "convert", path, "--binary", program, "-o", "ours.profgen"
    peer = "llvm-profgen-19", "--binary", program, "--perfdata", path, "--skip-symbolization", "-o", "theirs"
    times = lab.medians(lambda: lab.seconds_of(*ours), lambda: lab.seconds_of(*peer), rounds=3)
    yield Row(f"`perfev convert --to llvm`, whole process, {count_text(count)} samples", "`llvm-profgen`", *times, 1)


def _switching_recording(lab: Lab, samples: int) -> Path:
    """CPU-wide precise samples, all with one pid, while two tasks take turns after every 98."""
    fields = SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU
    attr = perfev.Attr(sample_period=1, precise_ip=2, sample_type=fields, sample_id_all=True, context_switch=True)
    # A switch record has the other task where a sample has its ip, and is otherwise laid out alike.
    header = [("type", "u4"), ("misc", "u2"), ("size", "u2")]
    record_type = np.dtype([*header, ("other", "u4", 2), ("task", "u4", 2), ("time", "u8"), ("cpu", "u8")])
    turns = np.zeros((samples // 98 + 1, 100), record_type)
    turns["type"], turns["misc"], turns["size"] = RecordType.SAMPLE, perfev.CpuMode.USER, record_type.itemsize
    turns["time"] = 1 + np.arange(turns.size).reshape(turns.shape)
    turns["task"] = 1000
    running = 1000 + np.arange(len(turns))[:, None] % 2
    for column, misc in (0, 0), (-1, _SWITCH_OUT):
        switches = turns[:, column]
        switches["type"], switches["misc"] = RecordType.SWITCH_CPU_WIDE, misc
        switches["task"], switches["other"] = running, running ^ 1
    return inputs.write_made_up(lab.folder / "switching.data", attr, turns)


@benchmark
def inspection(lab: Lab) -> Iterator[Row]:
    count = lab.scaled(inputs.SAMPLES)
    path = _switching_recording(lab, count)
    ours = "assert 0.4 < pebs.inspect(recording).suspect.mean() < 0.6"
    times = lab.medians(lambda: _seconds(lab, path, ours), lambda: _seconds(lab, path, _SYMBOLIZE), rounds=5)
    yield Row(f"`load` and `pebs.inspect`, {count_text(count)} samples", "`load` and `symbolize`", *times, 2)
