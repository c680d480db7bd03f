"""What a file says about its events and its machine, whether in a header or in records along the way."""

import dataclasses

from perfev._util.text import decode
from perfev.abi.attr import SIZES, Attr, ByteOrder
from perfev.abi.enums import EventType, RecordType
from perfev.errors import FormatError, warn
from perfev.events.generic import name_of
from perfev.perfdata import tracing_data
from perfev.perfdata.features import Feature, read_features
from perfev.perfdata.own_section import OwnSection
from perfev.perfdata.packing import Unpacker
from perfev.records.decoder import MAX_EVENTS
from perfev.records.event import RecordedEvent
from perfev.records.metadata import Metadata
from perfev.records.trace_format import TraceFormat

# The records that are taken in here. EVENT_UPDATE is too, if it gives a name.
DESCRIBING_RECORDS = (
    RecordType.HEADER_ATTR,
    RecordType.HEADER_EVENT_TYPE,
    RecordType.HEADER_TRACING_DATA,
    RecordType.HEADER_BUILD_ID,
    RecordType.HEADER_FEATURE,
)
UPDATE_NAME = 2
_EVENT_TYPE_SIZE = 72
_MAX_FEATURES = 256


class Description:
    def __init__(self, byteorder: ByteOrder, is_pipe: bool) -> None:
        self.byteorder = byteorder
        self.is_pipe = is_pipe
        self.attrs: list[tuple[Attr, tuple[int, ...]]] = []
        self.features: dict[int, bytes] = {}
        self.truncated = self.lacks_last_block = False
        self._names_by_id: dict[int, str] = {}
        self._names_by_config: dict[int, str] = {}
        self._late_build_ids = bytearray()
        self._parsed: tuple[tuple[RecordedEvent, ...], Metadata, OwnSection | None] | None = None

    def add_attr(self, data: bytes, ids: tuple[int, ...]) -> None:
        if len(self.attrs) == MAX_EVENTS:
            raise FormatError(f"it has more than the limit of {MAX_EVENTS:,} events")
        # The room that the file gives an attr is surer than the size that the attr claims.
        size = min(int.from_bytes(data[4:8], self.byteorder) or SIZES[0], len(data))
        self.attrs.append(
            (Attr.from_bytes(data[:4] + size.to_bytes(4, self.byteorder) + data[8:], self.byteorder), ids)
        )

    def add_event_types(self, data: bytes) -> None:
        """The names that perf wrote before Linux 3.12."""
        for at in range(0, len(data) - 8, _EVENT_TYPE_SIZE):
            entry = data[at : at + _EVENT_TYPE_SIZE]
            self._names_by_config[int.from_bytes(entry[:8], self.byteorder)] = decode(entry[8:])

    def take_in(self, record: bytes) -> None:
        """One of DESCRIBING_RECORDS or an EVENT_UPDATE, with its payload."""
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
            # An empty one past the last that perf knows only marks the end of the features.
            if number < _MAX_FEATURES and (reader.remaining or number == Feature.BRANCH_STACK):
                self.features[number] = reader.take(reader.remaining)
        elif reader.u64() == UPDATE_NAME:
            id_ = reader.u64()
            self._names_by_id[id_] = decode(reader.take(reader.remaining))
        else:
            return
        self._parsed = None

    @property
    def events(self) -> tuple[RecordedEvent, ...]:
        return self._parse()[0]

    @property
    def metadata(self) -> Metadata:
        metadata = self._parse()[1]
        return dataclasses.replace(metadata, truncated=True) if self.truncated else metadata

    @property
    def own_section(self) -> OwnSection | None:
        return self._parse()[2]

    def _parse(self) -> tuple[tuple[RecordedEvent, ...], Metadata, OwnSection | None]:
        if self._parsed is None:
            features = dict(self.features)
            if self._late_build_ids:
                features[Feature.BUILD_ID] = features.get(Feature.BUILD_ID, b"") + bytes(self._late_build_ids)
            fields = read_features(features, self.byteorder)
            if own := OwnSection.from_bytes(features.get(Feature.PERFEV, b"")):
                fields |= {"clock": own.clock or fields.get("clock"), "truncated": own.truncated}
            events = self._named_events()
            names = tuple(event.name for event in events)
            self._parsed = (
                events,
                Metadata(**fields, event_names=names, features=features, byteorder=self.byteorder),
                own,
            )
        return self._parsed

    def _named_events(self) -> tuple[RecordedEvent, ...]:
        described, formats = self._described_names(), self._trace_formats()
        by_id = {ids[0]: name for name, ids in described if ids} | self._names_by_id
        events = []
        for number, (attr, ids) in enumerate(self.attrs):
            is_tracepoint = attr.type == EventType.TRACEPOINT
            trace_format = formats.get(attr.config) if is_tracepoint else None
            candidates = (
                next((by_id[id_] for id_ in ids if id_ in by_id), None),
                described[number][0] if len(described) == len(self.attrs) else None,
                trace_format.full_name if trace_format else None,
                self._names_by_config.get(attr.config) if is_tracepoint else None,
            )
            events.append(RecordedEvent(next(filter(None, candidates), None) or name_of(attr), attr, ids, trace_format))
        return tuple(events)

    def _described_names(self) -> list[tuple[str, tuple[int, ...]]]:
        reader = Unpacker(self.features.get(Feature.EVENT_DESC) or bytes(8), self.byteorder)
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
