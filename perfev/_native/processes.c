#include "processes.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct process {
    struct process *next;
    uint32_t pid;
    enum { RUNNING, LEADER_EXITED, GONE } state;
    struct pe_space space;
    int awaits_program;       /* the next code that is mapped is that of a new program */
    struct pe_region program; /* it is empty if the exec was not seen */
};

struct mapping_record {
    struct pe_header header;
    uint32_t pid, tid;
    uint64_t address, size, offset;
    unsigned char identity[24]; /* a build id, or a device and an inode */
    uint32_t protection, flags;
    char name[];
};
struct task_record {
    struct pe_header header;
    uint32_t pid, parent_pid, tid;
};

static struct process *find_process(struct processes *processes, uint32_t pid) {
    struct process *process = processes->by_pid[pid % PROCESS_BUCKETS];
    while (process && process->pid != pid) process = process->next;
    return process;
}

static struct process *find_or_add_process(struct processes *processes, uint32_t pid) {
    struct process *process = find_process(processes, pid), **bucket = &processes->by_pid[pid % PROCESS_BUCKETS];
    if (process || !(process = malloc(sizeof *process))) return process;
    *process = (struct process){.next = *bucket, .pid = pid};
    return *bucket = process;
}

const struct pe_space *space_of(struct processes *processes, uint32_t pid) {
    static const struct pe_space empty;
    const struct process *process = find_process(processes, pid);
    return process ? &process->space : &empty;
}

static int is_same_file(const struct mapping_record *a, const struct mapping_record *b) {
    return !memcmp(a->identity, b->identity, sizeof a->identity) && !strcmp(a->name, b->name);
}

static struct pe_module *module_of(struct processes *processes, const struct mapping_record *mapping) {
    if (!strcmp(mapping->name, "//anon")) return &processes->jit;
    size_t hash = 0;
    for (const char *letter = mapping->name; *letter; letter++) hash = hash * 31 + (unsigned char)*letter;
    struct pe_mapped_file **bucket = &processes->files[hash % FILE_BUCKETS], *file = *bucket;
    while (file && !is_same_file((const struct mapping_record *)file->record, mapping)) file = file->next;
    if (file && file->module.state != PE_MODULE_UNREAD && file->module.state != PE_MODULE_MISSING) return &file->module;

    /* This process may be a way to a file that could not be reached through an earlier one. */
    unsigned char *record = malloc(mapping->header.size);
    if (!record) return NULL;
    if (!file && (file = calloc(1, sizeof *file))) {
        file->next = *bucket;
        *bucket = file;
    }
    if (!file) {
        free(record);
        return NULL;
    }
    free(file->record);
    file->record = memcpy(record, mapping, mapping->header.size);
    file->record_size = mapping->header.size;
    file->module.state = PE_MODULE_UNREAD;
    return &file->module;
}

/* To get huge pages, some programs replace their code by a copy that has no file. The program's rules still hold. */
static int may_be_copied_text(const struct mapping_record *mapping) {
    const char *deleted = strstr(mapping->name, " (deleted)");
    int has_no_file = !strcmp(mapping->name, "//anon") || (deleted && !deleted[strlen(" (deleted)")]);
    return has_no_file && !(mapping->header.misc & MISC_MMAP_BUILD_ID);
}

static void assign(struct process *process, const struct pe_region *region) {
    if (pe_space_assign(&process->space, region)) pe_space_clear(&process->space);
}

static void follow_mapping(struct processes *processes, const struct mapping_record *mapping, size_t size) {
    if (size <= sizeof *mapping || !memchr(mapping->name, 0, size - sizeof *mapping)) return;
    struct process *process = find_or_add_process(processes, mapping->pid);
    if (!process) return;
    struct pe_region region = {mapping->address, mapping->address + mapping->size, mapping->address - mapping->offset,
                               mapping->header.misc & MISC_MMAP_DATA ? NULL : module_of(processes, mapping)};
    assign(process, &region);
    if (!region.module) return;
    if (process->awaits_program) {
        process->program = region;
        process->awaits_program = 0;
    } else if (may_be_copied_text(mapping)) {
        struct pe_region overlap = process->program;
        if (overlap.start < region.start) overlap.start = region.start;
        if (overlap.end > region.end) overlap.end = region.end;
        assign(process, &overlap);
    }
}

static void set_state(struct processes *processes, struct process *process, int state) {
    if (process->state != RUNNING) processes->n_ended--;
    process->state = state;
    if (process->state != RUNNING) processes->n_ended++;
}

/* A new process starts with its parent's mappings, and a new program with none. */
static void start_afresh(struct processes *processes, uint32_t pid, const struct process *parent) {
    struct process *process = find_or_add_process(processes, pid);
    if (!process) return;
    set_state(processes, process, RUNNING);
    pe_space_clear(&process->space);
    process->awaits_program = !parent;
    process->program = parent ? parent->program : (struct pe_region){0};
    for (size_t i = 0; parent && i < parent->space.count; i++) assign(process, &parent->space.regions[i]);
}

void follow_record(struct processes *processes, const unsigned char *record, size_t size) {
    const struct task_record *task = (const struct task_record *)record;
    if (size < sizeof *task) return;
    uint32_t type = task->header.type;
    if (type == RECORD_MMAP2) {
        follow_mapping(processes, (const struct mapping_record *)record, size);
    } else if (type == RECORD_COMM && task->header.misc & MISC_COMM_EXEC) {
        start_afresh(processes, task->pid, NULL);
    } else if (type == RECORD_FORK && task->pid != task->parent_pid) {
        static const struct process unknown;
        const struct process *parent = find_process(processes, task->parent_pid);
        start_afresh(processes, task->pid, parent ? parent : &unknown);
    } else if (type == RECORD_EXIT && task->pid == task->tid) {
        struct process *process = find_process(processes, task->pid);
        if (process) set_state(processes, process, LEADER_EXITED);
    }
}

int holds_for_all_processes(const struct processes *processes, int (*holds)(uint32_t pid, void *context), void *context) {
    int has_any = 0;
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS; bucket++) {
        for (const struct process *process = processes->by_pid[bucket]; process; process = process->next) {
            if (process->state == GONE) continue;
            if (!holds(process->pid, context)) return 0;
            has_any = 1;
        }
    }
    return has_any;
}

static void remove_process(struct process **link) {
    struct process *process = *link;
    *link = process->next;
    pe_space_clear(&process->space);
    free(process);
}

/* Other threads can outlive the first, and a task is still sampled after its EXIT record. So the kernel is asked. */
void forget_ended(struct processes *processes) {
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS && processes->n_ended; bucket++) {
        for (struct process **link = &processes->by_pid[bucket], *process; (process = *link);) {
            if (process->state == GONE) {
                processes->n_ended--;
                remove_process(link);
                continue;
            }
            if (process->state == LEADER_EXITED && getpgid((pid_t)process->pid) < 0 && errno == ESRCH)
                process->state = GONE;
            link = &process->next;
        }
    }
}

void free_processes(struct processes *processes) {
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS; bucket++)
        while (processes->by_pid[bucket]) remove_process(&processes->by_pid[bucket]);
    for (size_t bucket = 0; bucket < FILE_BUCKETS; bucket++) {
        for (struct pe_mapped_file *file; (file = processes->files[bucket]); free(file)) {
            processes->files[bucket] = file->next;
            pe_module_free_indexes(&file->module);
            free(file->record);
        }
    }
}
