"""From located addresses to a table of frames."""

from typing import NamedTuple

import numpy as np

from perfev.analysis.spaces.locate import Located, Place
from perfev.analysis.symbolized import INLINE, Placement
from perfev.analysis.symbols.binaries import Binary
from perfev.analysis.symbols.frames import Frames, scattered_labels
from perfev.analysis.symbols.images import Image, Images, Kind, bias_of
from perfev.analysis.symbols.jit_places import JitPlaces
from perfev.analysis.symbols.machine import KERNEL_NAME
from perfev.analysis.symbols.python import PythonNames
from perfev.analysis.symbols.sources import Options, Sources
from perfev.records.columns import Columns
from perfev.records.grouping import distinct, groups, look_up
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.tables.arrays import Array, Column, Labels, Ragged, spans

_KINDS = "native", INLINE, "kernel", "jit", "python"
_NO_ADDRESS = np.uint64(2**64 - 1)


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

    @property
    def outermost(self) -> Array:
        """For each location, its last row of ``frames``, which is that of the function with the symbol."""
        rows: Array = self.innermost + self.depths - 1
        return rows

    def stacks(self, locations: Ragged) -> Ragged:
        """Replace each location in those lists by all of its frames."""
        firsts = look_up(self.innermost, locations.values)
        if (self.depths == 1).all():
            return Ragged(locations.offsets, firsts)
        offsets, rows = spans(firsts, self.depths[locations.values])
        return Ragged(offsets[locations.offsets], rows.astype(np.int32))


class Resolver:
    """Names the locations of one recording, batch after batch."""

    def __init__(self, metadata: Metadata, options: Options, *, lines: bool) -> None:
        self.sources = Sources(metadata, options)
        self.images = Images()
        self.jit_places = JitPlaces(self.images, self.sources)
        self.python = PythonNames()
        self._lines = None
        if lines:
            from perfev.analysis.symbols.lines import LineSources

            self._lines = LineSources(metadata, options)

    @property
    def problems(self) -> dict[str, str]:
        """For each file that lacks names or lines, the reason."""
        line_problems = self._lines.problems if self._lines else {}
        return line_problems | self.sources.problems

    def notice(self, metadata: Metadata, mappings: list[Mmap]) -> None:
        """Learn from all mappings of a batch, whether or not a sample fell in them."""
        self.images.notice(metadata, mappings)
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
        addresses = np.full(len(examples), _NO_ADDRESS)
        depths = np.ones(len(examples), np.int64)
        found = []
        for number, spots in groups(image_numbers):
            addresses[spots], frames = self._frames_at(images[number], example_places[number], offsets[spots])
            if frames.depths is not None:
                depths[spots] = frames.depths
            found.append((spots, frames))

        firsts = np.cumsum(depths) - depths
        parts = [(spans(firsts[spots], depths[spots])[1], frames) for spots, frames in found]
        image_numbers = np.repeat(image_numbers, depths)
        addresses = np.repeat(addresses, depths)
        count = len(image_numbers)
        kinds = np.full(count, _KINDS.index(INLINE), np.int32)
        outermost = firsts + depths - 1
        kinds[outermost] = np.array([_KINDS.index(_kind_of(image)) for image in images])[image_numbers[outermost]]
        lines = np.zeros(count, np.int32)
        for rows, frames in parts:
            if frames.lines is not None:
                lines[rows] = frames.lines

        has_address = addresses != _NO_ADDRESS
        columns: dict[str, Column] = {
            "dso": Labels(image_numbers, [image.dso for image in images]),
            "symbol": scattered_labels(count, [(rows, frames.symbols) for rows, frames in parts]),
            "offset": np.repeat(offsets, depths),
            "kernel": np.array([image.is_kernel for image in images], bool)[image_numbers],
            "path": Labels(image_numbers, [image.path for image in images]),
            "kind": Labels(kinds, _KINDS),
            "address": np.where(has_address, addresses, np.uint64(0)),
            "file": scattered_labels(count, [(rows, frames.files) for rows, frames in parts]),
            "line": lines,
        }
        valid = {"address": has_address, "line": lines > 0}
        return Resolved(
            Columns(columns, valid=valid, title="frames", formats={"offset": "hex"}),
            firsts.astype(np.int32)[spot_of_location],
            depths[spot_of_location],
            image_numbers,
            [
                Placement(bias_of(image, place), image.build_id)
                for image, place in zip(images, example_places, strict=True)
            ],
        )

    def _frames_at(self, image: Image, place: Place, offsets: Array) -> tuple[Array, Frames]:
        """The address that each offset has in the image's ELF file, and the frames there."""
        if image.kind == Kind.PYTHON:
            return np.full(len(offsets), _NO_ADDRESS), self.python.frames(offsets)
        source = self.sources.of(image, place)
        names = source.names(offsets)
        if not isinstance(source, Binary):
            return np.full(len(offsets), _NO_ADDRESS), Frames(names.symbols)
        addresses = source.addresses(offsets)
        if self._lines is None:
            return addresses, Frames(names.symbols)
        return addresses, self._lines.frames(image, place, addresses, names.symbols)

    def _images_of(self, places: list[Place]) -> tuple[list[Image], list[Place], Array, Array]:
        """The distinct images with one place of each, and for every place the number of its image and its bias."""
        numbers: dict[Image, int] = {}
        example_places = []
        image_of_place = []
        biases = []
        for place in places:
            image = self.images.at(place)
            if image not in numbers:
                numbers[image] = len(numbers)
                example_places.append(place)
            image_of_place.append(numbers[image])
            biases.append(bias_of(image, place))
        return list(numbers), example_places, np.array(image_of_place, np.int32), np.array(biases, np.uint64)


def _kind_of(image: Image) -> str:
    """The kind of the frames in an image that are not inlined calls."""
    if image.is_kernel:
        return "kernel"
    return {Kind.JIT: "jit", Kind.PYTHON: "python"}.get(image.kind, "native")
