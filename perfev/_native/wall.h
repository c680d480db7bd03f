/* wall=True: samples for all of a thread's time that the clock's own samples do not cover.
 *
 * The SWITCH records say exactly when a thread is off its CPU. They have no stack, and an event that had one would need
 * privilege. But a thread that is off its CPU stands still, so the thread that unwinds reads its stack from outside,
 * every 5 to 10 ms. The records that come later show whether it has stood still for all of that reading. */
#pragma once
#include <stdint.h>

struct pe_wall_settings {
    uint64_t event_id, period; /* of the clock */
    int64_t clock_offset;      /* of this process's time namespace */
    int follows_threads, follows_processes; /* whether new ones inherit the events */
    int is_for_command;
    int keeps_switches;                     /* whether the user has asked for those records too */
    int has_own_proc;                       /* whether /proc has the ids of this process's namespace */
};

struct pe_wall;
struct pe_wall *pe_wall_new(const struct pe_wall_settings *settings);
void pe_wall_free(struct pe_wall *wall);
/* For each thread that has the events when they are opened. It must come before the unwinding begins. */
void pe_wall_add(struct pe_wall *wall, uint32_t pid, uint32_t tid);
/* Any thread may call these. After a stop, the unwinder has to be flushed before the next start. */
void pe_wall_start(struct pe_wall *wall);
void pe_wall_stop(struct pe_wall *wall);
