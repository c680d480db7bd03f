#include "block.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Smaller blocks are on the heap, since a process may have only so many mappings. */
enum { MAPPED_FROM = 256 << 10 };

struct header {
    _Alignas(16) size_t size; /* with this header */
};

static struct header *resize(struct header *old, size_t old_size, size_t size) {
    if (size < MAPPED_FROM) return realloc(old, size);
    void *mapped = old_size >= MAPPED_FROM ? mremap(old, old_size, size, MREMAP_MAYMOVE)
                                           : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (old && old_size < MAPPED_FROM) {
        memcpy(mapped, old, old_size);
        free(old);
    }
    return mapped;
}

char *block_reserve(char *memory, size_t size) {
    struct header *header = memory ? (struct header *)memory - 1 : NULL;
    size_t old_size = header ? header->size : 0;
    if (size + sizeof *header <= old_size) return memory;
    size = size / 2 * 3 + 4096;
    if (!(header = resize(header, old_size, size))) return NULL;
    header->size = size;
    return (char *)(header + 1);
}

void block_free(char *memory) {
    if (!memory) return;
    struct header *header = (struct header *)memory - 1;
    if (header->size < MAPPED_FROM) free(header); else munmap(header, header->size);
}
