"""From located addresses to a table of frames."""

from typing import NamedTuple

import numpy as np

from perfev.analysis.grouping import distinct, groups
from perfev.analysis.spaces.locate import Located, Place
from perfev.analysis.symbolized import Placement
from perfev.analysis.symbols.images import Image, Images, bias_of
from perfev.analysis.symbols.machine import KERNEL_NAME
from perfev.analysis.symbols.sources import Options, Sources
from perfev.records.columns import Columns
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Column, Labels, Ragged, spans


class Resolved(NamedTuple):
    """The frames of some locations. One location can have several, which are then consecutive rows of ``frames``."""

    frames: Columns
    innermost: Array
    """For each location, its first row of ``frames``."""
    depths: Array
    """For each location, how many rows it has."""
    image_numbers: Array
    """For each row of ``frames``, which of ``placements`` is that of its image."""
    placements: list[Placement]

    def stacks(self, locations: Ragged) -> Ragged:
        """Replace each location in those lists by all of its frames."""
        firsts = self.innermost.take(locations.values)
        if (self.depths == 1).all():
            return Ragged(locations.offsets, firsts)
        offsets, rows = spans(firsts, self.depths[locations.values])
        return Ragged(offsets[locations.offsets], rows.astype(np.int32))


class Resolver:
    """Names the locations of one recording, batch after batch."""

    def __init__(self, metadata: Metadata, options: Options) -> None:
        self.sources = Sources(metadata, options)
        self._images = Images()

    def notice(self, metadata: Metadata, mappings: list[Mmap]) -> None:
        """Learn from all mappings of a batch, whether or not a sample fell in them."""
        self._images.notice(metadata, mappings)
        for mapping in mappings:
            if mapping.filename.startswith(KERNEL_NAME):
                self.sources.kernel.text = mapping

    def resolve(self, located: Located) -> Resolved:
        """Locations that are at the same offset of the same image share their frames, whatever their process."""
        images, example_places, image_of_place, biases = self._images_of(located.places)
        image_numbers = image_of_place[located.place_numbers]
        offsets = located.addresses - biases[located.place_numbers]
        examples, spot_of_location = distinct(image_numbers, offsets)

        # A spot is one distinct offset of one image. Each image's source names all of its spots in one call.
        image_numbers = image_numbers[examples]
        offsets = offsets[examples]
        depths = np.ones(len(examples), np.int64)
        named = []
        for number, spots in groups(image_numbers):
            found = self.sources.of(images[number], example_places[number]).names(offsets[spots])
            if found.depths is not None:
                depths[spots] = found.depths
            named.append((spots, found.symbols))

        firsts = np.cumsum(depths) - depths
        symbol_codes = np.zeros(depths.sum(), np.int32)
        symbol_names: list[str] = []
        for spots, symbols in named:
            _, rows = spans(firsts[spots], depths[spots])
            symbol_codes[rows] = symbols.codes + len(symbol_names)
            symbol_names += symbols.names

        image_numbers = np.repeat(image_numbers, depths)
        columns: dict[str, Column] = {
            "dso": Labels(image_numbers, [image.dso for image in images]),
            "symbol": Labels(symbol_codes, symbol_names),
            "offset": np.repeat(offsets, depths),
            "kernel": np.array([image.is_kernel for image in images], bool)[image_numbers],
            "path": Labels(image_numbers, [image.path for image in images]),
        }
        return Resolved(
            Columns(columns, title="frames", formats={"offset": "hex"}),
            firsts.astype(np.int32)[spot_of_location],
            depths[spot_of_location],
            image_numbers,
            [
                Placement(bias_of(image, place), image.build_id)
                for image, place in zip(images, example_places, strict=True)
            ],
        )

    def _images_of(self, places: list[Place]) -> tuple[list[Image], list[Place], Array, Array]:
        """The distinct images with one place of each, and for every place the number of its image and its bias."""
        numbers: dict[Image, int] = {}
        example_places = []
        image_of_place = []
        biases = []
        for place in places:
            image = self._images.at(place)
            if image not in numbers:
                numbers[image] = len(numbers)
                example_places.append(place)
            image_of_place.append(numbers[image])
            biases.append(bias_of(image, place))
        return list(numbers), example_places, np.array(image_of_place, np.int32), np.array(biases, np.uint64)
