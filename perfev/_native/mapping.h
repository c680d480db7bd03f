/* Memory that is mapped from an event's descriptor. It stays mapped until its last user lets go. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_mapping {
    char *address;
    size_t size;
    unsigned generation; /* of the process that mapped it; see pe_fork_generation */
    unsigned users;
};

/* Returns 0 or a negative errno. */
int mapping_new(int fd, size_t size, uint64_t offset, int writable, struct pe_mapping **mapping);
/* Adds a user. NULL gives NULL. */
struct pe_mapping *mapping_share(struct pe_mapping *mapping);
/* Takes a user away and empties the slot, so that it can be called again. */
void mapping_release(struct pe_mapping **slot);
/* The kernel does not give these mappings to the child of a fork. */
int mapping_is_ours(const struct pe_mapping *mapping);
