"""Profiles that compilers and BOLT read. Each format counts as its own tool does when that reads perf.data."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.analysis.symbolizer import check_is_recording
from perfev.errors import EventError, warn
from perfev.lbr.entries import Totals
from perfev.lbr.program import OUTSIDE, Contents, Program
from perfev.lbr.traces import Sieve, Traces
from perfev.perfdata.destination import Destination, writing
from perfev.records.branch_stacks import KERNEL_HALF
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Ragged
from perfev.targets import Path

# Some CPUs give the newest entry twice. That can also be a real loop, but hardly one without a branch in so many bytes.
_LONGEST_REPEATED_LOOP = np.uint64(0x1000)
# llvm-profgen counts from the start of the first page of code, takes every page to have this size, and has one
# address for all that is not its program's own code. That includes the stubs through which libraries are called.
_LLVM_PAGE_SIZE = 0x1000
_LLVM_ELSEWHERE = np.uint64(1)


def write_autofdo(recording: Recording, binary: Path, path: Destination, *, llvm: bool = False) -> None:
    """Write the branches in one program or library as a profile from which a compiler's is made.

    By default it is AutoFDO's text of ranges, addresses and branches, for ``create_gcov --profiler=text`` and
    ``create_llvm_prof --profiler=text``.

    :param recording: one that was made with ``branches="any"``.
    :param binary: the file that ran, or any copy of that build. Without ``llvm``, its name in the recording will do.
    :param path: a path or a binary file object.
    :param llvm: write what ``llvm-profgen --unsymbolized-profile`` reads.

    >>> perfev.lbr.write_autofdo(recording, "./server", "server.profgen", llvm=True)
    """
    _write_whole("write_autofdo", "llvm" if llvm else "autofdo", recording, binary, path)


def write_bolt(recording: Recording, binary: Path, path: Destination) -> None:
    """Write the branches in one program or library as BOLT's pre-aggregated profile, for ``llvm-bolt --pa -p``.

    :param recording: one that was made with ``branches="any"``.
    :param binary: the file that BOLT will be given, with its symbols.
    :param path: a path or a binary file object.

    >>> perfev.lbr.write_bolt(recording, "./server", "server.preagg")
    """
    _write_whole("write_bolt", "bolt", recording, binary, path)


def _write_whole(taker: str, kind: str, recording: Recording, binary: Path, path: Destination) -> None:
    check_is_recording(recording, taker)
    if recording._is_later_batch:
        raise EventError(f"{taker} needs a whole recording: the mappings of this batch are in earlier ones")
    write_profile(kind, [recording], binary, path, taker=taker)
    if recording.lost_sideband:
        warn(f"{recording.lost_sideband:,} sideband records were lost, so the profile may lack some processes")


def write_profile(kind: str, batches: Iterable[Recording], binary: Path, path: Destination, *, taker: str) -> None:
    """Write one of the formats, from all batches of a recording. Errors name ``taker``."""
    chosen = _FORMATS[kind]
    program = Program(binary, needs_file=chosen.needs_file)
    if program.contents and isinstance(path, str | os.PathLike) and _is_same_file(path, program.path):
        raise EventError(f"the profile would replace {printable(program.path)} itself")
    traces = Traces(program, taker, chosen.sieve)
    for batch in batches:
        traces.add(batch)
    text = "".join(f"{line}\n" for line in chosen.lines(traces))
    with writing(path) as file:
        file.write(text.encode())


def _is_same_file(path: Path, existing: str) -> bool:
    return os.path.exists(path) and os.path.samefile(path, existing)


def _autofdo_lines(traces: Traces) -> Iterator[str]:
    """Its numbers are offsets in the file."""
    totals = traces.traces()
    source, target, end = totals.keys
    yield from _section("{:x}-{:x}:{}", _inside(totals.by(target, end)))
    yield from _section("{:x}:{}", traces.ips())
    yield from _section("{:x}->{:x}:{}", _inside(totals.by(source, target)))


def _llvm_lines(traces: Traces) -> Iterator[str]:
    totals, contents = traces.traces(), traces.program.contents
    assert contents
    source, target, end = (_own_code(contents, offsets) for offsets in totals.keys)
    # A call from elsewhere is kept, because it adds to the count of the function's entry.
    branches = _inside(totals.by(np.where(source == OUTSIDE, _LLVM_ELSEWHERE, source), target))
    ranges = _inside(totals.by(target, end))

    base = np.uint64(contents.binary.segments[0].address // _LLVM_PAGE_SIZE * _LLVM_PAGE_SIZE)
    for form, section in ("{:x}-{:x}:{}", ranges), ("{:x}->{:x}:{}", branches):
        yield from _section(form, section._replace(keys=[key - base for key in section.keys]))


def _own_code(contents: Contents, offsets: Array) -> Array:
    addresses = contents.binary.addresses(offsets)
    for section in contents.stubs:
        addresses[addresses - np.uint64(section.address) < np.uint64(section.size)] = OUTSIDE
    return addresses


def _bolt_lines(traces: Traces) -> Iterator[str]:
    """Its numbers are the addresses that the file's symbols have, and 0 for what is elsewhere."""
    totals, contents = traces.traces(), traces.program.contents
    assert contents
    source, target, end = (contents.binary.addresses(offsets) for offsets in totals.keys)
    branches = totals.by(*(np.where(each == OUTSIDE, np.uint64(0), each) for each in (source, target)))
    branches = branches.only((branches.keys[0] | branches.keys[1]) != 0).in_order()
    yield from _formatted("B {:x} {:x} {} {}", *branches.keys, branches.occurrences, *branches.sums)

    # A run that is entered from another function may follow a call, and BOLT then counts the way from that call too.
    functions = contents.binary.table.symbol_numbers
    is_from_within = (source != OUTSIDE) & (functions(source) == functions(target))
    for letter, rows in ("F", is_from_within), ("f", ~is_from_within):
        runs = _inside(totals.only(rows).by(target[rows], end[rows])).in_order()
        yield from _formatted(letter + " {:x} {:x} {}", *runs.keys, runs.occurrences)


