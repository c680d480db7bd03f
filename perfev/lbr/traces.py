"""Adding up the branch stacks of a recording for one program, as offsets in its file."""

from collections.abc import Callable, Iterator

import numpy as np

from perfev.abi.record_enums import CpuMode
from perfev.analysis.spaces.locate import Space, locate
from perfev.analysis.spaces.replay import Tasks
from perfev.analysis.spaces.sideband import sideband_of
from perfev.errors import EventError
from perfev.lbr.entries import Piece, Totals, pieces, with_every_branch
from perfev.lbr.program import OUTSIDE, Program
from perfev.records.branch_stacks import samples_with_branches
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Ragged

Sieve = Callable[[Ragged], Ragged]
"""Takes out of some stacks the entries that a format's own tool would pass over."""


class Traces:
    """The totals of a recording, batch after batch.

    A trace is a taken branch with the run after it: a source, a target and an end. Any of them can be OUTSIDE, as is
    the end of a stack's newest entry.
    """

    def __init__(self, program: Program, taker: str, sieve: Sieve | None = None) -> None:
        self.program = program
        self._taker = taker
        self._sieve = sieve
        self._tasks = Tasks()
        self._traces: list[Totals] = []
        self._ips: list[Totals] = []

    def add(self, batch: Recording) -> None:
        samples = samples_with_branches(batch)
        is_usable = with_every_branch(samples, self._taker)
        if "pid" not in samples:
            raise EventError(f"{self._taker} needs each sample's process, for its mappings; add 'tid' to the fields")
        sideband = sideband_of(batch)
        self.program.notice(batch.metadata, sideband.mappings)
        history = self._tasks.replay(sideband, samples)
        # A sample in the kernel can have branches in its process too. A guest's addresses are in no known space.
        is_guest = samples["cpumode"] >= CpuMode.GUEST_KERNEL
        spaces = history.space_numbers(np.where(is_guest, CpuMode.GUEST_USER, CpuMode.USER))

        in_memory = Totals.merged(self._traces_in_memory(pieces(samples, is_usable), spaces))
        self._traces = [Totals.merged([*self._traces, self._in_file(in_memory, history.spaces)])]
        ips = samples["ip"] if "ip" in samples else np.zeros(len(samples), np.uint64)
        in_memory = Totals.of([spaces[is_usable], ips[is_usable]])
        self._ips = [Totals.merged([*self._ips, self._in_file(in_memory, history.spaces)])]

    def traces(self) -> Totals:
        """The keys are source, target and end, and the one sum is of the mispredictions."""
        if not (self._traces and len(self._traces[0].occurrences)):
            raise self.program.why_absent()
        return self._traces[0]

    def ips(self) -> Totals:
        """Where the samples themselves fell."""
        return self._ips[0]

    def _traces_in_memory(self, parts: Iterator[Piece], spaces: Array) -> Iterator[Totals]:
        for piece in parts:
            if self._sieve:
                piece = piece._replace(stacks=self._sieve(piece.stacks))
            entries = piece.stacks.values
            run_ends = piece.run_ends()
            ends = np.zeros(len(entries), np.uint64)
            ends[run_ends + 1] = entries["from_ip"][run_ends]
            keys = [piece.each_entry(spaces[piece.rows]), entries["from_ip"], entries["to_ip"], ends]
            taken = np.flatnonzero(piece.are_taken())
            yield Totals.of([key[taken] for key in keys], [entries["mispred"][taken]])

    def _in_file(self, in_memory: Totals, spaces: list[Space]) -> Totals:
        """From totals by a space and some addresses to totals by offsets, without those that are wholly elsewhere."""
        space_numbers, *addresses = in_memory.keys
        located = locate(spaces, np.tile(space_numbers, len(addresses)), np.concatenate(addresses))
        offsets = self.program.offsets(located).reshape(len(addresses), -1)
        in_file = in_memory.by(*offsets)
        return in_file.only(np.any([key != OUTSIDE for key in in_file.keys], axis=0))
