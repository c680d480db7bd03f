/* The code objects that the BPF program has sent, and the words of a reading's frames. */
#include <stdlib.h>

#include "python_readings.h"

enum { MAX_CODES_SIZE = 64 << 20, OWNED_BY_GENERATOR = 1, INSTRUCTION_SIZE = 2 };
/* No function has this word, so the frame shows as unknown. */
#define UNKNOWN_FRAME PYTHON_TAG

_Static_assert((int)PE_BPF_MAX_TEXT == (int)MAX_TEXT_BYTES, "a function must get the same word as from the agent");

static const struct pe_bpf_code *code_in(const struct arrival *arrival) { return (const void *)arrival->bytes; }

static struct arrival **link_to_code(struct python_readings *readings, uint64_t key) {
    struct arrival **link = &readings->codes[key % CODE_BUCKETS];
    while (*link && code_in(*link)->key != key) link = &(*link)->next;
    return link;
}

void forget_codes(struct python_readings *readings) {
    for (struct arrival **link = readings->codes; link < readings->codes + CODE_BUCKETS; link++)
        for (struct arrival *arrival; (arrival = *link); free(arrival)) *link = arrival->next;
    readings->codes_size = 0;
}

/* For a program that keeps making new code. What is still in use is then sent again. */
static void start_afresh(struct python_readings *readings) {
    forget_codes(readings);
    memset(readings->shared->sent_keys, 0, sizeof readings->shared->sent_keys);
}

static struct python_text text_at(const unsigned char *characters, struct pe_bpf_text text) {
    return (struct python_text){(uintptr_t)characters, text.size, text.character_size};
}

void keep_code(struct pe_python *python, struct arrival *arrival) {
    struct python_readings *readings = python->readings;
    const struct pe_bpf_code *code = code_in(arrival);
    if (readings->codes_size > MAX_CODES_SIZE) start_afresh(readings);
    struct arrival **link = link_to_code(readings, code->key);
    if (*link) {
        free(arrival);
        return;
    }
    struct python_function function = {.first_line = code->first_line};
    function.name = text_at(code->data, code->name);
    function.file = text_at(code->data + code->name.size, code->file);
    struct python_reader reader = {.notice = notice_function, .context = python};
    name_function(&reader, &function);

    arrival->function_word = function.word;
    arrival->next = NULL;
    *link = arrival;
    readings->codes_size += arrival->size;
}

/* It is 0 for a frame that is still being set up, as in python_stack.c. */
static uint64_t word_of(struct python_readings *readings, const struct pe_bpf_frame *frame) {
    const struct arrival *arrival = *link_to_code(readings, frame->key);
    if (!arrival) return UNKNOWN_FRAME;
    const struct pe_bpf_code *code = code_in(arrival);
    struct python_reader reader = {.layout = pe_python_layout_of(code->minor, code->is_free_threaded)};
    int32_t instruction = frame->instruction / INSTRUCTION_SIZE;
    if (reader.layout->code_instructions) {
        if (frame->owner != OWNED_BY_GENERATOR && instruction < code->first_traceable) return 0;
        if (instruction < -1 || instruction > code->n_instructions) return UNKNOWN_FRAME;
    }
    struct line_table lines = {(uintptr_t)(code->data + code->name.size + code->file.size), code->lines_size,
                               code->lines_size < code->whole_lines_size};
    uint32_t line = line_in_table(&reader, lines, code->first_line, instruction);
    return arrival->function_word + line;
}

void make_answer(struct python_readings *readings, const struct pe_bpf_reading *reading, struct python_answer *answer) {
    *answer = (struct python_answer){.tid = reading->tid, .flags = reading->outcome == PE_BPF_CUT ? ANSWER_CUT : 0};
    struct pe_bpf_frame last = {.key = PE_BPF_NO_CODE};
    uint64_t word = 0;
    for (const struct pe_bpf_frame *frame = reading->frames; frame < reading->frames + reading->n_frames; frame++) {
        if (frame->key != PE_BPF_NO_CODE) {
            /* A recursion has the same frame again and again. */
            if (frame->key != last.key || frame->instruction != last.instruction) word = word_of(readings, frame);
            last = *frame;
            if (word) answer->words[answer->n_words++] = word;
        }
        if (frame->anchor) answer->words[answer->n_words++] = frame->anchor;
    }
}
