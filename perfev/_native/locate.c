#include "locate.h"

/* A position in a record that moves from field to field. It never passes the end: it sets `overrun` instead. */
struct walk {
    const unsigned char *record;
    size_t size, at;
    int swap, overrun;
};

/* Passes over `count` items and returns where they start, or 0 if they do not fit. */
static inline uint16_t pass(struct walk *walk, uint64_t count, size_t item_size) {
    size_t start = walk->at;
    if (count > UINT16_MAX || count * item_size > walk->size - start) {
        walk->overrun = 1;
        return 0;
    }
    walk->at += (size_t)count * item_size;
    return (uint16_t)start;
}

static inline uint16_t pass_word(struct walk *walk) { return pass(walk, 1, 8); }

static inline uint64_t value_at(const struct walk *walk, uint16_t at) {
    return at ? load64(walk->record + at, walk->swap) : 0;
}

static inline uint64_t next_value(struct walk *walk) { return value_at(walk, pass_word(walk)); }

static inline void pass_list(struct walk *walk, struct fields *fields, int column, uint64_t count, size_t item_size) {
    fields->ragged[column] = pass(walk, count, item_size);
    fields->length[column] = (uint16_t)count;
}

static void locate_read(struct walk *walk, struct fields *fields, uint64_t format) {
    size_t start = walk->at, member_size = 8;
    uint64_t members = format & FORMAT_GROUP ? next_value(walk) : 1;
    if (format & FORMAT_ENABLED) pass_word(walk);
    if (format & FORMAT_RUNNING) pass_word(walk);
    if (format & FORMAT_ID) member_size += 8;
    if (format & FORMAT_LOST) member_size += 8;
    pass_list(walk, fields, PE_READ, members, member_size);
    /* Each item also gets the times, so it is decoded from the start of the whole field. */
    fields->ragged[PE_READ] = (uint16_t)start;
}

/* The first word is the ABI of the task. It is 0 for a task with no such registers, and then nothing follows. */
static void locate_registers(struct walk *walk, struct fields *fields, uint64_t mask, int abi_column, int column,
                             int simd_column) {
    fields->scalar[abi_column] = pass_word(walk);
    uint64_t abi = value_at(walk, fields->scalar[abi_column]);
    if (abi) pass_list(walk, fields, column, (uint64_t)__builtin_popcountll(mask), 8);
    if (!(abi & REGS_ABI_SIMD)) return;

    /* Four words give the number and width of the vector registers and of the predicates. Their contents follow. */
    struct walk ahead = *walk;
    uint64_t words = 4;
    for (int kind = 0; kind < 2; kind++) {
        uint64_t registers = next_value(&ahead);
        uint64_t width = next_value(&ahead);
        if (registers > UINT16_MAX || width > UINT16_MAX)
            walk->overrun = 1;
        else
            words += registers * width;
    }
    pass_list(walk, fields, simd_column, words, 8);
}

/* The kernel reserves the size that the attr asks for, and says after it how much of the stack it could copy. */
static void locate_stack(struct walk *walk, struct fields *fields) {
    uint64_t reserved = next_value(walk);
    if (!reserved) return;
    pass_list(walk, fields, PE_STACK_USER, reserved, 1);
    uint64_t filled = next_value(walk);
    if (filled < reserved) fields->length[PE_STACK_USER] = (uint16_t)filled;
}

/* A branch stack can differ from what its event's attr says in two ways. Only the record's size shows which. */
enum {
    EMPTY_LACKS_HW_IDX = 1, /* a driver that has no stack to give writes only a count of zero */
    COUNTERS_DIFFER = 2,    /* counter words come if any member of the group asks, and only if the driver has them */
    N_VARIANTS = 4,
};

static void locate_branches(struct walk *walk, struct fields *fields, uint64_t branch_type, int variant) {
    uint64_t count = next_value(walk);
    int has_hw_idx = (branch_type & BRANCH_HW_INDEX) != 0;
    int has_counters = (branch_type & BRANCH_COUNTERS) != 0;
    if (variant & EMPTY_LACKS_HW_IDX && count == 0) has_hw_idx = 0;
    if (variant & COUNTERS_DIFFER) has_counters = !has_counters;

    if (has_hw_idx) fields->scalar[PE_HW_IDX] = pass_word(walk);
    pass_list(walk, fields, PE_BRANCH_STACK, count, 24);
    if (has_counters) fields->branch_counters = pass(walk, count, 8);
}

