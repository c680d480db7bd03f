/* The system calls. Each returns a negative errno on failure. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The encoding of a request depends on the architecture and on the size of a pointer. */
extern const unsigned long PE_IOC_ENABLE, PE_IOC_DISABLE, PE_IOC_REFRESH, PE_IOC_RESET, PE_IOC_PERIOD,
    PE_IOC_SET_OUTPUT, PE_IOC_SET_FILTER, PE_IOC_ID, PE_IOC_SET_BPF, PE_IOC_PAUSE_OUTPUT, PE_IOC_QUERY_BPF,
    PE_IOC_MODIFY_ATTRIBUTES;

/* The descriptor goes straight into a slot that Python already owns, and closing it empties the slot. So an exception
 * between two lines of Python, as from Ctrl-C, neither leaks it nor closes it twice. Rings and sinks work alike. */
int pe_open(void *attr, int pid, int cpu, int group_fd, unsigned long flags, int *fd);
void pe_close(int *fd);

/* For a command that gives a descriptor, `fd` is its slot, and otherwise NULL. */
int pe_bpf(int command, const char *request, size_t size, int *fd);

int pe_ioctl(int fd, unsigned long request, intptr_t argument);

/* One step of switching many events with no Python in between. */
struct pe_ioctl_call {
    int fd;
    unsigned long request;
    intptr_t argument;
};
/* Makes every call, and returns the first failure. */
int pe_ioctl_each(const struct pe_ioctl_call *calls, size_t count);

/* Sends `signal` to one thread at each overflow; 0 stops that. */
int pe_signal_on_overflow(int fd, int signal, int tid);

/* Differs between a process and any child that it forks. */
unsigned pe_fork_generation(void);
/* The calling thread's id, without a system call after the first time. */
int pe_tid(void);
