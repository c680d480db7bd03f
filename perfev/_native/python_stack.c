/* The walk from a thread's innermost frame to its outermost. */
#include "python_stack.h"

/* From 3.12 on, each run of the loop starts with a frame on the C stack that has no code of the program's. */
enum { OWNED_BY_GENERATOR = 1, FIRST_OWNER_ON_C_STACK = 3 };
enum { INSTRUCTION_SIZE = 2, REFERENCE_TAGS = 3 };

static uint64_t innermost_cframe(struct python_reader *reader, uint64_t thread) {
    return reader->layout->thread_cframe ? read_pointer(reader, thread + reader->layout->thread_cframe) : 0;
}

static uint64_t innermost_frame(struct python_reader *reader, uint64_t thread) {
    if (reader->layout->thread_frame) return read_pointer(reader, thread + reader->layout->thread_frame);
    return read_pointer(reader, innermost_cframe(reader, thread) + reader->layout->cframe_frame);
}

size_t measure_python_stack(struct python_reader *reader, uint64_t thread) {
    size_t words = 0;
    for (uint64_t frame = innermost_frame(reader, thread); frame && words < MAX_PYTHON_WORDS; words += 2)
        frame = read_pointer(reader, frame + reader->layout->frame_previous);
    return words;
}

static int64_t instruction_of(struct python_reader *reader, uint64_t frame, uint64_t code) {
    const struct pe_python_layout *layout = reader->layout;
    if (layout->minor == 10) return (int32_t)read_number(reader, frame + layout->frame_instruction, 4);
    uint64_t first = code + layout->code_instructions;
    uint64_t copy = layout->code_copies ? read_number(reader, frame + layout->frame_copy_number, 4) : 0;
    if (copy) {
        uint64_t copies = read_pointer(reader, code + layout->code_copies);
        first = read_pointer(reader, copies + layout->copies_entries + 8 * copy);
    }
    return (int64_t)(read_pointer(reader, frame + layout->frame_instruction) - first) / INSTRUCTION_SIZE;
}

/* A recursion has the same frame again and again. */
struct last_frame {
    uint64_t code;
    int64_t instruction;
    uint64_t word;
};

/* It is 0 for a frame that is still being set up, which Python's own tracebacks leave out too. */
static uint64_t word_of(struct python_reader *reader, uint64_t frame, unsigned owner, struct last_frame *last) {
    const struct pe_python_layout *layout = reader->layout;
    uint64_t code = read_pointer(reader, frame + layout->frame_code) & ~(uint64_t)REFERENCE_TAGS;
    int64_t instruction = instruction_of(reader, frame, code);
    if (code == last->code && instruction == last->instruction) return last->word;
    struct python_function function = read_function(reader, code);
    if (reader->has_failed) return 0;
    if (layout->code_first_traceable && owner != OWNED_BY_GENERATOR &&
        instruction < (int32_t)read_number(reader, code + layout->code_first_traceable, 4))
        return 0;
    uint64_t word = function.word + read_line(reader, code, function.first_line, instruction);
    *last = (struct last_frame){code, instruction, word};
    return word;
}

/* Whether this frame's caller is outside the run of the loop that has that cframe. 3.10 runs the loop anew for each
 * frame. In 3.11, throw() links the generators that delegate into the stack with no run, and their flags are stale. */
static int starts_run(struct python_reader *reader, uint64_t frame, uint64_t cframe) {
    const struct pe_python_layout *layout = reader->layout;
    if (!layout->frame_is_entry) return layout->minor == 10;
    if (!read_number(reader, frame + layout->frame_is_entry, 1)) return 0;
    uint64_t outer = read_pointer(reader, cframe + layout->cframe_previous);
    return outer && read_pointer(reader, outer + layout->cframe_frame) == read_pointer(reader, frame + layout->frame_previous);
}

size_t read_python_stack(struct python_reader *reader, uint64_t thread, uint64_t *words, size_t capacity, int *is_cut) {
    const struct pe_python_layout *layout = reader->layout;
    uint64_t frame = innermost_frame(reader, thread), cframe = innermost_cframe(reader, thread);
    struct last_frame last = {0, INT64_MIN, 0};
    size_t length = 0;
    int ends_with_run = 1;
    for (size_t depth = 0; frame && !reader->has_failed && 2 * depth + 2 <= capacity; depth++) {
        unsigned owner = layout->frame_owner ? (unsigned)read_number(reader, frame + layout->frame_owner, 1) : 0;
        if (owner >= FIRST_OWNER_ON_C_STACK) {
            words[length++] = frame;
        } else if ((words[length] = word_of(reader, frame, owner, &last))) {
            length++;
        }
        ends_with_run = owner >= FIRST_OWNER_ON_C_STACK;
        if (cframe && starts_run(reader, frame, cframe)) {
            ends_with_run = 1;
            words[length++] = cframe;
            cframe = read_pointer(reader, cframe + layout->cframe_previous);
        }
        frame = read_pointer(reader, frame + layout->frame_previous);
    }
    *is_cut = frame != 0;
    /* 3.11 and 3.12 show a new cframe before they set its frame. What is left there may lead to an idle generator. */
    if (!layout->thread_frame && !*is_cut && !ends_with_run) reader->has_failed = 1;
    return reader->has_failed ? 0 : length;
}
