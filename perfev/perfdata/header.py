"""The start of a perf.data file, and the sections that it points to.

In pipe mode the header is only the magic and its own size, and everything else comes as records. Otherwise it says
where the attrs and the records are, and has a bitmap of the feature sections that follow the records.
"""

from typing import NamedTuple

from perfev.abi.attr import MAX_SIZE, SIZES, ByteOrder
from perfev.errors import FormatError
from perfev.perfdata.content import describe_content
from perfev.perfdata.description import Description
from perfev.perfdata.features import MAX_FEATURES
from perfev.perfdata.packing import Unpacker
from perfev.perfdata.source import Input

MAGIC: dict[ByteOrder, bytes] = {"little": b"PERFILE2", "big": b"2ELIFREP"}
_OLD_MAGIC = b"PERFFILE"  # from before Linux 3.4; it is the same in either byte order
_ALL_MAGICS = (*MAGIC.values(), _OLD_MAGIC)
PIPE_HEADER_SIZE = 16
HEADER_SIZE = 104
SECTION_SIZE = 16
_HEADER_SIZE_WITHOUT_FEATURES = 72
_MAX_HEADER_SIZE = 4096
_BITMAP_SIZE = MAX_FEATURES // 8


class CutShort(FormatError):
    """The file ends early, or was never finished. What comes before that can be read."""


class Section(NamedTuple):
    """Where a part of the file is."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


def identify(stream: Input) -> Description:
    """Start a description with the byte order and the mode of a file. Nothing is consumed."""
    start = stream.look_ahead(PIPE_HEADER_SIZE)
    magic = start[:8]
    if magic not in _ALL_MAGICS:
        raise FormatError(f"not a perf.data file: {describe_content(stream.look_ahead(4096), _ALL_MAGICS)}")
    if len(start) < PIPE_HEADER_SIZE:
        raise FormatError("the file ends within its header, before any record", len(start))
    # After the old magic, only the size shows the byte order: it is small, so its first bytes are 0 if big-endian.
    is_big = magic == MAGIC["big"] or (magic == _OLD_MAGIC and start[8:12] == bytes(4))
    byteorder: ByteOrder = "big" if is_big else "little"
    size = int.from_bytes(start[8:], byteorder)
    if size != PIPE_HEADER_SIZE and not _HEADER_SIZE_WITHOUT_FEATURES <= size <= _MAX_HEADER_SIZE:
        raise FormatError(f"the header gives its own size as {size}, which no version of perf writes", 8)
    return Description(byteorder, is_pipe=size == PIPE_HEADER_SIZE)


class FileHeader:
    """The header of a file that is not in pipe mode. Reading it adds the attrs to the description."""

    def __init__(self, stream: Input, description: Description) -> None:
        assert stream.size is not None
        self._stream = stream
        self._description = description
        self._file_size = stream.size
        self._unclaimed = stream.size  # the bytes of the file that no section has taken yet
        reader = self._reader(Section(0, _HEADER_SIZE_WITHOUT_FEATURES), "header")
        size, entry_size = reader.unpack("8xQQ")
        attrs = Section(*reader.unpack("QQ"))
        self.data = Section(*reader.unpack("QQ"))
        event_types = Section(*reader.unpack("QQ"))
        self._bitmap = bytes(_BITMAP_SIZE)
        if size >= HEADER_SIZE:
            self._bitmap = self._reader(Section(reader.at, _BITMAP_SIZE), "header").data

        if not SIZES[0] <= entry_size - SECTION_SIZE <= MAX_SIZE or attrs.size % entry_size:
            raise FormatError(f"the header's {attrs.size} bytes of attrs are not entries of {entry_size} bytes", 16)
        table = self._reader(attrs, "list of events")
        while table.remaining:
            attr = table.take(entry_size - SECTION_SIZE)
            ids = Section(*table.unpack("QQ"))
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
        # The bitmap is an array of C longs, and nothing says how large the writer's were. That matters only if it
        # was big-endian. The lowest features, which every file has many of, are then in the first four bytes if a
        # long had 32 bits, and in the next four if it had 64.
        byteorder, bitmap = self._description.byteorder, self._bitmap
        in_first_four = int.from_bytes(bitmap[:4], "big").bit_count()
        in_next_four = int.from_bytes(bitmap[4:8], "big").bit_count()
        long_size = 4 if byteorder == "big" and in_first_four > in_next_four else 8
        bits = 0
        for at in range(0, _BITMAP_SIZE, long_size):
            bits |= int.from_bytes(bitmap[at : at + long_size], byteorder) << 8 * at
        return [number for number in range(MAX_FEATURES) if bits >> number & 1]

    def _reader(self, section: Section, what: str, error: type[FormatError] = FormatError) -> Unpacker:
        """Read a section. ``error`` is the class to raise if the file ends before the section does."""
        if section.size and section.end > self._file_size:
            raise error(f"the file is cut short: it ends before the end of its {what}", self._file_size)
        # Sections do not overlap, so together they cannot be larger than the file.
        self._unclaimed -= section.size
        if self._unclaimed < 0:
            raise FormatError(f"its {what} overlaps other sections", section.offset)
        self._stream.go_to(section.offset)
        data = self._stream.read_up_to(section.size)
        if len(data) < section.size:
            raise error(f"the file shrank while its {what} was read", section.offset + len(data))
        return Unpacker(data, self._description.byteorder)
