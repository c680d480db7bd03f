"""The layout of a file that perfev writes: header, ids, attrs, records, features."""

from collections.abc import Sequence

from perfev.abi.attr import SIZES
from perfev.abi.enums import ReadFormat, RecordType, SampleType
from perfev.perfdata.description import UPDATE_NAME
from perfev.perfdata.features import Feature, write_features
from perfev.perfdata.header import HEADER_SIZE, MAGIC, SECTION_SIZE
from perfev.perfdata.own_section import OwnSection
from perfev.perfdata.packing import Packer
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import Metadata
from perfev.records.sideband import SidebandCodec, frame, padded

# These describe how the file that was read stored its records.
_STORAGE_FEATURES = Feature.AUXTRACE, Feature.DIR_FORMAT, Feature.COMPRESSED
_MAX_NAME = 4096


class Layout:
    """Everything around the records of a recording."""

    def __init__(self, events: Sequence[RecordedEvent], metadata: Metadata) -> None:
        self._events, self._metadata = events, metadata
        self._packer = Packer(metadata.byteorder)
        # An older perf refuses an attr that is larger than its own, even if the rest is zero.
        self._attr_size = max((event.attr.min_size for event in events), default=SIZES[0])
        self._attrs = [event.attr.replace(size=self._attr_size).to_bytes(metadata.byteorder) for event in events]
        self._ids = [self._packer.pack(f"{len(event.ids)}Q", *event.ids) for event in events]
        self._attrs_offset = HEADER_SIZE + sum(map(len, self._ids))
        self.data_offset = self._attrs_offset + len(events) * (self._attr_size + SECTION_SIZE)
        self.round_marker = frame(RecordType.FINISHED_ROUND, b"", metadata.byteorder)

    def head(self, data_size: int = 0, features: Sequence[int] = ()) -> bytes:
        """All that comes before the records. A ``data_size`` of 0 marks the file as unfinished."""
        pack, bits = self._packer.pack, sum(1 << number for number in features)
        sections = self._attrs_offset, self.data_offset - self._attrs_offset, self.data_offset, data_size, 0, 0
        bitmap = (bits >> shift & (2**64 - 1) for shift in range(0, 256, 64))
        parts = [
            MAGIC[self._metadata.byteorder],
            pack("12Q", HEADER_SIZE, self._attr_size + SECTION_SIZE, *sections, *bitmap),
        ]
        parts += self._ids
        ids_offset = HEADER_SIZE
        for attr, ids in zip(self._attrs, self._ids, strict=True):
            parts.append(attr + pack("QQ", ids_offset, len(ids)))
            ids_offset += len(ids)
        return b"".join(parts)

    def name_records(self) -> bytes:
        """The events' names as records, which unlike the features survive if the file is never finished."""
        bodies = (
            self._packer.pack("QQ", UPDATE_NAME, e.ids[0]) + padded(e.name[:_MAX_NAME]) for e in self._events if e.ids
        )
        return b"".join(frame(RecordType.EVENT_UPDATE, body, self._metadata.byteorder) for body in bodies)

    def last_records(self, loss: Loss) -> bytes:
        """The total of lost samples as perf itself gives it, so that perf reports it too."""
        event = next((event for event in self._events if not event.is_dummy), None)
        if not (loss.samples and loss.exact and event and ReadFormat.LOST in event.attr.read_format):
            return self.round_marker
        codec = SidebandCodec(event.attr, self._metadata.byteorder)
        return self.round_marker + codec.build(
            RecordType.LOST_SAMPLES, "Q", loss.samples, id=event.ids[0] if event.ids else 0
        )

    def tail(self, data_size: int, loss: Loss, aux_offsets: Sequence[int] = ()) -> tuple[bytes, list[int]]:
        """All that comes after the records, and the numbers of the features in it."""
        pack, metadata = self._packer.pack, self._metadata
        features = {
            number: data for number, data in write_features(metadata).items() if number not in _STORAGE_FEATURES
        }
        features[Feature.EVENT_DESC] = pack("II", len(self._events), self._attr_size) + b"".join(
            attr + pack("I", len(event.ids)) + self._packer.string(event.name) + ids
            for event, attr, ids in zip(self._events, self._attrs, self._ids, strict=True)
        )
        if any(SampleType.BRANCH_STACK in event.attr.sample_type for event in self._events):
            features[Feature.BRANCH_STACK] = b""
        if aux_offsets:
            entries = (pack("QQ", self.data_offset + offset, 48) for offset in aux_offsets)
            features[Feature.AUXTRACE] = pack("Q", len(aux_offsets)) + b"".join(entries)
        default_clock = metadata.clock if metadata.clock and metadata.clock.clockid is None else None
        features[Feature.PERFEV] = OwnSection(loss, default_clock, metadata.truncated).to_bytes()

        numbers = sorted(features)
        table, offset = [], self.data_offset + data_size + SECTION_SIZE * len(numbers)
        for number in numbers:
            table.append(pack("QQ", offset, len(features[number])))
            offset += len(features[number])
        return b"".join([*table, *(features[number] for number in numbers)]), numbers
