/* The fast part of perfev.Sample: Python types that read one row of some columns.
 *
 *   Row                   The base class of Sample. It has the attributes _samples and _index.
 *   Cell(Row, slot)       An attribute of a Row that reads the column in one slot.
 *   Slots()               Where the columns of one table are in memory. Each slot is filled on first use.
 *   Rows(cls, samples, slots, start, stop)
 *                         An iterator over rows of the class `cls`, which derives from Row.
 *
 * To fill a slot, a Cell calls samples._describe_slot(slot). That returns the tuple (kind, rows, address of the
 * values, address of the validity bytes or 0, owner). Slots keeps the tuple, and so the owner of that memory, for as
 * long as any Row can read it, whatever Python does to `samples` meanwhile. */
#pragma once

enum { PE_MAX_SLOTS = 32 };

/* The kinds of slot. With PE_SLOT_UINT64_OR_NONE, a value of 0 reads as None. */
enum { PE_SLOT_ABSENT, PE_SLOT_UINT64, PE_SLOT_UINT64_OR_NONE, PE_SLOT_INT32, PE_SLOT_BOOL };

/* Adds these types, and those of reader.c and keeper.c, to a Python dict. Returns 0 on success. */
int pe_export(void *dict);
