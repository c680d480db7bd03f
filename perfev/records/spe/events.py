"""Which events of a recording are those of Arm SPE, and which fields their samples get."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.records.event import RecordedEvent
from perfev.records.metadata import Metadata

_S = SampleType
# The event's other records end with these fields too, so its samples can have neither more nor fewer of them.
_AS_RECORDED = _S.TID | _S.TIME | _S.ID | _S.STREAM_ID | _S.CPU | _S.IDENTIFIER
_FROM_PACKETS = _S.IP | _S.ADDR | _S.RAW | _S.DATA_SRC | _S.PHYS_ADDR
_BEFORE_ID = _S.IP | _S.ADDR

RAW_FIELDS = [("operation_class", "u1"), ("operation", "u1"), ("source", "u2"), ("events", "u8"), ("target", "u8")]
"""What the ``raw`` field holds, in the recording's byte order: the parts of a record that no other field has."""
ABSENT_CLASS = 0xFF
ABSENT_SOURCE = 0xFFFF
OTHER_CLASS, ACCESS_CLASS, BRANCH_CLASS = 0, 1, 2


class FromPackets(NamedTuple):
    """The samples of a recording that were made from packets."""

    events: tuple[int, ...]
    samples: int | None
    """How many its packets give. It is None in a batch, which may have the samples of another batch's packets."""


def spe_pmu_types(metadata: Metadata) -> frozenset[int]:
    """Give the ``type`` of each SPE PMU of the recorded machine. It has one for each type of core."""
    return frozenset(number for name, number in metadata.pmu_types.items() if name.startswith("arm_spe"))


def with_sample_fields(events: tuple[RecordedEvent, ...], pmu_types: Collection[int]) -> tuple[RecordedEvent, ...]:
    """Give the events of those PMUs the ``sample_type`` of the samples that are made for them."""
    return tuple(
        dataclasses.replace(event, attr=event.attr.replace(sample_type=_sample_type(event.attr, len(events) == 1)))
        if event.attr.type in pmu_types
        else event
        for event in events
    )


def _sample_type(attr: Attr, is_alone: bool) -> SampleType:
    recorded = attr.sample_type
    fields = recorded & (_AS_RECORDED | _S.PERIOD) | _FROM_PACKETS | (recorded & _S.WEIGHT or _S.WEIGHT_STRUCT)
    if not is_alone and _S.IDENTIFIER not in recorded:
        # The id must stay where the other events have it. Neither perf nor perfev records SPE in this way.
        fields ^= _BEFORE_ID ^ (recorded & _BEFORE_ID)
    return fields
