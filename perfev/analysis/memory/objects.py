"""The object that each sample's data address was in."""

import os
from typing import NamedTuple

import numpy as np

from perfev.analysis.memory.buffers import Buffer
from perfev.analysis.memory.data_map import (
    NO_DATA_MAPPINGS,
    SMALLEST_PAGE,
    DataMap,
    end_of,
    is_inaccessible,
    is_private_memory,
)
from perfev.analysis.memory.heaps import heap_starts
from perfev.analysis.memory.lifetimes import Lifetimes
from perfev.analysis.memory.modules import Module, Modules
from perfev.analysis.memory.thread_stacks import ThreadStacks
from perfev.analysis.spaces.sideband import is_anonymous
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.sources import Options
from perfev.errors import warn
from perfev.records.columns import Columns
from perfev.records.grouping import distinct, groups, look_up
from perfev.records.kinds import Mmap
from perfev.tables.arrays import Array, Column, Labels

_NONE = -1
_NO_FILE = ""


class Objects(NamedTuple):
    table: Columns
    """The ``object``, ``kind``, ``pid``, ``address``, ``bytes`` and ``object_file`` of each, with samples or not."""
    numbers: Array
    """For each sample, its row of ``table``. A sample without an address is in the unknown object of its process."""


class _Object(NamedTuple):
    name: str
    kind: str
    pid: int
    address: int = 0
    size: int = 0
    file: str = _NO_FILE


def objects_of(data: DataMap, buffers: list[Buffer], options: Options) -> Objects:
    """Every sample starts in its mapping. Variables, stacks and named buffers then take the samples that are theirs."""
    finder = _Finder(data, Modules(data, options))
    finder.find_stacks(ThreadStacks(data.sideband))
    if buffers:
        finder.find_buffers(buffers, Lifetimes(data))
    elif data.lacks_mappings:  # named buffers need no mappings, so with those it is only said in the title
        warn(NO_DATA_MAPPINGS)
    return Objects(finder.table(), finder.numbers)