/* Passes over all the fields from the first whose size can vary. */
static inline void locate_tail(const struct pe_layout *layout, struct walk *walk, int variant, struct fields *fields) {
    uint64_t type = layout->sample_type;
    uint16_t *scalar = fields->scalar;
    if (type & SAMPLE_READ) locate_read(walk, fields, layout->read_format);
    if (type & SAMPLE_CALLCHAIN) pass_list(walk, fields, PE_CALLCHAIN, next_value(walk), 8);
    if (type & SAMPLE_RAW) {
        uint16_t size_at = pass(walk, 1, 4);
        pass_list(walk, fields, PE_RAW, size_at ? load32(walk->record + size_at, walk->swap) : 0, 1);
    }
    if (type & SAMPLE_BRANCH_STACK) locate_branches(walk, fields, layout->branch_sample_type, variant);
    if (type & SAMPLE_REGS_USER)
        locate_registers(walk, fields, layout->regs_user, PE_REGS_USER_ABI, PE_REGS_USER, PE_SIMD_USER);
    if (type & SAMPLE_HIPERF_SERVER_PIDS) pass(walk, next_value(walk), 8);
    if (type & SAMPLE_STACK_USER) locate_stack(walk, fields);
    if (type & (SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT)) scalar[PE_WEIGHT] = pass_word(walk);
    if (type & SAMPLE_WEIGHT_STRUCT) scalar[PE_WEIGHT2] = scalar[PE_WEIGHT3] = scalar[PE_WEIGHT];
    if (type & SAMPLE_DATA_SRC) scalar[PE_DATA_SRC] = pass_word(walk);
    if (type & SAMPLE_TRANSACTION) scalar[PE_TRANSACTION] = pass_word(walk);
    if (type & SAMPLE_REGS_INTR)
        locate_registers(walk, fields, layout->regs_intr, PE_REGS_INTR_ABI, PE_REGS_INTR, PE_SIMD_INTR);
    if (type & SAMPLE_PHYS_ADDR) scalar[PE_PHYS_ADDR] = pass_word(walk);
    if (type & SAMPLE_CGROUP) scalar[PE_CGROUP] = pass_word(walk);
    if (type & SAMPLE_DATA_PAGE_SIZE) scalar[PE_DATA_PAGE_SIZE] = pass_word(walk);
    if (type & SAMPLE_CODE_PAGE_SIZE) scalar[PE_CODE_PAGE_SIZE] = pass_word(walk);
    if (type & SAMPLE_AUX) pass_list(walk, fields, PE_AUX, next_value(walk), 1);
}

void pe_prepare_layout(struct pe_layout *layout) {
    const uint64_t of_varying_size = SAMPLE_READ | SAMPLE_CALLCHAIN | SAMPLE_RAW | SAMPLE_BRANCH_STACK |
                                     SAMPLE_REGS_USER | SAMPLE_HIPERF_SERVER_PIDS | SAMPLE_STACK_USER |
                                     SAMPLE_REGS_INTR | SAMPLE_AUX;
    uint64_t type = layout->sample_type;
    /* No position in the head depends on a value, so this walk needs no record. */
    struct walk walk = {.size = UINT16_MAX, .at = sizeof(struct pe_header)};
    struct fields fields = {0};
    uint16_t *scalar = fields.scalar;
    if (type & SAMPLE_IDENTIFIER) scalar[PE_ID] = pass_word(&walk);
    if (type & SAMPLE_IP) scalar[PE_IP] = pass_word(&walk);
    if (type & SAMPLE_TID) {
        scalar[PE_PID] = pass(&walk, 1, 4);
        scalar[PE_TID] = pass(&walk, 1, 4);
    }
    if (type & SAMPLE_TIME) scalar[PE_TIME] = pass_word(&walk);
    if (type & SAMPLE_ADDR) scalar[PE_ADDR] = pass_word(&walk);
    if (type & SAMPLE_ID) scalar[PE_ID] = pass_word(&walk);
    if (type & SAMPLE_STREAM_ID) scalar[PE_STREAM_ID] = pass_word(&walk);
    if (type & SAMPLE_CPU) scalar[PE_CPU] = pass_word(&walk);
    if (type & SAMPLE_PERIOD) scalar[PE_PERIOD] = pass_word(&walk);

    /* Without a field of varying size, the head is the whole sample. */
    layout->has_tail = (type & of_varying_size) != 0;
    if (!layout->has_tail) locate_tail(layout, &walk, 0, &fields);
    layout->head_size = (uint16_t)walk.at;
    memcpy(layout->head_positions, scalar, sizeof layout->head_positions);
}

/* Every call in this is inlined, so that the walk stays in registers. */
static __attribute__((flatten)) int locate_variant(const struct pe_layout *layout, const unsigned char *record,
                                                   size_t size, int swap, int variant, struct fields *fields) {
    struct walk walk = {record, size, layout->head_size, swap, 0};
    memcpy(fields->scalar, layout->head_positions, sizeof fields->scalar);
    memset(fields->ragged, 0, sizeof *fields - offsetof(struct fields, ragged));
    if (layout->has_tail) locate_tail(layout, &walk, variant, fields);
    fields->is_overlong = (uint16_t)is_too_much_left(layout, walk.size - walk.at);
    return !walk.overrun;
}

__attribute__((flatten)) int is_plainly_whole(const struct pe_layout *layout, const unsigned char *record, size_t size,
                                              int swap) {
    if (size < layout->head_size) return 0;
    struct walk walk = {record, size, layout->head_size, swap, 0};
    struct fields unused; /* nothing reads it afterwards, so the compiler leaves out every store to it */
    if (layout->has_tail) locate_tail(layout, &walk, 0, &unused);
    return !walk.overrun && walk.at == size;
}

int locate(const struct pe_layout *layout, const unsigned char *record, size_t size, int swap, struct fields *fields) {
    if (size < layout->head_size) return 0;
    int fits = locate_variant(layout, record, size, swap, 0, fields);
    if (fits && !fields->is_overlong) return 1;
    if (!(layout->sample_type & SAMPLE_BRANCH_STACK)) return fits;

    for (int variant = 1; variant < N_VARIANTS; variant++) {
        struct fields other;
        if (locate_variant(layout, record, size, swap, variant, &other) && !other.is_overlong) {
            *fields = other;
            return 1;
        }
    }
    return fits;
}
