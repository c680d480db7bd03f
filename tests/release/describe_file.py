"""Prints as JSON all that a user gets from the perf.data on standard input, with whichever perfev is found first."""

import dataclasses
import hashlib
import json
import sys

import numpy as np

import perfev

LOSSES = "lost", "lost_exact", "lost_sideband", "lost_aux_bytes", "lost_samples", "throttled"


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def of_array(name, array):
    """A structured array may gain fields, so each has an entry of its own."""
    for field in array.dtype.names or ():
        yield from of_array(f"{name}.{field}", array[field])
    if not array.dtype.names:
        yield name, f"{array.dtype} {array.shape} {digest(array.tolist())}"


def of_table(prefix, table):
    for name in table.columns:
        column = table[name]
        yield from of_array(f"{prefix} {name} valid", table.valid(name))
        if isinstance(column, perfev.Ragged):
            yield from of_array(f"{prefix} {name} offsets", column.offsets)
            column = column.values
        yield from of_array(f"{prefix} {name}", np.asarray(column))


def of_recording(recording):
    yield "package", perfev.__file__
    yield "samples", len(recording.samples)
    yield "columns", recording.samples.columns
    yield from of_table("column", recording.samples)
    yield from ((name, getattr(recording, name)) for name in LOSSES)
    for field in dataclasses.fields(recording.metadata):
        yield f"metadata {field.name}", repr(getattr(recording.metadata, field.name))
    for number, event in enumerate(recording.events):
        yield f"event {number}", [event.name, event.ids, bytes(event.attr).hex()]
        if event.trace_format:
            yield from of_table(f"trace {event.name}", recording.trace(event.name))
    records = list(recording.records(perfev.records.Record))
    yield "kinds of record", digest([type(record).__name__ for record in records])
    for kind in set(map(type, records)):
        for field in dataclasses.fields(kind):
            values = [getattr(record, field.name) for record in records if type(record) is kind]
            yield f"record {kind.__name__}.{field.name}", digest(values)


json.dump(dict(of_recording(perfev.load(sys.stdin.buffer))), sys.stdout)
