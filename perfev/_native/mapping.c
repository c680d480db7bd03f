#include "mapping.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "system.h"

int mapping_new(int fd, size_t size, uint64_t offset, int writable, struct pe_mapping **mapping) {
    struct pe_mapping *made = malloc(sizeof *made);
    if (!made) return -ENOMEM;
    /* Older kernels map the pages one fault at a time, and a sampler of its own faults would sample those. */
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    void *address = mmap(NULL, size, protection, MAP_SHARED | MAP_POPULATE, fd, (off_t)offset);
    if (address == MAP_FAILED) {
        int error = errno;
        free(made);
        return -error;
    }
    *made = (struct pe_mapping){address, size, pe_fork_generation(), 1};
    *mapping = made;
    return 0;
}

struct pe_mapping *mapping_share(struct pe_mapping *mapping) {
    if (mapping) __atomic_add_fetch(&mapping->users, 1, __ATOMIC_RELAXED);
    return mapping;
}

void mapping_release(struct pe_mapping **slot) {
    struct pe_mapping *mapping = __atomic_exchange_n(slot, NULL, __ATOMIC_ACQ_REL);
    if (!mapping || __atomic_sub_fetch(&mapping->users, 1, __ATOMIC_ACQ_REL)) return;
    /* In the child of a fork, something else may be mapped at that address by now. */
    if (mapping_is_ours(mapping)) munmap(mapping->address, mapping->size);
    free(mapping);
}

int mapping_is_ours(const struct pe_mapping *mapping) { return mapping && mapping->generation == pe_fork_generation(); }
