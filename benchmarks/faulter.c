/* faulter FAULTS THREADS: each thread causes that many minor faults. Prints the seconds that it took. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 1000 };
static long faults;

static void touch(char *memory, long page_size, int depth) {
    if (depth) return touch(memory, page_size, depth - 1);
    for (long page = 0; page < PAGES; page++) memory[page * page_size] = 1;
}

static void *work(void *unused) {
    long page_size = sysconf(_SC_PAGESIZE), size = PAGES * page_size;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (long done = 0; done < faults; done += PAGES) {
        touch(memory, page_size, 8);
        madvise(memory, size, MADV_DONTNEED);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3 || atoi(argv[2]) < 1) return 2;
    faults = atol(argv[1]);
    int count = atoi(argv[2]);
    pthread_t threads[count];
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9);
}
