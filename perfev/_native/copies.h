/* Rewriting a live sample that has a copy of the stack. Each `out` holds MAX_RECORD_SIZE bytes. */
#pragma once
#include "walk.h"

enum { MAX_RECORD_SIZE = 65528 };

/* The kernel reserves the whole size that was asked for, however little of a stack there is to copy. This gives the
 * sample with a copy of only the part that is filled, and returns its size. */
size_t with_short_copy(const unsigned char *record, const struct fields *fields, unsigned char *out);
/* How many words of a chain fit in the sample once its registers and its copy are gone. */
size_t room_for_chain(const unsigned char *record, const struct fields *fields);
/* Gives the sample without its user registers and its copy, and with more of a call chain. Returns its size. */
size_t with_chain_for_copy(const unsigned char *record, const struct fields *fields, const struct chain *chain,
                           unsigned char *out);
