/* The reading end of a BPF ring buffer. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "python_readings.h"
#include "system.h"

/* A record starts with 8 bytes, of which the first 4 are its size and these bits. */
#define RECORD_BUSY (UINT32_C(1) << 31)
#define RECORD_DISCARDED (UINT32_C(1) << 30)
enum { RECORD_HEADER_SIZE = 8, MAX_HELD_SIZE = 128 << 20 };

static void *map_part(int fd, size_t size, int protection, size_t offset) {
    void *memory = mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

static size_t producer_size(const struct python_readings *readings) {
    return readings->page_size + 2 * readings->settings.ring_size;
}

int pe_python_use_bpf(struct pe_python *python, const struct pe_bpf_settings *settings) {
    struct python_readings *readings = calloc(1, sizeof *readings);
    if (!readings) return -ENOMEM;
    readings->settings = *settings;
    readings->page_size = (size_t)sysconf(_SC_PAGESIZE);
    pthread_mutex_init(&readings->lock, NULL);
    clear_queue(&readings->arrivals);
    for (size_t i = 0; i < READING_BUCKETS; i++) clear_queue(&readings->by_thread[i]);

    readings->shared = map_part(settings->shared_fd, sizeof *readings->shared, PROT_READ | PROT_WRITE, 0);
    readings->consumer = map_part(settings->ring_fd, readings->page_size, PROT_READ | PROT_WRITE, 0);
    readings->producer = map_part(settings->ring_fd, producer_size(readings), PROT_READ, readings->page_size);
    if (!readings->shared || !readings->consumer || !readings->producer) {
        int failure = errno;
        free_readings(readings);
        return -failure;
    }
    python->readings = readings;
    return 0;
}

static void free_queue(struct arrival_queue *queue) {
    for (struct arrival *arrival; (arrival = queue->first); free(arrival)) queue->first = arrival->next;
}

void free_readings(struct python_readings *readings) {
    free_queue(&readings->arrivals);
    for (size_t i = 0; i < READING_BUCKETS; i++) free_queue(&readings->by_thread[i]);
    forget_codes(readings);
    if (readings->shared) munmap(readings->shared, sizeof *readings->shared);
    if (readings->consumer) munmap(readings->consumer, readings->page_size);
    if (readings->producer) munmap((void *)readings->producer, producer_size(readings));
    free(readings);
}

void pe_python_switch_bpf(struct pe_python *python, int is_on) {
    if (python->generation != pe_fork_generation()) return; /* the program is the parent's */
    if (python->readings) STORE(python->readings->shared->is_on, (uint64_t)is_on);
}

struct pe_bpf_tally pe_python_bpf_tally(struct pe_python *python) {
    if (!python->readings) return (struct pe_bpf_tally){0};
    struct pe_bpf_tally *tally = &python->readings->tally;
    return (struct pe_bpf_tally){LOAD(tally->read), LOAD(tally->failed), LOAD(tally->dropped), LOAD(tally->after_exec)};
}

/* Where there is no more room here, the ring fills, and the program notes what it has to drop. */
int take_readings(struct python_readings *readings) {
    const unsigned char *data = (const unsigned char *)readings->producer + readings->page_size;
    int is_finished = 1;
    pthread_mutex_lock(&readings->lock);
    uint64_t position = *readings->consumer, end = LOAD(*readings->producer);
    while (position != end && LOAD(readings->held_size) < MAX_HELD_SIZE) {
        const unsigned char *record = data + position % readings->settings.ring_size;
        uint32_t header = LOAD(*(const uint32_t *)record); /* it pairs with the kernel's clearing of RECORD_BUSY */
        is_finished = !(header & RECORD_BUSY);
        size_t size = header & ~(RECORD_BUSY | RECORD_DISCARDED);
        struct arrival *arrival = is_finished ? malloc(sizeof *arrival + size) : NULL;
        if (!arrival) break;
        arrival->size = size;
        memcpy(arrival->bytes, record + RECORD_HEADER_SIZE, size);
        enqueue(&readings->arrivals, arrival);
        ADD(readings->held_size, size);
        position += RECORD_HEADER_SIZE + (size + 7) / 8 * 8;
        STORE(*readings->consumer, position);
    }
    pthread_mutex_unlock(&readings->lock);
    return is_finished;
}
