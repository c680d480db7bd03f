/* The name and the lines of a code object. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "python_stack.h"

enum { WINDOW = 256, MAX_LINE_TABLE = 1 << 24 };
#define HAS_NO_LINE INT64_MIN

static void end_use(struct reading_permit *permit) {
    STORE(permit->tid_in_use, 0);
    if (!LOAD(permit->tid)) syscall(SYS_futex, &permit->tid_in_use, FUTEX_WAKE, 1);
}

static int copy_from_process(struct python_reader *reader, uint64_t address, size_t size, unsigned char *room) {
    struct iovec here = {room, size}, there = {(void *)(uintptr_t)address, size};
    struct reading_permit *permit = reader->permit;
    if (permit) STORE(permit->tid_in_use, LOAD(permit->tid));
    /* The handler may have come and gone before that store, so the permit is checked after it. */
    int is_permitted = !permit || LOAD(permit->tid);
    int is_copied = is_permitted && process_vm_readv(reader->pid, &here, 1, &there, 1, 0) == (ssize_t)size;
    if (permit) end_use(permit);
    return is_copied;
}

const unsigned char *view_memory(struct python_reader *reader, uint64_t address, size_t size, unsigned char *room) {
    if (!reader->pid) return (const unsigned char *)(uintptr_t)address;
    if (reader->has_failed || !copy_from_process(reader, address, size, room)) {
        reader->has_failed = 1;
        memset(room, 0, size);
    }
    return room;
}

