/* libFuzzer's way into the reader of Python stacks, which the signal handler runs on whatever it has interrupted.
 *
 * It builds the memory of an interpreter with a few frames. The input's first byte picks the version, and each further
 * three bytes damage one byte of that memory. */
#include <assert.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "python_channel.h"

enum { SLOT = 384, N_FRAMES = 3, FIRST_LINE = 7, CODE_TYPE = 0x5000 };
enum { THREAD = SLOT, CFRAME = 2 * SLOT, CODE = 3 * SLOT, TEXT = 4 * SLOT, LINES = 5 * SLOT, FRAMES = 6 * SLOT };
static unsigned char memory[FRAMES + N_FRAMES * SLOT];

/* The reader's addresses are offsets in that memory. */
ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long n_here, const struct iovec *there,
                         unsigned long n_there, unsigned long flags) {
    uintptr_t start = (uintptr_t)there->iov_base;
    if (start > sizeof memory || there->iov_len > sizeof memory - start) return -1;
    memcpy(here->iov_base, memory + start, there->iov_len);
    return (ssize_t)there->iov_len;
}

static void put(size_t at, uint64_t number, size_t size) { memcpy(memory + at, &number, size); }

static void build(const struct pe_python_layout *layout) {
    enum { COMPACT_ASCII = 1 | 1 << 3 | 1 << 4 };
    memset(memory, 0, sizeof memory);
    if (layout->thread_frame) put(THREAD + layout->thread_frame, FRAMES, 8);
    if (layout->thread_cframe) put(THREAD + layout->thread_cframe, CFRAME, 8);
    if (!layout->thread_frame) put(CFRAME + layout->cframe_frame, FRAMES, 8);
    put(CODE + layout->object_type, CODE_TYPE, 8);
    put(CODE + layout->code_first_line, FIRST_LINE, 4);
    put(CODE + layout->code_name, TEXT, 8);
    put(CODE + layout->code_file, TEXT, 8);
    put(CODE + layout->code_lines, LINES, 8);
    put(TEXT + layout->text_state, COMPACT_ASCII << layout->text_kind_bit, 4);
    put(TEXT + layout->text_length, 20, 8);
    put(LINES + layout->bytes_size, 300, 8);
    for (size_t number = 0; number < N_FRAMES; number++) {
        size_t frame = FRAMES + number * SLOT;
        put(frame + layout->frame_code, CODE, 8);
        if (number + 1 < N_FRAMES) put(frame + layout->frame_previous, frame + SLOT, 8);
        if (layout->minor == 10)
            put(frame + layout->frame_instruction, number, 4);
        else
            put(frame + layout->frame_instruction, CODE + layout->code_instructions + 2 * number, 8);
    }
}

/* The message has exactly the room that the handler would reserve for it. */
static void send_function(struct python_reader *reader, const struct python_function *function) {
    assert(function->name.size <= MAX_TEXT_BYTES && function->file.size <= MAX_TEXT_BYTES);
    struct function_message *message = malloc(function_message_size(function));
    fill_function_message(reader, function, message);
    free(message);
    *(uint64_t *)reader->context = function->word;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size == 0) return 0;
    const struct pe_python_layout *layout = pe_python_layout_of(10 + (input[0] & 7), input[0] >> 3 & 1);
    if (!layout) return 0;
    build(layout);
    for (size_t at = 1; at + 3 <= size; at += 3) memory[(input[at] << 8 | input[at + 1]) % sizeof memory] = input[at + 2];

    uint64_t function = 0;
    struct python_reader reader = {layout, CODE_TYPE, .pid = 1, .notice = send_function, .context = &function};
    size_t capacity = measure_python_stack(&reader, THREAD), n_frames = 0;
    assert(capacity <= MAX_PYTHON_WORDS);
    uint64_t *words = malloc(capacity * sizeof *words);
    int is_cut;
    size_t length = read_python_stack(&reader, THREAD, words, capacity, &is_cut);
    assert(length <= capacity && !(length && reader.has_failed));
    for (size_t i = 0; i < length; i++) n_frames += words[i] == function + FIRST_LINE;
    const int is_intact = size < 4;
    assert(!is_intact || (n_frames == N_FRAMES && !is_cut));
    free(words);
    return 0;
}
