// A tiny run-time compiler for x86-64. Its arguments are where the code goes, and how it is announced.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// mov $0x100000, %ecx; 1: dec %ecx; jnz 1b; ret
static const unsigned char LOOP[] = {0xb9, 0, 0, 0x10, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};

static void run_for(void (*code)(void), double seconds) {
    clock_t end = clock() + seconds * CLOCKS_PER_SEC;
    while (clock() < end) code();
}

static void *place(const char *where) {
    if (!strcmp(where, "anonymous"))
        return memcpy(mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), LOOP, sizeof LOOP);
    int fd = strcmp(where, "memfd") ? open("code.bin", O_RDWR | O_CREAT, 0600) : memfd_create("code", 0);
    if (!strcmp(where, "deleted")) unlink("code.bin");
    pwrite(fd, LOOP, sizeof LOOP, 8192);
    return mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 8192);
}

static void log_load(int fd, void *code, const char *name) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t vma, address, code_size, number;
        char name[16], code[16];
    } record = {0, sizeof record, now.tv_sec * 1000000000 + now.tv_nsec, 0, 0, 0, (uintptr_t)code, 16};
    strcpy(record.name, name);
    write(fd, &record, sizeof record);
}

int main(int argc, char **argv) {
    void *code = place(argv[1]);
    char path[64];
    if (!strcmp(argv[2], "dump")) {
        sprintf(path, "jit-%d.dump", getpid());
        int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
        uint32_t header[10] = {0x4A695444, 1, sizeof header};
        write(fd, header, sizeof header);
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
        // The thread takes each function's name, which shows what a sample's name should be.
        const char *names[] = {"first", "second", "third"};
        for (int n = 0; n < 3; n++) {
            log_load(fd, code, names[n]);
            FILE *comm = fopen("/proc/self/comm", "w");
            fputs(names[n], comm);
            fclose(comm);
            run_for(code, 0.04);
            usleep(2000);
        }
        return 0;
    }
    // As Java does with DumpPerfMapAtExit, it writes its map at the very end.
    puts("running");
    fflush(stdout);
    run_for(code, 0.05);
    if (argc > 3) getchar();
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx a compiled\n", (unsigned long)code);
    return fclose(map);
}
