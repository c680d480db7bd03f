/* The code that each process has mapped now, as the sideband records tell it. */
#pragma once
#include "bytes.h"
#include "live_unwind.h"

enum { PROCESS_BUCKETS = 1024, FILE_BUCKETS = 256 };

struct processes {
    struct process *by_pid[PROCESS_BUCKETS];
    struct pe_mapped_file *files[FILE_BUCKETS];
    struct pe_module jit;
    size_t n_ended;
};

/* It is empty for a process that is not known. */
const struct pe_space *space_of(struct processes *processes, uint32_t pid);
/* Takes any record. If memory runs out, code is left unknown, and stacks stop there. */
void follow_record(struct processes *processes, const unsigned char *record, size_t size);
/* Whether there is a process that is not known to be gone, and the function holds for each such one. */
int holds_for_all_processes(const struct processes *processes, int (*holds)(uint32_t pid, void *context), void *context);
/* Forgets the processes that were already gone at the call before this one. */
void forget_ended(struct processes *processes);
void free_processes(struct processes *processes);

/* The thread that unwinds calls it after each pass; see python_standby.h. */
void review_standby(struct pe_standby *standby, struct pe_python *python, struct processes *processes);
