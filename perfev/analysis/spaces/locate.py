"""Finding addresses in address spaces. Nothing here has state or reads a file."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from perfev.analysis.spaces.ranges import Ranges
from perfev.analysis.spaces.sideband import Region
from perfev.records.grouping import distinct, run_starts
from perfev.tables.arrays import Array


class Space(NamedTuple):
    """What a process, or the kernel, had mapped at one time."""

    pid: int
    regions: Ranges[Region]


class Place(NamedTuple):
    """A region as seen from the process ``pid``. The region is None where nothing is known to be mapped."""

    pid: int
    region: Region | None


class Located(NamedTuple):
    """The answer to a query. A location is one distinct address in one address space."""

    locations: Array
    """For each address of the query, the number of its location."""
    addresses: Array
    """The address of each location."""
    place_numbers: Array
    """For each location, which of ``places`` it lies in."""
    places: list[Place]


def locate(spaces: Sequence[Space], space_numbers: Array, addresses: Array) -> Located:
    """Find each of ``addresses`` in its own space: ``addresses[i]`` in ``spaces[space_numbers[i]]``."""
    examples, locations = distinct(space_numbers, addresses)
    space_numbers = space_numbers[examples]
    addresses = addresses[examples]

    # Once they are sorted, the addresses in one region are neighbours, and one look-up serves them all.
    order = np.lexsort((addresses, space_numbers))
    sorted_spaces = space_numbers[order]
    sorted_addresses = addresses[order].tolist()
    places: list[Place] = []
    known: dict[tuple[int, int], int] = {}
    run_places = []
    run_lengths = []
    for position, stop in pairwise([*run_starts(sorted_spaces).tolist(), len(order)]):
        pid, regions = spaces[sorted_spaces[position]]
        while position < stop:
            region, end = regions.find(sorted_addresses[position])
            number = known.setdefault((pid, id(region)), len(places))
            if number == len(places):
                places.append(Place(pid, region))
            after = bisect_left(sorted_addresses, end, position, stop)
            run_places.append(number)
            run_lengths.append(after - position)
            position = after

    place_numbers = np.empty(len(order), np.intp)
    place_numbers[order] = np.repeat(np.array(run_places, np.intp), np.array(run_lengths, np.intp))
    return Located(locations, addresses, place_numbers, places)
