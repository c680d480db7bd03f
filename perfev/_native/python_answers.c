/* Taking answers from a channel, and finding the one for a sample. The channel's bytes are not trusted. */
#include <stdlib.h>
#include <time.h>

#include "block.h"
#include "python_readings.h"

enum { MAX_FUNCTION_BYTES = 256 << 20, MAX_UNANSWERED = 4 };
enum { RETRY_NS = 100000, MAX_RETRIES = 1000, MAX_RETRIES_IF_CHANGED = 30 };
/* How long the kernel may take from a sample to the start of the handler, where their registers differ. */
enum { DELIVERY_NS = 100000 };

static uint64_t *slot_for(uint64_t *words, size_t capacity, uint64_t word) {
    size_t at = word % capacity;
    while (words[at] && words[at] != word) at = (at + 1) % capacity;
    return &words[at];
}

static int make_room(struct function_table *table) {
    if (2 * table->count < table->capacity) return 1;
    size_t capacity = table->capacity ? 2 * table->capacity : 1024;
    uint64_t *words = calloc(capacity, sizeof *words);
    if (!words) return 0;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->words[i]) *slot_for(words, capacity, table->words[i]) = table->words[i];
    free(table->words);
    table->words = words;
    table->capacity = capacity;
    return 1;
}

void keep_function(struct function_table *table, const struct function_message *message) {
    size_t size = message->message.size;
    if (table->size + size > MAX_FUNCTION_BYTES || !make_room(table)) return;
    uint64_t *slot = slot_for(table->words, table->capacity, message->word);
    char *messages = *slot ? NULL : block_reserve(table->messages, table->size + size);
    if (!messages) return;
    *slot = message->word;
    table->count++;
    table->messages = messages;
    memcpy(messages + table->size, message, size);
    table->size += size;
}

static void keep_answer_of_size(struct pe_python_process *process, const struct python_answer *answer, size_t n_words) {
    size_t size = sizeof *answer + 8 * n_words;
    struct kept_answer *kept = malloc(sizeof *kept + size);
    if (!kept) return;
    *kept = (struct kept_answer){NULL, memcpy(kept + 1, answer, size)};
    kept->answer->n_words = (uint16_t)n_words;
    struct answer_queue *queue = &process->answers[kept->answer->tid % ANSWER_BUCKETS];
    *queue->end = kept;
    queue->end = &kept->next;
}

void keep_answer(struct pe_python_process *process, const struct python_answer *answer) {
    keep_answer_of_size(process, answer, answer->n_words);
}

static void take_message(struct pe_python *python, struct pe_python_process *process, const void *bytes,
                         struct message header) {
    union {
        struct function_message message;
        unsigned char room[sizeof(struct function_message) + 2 * MAX_TEXT_BYTES];
    } copy;
    if (header.type == MESSAGE_FUNCTION && header.size >= sizeof copy.message && header.size <= sizeof copy) {
        memcpy(&copy, bytes, header.size);
        copy.message.message = header;
        keep_function(&python->functions, &copy.message);
    } else if (header.type == MESSAGE_ANSWER && header.size >= sizeof(struct python_answer)) {
        size_t n_words = ((const struct python_answer *)bytes)->n_words;
        if (sizeof(struct python_answer) + 8 * n_words <= header.size) keep_answer_of_size(process, bytes, n_words);
    }
}

int take_answers(struct pe_python *python, struct pe_python_process *process) {
    struct python_channel *channel = process->channel;
    uint64_t head = LOAD(channel->head);
    if (head - process->tail > CHANNEL_RING_SIZE) return 1;
    while (process->tail < head) {
        size_t at = process->tail % CHANNEL_RING_SIZE;
        struct message *message = (struct message *)(channel->ring + at), header;
        header.type = LOAD(message->type); /* it pairs with the store that finishes the message */
        header.size = LOAD(message->size);
        if (header.type == MESSAGE_UNFINISHED) return 0;
        if (!header.size || header.size % 8 || header.size > CHANNEL_RING_SIZE - at) return 1;
        take_message(python, process, message, header);
        memset(message, 0, header.size);
        process->unanswered = 0;
        process->tail += header.size;
        STORE(channel->tail, process->tail);
    }
    return 1;
}

static void remove_answer(struct answer_queue *queue, struct kept_answer **link) {
    struct kept_answer *kept = *link;
    *link = kept->next;
    if (!kept->next) queue->end = link;
    free(kept);
}

void forget_answers(struct pe_python_process *process, uint64_t before) {
    for (struct answer_queue *queue = process->answers; queue < process->answers + ANSWER_BUCKETS; queue++)
        while (queue->first && (queue->first->answer->end < before || before == UINT64_MAX))
            remove_answer(queue, &queue->first);
}

/* Samples come in time order, so the thread's earlier answers are of no more use. */
static const struct python_answer *first_answer_after(struct pe_python_process *process, uint32_t tid, uint64_t time) {
    struct answer_queue *queue = &process->answers[tid % ANSWER_BUCKETS];
    for (struct kept_answer **link = &queue->first; *link;) {
        const struct python_answer *answer = (*link)->answer;
        if (answer->tid != tid)
            link = &(*link)->next;
        else if (answer->end < time)
            remove_answer(queue, link);
        else
            return answer;
    }
    return NULL;
}

