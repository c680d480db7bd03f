#include "block.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Smaller blocks are on the heap, since the kernel limits how many mappings a process may have. */
enum { MAPPED_FROM = 256 << 10 };

/* This comes just before the memory that the caller sees. */
struct header {
    _Alignas(16) size_t size; /* of the whole block, with this header */
};

static struct header *resize(struct header *old, size_t old_size, size_t size) {
    if (size < MAPPED_FROM) return realloc(old, size);
    if (old_size >= MAPPED_FROM) {
        void *moved = mremap(old, old_size, size, MREMAP_MAYMOVE);
        return moved == MAP_FAILED ? NULL : moved;
    }
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (old) memcpy(mapped, old, old_size);
    free(old);
    return mapped;
}

char *block_reserve(char *memory, size_t size) {
    if (size > SIZE_MAX / 2) return NULL;
    struct header *header = memory ? (struct header *)memory - 1 : NULL;
    size_t old_size = header ? header->size : 0;
    if (size + sizeof *header <= old_size) return memory;

    /* Growing by half each time keeps the number of steps small. */
    size_t new_size = size / 2 * 3 + 4096;
    header = resize(header, old_size, new_size);
    if (!header) return NULL;
    header->size = new_size;
    return (char *)(header + 1);
}

void block_free(char *memory) {
    if (!memory) return;
    struct header *header = (struct header *)memory - 1;
    if (header->size < MAPPED_FROM)
        free(header);
    else
        munmap(header, header->size);
}
