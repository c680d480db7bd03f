"""Telling C how the samples of each event are laid out."""

from collections.abc import Sequence
from typing import Any

from perfev._native import ffi, lib
from perfev.records.event import RecordedEvent
from perfev.records.fields import fixed_period


def event_tables(events: Sequence[RecordedEvent]) -> dict[str, Any]:
    """Make the fields of a ``struct pe_decoder`` that describe the events."""
    layouts = ffi.new("struct pe_layout[]", len(events))
    event_by_id = {}
    for number, event in enumerate(events):
        attr, layout = event.attr, layouts[number]
        layout.sample_type = attr.sample_type
        layout.read_format = attr.read_format
        layout.branch_sample_type = attr.branch_sample_type
        layout.regs_user = attr.sample_regs_user
        layout.regs_intr = attr.sample_regs_intr
        layout.fixed_period = fixed_period(attr)
        layout.sample_id_all = attr.sample_id_all
        lib.pe_prepare_layout(layouts + number)
        event_by_id.update(dict.fromkeys(event.ids, number))
    ids = sorted(event_by_id)
    return {
        "layouts": layouts,
        "n_layouts": len(events),
        "ids": ffi.new("uint64_t[]", ids),
        "id_events": ffi.new("uint16_t[]", [event_by_id[id_] for id_ in ids]),
        "n_ids": len(ids),
    }
