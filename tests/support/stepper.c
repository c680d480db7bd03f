/* Runs an x86-64 program one instruction at a time, from its entry point on, and writes down each taken branch.
 *
 * usage: stepper OUTPUT PROGRAM [ARGUMENT...]
 * The output has the pid, the lines of /proc/PID/maps, an empty line, and then "SOURCE TARGET INSTRUCTIONS IS_MISSED"
 * for each branch. The branches are the real ones. IS_MISSED is from a model: that each goes where it went last time. */
#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_BRANCH = -1, ALWAYS_TAKEN = 0, HISTORY = 1 << 20, INT3 = 0xCC };
#define RIP offsetof(struct user, regs.rip)

static pid_t child;
static unsigned long went_to[HISTORY];

static FILE *proc_file(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", child, name);
    return fopen(path, "r");
}

static int is_stopped_after(int request) {
    int status;
    if (request) ptrace(request, child, 0, 0);
    return waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP;
}

/* The loader takes many steps, so it runs freely. */
static unsigned long run_to_entry(void) {
    Elf64_auxv_t item;
    FILE *file = proc_file("auxv");
    while (fread(&item, sizeof item, 1, file) && item.a_type != AT_ENTRY) {}
    unsigned long entry = item.a_un.a_val, word = ptrace(PTRACE_PEEKTEXT, child, entry, 0);
    ptrace(PTRACE_POKETEXT, child, entry, (word & ~0xFFul) | INT3);
    if (!is_stopped_after(PTRACE_CONT)) exit(1);
    ptrace(PTRACE_POKETEXT, child, entry, word);
    ptrace(PTRACE_POKEUSER, child, RIP, entry);
    return entry;
}

/* The length of the instruction if it is a conditional branch, and otherwise NO_BRANCH or ALWAYS_TAKEN. */
static int branch_at(unsigned long ip) {
    unsigned long word = ptrace(PTRACE_PEEKTEXT, child, ip, 0);
    const unsigned char *code = (unsigned char *)&word;
    int prefixes = 0;
    while (prefixes < 6 && (memchr("\x2E\x3E\x66\x67\xF2\xF3", code[prefixes], 6) || code[prefixes] >> 4 == 4)) prefixes++;
    int opcode = code[prefixes], next = code[prefixes + 1];
    if (opcode >> 4 == 7 || (opcode >= 0xE0 && opcode <= 0xE3)) return prefixes + 2;
    if (opcode == 0x0F && next >> 4 == 8) return prefixes + 6;
    int is_indirect = opcode == 0xFF && ((next >> 3 & 7) == 2 || (next >> 3 & 7) == 4);
    return is_indirect || memchr("\xC2\xC3\xE8\xE9\xEB", opcode, 5) ? ALWAYS_TAKEN : NO_BRANCH;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    if (!(child = fork())) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[2], argv + 2);
        _exit(1);
    }
    if (!is_stopped_after(0)) return 1;
    unsigned long ip = run_to_entry();

    FILE *output = fopen(argv[1], "w"), *maps = proc_file("maps");
    fprintf(output, "%d\n", child);
    for (int letter; (letter = getc(maps)) != EOF;) putc(letter, output);
    putc('\n', output);

    int instructions = 0;
    for (int kind = branch_at(ip); is_stopped_after(PTRACE_SINGLESTEP); kind = branch_at(ip)) {
        unsigned long next = ptrace(PTRACE_PEEKUSER, child, RIP, 0), *expected = &went_to[ip % HISTORY];
        instructions++;
        if (kind == ALWAYS_TAKEN || (kind != NO_BRANCH && next != ip + kind)) {
            fprintf(output, "%lu %lu %d %d\n", ip, next, instructions, kind != ALWAYS_TAKEN && *expected != next);
            instructions = 0;
        }
        if (kind != NO_BRANCH) *expected = next;
        ip = next;
    }
    return fclose(output);
}
