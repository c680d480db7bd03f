/* The entries of .eh_frame and .debug_frame, and an index of them by address.
 *
 * .eh_frame_hdr has such an index too, but static programs and .debug_frame lack it. Making one takes a single pass. */
#include <stdlib.h>

#include "cfi.h"

struct pe_frame_entry {
    uint64_t start;
    size_t offset;
};

/* An encoding has a format in its low half, and in its high half what the number is relative to. */
enum { FORMAT_MASK = 0x0f, ABSOLUTE = 0x00, PC_RELATIVE = 0x10 };
enum { NATIVE = 0, ULEB = 1, U16 = 2, U32 = 3, U64 = 4, SLEB = 9, S16 = 10, S32 = 11, S64 = 12 };
enum { MAX_AUGMENTATION = 8 };

static uint64_t read_formatted(struct cursor *cursor, unsigned encoding) {
    switch (encoding & FORMAT_MASK) {
    case NATIVE: case U64: case S64: return read_unsigned(cursor, 8);
    case ULEB: return read_uleb(cursor);
    case SLEB: return read_sleb(cursor);
    case U16: return read_unsigned(cursor, 2);
    case U32: return read_unsigned(cursor, 4);
    case S16: return read_signed(cursor, 2);
    case S32: return read_signed(cursor, 4);
    }
    cursor->failed = 1;
    return 0;
}

uint64_t read_encoded_address(struct cursor *cursor, const struct pe_frame_table *table, unsigned encoding) {
    uint64_t here = table->address + cursor->at;
    uint64_t value = read_formatted(cursor, encoding);
    unsigned base = encoding & ~(unsigned)FORMAT_MASK;
    if (base == PC_RELATIVE) return here + value;
    if (base != ABSOLUTE) cursor->failed = 1;
    return value;
}

struct heading {
    struct cursor body;
    int is_common;
    uint64_t common_offset; /* of the entry that a function's entry refers to */
};

/* Moves the cursor on to the next entry. Returns 0 at the end of the table. */
static int read_heading(struct cursor *cursor, const struct pe_frame_table *table, struct heading *heading) {
    uint64_t length = read_unsigned(cursor, 4);
    int is_long = length == UINT32_MAX;
    if (is_long) length = read_unsigned(cursor, 8);
    heading->body = read_block(cursor, length);
    size_t id_offset = heading->body.at;
    if (table->is_debug_frame) {
        heading->common_offset = read_unsigned(&heading->body, is_long ? 8 : 4);
        heading->is_common = heading->common_offset == (is_long ? UINT64_MAX : UINT32_MAX);
    } else {
        uint64_t distance = read_unsigned(&heading->body, 4);
        heading->common_offset = id_offset - distance;
        heading->is_common = distance == 0;
    }
    return !heading->body.failed;
}

/* Each letter after the "z" announces an item of the data. */
static int read_augmentation(struct cursor *body, const char *letters, struct common_entry *common) {
    struct cursor data = read_block(body, read_uleb(body));
    for (; *letters; letters++) {
        switch (*letters) {
        case 'R': common->address_encoding = (unsigned)read_unsigned(&data, 1); break;
        case 'S': common->is_signal_frame = 1; break;
        case 'L': skip_bytes(&data, 1); break; /* this and the next serve exceptions */
        case 'P': read_formatted(&data, (unsigned)read_unsigned(&data, 1)); break;
        case 'B': case 'G': break; /* arm64's second signing key, and its tagged stacks */
        default: return 0;
        }
    }
    return !data.failed;
}

static int read_common_entry(const struct pe_frame_table *table, size_t offset, struct common_entry *common) {
    *common = (struct common_entry){.offset = offset};
    struct cursor cursor = cursor_in(table, offset);
    struct heading heading;
    if (!read_heading(&cursor, table, &heading) || !heading.is_common) return 0;
    struct cursor *body = &heading.body;

    uint64_t version = read_unsigned(body, 1);
    if (version != 1 && version != 3 && version != 4) return 0;
    char letters[MAX_AUGMENTATION] = {0};
    for (size_t i = 0; (letters[i] = (char)read_unsigned(body, 1)); i++)
        if (i == MAX_AUGMENTATION - 1) return 0;
    if (version == 4) {
        uint64_t address_size = read_unsigned(body, 1), segment_size = read_unsigned(body, 1);
        if (address_size != 8 || segment_size != 0) return 0;
    }
    common->code_factor = read_uleb(body);
    common->data_factor = read_sleb(body);
    common->return_register = version == 1 ? read_unsigned(body, 1) : read_uleb(body);
    common->has_augmentation = letters[0] == 'z';
    if (common->has_augmentation) {
        if (!read_augmentation(body, letters + 1, common)) return 0;
    } else if (letters[0] == 'S' && !letters[1]) {
        common->is_signal_frame = 1;
    } else if (letters[0]) {
        return 0;
    }
    common->program = *body;
    common->is_valid = !body->failed && common->return_register < PE_N_REGISTERS;
    return common->is_valid;
}

/* Neighbours mostly share their common entry, so the one in `entry` is kept if it is the right one. */
static int read_function_entry(const struct pe_frame_table *table, struct heading *heading,
                               struct function_entry *entry) {
    if (heading->is_common || heading->common_offset >= table->size) return 0;
    struct common_entry *common = &entry->common;
    int is_kept = common->is_valid && common->offset == heading->common_offset;
    if (!is_kept && !read_common_entry(table, (size_t)heading->common_offset, common)) return 0;
    struct cursor *body = &heading->body;
    entry->start = read_encoded_address(body, table, common->address_encoding);
    entry->size = read_formatted(body, common->address_encoding);
    if (common->has_augmentation) skip_bytes(body, read_uleb(body));
    entry->program = *body;
    return !body->failed;
}

static int by_start(const void *first, const void *second) {
    const struct pe_frame_entry *a = first, *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

static void make_index(struct pe_frame_table *table) {
    struct heading heading;
    size_t count = 0;
    for (struct cursor cursor = cursor_in(table, 0); read_heading(&cursor, table, &heading);) count++;
    table->index = calloc(count + 1, sizeof *table->index);
    if (!table->index) return;
    table->is_indexed = 1;

    struct function_entry entry = {0};
    struct cursor cursor = cursor_in(table, 0);
    for (size_t offset = 0; read_heading(&cursor, table, &heading); offset = cursor.at) {
        /* The linker leaves the entries of functions that it has dropped, with the address 0. */
        if (read_function_entry(table, &heading, &entry) && entry.start && entry.size)
            table->index[table->n_entries++] = (struct pe_frame_entry){entry.start, offset};
    }
    qsort(table->index, table->n_entries, sizeof *table->index, by_start);
}

int find_function_entry(struct pe_frame_table *table, uint64_t address, struct function_entry *entry) {
    if (!table->is_indexed) make_index(table);
    size_t low = 0, high = table->n_entries;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (table->index[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low) return 0;
    struct cursor cursor = cursor_in(table, table->index[low - 1].offset);
    struct heading heading;
    entry->common.is_valid = 0;
    if (!read_heading(&cursor, table, &heading) || !read_function_entry(table, &heading, entry)) return 0;
    return address - entry->start < entry->size;
}

void pe_module_free_indexes(struct pe_module *module) {
    for (struct pe_frame_table *table = module->tables; table < module->tables + PE_N_FRAME_TABLES; table++) {
        free(table->index);
        table->index = NULL;
        table->n_entries = 0;
        table->is_indexed = 0;
    }
}
