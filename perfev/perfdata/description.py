"""What a file says about its events and its machine, whether in a header or in records along the way."""

import dataclasses
from typing import NamedTuple

from perfev._util.text import decode
from perfev.abi.attr import SIZES, Attr, ByteOrder
from perfev.abi.enums import EventType
from perfev.abi.record_enums import RecordType
from perfev.errors import FormatError, warn
from perfev.perfdata import own_data, tracing_data
from perfev.perfdata.features import MAX_FEATURES, Feature, read_features
from perfev.perfdata.own_data import OwnData
from perfev.perfdata.packing import Unpacker
from perfev.records.decoder import MAX_EVENTS
from perfev.records.event import RecordedEvent
from perfev.records.metadata import Metadata
from perfev.records.spe.events import spe_pmu_types, with_sample_fields
from perfev.records.trace_format import TraceFormat

# In pipe mode, these records stand in for the header. An EVENT_UPDATE also describes the file, if it gives a name.
DESCRIBING_RECORDS = (
    RecordType.HEADER_ATTR,
    RecordType.HEADER_EVENT_TYPE,
    RecordType.HEADER_TRACING_DATA,
    RecordType.HEADER_BUILD_ID,
    RecordType.HEADER_FEATURE,
)
UPDATE_NAME = 2  # the kind of EVENT_UPDATE that names an event
_EVENT_TYPE_SIZE = 72  # an event's config, and 64 bytes for its name


class _Parsed(NamedTuple):
    events: tuple[RecordedEvent, ...]
    metadata: Metadata
    own_data: OwnData | None
    spe_types: frozenset[int]


