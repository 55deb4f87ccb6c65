/* Seccomp filters. One that the job installs can end it for any system call that it would not have made by itself.
 *
 * The kernel tells of a filter only through a system call, which that filter may forbid. So the recorder watches for the
 * signs that one is coming, and dbgrun looks from outside. From then on a Python process keeps quiet. The recorder calls
 * futex only beside other threads or at a throw, where libgcc calls it too. A crash also takes rt_sigaction and
 * rt_sigreturn.
 *
 * The price: such a process tells of no failure while it has only one thread. It is not held at SIGTERM or in `_exit`,
 * and has no last words and no values from the heap. A handler that it sets afterwards hides its crashes, and of the programs
 * that it starts only Python gets the recorder. Before Linux 6.15, a SIGKILL passes for a healthy exit unless its parent
 * is Python.
 */
#include "recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <time.h>

enum { PAGE = 4096, NO_SUCH_OPERATION = -1, UNLIKELY_WORD = 0x5bd1e995 };

EXPORT uint8_t dbgrun_sandbox;

/* How many seccomp filters this thread has, or an error. Before Linux 5.9 the kernel only tells whether there is any. */
static long count_seccomp_filters(void) {
    long file = sys3(SYS_openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC), count = 0, size;
    if (file < 0) return file;
    char chunk[256] = "", line[24];
    size_t length = 0;
    while ((size = sys3(SYS_read, file, chunk, sizeof chunk)) > 0)
        for (const char *next = chunk; next < chunk + size; next++) {
            if (length < sizeof line - 1) line[length++] = *next;
            if (*next != '\n') continue;
            line[length] = 0, length = 0;
            if (strncmp(line, "Seccomp:\t", 9) == 0) count = line[9] != '0';
            if (strncmp(line, "Seccomp_filters:\t", 17) == 0) count = (long)number_in(line + 17);
        }
    sys1(SYS_close, file);
    return count;
}

void check_for_sandbox(void) {
    if (!is_sandboxed() && count_seccomp_filters() > (long)setting("-seccomp")) STORE(dbgrun_sandbox, SANDBOX);
}

static __attribute__((noinline)) void tell_of_sandbox(void) {
    struct message message;
    begin_message(&message, "sandboxed");
    tell(&message, WAIT);
}

void expect_sandbox(void) {
    if (keeps_quiet()) return;
    bool can_tell = is_watched();
    if (can_tell) tell_of_sandbox(), release_requests_to_end();
    STORE(dbgrun_sandbox, can_tell ? QUIET_SANDBOX : SANDBOX);
}

/* Only a process that has set PR_SET_NO_NEW_PRIVS, or has CAP_SYS_ADMIN, may install a filter. */
int interposed_prctl(int option, unsigned long, unsigned long, unsigned long, unsigned long) __asm__("prctl");
EXPORT int interposed_prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP) expect_sandbox();
    return NEXT(prctl)(option, a, b, c, d);
}

static bool is_readable(uintptr_t page) {
    if (!page) return false;
    /* The kernel reads the mask before it looks at the operation. */
    if (!keeps_quiet()) return sys4(SYS_rt_sigprocmask, NO_SUCH_OPERATION, page, NULL, 8) == -EINVAL;
    return sys4(SYS_futex, page, FUTEX_WAIT_PRIVATE, UNLIKELY_WORD, &(struct timespec){0}) == -EAGAIN;
}

/* Reading /proc takes longer than a throw, so it is done once in each tick of the coarse clock. */
static bool may_read_through_kernel(void) {
    static long checked_at;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    long tick = now.tv_sec * 1000000000 + now.tv_nsec;
    if (LOAD(checked_at) != tick) check_for_sandbox(), STORE(checked_at, tick);
    return !is_sandboxed();
}

size_t peek_at_others(void *to, uintptr_t from, size_t size) {
    return may_read_through_kernel() ? read_through_kernel(to, from, size) : peek(to, from, size);
}

size_t read_through_kernel(void *to, uintptr_t from, size_t size) {
    struct iovec here = {to, size}, there = {(void *)from, size};
    long count = sys5(SYS_process_vm_readv, process.pid, &here, 1, &there, 1);
    return count < 0 ? 0 : (size_t)count;
}

size_t peek(void *to, uintptr_t from, size_t size) {
    size_t done = 0;
    for (size_t part; done < size && is_readable((from + done) & ~(uintptr_t)(PAGE - 1)); done += part) {
        part = PAGE - (from + done) % PAGE < size - done ? PAGE - (from + done) % PAGE : size - done;
        copy_bytes((char *)to + done, (const void *)(from + done), part);
    }
    return done;
}
