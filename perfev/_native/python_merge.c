/* Putting Python frames among the native ones. */
#include "python_processes.h"

struct merge {
    struct chain *chain;
    size_t frames_left;
    int is_full;
};

static void add_frame(struct merge *merge, int is_instruction_pointer, uint64_t word) {
    struct chain *chain = merge->chain;
    merge->is_full |= !merge->frames_left || chain->capacity - chain->length < MIN_CHAIN_WORDS;
    if (merge->is_full) return;
    merge->frames_left--;
    if (is_instruction_pointer) chain->words[chain->length++] = CONTEXT_USER;
    chain->words[chain->length++] = word;
}

/* Adds the runs of frames from `at` on whose anchors are below that address, and returns where the next run starts.
 * Readers take one from each return address, so a frame is stored as its word plus one. */
static size_t add_runs(struct merge *merge, const struct python_answer *answer, size_t at, uint64_t below) {
    while (at < answer->n_words) {
        size_t anchor = at;
        while (anchor < answer->n_words && is_python_frame(answer->words[anchor])) anchor++;
        int belongs = anchor < answer->n_words ? answer->words[anchor] < below : 0;
        if (!belongs && below != UINT64_MAX) break;
        for (; at < anchor; at++) add_frame(merge, 0, answer->words[at] + 1);
        at = anchor + 1;
    }
    return at;
}

void merge_chains(const struct chain *native, const struct python_answer *answer, size_t max_frames, struct chain *merged) {
    size_t length = native->length, at = 0;
    while (length && native->words[length - 1] == CONTEXT_USER) length--;
    if (!length) return;
    struct merge merge = {merged, max_frames, 0};
    for (size_t i = 0; i < length; i++) {
        if (native->words[i] == CONTEXT_USER) continue;
        add_frame(&merge, i && native->words[i - 1] == CONTEXT_USER, native->words[i]);
        at = add_runs(&merge, answer, at, native->frame_ends[i]);
        /* Any further native frames would stand below Python frames that are missing. */
        if (answer->flags & ANSWER_CUT && at >= answer->n_words) break;
    }
    add_runs(&merge, answer, at, UINT64_MAX); /* those that lie beyond the copy of the stack */
    end_chain(merged, merge.is_full || answer->flags & ANSWER_CUT ? PE_STOP_TOO_DEEP : (int)(native->length - length));
}
