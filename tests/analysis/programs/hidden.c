// It waits for a line, and then spins in a private function. With an argument, that runs from an anonymous copy.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void private_loop(void) {
    for (volatile int n = 0; n < 1000000; n++) {}
}

int main(int argc, char **argv) {
    if (argc > 1) {
        long size = getpagesize();
        void *page = (void *)((long)private_loop & -size);
        void *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(copy, page, size);
        mprotect(copy, size, PROT_READ | PROT_EXEC);
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, page);
        // mremap is not reported, but a change of protection is.
        mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    }
    puts("running");
    fflush(stdout);
    getchar();
    for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;) private_loop();
}
