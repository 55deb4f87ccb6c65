// Preloaded, it notes each PR_SET_PTRACER, so that a test can check Yama's rule on a kernel without Yama.
#include <cstdio>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == 0x59616d61) {
        FILE* log = fopen("admitted.txt", "a");
        fprintf(log, "%d %lu\n", getpid(), a);
        fclose(log);
    }
    return syscall(SYS_prctl, option, a, b, c, d);
}
