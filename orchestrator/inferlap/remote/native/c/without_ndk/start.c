/* The NDK would link in an entry point. Android's loader has already run the constructors, so all that is left is to
 * give the C library the stack on which the kernel put the arguments. The last argument lists no destructors. */
#include <stddef.h>

int main(int count, char **words);
_Noreturn void __libc_init(void *stack, void *unused, int main(int, char **), const void *destructors);

__attribute__((used)) static void enter(void *stack) {
    static const void *const none[8];
    __libc_init(stack, NULL, main, none);
}

#ifdef __aarch64__
__asm__(".text\n.globl _start\n_start:\n  mov x0, sp\n  mov x29, xzr\n  mov x30, xzr\n  b enter");
#else
__asm__(".text\n.globl _start\n_start:\n  mov %rsp, %rdi\n  and $-16, %rsp\n  xor %ebp, %ebp\n  call enter");
#endif
