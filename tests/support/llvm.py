"""perfev's lines beside llvm-symbolizer's, for any addresses of a file."""

import json
import os
import subprocess

import numpy as np

import perfev
from perfev.binary.build_id import build_id_in
from perfev.binary.demangling import demangle
from perfev.binary.files import open_elf

from support.programs import Script, line_of

BASE = 0x7F00_0000_0000
CONTEXT_USER = 2**64 - 512


def recording_in(path, count):
    """A recording with up to that many samples, which are spread evenly over the .text of a file."""
    with open_elf(str(path)) as elf:
        text = elf.section(".text")
        script = Script().comm(1, "program").mmap(1, BASE, elf.size, str(path), build_id=build_id_in(elf))
    for offset in np.unique(np.linspace(text.offset, text.offset + text.size - 1, count).astype(int)).tolist():
        script.sample(1, BASE + offset)
    return script.recording()


def places(samples):
    """For each address, innermost first: the name if the function was inlined, the file, and the line."""
    frames = samples.frames
    rows = [
        (symbol if kind == "inline" else None, file if line else None, line)
        for kind, symbol, file, line in zip(
            *(frames[n].tolist() for n in ("kind", "symbol", "file", "line")), strict=True
        )
    ]
    return {int(frames["address"][stack[0]]): [rows[row] for row in stack] for stack in samples.stacks}


def llvm_places(path, addresses):
    """The same from llvm-symbolizer."""
    argv = ["llvm-symbolizer", "--output-style=JSON", "--no-demangle", f"--obj={path}"]
    output = subprocess.run(argv, input="\n".join(map(hex, addresses)), capture_output=True, text=True, check=True)
    found = {}
    for answer in map(json.loads, output.stdout.splitlines()):
        frames = answer["Symbol"]
        names = [*(demangle(frame["FunctionName"]) for frame in frames[:-1]), None]
        found[int(answer["Address"], 16)] = [
            (name, os.path.normpath(frame["FileName"]) if frame["Line"] else None, frame["Line"])
            for name, frame in zip(names, frames, strict=True)
        ]
    return found


def compare(path, count=3000, reference=None, **keywords):
    """The samples, what llvm-symbolizer says of ``reference`` or of the same file, and what perfev says otherwise."""
    samples = perfev.symbolize(recording_in(path, count), lines=True, **keywords)
    ours = places(samples)
    theirs = llvm_places(reference or path, ours)
    return samples, theirs, {address: found for address, found in ours.items() if found != theirs[address]}


def known_lines(*paths):
    """For builds of inlined.c: 1 sample in holder's first call, 3 in its second, and 1 in main's call of holder."""
    script = Script()
    for pid, path in enumerate(paths, start=1):
        samples = perfev.symbolize(recording_in(path, 2000), lines=True)
        ip_of = {
            tuple(samples.frames["line"][rows]): ip for ip, rows in zip(samples["ip"], samples.stacks, strict=True)
        }
        inlined = line_of("the hot loop"), line_of("calls innermost")
        main = ip_of[line_of("calls holder"),]
        with open_elf(str(path)) as elf:
            script.comm(pid, path.name).mmap(pid, BASE, elf.size, str(path), build_id=build_id_in(elf))
        for call in ["calls middle:"] + ["calls middle for longer"] * 3:
            ip = ip_of[(*inlined, line_of(call))]
            # The return address is past the call, whose line must be found all the same.
            script.sample(pid, ip, CONTEXT_USER, ip, main + 1)
        script.sample(pid, main, CONTEXT_USER, main)
    return script.recording()
