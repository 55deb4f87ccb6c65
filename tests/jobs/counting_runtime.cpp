// An x86-64 C++ runtime whose __cxa_throw only counts its calls, after the instruction FIRST.
extern "C" {
__attribute__((visibility("protected"))) int calls;
}

asm(".section .gcc_except_table,\"a\"\n.byte 0\n"
    ".text\n.globl __cxa_throw\n.type __cxa_throw,@function\n"
    "__cxa_throw:\n" FIRST "\nincl calls(%rip)\nmovl calls(%rip),%eax\nret\n");
