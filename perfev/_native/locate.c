#include "locate.h"

struct walk {
    const unsigned char *record;
    size_t size, at;
    int swap, overrun;
};

/* Passes over `count` items and returns where they start. */
static inline uint16_t pass(struct walk *walk, uint64_t count, size_t item_size) {
    size_t start = walk->at;
    if (count > UINT16_MAX || count * item_size > walk->size - start) {
        walk->overrun = 1;
        return 0;
    }
    walk->at += (size_t)count * item_size;
    return (uint16_t)start;
}

static inline uint16_t word(struct walk *walk) { return pass(walk, 1, 8); }

static inline uint64_t value_at(const struct walk *walk, uint16_t at) {
    return at ? load64(walk->record + at, walk->swap) : 0;
}

static inline uint64_t next_value(struct walk *walk) { return value_at(walk, word(walk)); }

static inline void ragged(struct walk *walk, struct fields *fields, int column, uint64_t count, size_t item_size) {
    fields->ragged[column] = pass(walk, count, item_size);
    fields->length[column] = (uint16_t)count;
}

static void locate_read(struct walk *walk, struct fields *fields, uint64_t format) {
    size_t start = walk->at;
    uint64_t members = format & FORMAT_GROUP ? next_value(walk) : 1;
    pass(walk, (uint64_t)!!(format & FORMAT_ENABLED) + !!(format & FORMAT_RUNNING), 8);
    ragged(walk, fields, PE_READ, members, 8 * (size_t)(1 + !!(format & FORMAT_ID) + !!(format & FORMAT_LOST)));
    fields->ragged[PE_READ] = (uint16_t)start;
}

static void locate_registers(struct walk *walk, struct fields *fields, uint64_t mask, int abi_column, int column,
                             int simd_column) {
    uint64_t abi = value_at(walk, fields->scalar[abi_column] = word(walk));
    if (abi) ragged(walk, fields, column, (uint64_t)__builtin_popcountll(mask), 8);
    if (abi & REGS_ABI_SIMD) {
        /* The number and width of the vector registers, the same for the predicates, and then their contents. */
        struct walk ahead = *walk;
        uint64_t words = 4;
        for (int kind = 0; kind < 2; kind++) {
            uint64_t registers = next_value(&ahead), width = next_value(&ahead);
            words += registers > UINT16_MAX || width > UINT16_MAX ? UINT32_MAX : registers * width;
        }
        ragged(walk, fields, simd_column, words, 8);
    }
}

static void locate_stack(struct walk *walk, struct fields *fields) {
    uint64_t reserved = next_value(walk);
    if (!reserved) return;
    ragged(walk, fields, PE_STACK_USER, reserved, 1);
    uint64_t filled = next_value(walk);
    if (filled < reserved) fields->length[PE_STACK_USER] = (uint16_t)filled;
}

/* Two things about a branch stack do not follow from the event's own attr. */
enum {
    EMPTY_LACKS_HW_IDX = 1, /* a driver that has no stack to give writes only a zero count */
    OTHER_COUNTERS = 2,     /* counter words come when any member of the group asks, and only if the driver can */
    N_VARIANTS = 4,
};

static void locate_branches(struct walk *walk, struct fields *fields, uint64_t branch_type, int variant) {
    uint64_t count = next_value(walk);
    if (branch_type & BRANCH_HW_INDEX && (count || !(variant & EMPTY_LACKS_HW_IDX)))
        fields->scalar[PE_HW_IDX] = word(walk);
    ragged(walk, fields, PE_BRANCH_STACK, count, 24);
    if (!(branch_type & BRANCH_COUNTERS) != !(variant & OTHER_COUNTERS)) fields->branch_counters = pass(walk, count, 8);
}

