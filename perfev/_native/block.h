/* Memory that grows without a long pause. realloc may copy tens of MiB, which takes longer than a ring lasts. */
#pragma once
#include <stddef.h>

/* Like realloc: `memory` may be NULL, and stays as it is if the result is NULL. */
char *block_reserve(char *memory, size_t size);
void block_free(char *memory);
