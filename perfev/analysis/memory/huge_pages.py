"""The table of ``mem.huge_page_gains``."""

import numpy as np

from perfev.analysis.memory.data_map import DataMap
from perfev.analysis.memory.fields import samples_every_fault
from perfev.analysis.memory.object_totals import left_out_note
from perfev.analysis.memory.objects import Objects
from perfev.analysis.memory.sources import Sources, knows_tlb, misses_tlb
from perfev.analysis.memory.summaries import base_page_size
from perfev.errors import EventError, warn
from perfev.records.columns import Columns
from perfev.records.grouping import counts, distinct, sums

# Few file systems have huge pages, and the kernel's memory is not the program's to change.
_KINDS = "buffer", "static", "heap", "anonymous", "stack"
_ENTRY_SIZE = 8
_FOR_SIZES = "sample minor-faults, since page-faults fires before the page is there, or use fill_page_sizes()"
_TOO_SPARSE = (
    "these samples miss some pages that were used, so more objects may gain; sample minor-faults with period=1 (-c 1)"
)


def huge_page_gains(data: DataMap, objects: Objects) -> Columns:
    """A block is an aligned range of the size of a huge page. Only those that lie wholly in an object count."""
    samples = data.samples
    page_size = base_page_size(samples)
    # A huge page maps as much as one page full of page table entries does.
    pages_in_block = page_size // _ENTRY_SIZE
    block_size = np.uint64(page_size * pages_in_block)
    table = objects.table
    first_blocks = (table["address"] + (block_size - np.uint64(1))) // block_size
    end_blocks = np.where(table["kind"].isin(_KINDS), (table["address"] + table["bytes"]) // block_size, np.uint64(0))
    blocks = samples["addr"] // block_size
    is_inside = (blocks >= first_blocks[objects.numbers]) & (blocks < end_blocks[objects.numbers])
    rows = np.flatnonzero(is_inside & (samples["data_page_size"] == page_size))
    sizes = samples["data_page_size"][is_inside]
    if len(sizes) and not sizes.any():
        raise EventError(f"none of the {len(sizes):,} samples in large objects has a page size; {_FOR_SIZES}")

    numbers = objects.numbers[rows]
    one_per_page, _ = distinct(numbers, samples["addr"][rows] // np.uint64(page_size))
    one_per_block, _ = distinct(numbers[one_per_page], blocks[rows[one_per_page]])
    small_pages = counts(numbers[one_per_page], len(table))
    huge_pages = counts(numbers[one_per_page[one_per_block]], len(table))
    columns = {name: table[name] for name in ("object", "kind")}
    columns["samples"] = counts(numbers, len(table))
    misses = np.zeros(len(table), np.int64)
    if "data_src" in samples and (sources := Sources(samples)).each(knows_tlb).any():
        columns["tlb_misses"] = misses = sums(numbers, sources.mask(misses_tlb)[rows], len(table))
    columns["small_pages"] = small_pages
    columns["huge_pages"] = huge_pages
    columns["used"] = small_pages / np.maximum(huge_pages * pages_in_block, 1)
    columns |= {name: table[name] for name in ("pid", "address", "bytes")}

    # A huge page that is mostly unused wastes memory, and takes longer to clear than the faults that it saves.
    would_gain = (misses > 0) | (columns["used"] >= 0.5)
    notes = ["Objects that would gain from huge pages", left_out_note(data)]
    if unsized := np.count_nonzero(sizes == 0):
        notes.append(f"{unsized:,} samples without a page size are left out")
    has_every_fault = any(samples_every_fault(event.attr) for event in samples.events)
    if not (has_every_fault or "tlb_misses" in columns) and (small_pages[~would_gain] > 0).any():
        warn(_TOO_SPARSE)
        notes.append(_TOO_SPARSE)

    gains = Columns(columns, title="; ".join(filter(None, notes)), formats={"bytes": "size", "used": "percent"})
    order = np.lexsort([-columns["samples"], -misses])
    return gains[np.compress(would_gain[order], order)]