def _inside(pairs: Totals) -> Totals:
    first, second = pairs.keys
    return pairs.only((first != OUTSIDE) & (second != OUTSIDE))


def _section(form: str, totals: Totals) -> Iterator[str]:
    totals = totals.in_order()
    yield str(len(totals.occurrences))
    yield from _formatted(form, *totals.keys, totals.occurrences)


def _formatted(form: str, *columns: Array) -> Iterator[str]:
    return map(form.format, *(column.tolist() for column in columns))


def _without_repeated_newest(stacks: Ragged) -> Ragged:
    newest = stacks.offsets[:-1][stacks.lengths > 1]
    sources, targets = stacks.values["from_ip"], stacks.values["to_ip"]
    is_repeated = (sources[newest] == sources[newest + 1]) & (targets[newest] == targets[newest + 1])
    # For a branch forwards, which cannot be taken twice in a row, the difference wraps around.
    is_repeated &= sources[newest] - targets[newest] > _LONGEST_REPEATED_LOOP
    is_kept = np.ones(len(sources), bool)
    is_kept[newest[is_repeated]] = False
    return stacks.filter(is_kept) if is_repeated.any() else stacks


def _without_kernel(stacks: Ragged) -> Ragged:
    """An interrupt or a system call then leaves whole the run in which it came."""
    is_kept = (stacks.values["from_ip"] | stacks.values["to_ip"]) < KERNEL_HALF
    return stacks if is_kept.all() else stacks.filter(is_kept)


class _Format(NamedTuple):
    lines: Callable[[Traces], Iterator[str]]
    sieve: Sieve | None
    needs_file: bool


_FORMATS = {
    "autofdo": _Format(_autofdo_lines, _without_repeated_newest, needs_file=False),
    "llvm": _Format(_llvm_lines, None, needs_file=True),
    "bolt": _Format(_bolt_lines, _without_kernel, needs_file=True),
}
