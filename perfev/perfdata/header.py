"""The start of a perf.data file, and the sections that it points to."""

from typing import NamedTuple

from perfev.abi.attr import MAX_SIZE, SIZES, ByteOrder
from perfev.errors import FormatError
from perfev.perfdata.description import Description
from perfev.perfdata.packing import Unpacker
from perfev.perfdata.source import Input, describe_content

MAGIC: dict[ByteOrder, bytes] = {"little": b"PERFILE2", "big": b"2ELIFREP"}
OLD_MAGIC = b"PERFFILE"  # before Linux 3.4, the same in either byte order
PIPE_HEADER_SIZE = 16
HEADER_SIZE = 104
SECTION_SIZE = 16
_HEADER_SIZE_WITHOUT_FEATURES = 72


class CutShort(FormatError):
    """The file ends early, or was never finished. What comes before that can be read."""


class Section(NamedTuple):
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


def identify(stream: Input) -> Description:
    """Tell the byte order and the mode, and consume nothing."""
    start = stream.look_ahead(PIPE_HEADER_SIZE)
    magic = start[:8]
    if magic not in (*MAGIC.values(), OLD_MAGIC):
        raise FormatError(f"not a perf.data file: {describe_content(stream.look_ahead(512))}")
    if len(start) < PIPE_HEADER_SIZE:
        raise FormatError("the file ends within its header, before any record", len(start))
    is_big = magic == MAGIC["big"] or (magic == OLD_MAGIC and start[8:12] == bytes(4))
    byteorder: ByteOrder = "big" if is_big else "little"
    size = int.from_bytes(start[8:], byteorder)
    if size != PIPE_HEADER_SIZE and not _HEADER_SIZE_WITHOUT_FEATURES <= size <= 4096:
        raise FormatError(f"the header gives its own size as {size}, which no version of perf writes", 8)
    return Description(byteorder, is_pipe=size == PIPE_HEADER_SIZE)


class FileHeader:
    """The header of a file that is not in pipe mode. Reading it adds the attrs to the description."""

    def __init__(self, stream: Input, description: Description) -> None:
        assert stream.size is not None
        self._stream, self._description, self._file_size = stream, description, stream.size
        self._unclaimed = stream.size
        reader = self._reader(Section(0, _HEADER_SIZE_WITHOUT_FEATURES), "header")
        size, entry_size, *sections = reader.unpack("8x8Q")
        attrs, self.data, event_types = map(Section, sections[::2], sections[1::2])
        self._bitmap = self._reader(Section(reader.at, 32), "header").data if size >= HEADER_SIZE else bytes(32)

        if not SIZES[0] <= entry_size - SECTION_SIZE <= MAX_SIZE or attrs.size % entry_size:
            raise FormatError(f"the header's {attrs.size} bytes of attrs are not entries of {entry_size} bytes", 16)
        table = self._reader(attrs, "list of events")
        while table.remaining:
            attr, ids = table.take(entry_size - SECTION_SIZE), Section(*table.unpack("QQ"))
            description.add_attr(attr, self._reader(ids, "list of ids").words(ids.size // 8))
        if event_types.size:
            description.add_event_types(self._reader(event_types, "list of names").data)
        if self.data.offset > self._file_size:
            raise FormatError("the records are said to start past the end of the file", 40)

    def read_features(self) -> None:
        """Add the feature sections to the description, as far as the file has them."""
        if self.data.size == 0:
            raise CutShort("the file was never finished, as when its writer is killed")
        if self.data.end > self._file_size:
            raise CutShort(
                f"the file is cut short: its records should go on to byte {self.data.end:,}", self._file_size
            )
        numbers = self._feature_numbers()
        table = self._reader(Section(self.data.end, SECTION_SIZE * len(numbers)), "list of features", CutShort)
        for number in numbers:
            section = Section(*table.unpack("QQ"))
            self._description.features[number] = self._reader(section, f"feature section {number}", CutShort).data

    def _feature_numbers(self) -> list[int]:
        # The bitmap is an array of longs. A 32-bit big-endian writer has the lowest features in its first four bytes.
        byteorder, bitmap = self._description.byteorder, self._bitmap
        first, second = (int.from_bytes(bitmap[at : at + 4], "big").bit_count() for at in (0, 4))
        width = 4 if byteorder == "big" and first > second else 8
        bits = sum(int.from_bytes(bitmap[at : at + width], byteorder) << 8 * at for at in range(0, 32, width))
        return [number for number in range(256) if bits >> number & 1]

    def _reader(self, section: Section, what: str, error: type[FormatError] = FormatError) -> Unpacker:
        if section.size and section.end > self._file_size:
            raise error(f"the file is cut short: it ends before the end of its {what}", self._file_size)
        # Sections do not overlap, so together they cannot be larger than the file.
        self._unclaimed -= section.size
        if self._unclaimed < 0:
            raise FormatError(f"its {what} overlaps other sections", section.offset)
        self._stream.go_to(section.offset)
        return Unpacker(self._stream.read_up_to(section.size), self._description.byteorder)
