#include "ring.h"

#include <string.h>
#include <time.h>

#include "uapi.h"

void pe_ring_area(struct pe_area *area, void *control_page, size_t page_size, uint64_t size) {
    struct pe_control_page *page = control_page;
    *area = (struct pe_area){(char *)control_page + page_size, size, &page->data_head, &page->data_tail};
}

void pe_aux_area(struct pe_area *area, void *control_page, uint64_t offset, uint64_t size) {
    struct pe_control_page *page = control_page;
    page->aux_offset = offset;
    page->aux_size = size;
    *area = (struct pe_area){NULL, size, &page->aux_head, &page->aux_tail};
}

/* Pairs with the kernel's write barrier between storing a record and publishing the head. */
static uint64_t load_head(const struct pe_area *area) { return __atomic_load_n(area->head, __ATOMIC_ACQUIRE); }

static struct pe_unread span(const struct pe_area *area, uint64_t position, uint64_t size) {
    uint64_t start = position & (area->size - 1);
    uint64_t first = size < area->size - start ? size : area->size - start;
    return (struct pe_unread){{area->data + start, area->data}, {first, size - first}, position, size};
}

void pe_area_peek(const struct pe_area *area, struct pe_unread *unread) {
    uint64_t tail = *area->tail;
    /* A 32-bit kernel's head wraps at 2^32. */
    uint64_t size = (size_t)(load_head(area) - tail);
    *unread = span(area, tail, size <= area->size ? size : 0);
}

void pe_area_release(const struct pe_area *area, const struct pe_unread *unread) {
    /* Pairs with the kernel's load of the tail before it overwrites: our reads must be done by then. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(area->tail, unread->position + unread->size, __ATOMIC_RELAXED);
}

void pe_area_copy(const struct pe_area *area, uint64_t position, void *out, size_t size) {
    struct pe_unread from = span(area, position, size);
    memcpy(out, from.piece[0], from.piece_size[0]);
    memcpy((char *)out + from.piece_size[0], from.piece[1], from.piece_size[1]);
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
        pe_area_copy(area, head, out, size);
        int far_from_wrapping = size + UINT16_MAX < area->size;
        size_t since = (size_t)(head - (far_from_wrapping ? load_head(area) : settled_head(area)));
        size_t untouched = since < area->size ? area->size - since : 0;
        intact = size < untouched ? size : untouched;
        if (intact >= size - size / 4) break;
    }
    return intact;
}

size_t pe_ring_snapshot(const struct pe_area *area, char *scratch, char *out) {
    size_t intact = copy_intact(area, scratch), whole = 0;
    struct pe_header header;
    for (; intact - whole >= sizeof header; whole += header.size) {
        memcpy(&header, scratch + whole, sizeof header);
        if (header.size < sizeof header || header.size > intact - whole) break;
    }
    for (size_t at = 0; at < whole; at += header.size) {
        memcpy(&header, scratch + at, sizeof header);
        memcpy(out + whole - at - header.size, scratch + at, header.size);
    }
    return whole;
}

size_t pe_aux_snapshot(const struct pe_area *area, char *out, uint64_t *position) {
    uint64_t head = load_head(area);
    /* Some drivers keep the head within the area. Then only data at its far end shows that it has wrapped. */
    int wrapped = head >= area->size;
    for (uint64_t back = 1; !wrapped && back <= 512 && back <= area->size - head; back++)
        wrapped = area->data[area->size - back] != 0;
    size_t size = wrapped ? area->size : head;
    *position = wrapped && head < area->size ? head : head - size;
    pe_area_copy(area, *position, out, size);
    return size;
}
