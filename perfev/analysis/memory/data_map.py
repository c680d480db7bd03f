"""The mapping that each sample's data address was in, at the sample's time."""

import dataclasses
import mmap

import numpy as np

from perfev._util.lazy import cached_property
from perfev.abi.record_enums import CpuMode
from perfev.analysis.memory.remaps import remaps_of, with_remaps
from perfev.analysis.spaces.locate import locate
from perfev.analysis.spaces.replay import Tasks
from perfev.analysis.spaces.sideband import Region, sideband_of
from perfev.errors import EventError
from perfev.records.kinds import Mmap, Mmap2
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

SMALLEST_PAGE = 4096
HEAP = "[heap]"
NO_DATA_MAPPINGS = "this recording has no data mappings; add 'mmap_data' to track=, or -d to perf record"


class DataMap:
    """One replay of a recording, with every ``addr`` located. A location is a page of one address space."""

    def __init__(self, recording: Recording) -> None:
        if recording._is_later_batch:
            raise EventError("the mappings of this batch are in earlier ones; join the batches with perfev.concat()")
        self.recording = recording
        self.samples = recording.samples
        self.samples._prepare("pid", "tid", "addr")
        self.remaps = {id(remap.record): remap for remap in remaps_of(recording)}
        self.sideband = with_remaps(sideband_of(recording), list(self.remaps.values()))
        history = Tasks().replay(self.sideband, self.samples)
        self._spaces = history.spaces
        # The kernel also touches user memory, so the address is looked for in the process whatever the CPU's mode.
        self._space_numbers = history.space_numbers(CpuMode.USER)

        self._moved: dict[int, Mmap | None] = {}
        for key, remap in self.remaps.items():
            source = self._mapping_in(self._space_numbers[remap.row], remap.old_address)
            if source is not None:
                offset = source.pgoff + remap.old_address - source.addr
                source = dataclasses.replace(source, addr=remap.record.addr, len=remap.record.len, pgoff=offset)
            self._moved[key] = source

        # Mappings are made of whole pages, and there are far fewer pages to look up than addresses.
        pages = self.samples["addr"] & ~np.uint64(SMALLEST_PAGE - 1)
        self.located = locate(self._spaces, self._space_numbers, pages)
        self.mappings = [self.mapping_of(place.region) for place in self.located.places]
        """The mapping of each place, if one is known."""

    @cached_property
    def has_address(self) -> Array:
        """For each sample. An event that knows no address writes 0."""
        mask: Array = self.samples["addr"] != 0
        return mask

    @property
    def locations(self) -> Array:
        """The location of each sample."""
        return self.located.locations

    def mapping_of(self, region: Region | None) -> Mmap | None:
        """The same region, or for one that mremap made, a copy of its source at the new address."""
        return self._moved.get(id(region), region) if isinstance(region, Mmap) else None

    def neighbour(self, place: int, address: int) -> Mmap | None:
        """What was mapped at another address while that place was in use."""
        return self._mapping_in(self._space_of_place[place], address)

    @cached_property
    def lacks_mappings(self) -> bool:
        """Whether some user address is in no mapping because only those of code were recorded."""
        if not all(mapping.executable for mapping in self.sideband.mappings):
            return False
        return bool((self.is_unmapped & (self.located.addresses.view(np.int64) > 0)).any())

    @cached_property
    def is_unmapped(self) -> Array:
        """For each location."""
        return np.array([mapping is None for mapping in self.mappings], bool).take(self.located.place_numbers)

    @cached_property
    def _space_of_place(self) -> Array:
        of_location = np.empty(len(self.located.addresses), np.int32)
        of_location[self.locations] = self._space_numbers
        numbers = np.empty(len(self.mappings), np.int32)
        numbers[self.located.place_numbers] = of_location
        return numbers

    def _mapping_in(self, space_number: int, address: int) -> Mmap | None:
        region, _ = self._spaces[space_number].regions.find(address)
        return self.mapping_of(region)


def is_private_memory(mapping: Mmap) -> bool:
    """Whether it is anonymous memory of one process. The kernel merges such mappings where they touch."""
    return mapping.filename.startswith(("//anon", "[anon:", HEAP))


def is_shared(mapping: Mmap) -> bool:
    return isinstance(mapping, Mmap2) and bool(mapping.flags & mmap.MAP_SHARED)


def is_inaccessible(mapping: Mmap | None) -> bool:
    return isinstance(mapping, Mmap2) and mapping.prot == 0


def end_of(mapping: Mmap) -> int:
    return mapping.addr + mapping.len
