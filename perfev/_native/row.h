/* The fast part of perfev.Sample: three Python types that read one row of some columns.
 *
 *   Row                                     has _samples and _index; Sample derives from it
 *   Cell(slot)                              an attribute of a Row that reads that slot's column
 *   Rows(cls, samples, slots, start, stop)  an iterator of `cls`; `samples` keeps the address `slots` alive */
#pragma once
#include <stdint.h>

enum { PE_SLOT_ABSENT, PE_SLOT_UINT64, PE_SLOT_INT32, PE_SLOT_BOOL };

struct pe_slot {
    int kind;
    int zero_is_none;
    const void *values;
    const uint8_t *valid; /* NULL if every row is */
};

/* Adds these types, and reader.c's, to a Python dict. Returns 0 on success. */
int pe_export(void *dict);
