/* Some calls of the C library would be fatal while traps come, so the loaded files are pointed to our versions.
 *
 * With `sigaction`, the program could give the traps to a handler of its own, or to none. After `exec`, a trap that is
 * still on its way would reach a program that has no handler. */
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"

/* A search of PATH tries many files, and asking the Sampler takes some milliseconds. */
static void before_exec(const char *path) {
    if (!path || !access(path, F_OK)) request_of_all(REQUEST_EXEC);
}

static int after_failed_exec(void) {
    int cause = errno;
    request_of_all(REQUEST_NONE);
    errno = cause;
    return -1;
}

static int quiet_execv(const char *path, char *const arguments[]) {
    before_exec(path);
    execv(path, arguments);
    return after_failed_exec();
}

static int quiet_execve(const char *path, char *const arguments[], char *const environment[]) {
    before_exec(path);
    execve(path, arguments, environment);
    return after_failed_exec();
}

static int quiet_execvp(const char *name, char *const arguments[]) {
    before_exec(NULL);
    execvp(name, arguments);
    return after_failed_exec();
}

static int quiet_execvpe(const char *name, char *const arguments[], char *const environment[]) {
    before_exec(NULL);
    execvpe(name, arguments, environment);
    return after_failed_exec();
}

/* It takes the arguments up to the NULL that ends them, and then the environment if there is one. */
static int exec_list(typeof(quiet_execve) *exec, const char *path, const char *first, va_list rest, int has_environment) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 0;
    for (const char *argument = first; argument; argument = va_arg(counted, char *)) count++;
    va_end(counted);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char *);
    return exec(path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define QUIET_EXEC_LIST(name, exec, has_environment)                      \
    static int name(const char *path, const char *first, ...) {           \
        va_list rest;                                                     \
        va_start(rest, first);                                            \
        int result = exec_list(exec, path, first, rest, has_environment); \
        va_end(rest);                                                     \
        return result;                                                    \
    }
QUIET_EXEC_LIST(quiet_execl, quiet_execve, 0)
QUIET_EXEC_LIST(quiet_execle, quiet_execve, 1)
QUIET_EXEC_LIST(quiet_execlp, quiet_execvpe, 0)

static int quiet_fexecve(int fd, char *const arguments[], char *const environment[]) {
    before_exec(NULL);
    fexecve(fd, arguments, environment);
    return after_failed_exec();
}

static const struct {
    const char *name;
    void *function;
} replacements[] = {
    {"sigaction", shared_sigaction},
    {"__sigaction", shared_sigaction},
    {"signal", shared_signal},
    {"bsd_signal", shared_signal},
    {"ssignal", shared_signal},
    {"sysv_signal", shared_sysv_signal},
    {"__sysv_signal", shared_sysv_signal}, /* glibc's headers make this of `signal` in strict ISO C, as with -std=c11 */
    {"sigset", shared_sigset},
    {"sigignore", shared_sigignore},
    {"execv", quiet_execv},
    {"execve", quiet_execve},
    {"execvp", quiet_execvp},
    {"execvpe", quiet_execvpe},
    {"execl", quiet_execl},
    {"execle", quiet_execle},
    {"execlp", quiet_execlp},
    {"fexecve", quiet_fexecve},
};

static int is_the_usual_one(void *library, const char *name) {
    void *function = dlsym(library, name);
    return function && function == dlsym(RTLD_DEFAULT, name);
}

/* Python calls it after it has loaded a library, and before it runs any function of that. */
static void *covering_dlsym(void *library, const char *name) {
    redirect_imports();
    take_signals();
    for (size_t r = 0; r < sizeof replacements / sizeof *replacements; r++)
        if (!strcmp(name, replacements[r].name) && is_the_usual_one(library, name)) return replacements[r].function;
    return dlsym(library, name);
}

struct loaded_file {
    uintptr_t base, read_only_start, read_only_end;
    const Elf64_Sym *symbols;
    const char *names;
    int loads_for_python;
};

static int is_address_of_import(uint64_t type) {
#if defined(__x86_64__)
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
    return (void)type, 0;
#endif
}

static void redirect(const struct loaded_file *file, void **slot, void *function) {
    uintptr_t page_size = (uintptr_t)getpagesize(), page = (uintptr_t)slot & -page_size;
    int is_read_only = page >= (file->read_only_start & -page_size) && page < (file->read_only_end & -page_size);
    if (*slot == function || (is_read_only && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE))) return;
    STORE(*slot, function);
    if (is_read_only) mprotect((void *)page, page_size, PROT_READ);
}