/* The words before the first field whose size varies. */
static void locate_head(const struct pe_layout *layout, struct head *head) {
    uint64_t type = layout->sample_type;
    struct walk walk = {NULL, UINT16_MAX, sizeof(struct pe_header), 0, 0};
    uint16_t *scalar = head->fields.scalar;
    *head = (struct head){.layout = layout};
    if (type & SAMPLE_IDENTIFIER) scalar[PE_ID] = word(&walk);
    if (type & SAMPLE_IP) scalar[PE_IP] = word(&walk);
    if (type & SAMPLE_TID) scalar[PE_TID] = (scalar[PE_PID] = word(&walk)) + 4;
    if (type & SAMPLE_TIME) scalar[PE_TIME] = word(&walk);
    if (type & SAMPLE_ADDR) scalar[PE_ADDR] = word(&walk);
    if (type & SAMPLE_ID) scalar[PE_ID] = word(&walk);
    if (type & SAMPLE_STREAM_ID) scalar[PE_STREAM_ID] = word(&walk);
    if (type & SAMPLE_CPU) scalar[PE_CPU] = word(&walk);
    if (type & SAMPLE_PERIOD) scalar[PE_PERIOD] = word(&walk);
    head->size = walk.at;
}

/* Flattened, so that the walk stays in registers. */
static __attribute__((flatten)) int locate_variant(const struct head *head, const unsigned char *record, size_t size,
                                                   int swap, int variant, struct fields *fields) {
    const struct pe_layout *layout = head->layout;
    uint64_t type = layout->sample_type;
    struct walk walk = {record, size, head->size, swap, 0};
    uint16_t *scalar = fields->scalar;
    *fields = head->fields;

    if (type & SAMPLE_READ) locate_read(&walk, fields, layout->read_format);
    if (type & SAMPLE_CALLCHAIN) ragged(&walk, fields, PE_CALLCHAIN, next_value(&walk), 8);
    if (type & SAMPLE_RAW) {
        uint16_t size_at = pass(&walk, 1, 4);
        ragged(&walk, fields, PE_RAW, size_at ? load32(walk.record + size_at, walk.swap) : 0, 1);
    }
    if (type & SAMPLE_BRANCH_STACK) locate_branches(&walk, fields, layout->branch_sample_type, variant);
    if (type & SAMPLE_REGS_USER)
        locate_registers(&walk, fields, layout->regs_user, PE_REGS_USER_ABI, PE_REGS_USER, PE_SIMD_USER);
    if (type & SAMPLE_HIPERF_SERVER_PIDS) pass(&walk, next_value(&walk), 8);
    if (type & SAMPLE_STACK_USER) locate_stack(&walk, fields);
    if (type & (SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT)) scalar[PE_WEIGHT] = word(&walk);
    if (type & SAMPLE_WEIGHT_STRUCT) scalar[PE_WEIGHT2] = scalar[PE_WEIGHT3] = scalar[PE_WEIGHT];
    if (type & SAMPLE_DATA_SRC) scalar[PE_DATA_SRC] = word(&walk);
    if (type & SAMPLE_TRANSACTION) scalar[PE_TRANSACTION] = word(&walk);
    if (type & SAMPLE_REGS_INTR)
        locate_registers(&walk, fields, layout->regs_intr, PE_REGS_INTR_ABI, PE_REGS_INTR, PE_SIMD_INTR);
    if (type & SAMPLE_PHYS_ADDR) scalar[PE_PHYS_ADDR] = word(&walk);
    if (type & SAMPLE_CGROUP) scalar[PE_CGROUP] = word(&walk);
    if (type & SAMPLE_DATA_PAGE_SIZE) scalar[PE_DATA_PAGE_SIZE] = word(&walk);
    if (type & SAMPLE_CODE_PAGE_SIZE) scalar[PE_CODE_PAGE_SIZE] = word(&walk);
    if (type & SAMPLE_AUX) ragged(&walk, fields, PE_AUX, next_value(&walk), 1);

    /* Less than a word is padding, and a field from a newer kernel explains any amount. */
    size_t left_over = walk.size - walk.at;
    fields->left_over = left_over < 8 || type & ~(uint64_t)SAMPLE_KNOWN ? 0 : (uint16_t)left_over;
    return !walk.overrun;
}

int locate(struct head *head, const struct pe_layout *layout, const unsigned char *record, size_t size, int swap,
           struct fields *fields) {
    if (head->layout != layout) locate_head(layout, head);
    if (size < head->size) return 0;
    int fits = locate_variant(head, record, size, swap, 0, fields);
    if ((fits && !fields->left_over) || !(layout->sample_type & SAMPLE_BRANCH_STACK)) return fits;

    for (int variant = 1; variant < N_VARIANTS; variant++) {
        struct fields other;
        if (locate_variant(head, record, size, swap, variant, &other) && !other.left_over) {
            *fields = other;
            return 1;
        }
    }
    return fits;
}
