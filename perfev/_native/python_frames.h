/* The Sampler's side of call_graph="python". python_channel.h describes the other side.
 *
 * An event that sends signals can be neither inherited by a new process nor kept over an exec. So each Python process
 * gets twins of the Sampler's events, which write to the same rings. While it has them, their samples stand in for
 * those of the ordinary events, under the ordinary ids. Any thread may call these functions. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "python_layout.h"

struct pe_twin {
    int fd, is_leader;
    uint64_t id, ordinary_id;
    size_t event;
};

struct pe_python_settings {
    uint32_t max_undrained, may_echo; /* see python_channel */
    int64_t clock_offset;             /* of this process's time namespace */
    const uint8_t *is_discrete;       /* for each event, whether the kernel is told of each occurrence */
    int listener;                     /* a socket on which agents call, or -1 */
};

struct pe_python;
struct pe_python_process;
struct pe_python *pe_python_new(const struct pe_python_settings *settings);
void pe_python_free(struct pe_python *python);

/* Maps the channel in that memfd. Returns NULL, with errno set, if that fails. No twin may have a ring yet. */
struct pe_python_process *pe_python_adopt(struct pe_python *python, int pid, int channel_fd, const struct pe_twin *twins,
                                          size_t n_twins);
/* For a process whose frames a BPF program reads, as python_bpf.h describes. Returns 0 or a negative errno. */
int pe_python_attach(struct pe_python *python, int pid, const struct pe_interpreter *interpreter, int with_children);
/* Says whether the twins are meant to be enabled now, and returns whether they may be. */
int pe_python_set_sampling(struct pe_python *python, struct pe_python_process *process, int is_sampling);
/* After this the twins may be closed, and the process must not be named again. */
void pe_python_release(struct pe_python *python, struct pe_python_process *process);

/* Why a process has gone back to the ordinary events. */
enum { PE_PYTHON_ACTIVE, PE_PYTHON_ENDED, PE_PYTHON_OVERRUN, PE_PYTHON_DISPLACED };
int pe_python_state(struct pe_python *python, const struct pe_python_process *process);

/* Copies the messages of all functions so far, if they fit, and returns their size. */
size_t pe_python_functions(struct pe_python *python, char *out, size_t capacity);