class _Finder:
    def __init__(self, data: DataMap, modules: Modules) -> None:
        self._data = data
        self._addresses = data.samples["addr"]
        self._objects: list[_Object] = []
        self._known: dict[object, int] = {}
        located = data.located
        self._pids = [place.pid for place in located.places]
        heaps = heap_starts(data.sideband)
        of_place = [self._of_mapping(*each, heaps) for each in zip(self._pids, data.mappings, strict=True)]
        of_location = np.array(of_place, np.int32)[located.place_numbers]

        is_kernel = data.is_unmapped & (located.addresses.view(np.int64) < 0)
        if is_kernel.any():
            of_location[is_kernel] = self._number(_Object("[kernel]", "kernel", _NONE))
        self.numbers = self._with_variables(of_location, modules)

    def table(self) -> Columns:
        names, kinds, pids, addresses, sizes, files = zip(*self._objects, strict=True) if self._objects else [()] * 6
        table: dict[str, Column] = {
            "object": Labels.of(names),
            "kind": Labels.of(kinds),
            "pid": np.array(pids, np.int32),
            "address": np.array(addresses, np.uint64),
            "bytes": np.array(sizes, np.uint64),
            "object_file": Labels.of(files),
        }
        is_placed = np.array(sizes, bool)
        valid = {"pid": np.array(pids) >= 0, "address": is_placed, "bytes": is_placed}
        return Columns(table, valid=valid | {"object_file": np.array(files, object) != _NO_FILE})

    def _with_variables(self, of_location: Array, modules: Modules) -> Array:
        """The object of each sample, from that of each location."""
        numbers: dict[tuple[int, Module], int] = {}
        of_place = np.full(len(self._pids), _NONE, np.int32)
        for place, pid in enumerate(self._pids):
            if module := modules.at(place):
                of_place[place] = numbers.setdefault((pid, module), len(numbers))
        loaded = list(numbers)
        module_numbers = self._numbers_of_locations(of_place, [module.end for _, module in loaded])

        # Most pages lie wholly in one variable, or in none. Only on the others does each address need a look-up.
        pages = self._data.located.addresses
        inside = np.flatnonzero(module_numbers != _NONE)
        is_divided = np.zeros(len(pages), bool)
        for number, positions in groups(module_numbers[inside]):
            (pid, module), own = loaded[number], inside[positions]
            of_location[own] = self._in_module(pid, module, pages[own])
            if module.variables:
                is_divided[own] = module.variables.changes_within(module.own(pages[own]), SMALLEST_PAGE)
        of_sample = look_up(of_location, self._data.locations)

        rows = self._rows_in(is_divided)
        locations = self._data.locations[rows]
        examples, spots = distinct(locations, self._addresses[rows])
        of_spot = np.empty(len(examples), np.int32)
        for number, own in groups(module_numbers[locations[examples]]):
            of_spot[own] = self._in_module(*loaded[number], self._addresses[rows[examples[own]]])
        of_sample[rows] = of_spot[spots]
        return of_sample

    def find_stacks(self, threads: ThreadStacks) -> None:
        of_place = np.full(len(self._pids), _NONE, np.int32)
        for place, mapping in enumerate(self._data.mappings):
            number = threads.number_of(mapping) if mapping else None
            if mapping and number is not None and is_inaccessible(self._data.neighbour(place, mapping.addr - 1)):
                of_place[place] = number
        stack_numbers = self._numbers_of_locations(of_place, [stack.end for stack in threads.stacks])
        rows = self._rows_in(stack_numbers != _NONE)
        numbers = stack_numbers[self._data.locations[rows]]
        pids = self._data.samples["pid"][rows]
        owners = threads.owners(numbers, rows, pids, self._data.samples["tid"][rows])
        is_owned = owners >= 0
        keys = numbers[is_owned], pids[is_owned], owners[is_owned]
        examples, codes = distinct(*keys)
        found = []
        for number, pid, tid in zip(*(key[examples].tolist() for key in keys), strict=True):
            stack = threads.stacks[number]
            found.append(self._number(_Object(f"[stack:{tid}]", "stack", pid, stack.start, stack.end - stack.start)))
        self.numbers[rows[is_owned]] = np.array(found, np.int32)[codes]

    def find_buffers(self, buffers: list[Buffer], lifetimes: Lifetimes) -> None:
        pids = self._data.samples["pid"]
        has_buffers = any(buffer.allocation for buffer in buffers)
        if has_buffers and len(pids) and os.getpid() not in {*self._pids, *self._data.sideband.pids.tolist()}:
            warn("the objects are in this process, which was not recorded; give another's as range(start, end)")
        for buffer in buffers:
            if buffer.allocation is None:
                self._give(buffer, self._rows_at(buffer, 0, buffer.end, slice(0, None)))
                continue
            for stay in lifetimes.stays(buffer.allocation):
                rows = self._rows_at(buffer, stay.shift, stay.end, stay.rows)
                self._give(buffer, rows[lifetimes.are_ours(rows, stay)])
                if stay.is_doubtful:
                    earlier = self._rows_at(buffer, stay.shift, stay.end, slice(0, stay.rows.start))
                    if count := np.count_nonzero(pids[earlier] == os.getpid()):
                        warn(f"{count:,} samples at the address of {buffer.name!r} seem to be older, and do not count")

    def _rows_at(self, buffer: Buffer, shift: int, end: int, among: slice) -> Array:
        # An address below the buffer wraps around, and so is too large.
        offsets = self._addresses[among] - np.uint64(buffer.start + shift)
        rows = np.flatnonzero(offsets < np.uint64(max(min(end, buffer.end) - buffer.start, 0)))
        if buffer.axes:
            rows = rows[buffer.holds(offsets[rows])]
        rows += among.start
        return rows

    def _give(self, buffer: Buffer, rows: Array) -> None:
        pids = self._data.samples["pid"][rows]
        examples, codes = distinct(pids)
        found = [_Object(buffer.name, "buffer", pid, buffer.start, buffer.size) for pid in pids[examples].tolist()]
        self.numbers[rows] = np.array([self._number(each) for each in found], np.int32)[codes]

    def _numbers_of_locations(self, of_place: Array, ends: list[int]) -> Array:
        """Each location has the number of its place, if it is below the end that goes with that number."""
        located = self._data.located
        numbers: Array = of_place[located.place_numbers]
        numbers[located.addresses >= np.array([*ends, 0], np.uint64)[numbers]] = _NONE
        return numbers

    def _rows_in(self, is_wanted: Array) -> Array:
        """The rows of the samples in some locations."""
        return np.flatnonzero(look_up(is_wanted, self._data.locations) if is_wanted.any() else [])

    def _in_module(self, pid: int, module: Module, addresses: Array) -> Array:
        """What is in no variable, such as code, goes to the file."""
        whole = _Object(module.path, "file", pid, module.start, module.end - module.start, module.path)
        rest = self._number(whole, key=(pid, module.path))
        if module.variables is None:
            return np.full(len(addresses), rest)
        own_addresses = module.own(addresses)
        starts, sizes = module.variables.spans(own_addresses)
        examples, codes = distinct(starts, sizes)
        names = module.variables.names(own_addresses[examples])
        found = [
            self._number(_Object(name, "static", pid, (start + module.bias) % 2**64, size, module.path))
            if size
            else rest
            for name, start, size in zip(names, starts[examples].tolist(), sizes[examples].tolist(), strict=True)
        ]
        numbers: Array = np.array(found, np.int32)[codes]
        return numbers

    def _of_mapping(self, pid: int, mapping: Mmap | None, heaps: set[tuple[int, int]]) -> int:
        if mapping is None:
            return self._number(_Object(UNKNOWN, UNKNOWN, pid))
        name = mapping.filename
        found = _Object(name, "file", pid, mapping.addr, mapping.len)
        if is_private_memory(mapping) and (mapping.pid, mapping.addr) in heaps:
            found = found._replace(name="[heap]", kind="heap")
        elif name.startswith("[stack"):
            return self._number(found._replace(kind="stack"), key=(pid, name, end_of(mapping)))
        elif is_anonymous(mapping):
            found = found._replace(name="[anon]" if name == "//anon" else name, kind="anonymous")
        elif name.startswith("["):  # such as [vdso]
            found = found._replace(kind="kernel")
        else:
            return self._number(found._replace(file=name), key=(pid, name))
        return self._number(found, key=(pid, found.name, mapping.addr))

    def _number(self, found: _Object, key: object = None) -> int:
        """Mappings with the same key are one object, which has the place of the largest. A heap grows, for one."""
        number = self._known.setdefault(key or found, len(self._objects))
        if number == len(self._objects):
            self._objects.append(found)
        elif found.size > self._objects[number].size:
            self._objects[number] = found
        return number
