/* Starts Linux with a copy of the firmware's device tree that has the catalog's nodes, and the shim as its firmware. */
#include <elf.h>

#include "shim.h"

enum { BEGIN_NODE = 1, PROPERTY = 3 };

struct tree {
    uint32_t magic, size, nodes_offset, names_offset, reserved_offset;
    uint32_t version, oldest_version, boot_cpu, names_size, nodes_size;
};

struct property {
    uint32_t token, size, name_offset;
    uint64_t value[];
} __attribute__((packed));

struct range {
    uint64_t start, size;
};

extern const struct tree catalog;
extern const char shim_start[], shim_end[], shim_entry[], linux_elf[];

uint64_t firmware_base, firmware_entry;

static char new_tree[1 << 20] __attribute__((aligned(8)));
static uint32_t used;

static void *append(const void *bytes, uint32_t size) {
    if (used + size > sizeof new_tree)
        __builtin_trap();
    char *copy = new_tree + used;
    for (uint32_t i = 0; i < size; i++)
        copy[i] = ((const char *)bytes)[i];
    used += size;
    return copy;
}

static int is_same(const char *one, const char *other) {
    while (*one && *one == *other)
        one++, other++;
    return *one == *other;
}

static const void *at(const struct tree *tree, uint32_t offset) { return (const char *)tree + offset; }

static const uint32_t *next_token(const uint32_t *token) {
    if (*token == PROPERTY)
        return token + 3 + (token[1] + 3) / 4;
    if (*token == BEGIN_NODE) {
        do /* the name is padded with zeros to a whole word */
            token++;
        while (*token & 0xff);
    }
    return token + 1;
}

static const uint32_t *first_child(const struct tree *tree) {
    const uint32_t *token = next_token(at(tree, tree->nodes_offset));
    while (*token != BEGIN_NODE)
        token = next_token(token);
    return token;
}

static void fill_in(struct property *property, const char *name) {
    if (is_same(name, "opal-base-address")) {
        firmware_base = property->value[0];
    } else if (is_same(name, "opal-entry-address")) {
        firmware_entry = property->value[0];
        property->value[0] = (uint64_t)shim_entry;
    } else if (is_same(name, "base-addr")) {
        for (int chip = 0; chip < CHIPS; chip++)
            property->value[chip] = (uint64_t)nest_memory[chip];
    }
}

/* The names of that tree's properties will start at names_start among those of the new one. */
static void append_tokens(const struct tree *tree, const uint32_t *token, const uint32_t *end, uint32_t names_start) {
    for (; token < end; token = next_token(token)) {
        struct property *copy = append(token, (next_token(token) - token) * sizeof *token);
        if (*token == PROPERTY) {
            fill_in(copy, at(tree, tree->names_offset + copy->name_offset));
            copy->name_offset += names_start;
        }
    }
}

static void merge(const struct tree *firmware) {
    struct tree *header = append(firmware, sizeof *firmware);

    header->reserved_offset = used;
    append(&(struct range){(uint64_t)shim_start, shim_end - shim_start}, sizeof(struct range));
    const struct range *range = at(firmware, firmware->reserved_offset);
    do /* an empty range ends the list */
        append(range, sizeof *range);
    while (range++->size);

    /* The catalog's nodes come first, since Linux takes the first list of power caps that it finds. */
    const uint32_t *firmware_end = at(firmware, firmware->nodes_offset + firmware->nodes_size);
    const uint32_t *catalog_end = at(&catalog, catalog.nodes_offset + catalog.nodes_size);
    header->nodes_offset = used;
    append_tokens(firmware, at(firmware, firmware->nodes_offset), first_child(firmware), 0);
    /* Its last two tokens would end the root and the tree. */
    append_tokens(&catalog, first_child(&catalog), catalog_end - 2, firmware->names_size);
    append_tokens(firmware, first_child(firmware), firmware_end, 0);
    header->nodes_size = used - header->nodes_offset;

    header->names_offset = used;
    append(at(firmware, firmware->names_offset), firmware->names_size);
    append(at(&catalog, catalog.names_offset), catalog.names_size);
    header->names_size = used - header->names_offset;
    header->size = used;
}

typedef void kernel_start(const void *tree, long r4, long r5, long r6, long r7, long r8, long r9);

/* Linux runs from the first byte of its first segment, wherever that is. Its ELF headers are little-endian. */
static kernel_start *linux_start(void) {
    const Elf64_Ehdr *header = (const void *)linux_elf;
    const Elf64_Phdr *segment = (const void *)(linux_elf + __builtin_bswap64(header->e_phoff));
    return (kernel_start *)(linux_elf + __builtin_bswap64(segment->p_offset));
}

void boot(const struct tree *firmware, long r4, long r5, long r6, long r7, long r8, long r9) {
    merge(firmware);
    halt_the_others();
    linux_start()(new_tree, r4, r5, r6, r7, r8, r9);
}