static struct python_text read_text(struct python_reader *reader, uint64_t object) {
    const struct pe_python_layout *layout = reader->layout;
    uint64_t state = read_number(reader, object + layout->text_state, 4) >> layout->text_kind_bit;
    uint32_t character_size = state & 7;
    int is_compact = state >> 3 & 1, is_ascii = state >> 4 & 1;
    if (character_size != 1 && character_size != 2 && character_size != 4) {
        reader->has_failed = 1;
        return (struct python_text){0};
    }
    uint64_t length = read_number(reader, object + layout->text_length, 8), most = MAX_TEXT_BYTES / character_size;
    uint64_t address = object + (is_compact && is_ascii ? layout->ascii_data : layout->compact_data);
    if (!is_compact) address = read_pointer(reader, address);
    return (struct python_text){address, (uint32_t)(length < most ? length : most) * character_size, character_size};
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static uint64_t mix_text(struct python_reader *reader, uint64_t hash, struct python_text text) {
    unsigned char room[WINDOW];
    for (size_t done = 0; done < text.size; done += WINDOW) {
        size_t size = text.size - done < WINDOW ? text.size - done : WINDOW, at = 0;
        const unsigned char *bytes = view_memory(reader, text.address + done, size, room);
        for (uint64_t word; at + sizeof word <= size; at += sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            hash = mix(hash, word);
        }
        uint64_t rest = 0;
        while (at < size) rest = rest << 8 | bytes[at++];
        hash = mix(hash, rest);
    }
    return mix(hash, (uint64_t)text.size << 8 | text.character_size);
}

void name_function(struct python_reader *reader, struct python_function *function) {
    uint64_t hash = mix(1, (uint32_t)function->first_line);
    hash = mix_text(reader, mix_text(reader, hash, function->name), function->file);
    function->word = PYTHON_TAG + (mix(hash, 0) >> 5); /* a line can be added without reaching the tag */
    if (reader->notice && !reader->has_failed) reader->notice(reader, function);
}

struct python_function read_function(struct python_reader *reader, uint64_t code) {
    const struct pe_python_layout *layout = reader->layout;
    struct python_function function = {0};
    if (read_pointer(reader, code + layout->object_type) != reader->code_type) {
        reader->has_failed = 1;
        return function;
    }
    function.first_line = (int32_t)read_number(reader, code + layout->code_first_line, 4);
    function.name = read_text(reader, read_pointer(reader, code + layout->code_name));
    function.file = read_text(reader, read_pointer(reader, code + layout->code_file));
    name_function(reader, &function);
    return function;
}

/* The bytes of a line table, a window at a time. Past its end they are zeros. */
struct table {
    struct python_reader *reader;
    uint64_t address, left;
    const unsigned char *at, *end;
    unsigned char *room;
};

static inline int has_more(const struct table *table) { return table->at < table->end || table->left; }

static inline unsigned next_byte(struct table *table) {
    if (table->at == table->end) {
        size_t size = table->left < WINDOW ? (size_t)table->left : WINDOW;
        if (!size) return 0;
        table->at = view_memory(table->reader, table->address, size, table->room);
        table->end = table->at + size;
        table->address += size;
        table->left -= size;
    }
    return *table->at++;
}

/* 3.10 has pairs of bytes: the size of some instructions, and what they add to the line. */
static int64_t line_step_in_pairs(struct table *table, int64_t instruction) {
    enum { NO_LINE = -128 };
    int64_t step = 0;
    int8_t change = 0;
    for (int64_t end = 0; end <= 2 * instruction && has_more(table);) {
        end += next_byte(table);
        change = (int8_t)next_byte(table);
        if (change != NO_LINE) step += change;
    }
    return change == NO_LINE ? HAS_NO_LINE : step;
}

/* Six bits to a byte, lowest first. The lowest bit of the whole is the sign. */
static int64_t next_signed(struct table *table) {
    uint64_t number = 0;
    unsigned byte, shift = 0;
    do {
        byte = next_byte(table);
        number |= (uint64_t)(byte & 63) << shift;
        shift += 6;
    } while (byte & 64 && shift < 36);
    return number & 1 ? -(int64_t)(number >> 1) : (int64_t)(number >> 1);
}

/* From 3.11 on, only the first byte of an entry has its top bit set. It has the form, and how many instructions. */
static int64_t line_step_in_entries(struct table *table, int64_t instruction) {
    enum { SAME_LINE = 10, TWO_LINES_ON = 12, WITHOUT_COLUMNS = 13, LONG = 14, NO_LINE = 15 };
    int64_t step = 0;
    unsigned form = 0;
    for (int64_t end = 0; end <= instruction && has_more(table);) {
        unsigned first = next_byte(table);
        if (!(first & 128)) continue;
        form = first >> 3 & 15;
        end += (first & 7) + 1;
        if (form >= SAME_LINE && form <= TWO_LINES_ON) step += form - SAME_LINE;
        if (form == WITHOUT_COLUMNS || form == LONG) step += next_signed(table);
    }
    return form == NO_LINE ? HAS_NO_LINE : step;
}

/* It is 0 for an instruction that the compiler has given no line. The one before that may never have run. */
uint32_t line_in_table(struct python_reader *reader, struct line_table lines, int32_t first_line, int64_t instruction) {
    unsigned char room[WINDOW];
    struct table table = {reader, lines.address, lines.size, NULL, NULL, room};
    int64_t step = reader->layout->minor == 10 ? line_step_in_pairs(&table, instruction) : line_step_in_entries(&table, instruction);
    if (step == HAS_NO_LINE || (lines.is_cut && !has_more(&table))) return 0;
    int64_t line = first_line + step;
    return line < 1 || line > INT32_MAX ? 1 : (uint32_t)line;
}

uint32_t read_line(struct python_reader *reader, uint64_t code, int32_t first_line, int64_t instruction) {
    const struct pe_python_layout *layout = reader->layout;
    uint64_t bytes = read_pointer(reader, code + layout->code_lines);
    uint64_t size = read_number(reader, bytes + layout->bytes_size, 8);
    if (size > MAX_LINE_TABLE) reader->has_failed = 1;
    if (reader->has_failed) return 1;
    return line_in_table(reader, (struct line_table){bytes + layout->bytes_data, size, 0}, first_line, instruction);
}
