/* main() reaches hit() through outer() and the function that its argument names. It is meant to be built for x86-64
 * at -O0, with -fno-toplevel-reorder and without unwind tables. */
#include <string.h>
#include <sys/mman.h>

enum { HITS = 20, STRIDE = 65536 };
static volatile char *pages;

void hit(void) {
    for (int i = 0; i < HITS; i++) pages[i * STRIDE] = 1;
}

/* The frames of these two are full of addresses of code, as frames often are of old return addresses. */
void inner(void (*call)(void)) {
    void (*volatile leftovers[])(void) = {call, call, call, call};
    leftovers[0]();
}

void outer(void (*through)(void (*)(void))) {
    void (*volatile leftovers[])(void) = {hit, hit, hit, hit};
    through(leftovers[0]);
}

/* These make no frame record, and leave the frame pointer as outer() has it. */
#define FRAMELESS(name, code)   \
    void name(void (*)(void));  \
    void before_##name(void) {} \
    __asm__(".text; .globl " #name "; .type " #name ", @function; " #name ": " code "; .size " #name ", . - " #name)
FRAMELESS(adjusts_sp, "sub $24, %rsp; movq $0, (%rsp); call *%rdi; add $24, %rsp; ret");
FRAMELESS(pushes, "push %rbx; call *%rdi; pop %rbx; ret");
FRAMELESS(ends_in_jump, "push %rbx; call *%rdi; lea before_pushes(%rip), %rax; pop %rbx; jmp *%rax");
FRAMELESS(ends_in_call, "push %rbx; call *%rdi; pop %rbx; {disp32} jmp before_pushes");
FRAMELESS(pushes_rbp, "push %rbp; call *%rdi; pop %rbp; ret");
/* The samples fall in this one itself. */
FRAMELESS(touches, "pushq $0; mov pages(%rip), %rax; movb $1, (%rax); pop %rax; ret");

int main(int count, char **arguments) {
    pages = mmap(NULL, HITS * STRIDE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, HITS * STRIDE, MADV_NOHUGEPAGE);
#define MODE(name) \
    if (count > 1 && !strcmp(arguments[1], #name)) outer(name)
    MODE(inner);
    MODE(adjusts_sp);
    MODE(pushes);
    MODE(ends_in_jump);
    MODE(ends_in_call);
    MODE(pushes_rbp);
    MODE(touches);
    return 0;
}
