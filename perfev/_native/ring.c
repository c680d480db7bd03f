#include "ring.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#include "mapping.h"
#include "uapi.h"

static struct pe_control_page *control_page(const struct pe_area *area) { return (void *)area->control->address; }

int pe_map_ring(int fd, size_t page_size, uint64_t size, int writable, struct pe_area *ring) {
    int result = mapping_new(fd, page_size + size, 0, writable, &ring->control);
    if (result) return result;
    ring->bytes = mapping_share(ring->control);
    ring->data = ring->bytes->address + page_size;
    ring->size = size;
    ring->head = &control_page(ring)->data_head;
    ring->tail = &control_page(ring)->data_tail;
    return 0;
}

int pe_map_aux(int fd, const struct pe_area *ring, uint64_t size, int writable, struct pe_area *aux) {
    if (!pe_area_is_open(ring)) return -EBADF;
    /* The kernel maps an AUX area only where the control page has announced it. */
    struct pe_control_page *page = control_page(ring);
    page->aux_offset = ring->control->size;
    page->aux_size = size;
    int result = mapping_new(fd, size, ring->control->size, writable, &aux->bytes);
    if (result) return result;
    aux->control = mapping_share(ring->control);
    aux->data = aux->bytes->address;
    aux->size = size;
    aux->head = &page->aux_head;
    aux->tail = &page->aux_tail;
    return 0;
}

int pe_area_is_open(const struct pe_area *area) { return mapping_is_ours(area->bytes); }

void pe_area_close(struct pe_area *area) {
    mapping_release(&area->bytes);
    mapping_release(&area->control);
}

struct pe_area area_share(const struct pe_area *area) {
    mapping_share(area->control);
    mapping_share(area->bytes);
    return *area;
}

/* Pairs with the kernel's write barrier between storing a record and publishing the head. */
static uint64_t load_head(const struct pe_area *area) { return __atomic_load_n(area->head, __ATOMIC_ACQUIRE); }

static struct pe_unread span(const struct pe_area *area, uint64_t position, uint64_t size) {
    uint64_t start = position & (area->size - 1);
    uint64_t first = size < area->size - start ? size : area->size - start;
    return (struct pe_unread){{area->data + start, area->data}, {first, size - first}, position, size};
}

struct pe_unread area_peek(const struct pe_area *area) {
    uint64_t tail = *area->tail;
    /* A 32-bit kernel's head wraps at 2^32. */
    uint64_t size = (size_t)(load_head(area) - tail);
    return span(area, tail, size <= area->size ? size : 0);
}

void area_release(const struct pe_area *area, const struct pe_unread *unread) {
    /* Pairs with the kernel's load of the tail before it overwrites: our reads must be done by then. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(area->tail, unread->position + unread->size, __ATOMIC_RELAXED);
}

void area_copy(const struct pe_area *area, uint64_t position, void *out, size_t size) {
    struct pe_unread from = span(area, position, size);
    memcpy(out, from.piece[0], from.piece_size[0]);
    memcpy((char *)out + from.piece_size[0], from.piece[1], from.piece_size[1]);
}

int64_t pe_area_unread(const struct pe_area *area) {
    return pe_area_is_open(area) ? (int64_t)area_peek(area).size : -EBADF;
}

int64_t pe_area_take(const struct pe_area *area, char *out, size_t capacity, uint64_t *position) {
    if (!pe_area_is_open(area)) return -EBADF;
    struct pe_unread unread = area_peek(area);
    if (unread.size > capacity) return -ENOBUFS;
    if (unread.size) area_copy(area, unread.position, out, unread.size);
    area_release(area, &unread);
    *position = unread.position;
    return (int64_t)unread.size;
}

int pe_area_dump(const struct pe_area *area, char *out) {
    if (!pe_area_is_open(area)) return -EBADF;
    memcpy(out, area->data, area->size);
    return 0;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A writer overwrites the oldest records before it publishes its head. So this waits for the next head,
 * which covers any write that was under way, or for far longer than a write takes. */
static uint64_t settled_head(const struct pe_area *area) {
    enum { PATIENCE_NS = 500000 };
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* the copy is done before the head is read again */
    uint64_t head = load_head(area);
    for (int64_t deadline = now_ns() + PATIENCE_NS; now_ns() < deadline && load_head(area) == head;) continue;
    return load_head(area);
}

/* Copies from the head of a backward ring, and returns how many of the bytes no writer has touched since. */
static size_t copy_intact(const struct pe_area *area, char *out) {
    enum { ATTEMPTS = 16 };
    size_t intact = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t head = load_head(area);
        size_t written = (size_t)-head; /* the head falls from 0 */
        size_t size = written < area->size ? written : area->size;
        area_copy(area, head, out, size);
        int far_from_wrapping = size + UINT16_MAX < area->size;
        size_t since = (size_t)(head - (far_from_wrapping ? load_head(area) : settled_head(area)));
        size_t untouched = since < area->size ? area->size - since : 0;
        intact = size < untouched ? size : untouched;
        if (intact >= size - size / 4) break;
    }
    return intact;
}

int64_t pe_ring_snapshot(const struct pe_area *area, char *scratch, char *out) {
    if (!pe_area_is_open(area)) return -EBADF;
    if (!area->size) return 0;
    size_t intact = copy_intact(area, scratch), whole = 0;
    struct pe_header header;
    for (; intact - whole >= sizeof header; whole += header.size) {
        memcpy(&header, scratch + whole, sizeof header);
        if (header.size < sizeof header || header.size > intact - whole) break;
    }
    /* The ring has the newest record first, so the order is turned round. */
    for (size_t at = 0; at < whole; at += header.size) {
        memcpy(&header, scratch + at, sizeof header);
        memcpy(out + whole - at - header.size, scratch + at, header.size);
    }
    return (int64_t)whole;
}

int64_t pe_aux_snapshot(const struct pe_area *area, char *out, uint64_t *position) {
    if (!pe_area_is_open(area)) return -EBADF;
    uint64_t head = load_head(area);
    /* Some drivers keep the head within the area. Then only data at its far end shows that it has wrapped. */
    int wrapped = head >= area->size;
    for (uint64_t back = 1; !wrapped && back <= 512 && back <= area->size - head; back++)
        wrapped = area->data[area->size - back] != 0;
    size_t size = wrapped ? area->size : head;
    *position = wrapped && head < area->size ? head : head - size;
    area_copy(area, *position, out, size);
    return (int64_t)size;
}

int pe_ring_time_conversion(const struct pe_area *ring, struct pe_time_conversion *conversion) {
    if (!pe_area_is_open(ring)) return -EBADF;
    const volatile struct pe_control_page *page = control_page(ring);
    uint32_t sequence;
    /* The kernel adds 1 to `lock` before it changes the page and again afterwards, perhaps from another CPU. */
    do {
        sequence = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
        *conversion = (struct pe_time_conversion){0};
        if (page->cap_user_time_zero) {
            *conversion = (struct pe_time_conversion){
                page->time_shift, page->time_mult, page->time_zero, page->time_cycles, page->time_mask,
                .cap_user_time_zero = 1, .cap_user_time_short = page->cap_user_time_short,
            };
        }
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (page->lock != sequence);
    return 0;
}

uint64_t pe_aux_reference(void) {
#if defined(__x86_64__) || defined(__i386__)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}