class Description:
    """Collects the pieces of a description as they are read, and parses them when they are asked for."""

    def __init__(self, byteorder: ByteOrder, is_pipe: bool) -> None:
        self.byteorder = byteorder
        self.is_pipe = is_pipe
        self.attrs: list[tuple[Attr, tuple[int, ...]]] = []
        self.features: dict[int, bytes] = {}
        self.truncated = False
        self.lacks_last_block = False  # of its compressed records
        self._names_by_id: dict[int, str] = {}
        self._names_by_config: dict[int, str] = {}
        self._late_build_ids = bytearray()
        self._spe_type: int | None = None
        self._parsed: _Parsed | None = None

    def add_attr(self, data: bytes, ids: tuple[int, ...]) -> None:
        if len(self.attrs) == MAX_EVENTS:
            raise FormatError(f"it has more than the limit of {MAX_EVENTS:,} events")
        # An attr can claim to be larger than the room that the file gives it. The first attrs had no size at all.
        size = min(int.from_bytes(data[4:8], self.byteorder) or SIZES[0], len(data))
        with_true_size = data[:4] + size.to_bytes(4, self.byteorder) + data[8:]
        self.attrs.append((Attr.from_bytes(with_true_size, self.byteorder), ids))

    def add_event_types(self, data: bytes) -> None:
        """Take in the names of events in the form that perf wrote before Linux 3.12."""
        for at in range(0, len(data) - 8, _EVENT_TYPE_SIZE):
            entry = data[at : at + _EVENT_TYPE_SIZE]
            self._names_by_config[int.from_bytes(entry[:8], self.byteorder)] = decode(entry[8:])

    def take_in(self, record: bytes) -> None:
        """Take in one of the DESCRIBING_RECORDS, an EVENT_UPDATE or an AUXTRACE_INFO, with any payload after it."""
        reader = Unpacker(record, self.byteorder)
        record_type, _misc, size = reader.unpack("IHH")
        if record_type == RecordType.HEADER_ATTR:
            attr = reader.take(int.from_bytes(record[12:16], self.byteorder) or SIZES[0])
            self.add_attr(attr, reader.words(reader.remaining // 8))
        elif record_type == RecordType.HEADER_EVENT_TYPE:
            self.add_event_types(record[8:])
        elif record_type == RecordType.HEADER_TRACING_DATA:
            self.features[Feature.TRACING_DATA] = record[size:]
        elif record_type == RecordType.HEADER_BUILD_ID:
            self._late_build_ids += record
        elif record_type == RecordType.HEADER_FEATURE:
            number = reader.u64()
            # perf marks the end of the features with an empty one. BRANCH_STACK is the only real one that is empty.
            if number < MAX_FEATURES and (reader.remaining or number == Feature.BRANCH_STACK):
                self.features[number] = reader.take(reader.remaining)
        elif record_type == RecordType.AUXTRACE_INFO:
            from perfev.records.spe.setup import trace_info

            if info := trace_info(record, self.byteorder):
                self._spe_type = info.pmu_type
        elif reader.u64() == UPDATE_NAME:
            id_ = reader.u64()
            self._names_by_id[id_] = decode(reader.take(reader.remaining))
        else:
            return
        self._parsed = None

    @property
    def events(self) -> tuple[RecordedEvent, ...]:
        return self._parse().events

    @property
    def metadata(self) -> Metadata:
        metadata = self._parse().metadata
        return dataclasses.replace(metadata, truncated=True) if self.truncated else metadata

    @property
    def has_spe(self) -> bool:
        """Whether the records so far show a trace of Arm SPE. Unlike the other properties, it parses nothing."""
        return self._spe_type is not None

    @property
    def spe_types(self) -> frozenset[int]:
        """The PMUs whose packets are to be made into samples. There are none unless the file has a trace of Arm SPE."""
        return self._parse().spe_types

    @property
    def own_data(self) -> OwnData | None:
        """What perfev added to the file, or None if another tool wrote it."""
        return self._parse().own_data

    def _parse(self) -> _Parsed:
        if self._parsed is not None:
            return self._parsed
        features = dict(self.features)
        if self._late_build_ids:
            features[Feature.BUILD_ID] = features.get(Feature.BUILD_ID, b"") + bytes(self._late_build_ids)
        own = None
        if Feature.VERSION in features:
            features[Feature.VERSION], own = own_data.split_version_section(features[Feature.VERSION], self.byteorder)
        if own is None and own_data.is_version_1(features.get(own_data.VERSION_1_FEATURE, b"")):
            own = own_data.from_version_1(features[own_data.VERSION_1_FEATURE])

        fields = read_features(features, self.byteorder)
        if own:
            fields["clock"] = own.clock or fields.get("clock")
            fields["truncated"] = own.truncated
        events = self._named_events()
        names = tuple(event.name for event in events)
        metadata = Metadata(**fields, event_names=names, features=features, byteorder=self.byteorder)
        spe_types = frozenset() if self._spe_type is None else spe_pmu_types(metadata) | {self._spe_type}
        self._parsed = _Parsed(with_sample_fields(events, spe_types), metadata, own, spe_types)
        return self._parsed

    def _named_events(self) -> tuple[RecordedEvent, ...]:
        """Give each event the best name that the file has for it, or else one that is made from its attr."""
        described = self._described_names()
        formats = self._trace_formats()
        names_by_id = {ids[0]: name for name, ids in described if ids} | self._names_by_id
        events = []
        for number, (attr, ids) in enumerate(self.attrs):
            name = next((names_by_id[id_] for id_ in ids if id_ in names_by_id), "")
            if not name and len(described) == len(self.attrs):
                name = described[number][0]
            trace_format = None
            if attr.type == EventType.TRACEPOINT:
                trace_format = formats.get(attr.config)
                if not name:
                    name = trace_format.full_name if trace_format else self._names_by_config.get(attr.config, "")
            if not name:
                from perfev.events.generic import name_of

                name = name_of(attr)
            events.append(RecordedEvent(name, attr, ids, trace_format))
        return tuple(events)

    def _described_names(self) -> list[tuple[str, tuple[int, ...]]]:
        """Give the name and the ids of each event in the EVENT_DESC section."""
        section = self.features.get(Feature.EVENT_DESC)
        if not section:
            return []
        reader = Unpacker(section, self.byteorder)
        names = []
        try:
            count, attr_size = reader.unpack("II")
            for _ in range(count):
                reader.take(attr_size)
                n_ids = reader.u32()
                names.append((reader.string(), reader.words(n_ids)))
        except FormatError as error:
            warn(f"the EVENT_DESC section is damaged, so events get generic names: {error}")
            return []
        return names

    def _trace_formats(self) -> dict[int, TraceFormat]:
        data = self.features.get(Feature.TRACING_DATA)
        try:
            return tracing_data.read_formats(data) if data else {}
        except FormatError as error:
            warn(f"the tracing data is damaged, so tracepoints have no fields: {error}")
            return {}