/* The lock must be held for this and those that call it, and is given up meanwhile. */
static enum stillness look_at_thread(struct pe_python *python, struct pe_python_process *process,
                                     const struct python_sample *sample) {
    /* A handler that has ended before the permit was given has not withdrawn it. */
    take_answers(python, process);
    if (first_answer_after(process, sample->tid, sample->time)) return HAS_ANSWERED;
    pthread_mutex_unlock(&python->lock);
    enum stillness stillness = stillness_of(process, sample);
    pthread_mutex_lock(&python->lock);
    int has_seen_all = take_answers(python, process);
    if (first_answer_after(process, sample->tid, sample->time)) return HAS_ANSWERED;
    return has_seen_all || stillness == CANNOT_TELL ? stillness : MAY_BE_ANSWERING;
}

/* A thread answers only on its way out of the kernel, and it may sleep there for hours. But until then its stack cannot
 * change, so it is read from here. That reading holds if there is still no answer afterwards. */
static enum stillness read_if_still(struct pe_python *python, struct pe_python_process *process,
                                    const struct python_sample *sample, struct python_answer *answer) {
    struct reading_permit *permit = &process->channel->permit;
    STORE(permit->tid, sample->tid);
    enum stillness stillness = look_at_thread(python, process, sample);
    if (stillness == STOOD_STILL) {
        pthread_mutex_unlock(&python->lock);
        read_from_outside(python, process, sample->tid, permit, answer);
        pthread_mutex_lock(&python->lock);
        stillness = look_at_thread(python, process, sample);
    }
    STORE(permit->tid, 0);
    return stillness;
}

/* Others can write to the stack of a thread that sleeps, so one change proves nothing. But a thread that has been sampled
 * again since then has run, and if no thread answers, some library has put a handler in the place of the agent's. */
static void note_silence(struct pe_python *python, struct pe_python_process *process, uint32_t tid) {
    struct answer_queue *queue = &process->answers[tid % ANSWER_BUCKETS];
    int is_repeated = queue->silent_tid == tid && queue->silent_tail == process->tail;
    queue->silent_tid = tid;
    queue->silent_tail = process->tail;
    if (is_repeated && ++process->unanswered >= MAX_UNANSWERED) retire(python, process, PE_PYTHON_DISPLACED);
}

static int max_retries_for(enum stillness stillness) {
    if (stillness == MAY_BE_ANSWERING) return MAX_RETRIES;
    /* A thread that is handed something on its stack, as by a SimpleQueue, is about to wake and answer. */
    return stillness == HAS_RUN_ON ? MAX_RETRIES_IF_CHANGED : 0;
}

static const struct python_answer *await_answer(struct pe_python *python, struct pe_python_process *process,
                                                const struct python_sample *sample) {
    union {
        struct python_answer answer;
        uint64_t room[sizeof(struct python_answer) / 8 + MAX_PYTHON_WORDS];
    } outside;
    enum stillness stillness;
    uint64_t began;
    for (int retries = 0;; retries++) {
        began = sample_clock_now(python);
        stillness = read_if_still(python, process, sample, &outside.answer);
        if (retries >= max_retries_for(stillness)) break;
        pthread_mutex_unlock(&python->lock);
        nanosleep(&(struct timespec){0, RETRY_NS}, NULL);
        pthread_mutex_lock(&python->lock);
    }
    if (stillness == HAS_RUN_ON) note_silence(python, process, sample->tid);
    struct python_answer unknown = {
        .tid = sample->tid, .flags = ANSWER_OUTSIDE | ANSWER_UNKNOWN, .begin = began, .end = began,
    };
    if (stillness != HAS_ANSWERED) keep_answer(process, stillness == STOOD_STILL ? &outside.answer : &unknown);
    return first_answer_after(process, sample->tid, sample->time);
}

/* A trap is lost if it coincides with another SIGTRAP, and the next answer is then about a later sample. */
static int is_about(const struct python_answer *answer, const struct python_sample *sample) {
    if (answer->flags & ANSWER_OUTSIDE || answer->sp == sample->user.stack.address) return 1;
    return sample->is_exact || sample->time + DELIVERY_NS >= answer->begin;
}

static const struct python_answer *answer_for(struct pe_python *python, struct pe_python_process *process,
                                              const struct python_sample *sample) {
    pthread_mutex_lock(&python->lock);
    const struct python_answer *answer = first_answer_after(process, sample->tid, sample->time);
    if (!answer) {
        take_answers(python, process);
        answer = first_answer_after(process, sample->tid, sample->time);
    }
    if (!answer && process->state == PE_PYTHON_ACTIVE) answer = await_answer(python, process, sample);
    pthread_mutex_unlock(&python->lock);
    if (!answer || sample->time <= LOAD(process->channel->last_drop_time)) return NULL;
    return is_about(answer, sample) ? answer : NULL;
}

static int is_caused_by_handler(const struct python_answer *answer, const struct python_sample *sample) {
    return answer->flags & ANSWER_ECHO || (!(answer->flags & ANSWER_OUTSIDE) && sample->time >= answer->begin);
}

int is_sample_kept(struct pe_python *python, const struct python_sample *sample, const struct python_answer **answer) {
    struct pe_python_process *process = python_process_at(python, sample->pid, sample->time);
    if (!process || !process->channel) {
        if (python->readings && sample->wants_answer && !sample->is_of_twin)
            *answer = answer_from_bpf(python, sample, process != NULL);
        return !sample->is_of_twin;
    }
    if (!sample->is_of_twin) return 0;
    const struct python_answer *found = sample->wants_answer ? answer_for(python, process, sample) : NULL;
    if (!found) return 1;
    /* The handler's time is real, and shows as such. Its faults and system calls would spoil an exact count. */
    if (python->settings.is_discrete[sample->event] && is_caused_by_handler(found, sample)) return 0;
    if (!(found->flags & ANSWER_UNKNOWN)) *answer = found;
    return 1;
}
