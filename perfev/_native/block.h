/* Memory that can grow without a long pause.
 *
 * The drain thread collects records in such a block. realloc may copy tens of MiB to make one larger, and a ring
 * would overflow meanwhile. So a large block is a mapping, which the kernel can enlarge without copying. */
#pragma once
#include <stddef.h>

/* Makes room for at least `size` bytes. As with realloc, `memory` may be NULL, and is unchanged if the result is. */
char *block_reserve(char *memory, size_t size);
void block_free(char *memory);
