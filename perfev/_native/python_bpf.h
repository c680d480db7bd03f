/* Python frames of a process that was running already, and so has no agent.
 *
 * A BPF program reads the thread's frames at each sample, and puts a "reading" in a ring. Code objects may be gone by
 * the time that is looked at, and others may have their addresses. So a reading names each by a key, which is a hash
 * of its names and its line table. Those go through the same ring, before the first reading that needs them.
 *
 * python_frames/bpf_program.py has the program. These are its data, and the Sampler's end of the ring. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { PE_BPF_MAX_FRAMES = 2048, PE_BPF_MAX_TEXT = 1024, PE_BPF_MAX_LINES = 61440, PE_BPF_CODE_DATA = 65536 };
enum { PE_BPF_READING = 1, PE_BPF_CODE = 2 };
enum { PE_BPF_WHOLE, PE_BPF_CUT, PE_BPF_FAILED };
/* No real key is one of these. */
enum { PE_BPF_NO_CODE, PE_BPF_UNREAD_CODE };

struct pe_bpf_frame {
    uint64_t key;
    uint64_t anchor;     /* as in python_stack.h, or 0 */
    int32_t instruction; /* in bytes */
    uint32_t owner;
};

/* Only `n_frames` frames are sent. */
struct pe_bpf_reading {
    uint32_t type, tid;
    uint64_t time;
    uint64_t last_drop_time; /* of its thread, as that was then */
    /* A BPF program cannot wait for a page, so it says which memory it could not read. */
    uint64_t missed_address, missed_size;
    uint32_t outcome, n_frames;
    struct pe_bpf_frame frames[PE_BPF_MAX_FRAMES];
};

struct pe_bpf_text {
    uint32_t size, character_size;
};

/* `data` has the name, the file and the line table, with no gaps. The key is a hash of all that follows it. */
struct pe_bpf_code {
    uint32_t type, padding;
    uint64_t key;
    uint16_t minor, is_free_threaded;
    int32_t first_line, first_traceable, n_instructions;
    struct pe_bpf_text name, file;
    uint32_t lines_size, whole_lines_size;
    unsigned char data[PE_BPF_CODE_DATA];
};

/* Threads whose ids are equal in their low bits share one. */
struct pe_bpf_thread {
    uint64_t state;          /* the PyThreadState that it had last time */
    uint64_t last_drop_time; /* when a reading last could not be sent */
};

/* The Sampler has this mapped. */
struct pe_bpf_shared {
    uint64_t is_on;
    struct pe_bpf_thread threads[4096];
    uint64_t sent_keys[32768]; /* some of them */
};

/* A code object that was met at that time. Within one reading, its address is enough to know it again. */
struct pe_bpf_met_code {
    uint64_t object, time, key;
};

/* The program's variables, which each CPU has for itself. The addresses in them are the process's. */
struct pe_bpf_work {
    uint32_t is_busy, inner_tid;
    uint64_t interpreter, thread, cframe, frame, object, key;
    uint64_t text, last_anchor;
    uint64_t hashed_size, size_so_far;
    unsigned char frame_copy[128], object_copy[256], text_copy[64];
    struct pe_bpf_met_code met[64];
    struct pe_bpf_reading reading;
    struct pe_bpf_code code;
};

struct pe_bpf_settings {
    int ring_fd, shared_fd;
    size_t ring_size;
    const uint8_t *is_read_first; /* for each event, whether a reading is made before its sample gets a time */
};

struct pe_python;
/* From now on, samples without twins get their Python frames from that ring. It comes before any sample is drained,
 * and returns 0 or a negative errno. The others do nothing until it has worked. */
int pe_python_use_bpf(struct pe_python *python, const struct pe_bpf_settings *settings);
void pe_python_switch_bpf(struct pe_python *python, int is_on);

/* Of the samples so far, how many had a reading of each kind. */
struct pe_bpf_tally {
    uint64_t read, failed, dropped, after_exec;
};
struct pe_bpf_tally pe_python_bpf_tally(struct pe_python *python);
