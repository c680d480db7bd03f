"""Symbolized samples whose stacks are written out, with frames of any kind."""

import re
import warnings

import numpy as np

import perfev
from perfev import Labels, Ragged

from support.programs import Script


def _frame(text):
    if found := re.fullmatch(r"(\S+) (.+):(\d+)", text):
        return {"symbol": found[1], "dso": "[python]", "kind": "python", "file": found[2], "line": int(found[3])}
    symbol, _, kind = text.partition("@")
    return {"symbol": symbol, "dso": "lib.so", "kind": kind or "native", "file": "unknown", "line": 0}


def samples_with(*stacks):
    """Each stack is a tid, a period and frames, outermost first: "main /src/app.py:3;memcpy;clear_page@kernel"."""
    script = Script().comm(5, "app").mmap(5, 0x1000, 0x1000, "//anon")
    for tid in {tid for tid, _, _ in stacks}:
        script.comm(5, "app", tid)
    for tid, period, _ in stacks:
        script.sample(5, 0x1000, 0x1000, 0x1001, tid=tid, period=period)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)
        samples = perfev.symbolize(script.recording())

    texts = [text.split(";")[::-1] for _, _, text in stacks]
    frames = Labels.of([text for stack in texts for text in stack])
    rows = [_frame(text) for text in frames.names]
    names = {name: Labels.of([row[name] for row in rows]) for name in ("symbol", "dso", "kind", "file")}
    lines = np.array([row["line"] for row in rows], np.int32)
    first = np.zeros(len(rows), int)
    table = samples.frames[first].with_columns(
        valid={"line": lines > 0}, line=lines, path=names["dso"], kernel=names["kind"] == "kernel", **names
    )
    stack = Ragged(np.cumsum([0, *map(len, texts)]), frames.codes)
    own = stack.values[stack.offsets[:-1]]
    samples = samples.with_columns(stack=stack, frame=own, symbol=names["symbol"][own], dso=names["dso"][own])
    samples.frames, samples._image_numbers = table, samples._image_numbers[first]
    return samples