static void redirect_table(const struct loaded_file *file, const Elf64_Rela *table, size_t size) {
    for (size_t i = 0; table && i < size / sizeof *table; i++) {
        if (!is_address_of_import(ELF64_R_TYPE(table[i].r_info))) continue;
        const Elf64_Sym *symbol = &file->symbols[ELF64_R_SYM(table[i].r_info)];
        /* A program may well have a variable called `sigset`. */
        if (symbol->st_shndx != SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT) continue;
        const char *name = file->names + symbol->st_name;
        void **slot = (void **)(file->base + table[i].r_offset);
        for (size_t r = 0; r < sizeof replacements / sizeof *replacements; r++)
            if (!strcmp(name, replacements[r].name)) redirect(file, slot, replacements[r].function);
        /* Other files may use RTLD_NEXT, whose meaning depends on who calls. */
        if (file->loads_for_python && !strcmp(name, "dlsym")) redirect(file, slot, covering_dlsym);
    }
}

/* Most dynamic linkers add the base to the addresses in this table, and some do not. */
static const void *address_in(const struct loaded_file *file, uintptr_t value) {
    return value ? (const void *)(value < file->base ? file->base + value : value) : NULL;
}

static void redirect_file(const struct dl_phdr_info *info) {
    struct loaded_file file = {.base = info->dlpi_addr, .loads_for_python = strstr(info->dlpi_name, "/_ctypes.") != NULL};
    const Elf64_Dyn *dynamic = NULL;
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        uintptr_t start = file.base + info->dlpi_phdr[i].p_vaddr, end = start + info->dlpi_phdr[i].p_memsz;
        uint32_t type = info->dlpi_phdr[i].p_type;
        if (type == PT_LOAD && (uintptr_t)&agent - start < end - start) return;
        if (type == PT_LOAD && (uintptr_t)agent.current_thread - start < end - start) file.loads_for_python = 1;
        if (type == PT_DYNAMIC) dynamic = (const Elf64_Dyn *)start;
        if (type == PT_GNU_RELRO) file.read_only_start = start, file.read_only_end = end;
    }
    uintptr_t values[DT_NUM] = {0};
    for (; dynamic && dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag > 0 && dynamic->d_tag < DT_NUM) values[dynamic->d_tag] = dynamic->d_un.d_val;
    file.symbols = address_in(&file, values[DT_SYMTAB]);
    file.names = address_in(&file, values[DT_STRTAB]);
    if (!file.symbols || !file.names) return;
    redirect_table(&file, address_in(&file, values[DT_JMPREL]), values[DT_PLTRELSZ]);
    redirect_table(&file, address_in(&file, values[DT_RELA]), values[DT_RELASZ]);
}

/* The files are listed in the order of their loading. */
struct listing {
    size_t position, first, end;
    unsigned long long unloads;
};

static int visit_file(struct dl_phdr_info *info, size_t size, void *data) {
    struct listing *listing = data;
    (void)size;
    if (listing->position >= listing->first && listing->position < listing->end) redirect_file(info);
    listing->position++;
    listing->unloads = info->dlpi_subs;
    return 0;
}

void redirect_imports(void) {
    static struct listing done;
    struct listing now = {0};
    dl_iterate_phdr(visit_file, &now);
    size_t first = now.unloads == done.unloads ? done.position : 0;
    if (first == now.position) return;
    /* A file is listed before it is relocated. This call waits for a loading that another thread has begun. */
    dladdr(&agent, &(Dl_info){0});
    dl_iterate_phdr(visit_file, &(struct listing){.first = first, .end = now.position});
    done = now;
}
