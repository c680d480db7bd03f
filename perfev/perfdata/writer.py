"""The layout of a file that perfev writes: the header, the ids, the attrs, the records and the feature sections."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from perfev.abi.attr import SIZES
from perfev.abi.enums import BranchSampleType, ReadFormat, SampleType
from perfev.abi.record_enums import RecordType
from perfev.perfdata import own_data
from perfev.perfdata.description import UPDATE_NAME
from perfev.perfdata.features import MAX_FEATURES, Feature, write_features
from perfev.perfdata.header import HEADER_SIZE, MAGIC, SECTION_SIZE
from perfev.perfdata.packing import Packer
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import BuildId, Metadata
from perfev.records.sideband import SidebandCodec, frame, padded

# These describe how the file that was read stored its records, which is not how a new file stores them.
_STORAGE_FEATURES = Feature.AUXTRACE, Feature.DIR_FORMAT, Feature.COMPRESSED
_MAX_NAME = 4096
_AUXTRACE_RECORD_SIZE = 48  # without the data that follows it


class Layout:
    """Makes everything that goes around the records of a recording."""

    def __init__(self, events: Sequence[RecordedEvent], metadata: Metadata) -> None:
        self._events = events
        self._metadata = metadata
        self._packer = Packer(metadata.byteorder)
        # An older perf refuses an attr that is larger than its own, even if the rest is zero.
        self._attr_size = max((event.attr.min_size for event in events), default=SIZES[0])
        self._attrs = [event.attr.replace(size=self._attr_size).to_bytes(metadata.byteorder) for event in events]
        self._ids = [self._packer.pack(f"{len(event.ids)}Q", *event.ids) for event in events]
        self._attrs_offset = HEADER_SIZE + sum(map(len, self._ids))
        self.data_offset = self._attrs_offset + len(events) * (self._attr_size + SECTION_SIZE)
        self.round_marker = frame(RecordType.FINISHED_ROUND, b"", metadata.byteorder)

    def head(self, data_size: int = 0, features: Sequence[int] = ()) -> bytes:
        """Give all that comes before the records. A ``data_size`` of 0 marks the file as unfinished."""
        pack = self._packer.pack
        bitmap = [0] * (MAX_FEATURES // 64)
        for number in features:
            bitmap[number // 64] |= 1 << number % 64
        pieces = [
            MAGIC[self._metadata.byteorder],
            pack("QQ", HEADER_SIZE, self._attr_size + SECTION_SIZE),
            pack("QQ", self._attrs_offset, self.data_offset - self._attrs_offset),
            pack("QQ", self.data_offset, data_size),
            pack("QQ", 0, 0),  # a section of event names, which perf no longer uses
            pack("4Q", *bitmap),
            *self._ids,
        ]
        ids_offset = HEADER_SIZE
        for attr, ids in zip(self._attrs, self._ids, strict=True):
            pieces.append(attr + pack("QQ", ids_offset, len(ids)))
            ids_offset += len(ids)
        return b"".join(pieces)

    def name_records(self) -> bytes:
        """Give the names of the events as records. Unlike the features, those survive if the writer is killed."""
        records = []
        for event in self._events:
            if event.ids:
                body = self._packer.pack("QQ", UPDATE_NAME, event.ids[0]) + padded(event.name[:_MAX_NAME])
                records.append(frame(RecordType.EVENT_UPDATE, body, self._metadata.byteorder))
        return b"".join(records)

    def last_records(self, loss: Loss) -> bytes:
        """Give the end of the last round, and the total of lost samples in perf's own form, so that perf reports it."""
        event = next((event for event in self._events if not event.is_dummy), None)
        if not (loss.samples and loss.exact and event and ReadFormat.LOST in event.attr.read_format):
            return self.round_marker
        codec = SidebandCodec(event.attr, self._metadata.byteorder)
        id_ = event.ids[0] if event.ids else 0
        return self.round_marker + codec.build(RecordType.LOST_SAMPLES, "Q", loss.samples, id=id_)

    def tail(
        self,
        data_size: int,
        loss: Loss,
        aux_offsets: Sequence[int] = (),
        parts: Mapping[str, bytes] | None = None,
        mapped: Sequence[BuildId] = (),
    ) -> tuple[bytes, list[int]]:
        """Give all that comes after the records, and the numbers of the features in it.

        :param aux_offsets: the offset of each AUXTRACE record, from the start of the records.
        :param parts: tagged data to store; see ``Recording._with_parts``.
        :param mapped: the build ids that the MMAP2 records give.
        """
        sections = self._sections(aux_offsets, mapped)
        sections[Feature.VERSION] = self._version_section(loss, parts or {})
        numbers = sorted(sections)
        table = []
        offset = self.data_offset + data_size + SECTION_SIZE * len(numbers)
        for number in numbers:
            table.append(self._packer.pack("QQ", offset, len(sections[number])))
            offset += len(sections[number])
        return b"".join([*table, *(sections[number] for number in numbers)]), numbers

    def _sections(self, aux_offsets: Sequence[int], mapped: Sequence[BuildId]) -> dict[int, bytes]:
        pack = self._packer.pack
        sections = write_features(dataclasses.replace(self._metadata, build_ids=self._build_ids(mapped)))
        for number in _STORAGE_FEATURES:
            sections.pop(number, None)
        if own_data.is_version_1(sections.get(own_data.VERSION_1_FEATURE, b"")):
            del sections[own_data.VERSION_1_FEATURE]

        descriptions = [pack("II", len(self._events), self._attr_size)]
        for event, attr, ids in zip(self._events, self._attrs, self._ids, strict=True):
            descriptions += [attr, pack("I", len(event.ids)), self._packer.string(event.name), ids]
        sections[Feature.EVENT_DESC] = b"".join(descriptions)

        # With this feature, `perf report` shows branches and not samples. LBR call stacks come in the same field of
        # a sample, but are to be shown as call chains.
        with_branches = [event.attr for event in self._events if SampleType.BRANCH_STACK in event.attr.sample_type]
        if any(BranchSampleType.CALL_STACK not in attr.branch_sample_type for attr in with_branches):
            sections[Feature.BRANCH_STACK] = b""
        elif with_branches:
            sections.pop(Feature.BRANCH_STACK, None)

        # perf queues all the AUX data from this index before it starts, so that it can decode in time order.
        if aux_offsets:
            entries = [pack("QQ", self.data_offset + offset, _AUXTRACE_RECORD_SIZE) for offset in aux_offsets]
            sections[Feature.AUXTRACE] = pack("Q", len(entries)) + b"".join(entries)
        return sections

    def _build_ids(self, mapped: Sequence[BuildId]) -> tuple[BuildId, ...]:
        """Give the ids for the BUILD_ID section.

        If a file has that section, `perf buildid-list` lists nothing else. So a section that would have only the
        kernel's id also gets those of the mapped files. It cannot describe a file that changed during the recording.
        """
        known = self._metadata.build_ids
        if not known:
            return ()
        mentions = Counter(each.filename for each in (*known, *mapped))
        return (*known, *(each for each in mapped if mentions[each.filename] == 1))

    def _version_section(self, loss: Loss, parts: Mapping[str, bytes]) -> bytes:
        metadata = self._metadata
        default_clock = metadata.clock if metadata.clock and metadata.clock.clockid is None else None
        own = own_data.OwnData(loss, default_clock, metadata.truncated, parts)
        return self._packer.string(metadata.perf_version or "") + own_data.to_bytes(own)
