/* New threads: an alternate signal stack for each, and room on small stacks for what the recorder takes from them. */
#include "recorder.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

/* The job's own handlers run on the alternate stack too, and some print backtraces. The guard suits pages of any size. */
enum { GUARD_SIZE = 64 << 10, SIGNAL_STACK_SIZE = 512 << 10 };
/* The recorder's thread-local variables lie on each stack, and so do its frames. */
enum { HEADROOM = 8 << 10, SMALL_STACK = 256 << 10 };
/* An alternate stack below this size may hold the job's handler, but not the recorder's frames as well. */
enum { ROOMY_SIGNAL_STACK = 16 << 10 };
/* The frames of libc's start_thread and clone fit in this. */
enum { LIBC_FRAMES = 1024 };

struct thread_start {
    void *(*routine)(void *);
    void *argument;
    uint64_t hidden_signals;
};

static pthread_key_t signal_stack_key;
static bool has_key;
static __thread uintptr_t top_of_stack;
static __thread char *own_signal_stack;
/* What the job has set, while the recorder's own is installed in its place. */
static __thread stack_t small_signal_stack;

uintptr_t own_stack_top(void) { return top_of_stack && top_of_stack < thread_pointer() ? top_of_stack : thread_pointer(); }

/* After a stack overflow, a handler needs another stack to run on. */
static char *map_signal_stack(void) {
    char *start = is_sandboxed() ? NULL : map_memory(NULL, GUARD_SIZE + SIGNAL_STACK_SIZE);
    if (!start) return NULL;
    sys3(SYS_mprotect, start, GUARD_SIZE, PROT_NONE);
    return start + GUARD_SIZE;
}

static void unmap_signal_stack(void *stack) {
    stack_t current = {0}, none = {.ss_flags = SS_DISABLE};
    if (stack == own_signal_stack) own_signal_stack = NULL;
    if (is_sandboxed()) return;
    sys2(SYS_sigaltstack, NULL, &current);
    if (current.ss_sp != stack || sys2(SYS_sigaltstack, &none, NULL) == 0)
        sys2(SYS_munmap, (char *)stack - GUARD_SIZE, GUARD_SIZE + SIGNAL_STACK_SIZE);
}

static __attribute__((noinline)) void use_signal_stack(char *stack) {
    stack_t alternate = {.ss_sp = stack, .ss_size = SIGNAL_STACK_SIZE};
    sys2(SYS_sigaltstack, &alternate, NULL);
    own_signal_stack = stack;
    if (has_key) NEXT(pthread_setspecific)(signal_stack_key, stack);
}

EXPORT int sigaltstack(const stack_t *wanted, stack_t *old) {
    stack_t before = small_signal_stack, now = {0};
    if (NEXT(sigaltstack)(wanted, old)) return -1;
    if (old && before.ss_sp && old->ss_sp == own_signal_stack) old->ss_sp = before.ss_sp, old->ss_size = before.ss_size;
    if (!wanted || !own_signal_stack) return 0;
    small_signal_stack = now;
    if (sys2(SYS_sigaltstack, NULL, &now) || now.ss_flags & SS_DISABLE || now.ss_size >= ROOMY_SIGNAL_STACK) return 0;
    stack_t roomy = {.ss_sp = own_signal_stack, .ss_flags = now.ss_flags, .ss_size = SIGNAL_STACK_SIZE};
    if (sys2(SYS_sigaltstack, &roomy, NULL) == 0) small_signal_stack = now;
    return 0;
}

stack_t signal_stack(void) {
    stack_t current = {0};
    if (!is_sandboxed()) sys2(SYS_sigaltstack, NULL, &current);
    return current;
}

void start_signal_stacks(void) {
    has_key = NEXT(pthread_key_create) && NEXT(pthread_key_create)(&signal_stack_key, unmap_signal_stack) == 0;
    char *stack = (signal_stack().ss_flags & SS_DISABLE) ? map_signal_stack() : NULL;
    if (stack) use_signal_stack(stack);
}

/* The top of the alternate stack is what a handler uses first, so no other page of it need ever take memory. */
static struct thread_start *start_on(char *stack) { return (struct thread_start *)(stack + SIGNAL_STACK_SIZE) - 1; }

static void *start_thread(void *stack) {
    struct thread_start start = *start_on(stack);
    top_of_stack = (uintptr_t)__builtin_frame_address(0) + LIBC_FRAMES;
    use_signal_stack(stack);
    hide_on_new_thread(start.hidden_signals);
    return start.routine(start.argument);
}

/* Returns whether `roomier` is to be used. A stack that the job has allocated itself cannot grow. */
static bool add_headroom(const pthread_attr_t *attributes, pthread_attr_t *roomier) {
    void *lowest = NULL;
    size_t size = 0;
    if (!attributes || NEXT(pthread_attr_getstack)(attributes, &lowest, &size)) return false;
    *roomier = *attributes;
    return size && size <= SMALL_STACK && (uintptr_t)lowest + size == 0 &&
           NEXT(pthread_attr_setstacksize)(roomier, size + HEADROOM) == 0;
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    if (!NEXT(pthread_create)) return EAGAIN;
    STORE(process.has_threads, true);
    pthread_attr_t roomier;
    if (add_headroom(attributes, &roomier)) attributes = &roomier;
    char *stack = has_key ? map_signal_stack() : NULL;
    uint64_t blocked = hidden_signals();
    if (stack) {
        *start_on(stack) = (struct thread_start){routine, argument, blocked};
        if (NEXT(pthread_create)(thread, attributes, start_thread, stack) == 0) return 0;
        unmap_signal_stack(stack);
    }
    block_signals(blocked, true);
    int result = NEXT(pthread_create)(thread, attributes, routine, argument);
    block_signals(blocked, false);
    return result;
}
