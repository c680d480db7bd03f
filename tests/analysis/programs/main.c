/* Spends time in itself, in the C library, in the vDSO, in a child, and in each plug-in that it is given, in turn. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "spin.h"

static char buffer[1 << 16];

KEPT static void inner(void) { SPIN(); }
KEPT void outer(void) { inner(); }
KEPT void in_child(void) { SPIN(); }

KEPT void in_libraries(void) {
    struct timespec now;
    for (int n = 0; n < 200000; n++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        memset(buffer, n, 1000 + now.tv_nsec % 2);
    }
}

KEPT __attribute__((noreturn)) void never_returns(void) {
    SPIN();
    exit(0);
}

/* Its return address lies past its own end. */
KEPT __attribute__((noreturn)) void ends_in_a_call(void) { never_returns(); }

int main(int argc, char **argv) {
    outer();
    in_libraries();
    if (fork() == 0) {
        in_child();
        _exit(0);
    }
    wait(NULL);
    for (int n = 1; n < argc; n++) {
        void *plugin = dlopen(argv[n], RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "run"))();
        dlclose(plugin);
    }
    ends_in_a_call();
}
