"""Source lines and inlined calls in a large program, beside llvm-symbolizer."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import perfev
from benchmarks import inputs
from benchmarks.harness import Lab, Row, Unavailable, benchmark
from perfev.binary.demangling import demangle

# Compiling and printing the standard library runs much of the interpreter.
_WORK = """
import ast, glob, json, os, pickle
for path in sorted(glob.glob(os.path.dirname(os.__file__) + "/*.py"))[:{files}]:
    tree = ast.parse(open(path, "rb").read())
    compile(ast.unparse(pickle.loads(pickle.dumps(tree))), path, "exec")
    json.loads(json.dumps(ast.dump(tree).split()))
"""

Frame = tuple[str | None, str | None, int]
"""The function's name if it was inlined, the file, and the line."""


def _our_frames(recording: perfev.Recording) -> tuple[str, dict[int, list[Frame]]]:
    """The file with the most samples, and the frames at each of its addresses that has one."""
    samples = perfev.symbolize(recording, lines=True)
    paths = samples.frames["path"][samples["frame"]]
    [(path, _)] = Counter(paths).most_common(1)
    if path in samples.problems:
        raise Unavailable("needs a Python with debug data")
    rows = list(samples.frames)
    found = {}
    for stack in samples[paths == path].stacks:
        frames = [rows[row] for row in stack]
        found[frames[0]["address"]] = [
            (each["symbol"] if each["kind"] == "inline" else None, each["line"] and each["file"], each["line"] or 0)
            for each in frames
        ]
    return path, found


def _llvm_frames(answer: dict[str, Any]) -> list[Frame]:
    frames = answer["Symbol"]
    names = [*(demangle(each["FunctionName"]) for each in frames[:-1]), None]
    files = [os.path.normpath(each["FileName"]) if each["Line"] else None for each in frames]
    return list(zip(names, files, (each["Line"] for each in frames), strict=True))


@benchmark
def cpython(lab: Lab) -> Iterator[Row]:
    inputs.need_program("llvm-symbolizer")
    command = perfev.Command([sys.executable, "-c", _WORK.format(files=lab.scaled(100))])
    with perfev.Sampler("cpu-clock:u", target=command, frequency=10_000, output=lab.folder / "python.data"):
        pass
    path, ours = _our_frames(perfev.load(lab.folder / "python.data"))
    llvm = ["llvm-symbolizer", "--output-style=JSON", "--no-demangle", f"--obj={path}", *map(hex, ours)]
    theirs = map(_llvm_frames, json.loads(lab.output_of(*llvm)))
    differing = sum(mine != other for mine, other in zip(ours.values(), theirs, strict=True))
    work = "addresses in CPython whose file, line or inlined calls differ from `llvm-symbolizer`'s"
    yield Row(work, "all with samples", differing, len(ours), goal=0.01, unit="addresses")

    script = lab.script("import perfev", "perfev.symbolize(perfev.load('python.data'), lines=True)")
    times = lab.medians(script.whole_process, lambda: lab.seconds_of(*llvm), rounds=3)
    yield Row("`symbolize(lines=True)` of those samples, whole process", "`llvm-symbolizer`, CPython alone", *times)
