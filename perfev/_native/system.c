#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

const unsigned long PE_IOC_ENABLE = _IO('$', 0);
const unsigned long PE_IOC_DISABLE = _IO('$', 1);
const unsigned long PE_IOC_REFRESH = _IO('$', 2);
const unsigned long PE_IOC_RESET = _IO('$', 3);
const unsigned long PE_IOC_PERIOD = _IOW('$', 4, uint64_t);
const unsigned long PE_IOC_SET_OUTPUT = _IO('$', 5);
const unsigned long PE_IOC_SET_FILTER = _IOW('$', 6, void *);
const unsigned long PE_IOC_ID = _IOR('$', 7, void *);
const unsigned long PE_IOC_SET_BPF = _IOW('$', 8, uint32_t);
const unsigned long PE_IOC_PAUSE_OUTPUT = _IOW('$', 9, uint32_t);
const unsigned long PE_IOC_QUERY_BPF = _IOWR('$', 10, void *);
const unsigned long PE_IOC_MODIFY_ATTRIBUTES = _IOW('$', 11, void *);

static int or_errno(long result) { return result < 0 ? -errno : (int)result; }

int pe_open(void *attr, int pid, int cpu, int group_fd, unsigned long flags, int *fd) {
    *fd = (int)syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, flags);
    return *fd < 0 ? -errno : 0;
}

void pe_close(int *fd) {
    int number = __atomic_exchange_n(fd, -1, __ATOMIC_SEQ_CST);
    if (number >= 0) close(number);
}

int pe_bpf(int command, const char *request, size_t size, int *fd) {
    /* The kernel writes some results into the request. */
    _Alignas(8) char copy[256] = {0};
    if (size > sizeof copy) return -E2BIG;
    memcpy(copy, request, size);
    int result = or_errno(syscall(SYS_bpf, command, copy, size));
    if (fd && result >= 0) *fd = result;
    return result < 0 ? result : 0;
}

int pe_ioctl(int fd, unsigned long request, intptr_t argument) { return or_errno(ioctl(fd, request, argument)); }

int pe_ioctl_each(const struct pe_ioctl_call *calls, size_t count) {
    int failure = 0;
    for (size_t i = 0; i < count; i++) {
        int result = pe_ioctl(calls[i].fd, calls[i].request, calls[i].argument);
        if (result < 0 && !failure) failure = result;
    }
    return failure;
}

int pe_signal_on_overflow(int fd, int signal, int tid) {
    struct f_owner_ex owner = {F_OWNER_TID, tid};
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0) return -errno;
    if (signal && (fcntl(fd, F_SETOWN_EX, &owner) || fcntl(fd, F_SETSIG, signal))) return -errno;
    return or_errno(fcntl(fd, F_SETFL, signal ? flags | O_ASYNC : flags & ~O_ASYNC));
}

static unsigned generation;
static __thread int cached_tid;

static void after_fork_in_child(void) {
    generation++;
    cached_tid = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork_in_child); }

unsigned pe_fork_generation(void) { return generation; }

int pe_tid(void) {
    if (!cached_tid) cached_tid = (int)syscall(SYS_gettid);
    return cached_tid;
}
