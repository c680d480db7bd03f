"""Moving locations to the JIT code that they are really in, where their mapping alone does not show that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfev.analysis.spaces.locate import Located, Place
from perfev.analysis.spaces.sideband import CopiedText, EarlierCode
from perfev.analysis.symbolized import UNKNOWN
from perfev.analysis.symbols.images import Images, Kind
from perfev.analysis.symbols.sources import Sources
from perfev.binary.finders import MEMFD
from perfev.records.grouping import distinct, groups
from perfev.records.kinds import Mmap
from perfev.tables.arrays import Array


class JitPlaces(NamedTuple):
    images: Images
    sources: Sources

    def refined(self, located: Located, times_of_query: Callable[[], Array] | None) -> Located:
        """``times_of_query`` gives the time of each address of the query. It is called only if that matters."""
        self.sources.jit.look_again()
        located = self._out_of_files(located)
        return self._in_time(located, times_of_query) if times_of_query else located

    def _out_of_files(self, located: Located) -> Located:
        """Some compilers put their code in a memfd or a file, so that they can map it twice. That is no ELF file."""
        doubtful = np.array([self.images.may_hide_jit_code(place) for place in located.places], bool)
        if not doubtful.any():
            return located
        places, place_numbers = list(located.places), located.place_numbers.copy()
        candidates = np.flatnonzero(doubtful[place_numbers])
        for number, rows in groups(place_numbers[candidates]):
            pid, region = place = places[number]
            assert isinstance(region, Mmap)
            moved = candidates[rows]
            if not region.filename.startswith(MEMFD):
                moved = moved[self._has_jit_name(pid, region, located.addresses[moved])]
            if len(moved) and (isinstance(region, CopiedText) or not self._is_program(place)):
                place_numbers[moved] = len(places)
                places.append(Place(pid, Mmap(region.pid, region.tid, region.addr, region.len, 0, "//anon")))
        return located._replace(place_numbers=place_numbers, places=places)

    def _has_jit_name(self, pid: int, region: Mmap, addresses: Array) -> Array:
        found: Array = self.sources.jit.names(pid, region.pid, addresses) != UNKNOWN
        return found

    def _is_program(self, place: Place) -> bool:
        return self.sources.has_file(self.images.at(place), place)

    def _in_time(self, located: Located, times_of_query: Callable[[], Array]) -> Located:
        """A sample from before its address was reused gets a location of its own, with the name of that time."""
        is_timed = np.array([self._depends_on_time(place) for place in located.places], bool)
        if not is_timed.any():
            return located
        times = times_of_query()
        locations, places = located.locations.copy(), list(located.places)
        addresses, place_numbers = [located.addresses], [located.place_numbers]
        count = len(located.addresses)
        place_of_query = located.place_numbers[locations]
        timed = np.flatnonzero(is_timed[place_of_query])

        # A compiler has many mappings, and all that one process has from one creator are named in one call.
        owners: dict[tuple[int, int], int] = {}
        owner_of_place = np.array([owners.setdefault(_owners_of(place), len(owners)) for place in places])
        owner_list = list(owners)
        for owner, rows in groups(owner_of_place[place_of_query[timed]]):
            pid, creator = owner_list[owner]
            asked = timed[rows]
            wanted = located.addresses[locations[asked]]
            then = self.sources.jit.names(pid, creator, wanted, times[asked])
            last = self.sources.jit.names(pid, creator, wanted)
            pairs, pair_numbers = distinct(then.codes, last.codes)
            differs = np.array([then[row] != last[row] for row in pairs.tolist()], bool)[pair_numbers]
            asked, wanted, then = asked[differs], wanted[differs], then[differs]

            functions, function_numbers = distinct(then.codes)
            examples, new_locations = distinct(wanted, function_numbers)
            locations[asked] = count + new_locations
            count += len(examples)
            addresses.append(wanted[examples])
            place_numbers.append(len(places) + function_numbers[examples])
            places += [Place(pid, EarlierCode(creator, creator, 0, 0, 0, then[row])) for row in functions.tolist()]
        return Located(locations, np.concatenate(addresses), np.concatenate(place_numbers), places)

    def _depends_on_time(self, place: Place) -> bool:
        if not self.sources.jit.depends_on_time(*_owners_of(place)):
            return False
        return self.images.at(place).kind == Kind.JIT


def _owners_of(place: Place) -> tuple[int, int]:
    """The process, and the one that made the mapping."""
    return place.pid, place.region.pid if isinstance(place.region, Mmap) else place.pid
