"""Joining tables: plain ones, samples, and samples with names."""

from collections.abc import Sequence

import numpy as np

from perfev.analysis.joining.descriptions import Renumbering, common_metadata, is_same_run, joined_events, with_hosts
from perfev.analysis.symbolized import Symbolized
from perfev.records.columns import Columns
from perfev.records.samples import Samples
from perfev.tables.arrays import Column, Ragged, running_total
from perfev.tables.joining import column_names, joined_columns

_LISTS_OF_FRAMES = "stack", "branch_from", "branch_to"


def joined_tables(tables: Sequence[Columns]) -> Columns:
    columns, valid = joined_columns(tables, column_names(tables))
    first = tables[0]
    title = first._title if all(table._title == first._title for table in tables) else ""
    return Columns(columns, valid=valid, title=title, formats=first._formats)


def joined_samples(tables: Sequence[Samples]) -> Samples:
    runs: list[Samples] = []
    run_numbers = []
    for table in tables:
        number = next((n for n, run in enumerate(runs) if is_same_run(run, table)), len(runs))
        if number == len(runs):
            runs.append(table)
        run_numbers.append(number)
    events, renumberings = joined_events([run.events for run in runs])
    tables = [_renumbered(table, renumberings[run]) for table, run in zip(with_hosts(tables), run_numbers, strict=True)]

    columns, valid = joined_columns(tables, column_names(tables))
    joined = Samples(columns, events, common_metadata([run.metadata for run in runs], events))
    joined._event_has = {}  # the masks say the same, and also know what each table had left out
    return joined._remade(columns, valid)


def _renumbered(samples: Samples, renumbering: Renumbering) -> Samples:
    """A table that is good only for joining: its columns fit the joined events, and no longer its own."""
    columns: dict[str, Column] = {"event": renumbering.numbers[samples["event"]]}
    offset = np.uint64(renumbering.id_offset)
    if offset and "id" in samples:
        columns["id"] = np.where(samples.valid("id"), samples["id"] + offset, np.uint64(0))
    if offset and "read" in samples:
        readings = samples.ragged("read")
        values = readings.values.copy()
        values["id"][values["id"] != 0] += offset
        columns["read"] = Ragged(readings.offsets, values)
    masks = {name: samples.valid(name) for name in samples._event_has}
    renumbered = samples._remade(samples._columns | columns, samples._valid | masks)
    renumbered._event_has = {}
    return renumbered


def joined_symbolized(tables: Sequence[Symbolized]) -> Symbolized:
    # Selections of one table share its frames.
    owners = list({id(table.frames): table for table in tables}.values())
    frame_counts = np.array([len(owner.frames) for owner in owners])
    first_frames = dict(zip((id(owner.frames) for owner in owners), running_total(frame_counts).tolist(), strict=False))
    first_images = running_total(np.array([len(owner._placements) for owner in owners])).tolist()

    if any("stack" in table for table in tables):
        tables = [table.with_columns(stack=table.stacks) for table in tables]
    samples = joined_samples([_with_frames_from(table, first_frames[id(table.frames)]) for table in tables])
    joined = Symbolized.__new__(Symbolized)
    vars(joined).update(samples.__getstate__())
    joined.frames = joined_tables([owner.frames for owner in owners])
    joined.has_lines = any(table.has_lines for table in tables)
    joined.problems = {path: reason for table in tables for path, reason in table.problems.items()}
    joined._placements = [placement for owner in owners for placement in owner._placements]
    images = [owner._image_numbers + first for owner, first in zip(owners, first_images, strict=False)]
    joined._image_numbers = np.concatenate(images)
    return joined


def _with_frames_from(samples: Symbolized, first: int) -> Symbolized:
    columns: dict[str, Column] = {"frame": samples["frame"] + first}
    for name in _LISTS_OF_FRAMES:
        if name in samples:
            lists = samples.ragged(name)
            columns[name] = Ragged(lists.offsets, lists.values + first)
    return samples.with_columns(valid={name: samples.valid(name) for name in columns}, **columns)
