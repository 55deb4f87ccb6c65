/* The signals that end a process: those of a crash, and those that ask it to end.
 *
 * The recorder's handler takes the place of the job's own, or of the default action, tells dbgrun, and then does what
 * that would have done. The job sets and reads its handlers as usual, and never sees this one.
 */
#include "recorder.h"

#include <errno.h>
#include <signal.h>

#define CRASHES (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGABRT) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGSYS) | BIT(SIGTRAP))
/* A scheduler or a terminal sends these to every process at once, so only the process itself can wait to be captured. */
#define REQUESTS_TO_END (BIT(SIGTERM) | BIT(SIGINT))
/* The kernel gets the job's other flags as they are. */
#define OWN_FLAGS ((int)(SA_SIGINFO | SA_ONSTACK | SA_RESETHAND))
enum { SIGNAL_COUNT = 64, DEEPEST_HANDLER = 1 << 20, MOST_SLEEPS_BEFORE_THE_END = 10000 };

typedef void (*handler_t)(int, siginfo_t *, void *);

/* The job's own actions. dbgrun reads the handlers from outside. */
EXPORT handler_t dbgrun_handlers[SIGNAL_COUNT + 1];
static int flags_of[SIGNAL_COUNT + 1];
/* Signals of which dbgrun hears, and those for which the job's handlers are only counted. */
static uint64_t reported, counted;
static __thread unsigned handler_count;
/* The process in which a thread waits for dbgrun at a signal that will end it. */
static long doomed;

/* For a thread that waits for dbgrun in the handler: its registers as the signal found them. A capture shows those. */
static __thread const uint64_t *volatile interrupted;
EXPORT uintptr_t dbgrun_interrupted_offset;

struct fault {
    const siginfo_t *info;
    const ucontext_t *context;
    uint64_t pc, sp;
};

/* The fault that a handler of the job's is dealing with. That may return, jump away, exit or raise the signal again. */
static __thread struct fault in_hand;
/* The last fault whose handler has returned. A signal that it had raised again arrives then, at the same instruction. */
static __thread struct { int number, code; void *address; uint64_t pc, sp; } returned;

static bool is_among(uint64_t signals, int number) { return number > 0 && number <= SIGNAL_COUNT && signals & BIT(number); }
static bool is_interposed(int number) { return is_among(LOAD(reported) | LOAD(counted), number); }
bool reports_signal(int number) { return is_among(LOAD(reported), number); }
unsigned handlers_run(void) { return *(volatile unsigned *)&handler_count; }

static __attribute__((noinline)) void tell_of_signal(const siginfo_t *info, const ucontext_t *context, bool is_handled) {
    struct registers registers = {.thread_pointer = thread_pointer()};
    for (size_t index = 0; index < REGISTER_COUNT; index++) registers.values[index] = SAVED_REGISTERS(context)[index];
    struct message message;
    begin_message(&message, "signal");
    add_number(&message, "number", (uint32_t)info->si_signo);
    add_number(&message, "code", (uint32_t)info->si_code);
    add_number(&message, "address", (uintptr_t)info->si_addr);
    add_number(&message, "sender", (uint32_t)info->si_pid);
    add_number(&message, "handled", is_handled);
    add_number(&message, "errno", (uint32_t)errno);
    add_registers(&message, &registers);
    const uint64_t *outer = interrupted;
    interrupted = SAVED_REGISTERS(context);
    IF_CHECKING(checker_adds_finding(&message, info));
    tell(&message, WAIT);
    interrupted = outer;
}

/* For code whose stack pointer is `sp`. A handler that has jumped away leaves its fault behind. */
static bool is_in_handler(uintptr_t sp) {
    uintptr_t context = (uintptr_t)in_hand.context;
    uint64_t saved[REGISTER_COUNT] = {0};
    if (!context || context - sp > DEEPEST_HANDLER) return false;
    stack_t alternate = signal_stack();
    uintptr_t start = (uintptr_t)alternate.ss_sp;
    peek(saved, (uintptr_t)SAVED_REGISTERS(in_hand.context), sizeof saved);
    bool is_on_same_stack = (context - start < alternate.ss_size) == (sp - start < alternate.ss_size);
    return is_on_same_stack && saved[PC] == in_hand.pc && saved[SP] == in_hand.sp;
}

/* A JVM survives thousands of faults, so dbgrun hears of one only when the process ends inside its handler. */
void tell_of_fault_in_hand(uintptr_t sp) {
    if (is_in_handler(sp)) tell_of_signal(in_hand.info, in_hand.context, true);
    in_hand.context = NULL;
}

static void tell_of_fatal_signal(int number, const siginfo_t *info, const ucontext_t *context) {
    if (!info || !context || !reports_signal(number) || !is_watched()) return;
    /* The kernel drops a signal for pid 1 that has no handler, unless it is for a fault. */
    if (process.pid != 1) STORE(doomed, process.pid);
    const uint64_t *saved = SAVED_REGISTERS(context);
    if (is_among(CRASHES, number)) tell_of_fault_in_hand(saved[SP]);
    siginfo_t original = {.si_signo = number, .si_code = returned.code};
    original.si_addr = returned.address;
    bool is_repeated = info->si_code <= 0 && returned.number == number && returned.pc == saved[PC] && returned.sp == saved[SP];
    tell_of_signal(is_repeated ? &original : info, context, false);
}

/* A fault comes again by itself. Any other signal is sent again by the call that the job would have sent it with. */
static __attribute__((noinline)) void take_default_action_quietly(int number, const siginfo_t *info, const ucontext_t *context) {
    tell_of_fatal_signal(number, info, context);
    NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (info && info->si_code > 0 && is_among(BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE), number)) return;
    if (info && info->si_code == SI_USER) sys2(SYS_kill, process.pid, number);
    else sys3(SYS_tgkill, process.pid, own_thread_id(), number);
}

static __attribute__((noinline)) void take_default_action(int number, siginfo_t *info, ucontext_t *context) {
    uint64_t everything = UINT64_MAX, before = 0;
    sys4(SYS_rt_sigprocmask, SIG_BLOCK, &everything, &before, sizeof before);
    tell_of_fatal_signal(number, info, context);
    /* The signal comes again as the handler returns, so a core file has the fault's own registers and details. */
    NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    long pid = sys0(SYS_getpid), tid = sys0(SYS_gettid);
    if (sys4(SYS_rt_tgsigqueueinfo, pid, tid, number, info) != 0) sys3(SYS_tgkill, pid, tid, number);
    /* Where only sigsuspend or ppoll had unblocked it, the return would block it again. */
    if (context) context->uc_sigmask.__val[0] &= ~BIT(number);
    before |= BIT(number);
    sys4(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
}

/* The job has the signal blocked, so it is to stay pending until the job unblocks it or waits for it. */
static __attribute__((noinline)) void leave_pending(int number, siginfo_t *info, ucontext_t *context) {
    long pid = sys0(SYS_getpid);
    block_signals(BIT(number), true);
    block_on_return(number, context);
    if (info->si_code == SI_TKILL) sys3(SYS_tgkill, pid, sys0(SYS_gettid), number);
    else if (sys3(SYS_rt_sigqueueinfo, pid, number, info) != 0) sys2(SYS_kill, pid, number);
}

static __attribute__((noinline)) void before_handler(int number, const siginfo_t *info, const ucontext_t *context) {
    const uint64_t *saved = SAVED_REGISTERS(context);
    if (is_among(REQUESTS_TO_END, number)) {
        if (is_watched()) tell_of_signal(info, context, true);
    } else if (number == SIGABRT && info->si_code == SI_TKILL && is_watched()) {
        /* If this handler returns, abort ends the process by a way that does not come through here. */
        tell_of_fault_in_hand(saved[SP]);
        tell_of_signal(info, context, true);
    } else if (!is_in_handler(saved[SP])) { /* a crash reporter faults on purpose as it probes memory */
        in_hand = (struct fault){info, context, saved[PC], saved[SP]};
    }
}

static void on_signal(int number, siginfo_t *info, void *context) {
    handler_t handler = LOAD(dbgrun_handlers[number]);
    struct sigaction current;
    /* A library that has gone past the recorder to libc takes this for the earlier handler, and may call it with anything. */
    if (is_among(REQUESTS_TO_END, number) && reports_signal(number) && NEXT(sigaction)(number, NULL, &current) == 0 &&
        current.sa_sigaction != on_signal && current.sa_handler != SIG_DFL) {
        if (handler) handler(number, info, context);
        return;
    }
    IF_CHECKING(if (info && context && checker_resumes(info, context)) return);
    if (info && context && is_hidden(number, context)) {
        if (info->si_code <= 0) {
            leave_pending(number, info, context);
            return;
        }
        /* The kernel runs no handler for a blocked fault. Only where the job blocked this unused signal too, as
         * sigfillset does, would the mask show that a siglongjmp has unblocked the fault since. */
        if (sigismember(&((ucontext_t *)context)->uc_sigmask, SIGSTKFLT)) handler = NULL;
    }
    if (!handler) {
        if (keeps_quiet()) take_default_action_quietly(number, info, context);
        else take_default_action(number, info, context);
        return;
    }
    handler_count++;
    if (LOAD(flags_of[number]) & SA_RESETHAND) STORE(dbgrun_handlers[number], NULL);
    if (info && context && reports_signal(number)) before_handler(number, info, context);
    handler(number, info, context);
    if (!context || in_hand.context != context) return;
    returned.number = info->si_code > 0 ? number : 0, returned.code = info->si_code, returned.address = info->si_addr;
    returned.pc = in_hand.pc, returned.sp = in_hand.sp, in_hand.context = NULL;
}

static int set_action(int number, const struct sigaction *action, struct sigaction *old) {
    handler_t old_handler = LOAD(dbgrun_handlers[number]);
    int old_flags = LOAD(flags_of[number]);
    bool is_own = action && action->sa_handler != SIG_IGN && action->sa_sigaction != on_signal &&
                  (action->sa_sigaction || reports_signal(number));
    struct sigaction own;
    /* A vfork child shares these tables with its parent, and so gets the real thing. Telling it apart takes a system call. */
    if (is_own && !keeps_quiet() && is_watched()) {
        own = *action;
        own.sa_sigaction = on_signal;
        own.sa_flags |= SA_SIGINFO;
        if (reports_signal(number)) own.sa_flags &= ~(int)SA_RESETHAND;
        /* With SA_RESTART, the saved registers still name the system call that the thread was waiting in. */
        if (!action->sa_sigaction) own.sa_flags |= SA_ONSTACK | SA_RESTART;
        STORE(flags_of[number], action->sa_flags);
        STORE(dbgrun_handlers[number], action->sa_sigaction);
        action = &own;
    }
    int result = NEXT(sigaction)(number, action, old);
    if (result == 0 && old && old->sa_sigaction == on_signal) {
        int own_flags = old_handler ? OWN_FLAGS : OWN_FLAGS | SA_RESTART;
        old->sa_sigaction = old_handler;
        old->sa_flags = (old->sa_flags & ~own_flags) | (old_flags & own_flags);
    }
    return result;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    return is_interposed(number) ? set_action(number, action, old) : NEXT(sigaction)(number, action, old);
}

/* libc knows which flags each of these calls stands for, after a siginterrupt for example. So it sets the action first. */
static sighandler_t set_handler(sighandler_t (*real)(int, sighandler_t), int number, sighandler_t handler) {
    struct sigaction old, action;
    if (!is_interposed(number) || set_action(number, NULL, &old)) return real(number, handler);
    if (real(number, handler) == SIG_ERR) return SIG_ERR;
    if (NEXT(sigaction)(number, NULL, &action) == 0) set_action(number, &action, NULL);
    return old.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) { return set_handler(NEXT(signal), number, handler); }
/* What `signal` is in a library that is compiled as strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) { return set_handler(NEXT(__sysv_signal), number, handler); }

static void wait_for_the_end(void) {
    for (int sleeps = 0; sleeps < MOST_SLEEPS_BEFORE_THE_END; sleeps++) sleep_briefly();
}

void yield_to_fatal_signal(void) {
    if (LOAD(doomed) && LOAD(doomed) == LOAD(process.pid) && is_watched()) wait_for_the_end();
}

/* Without dbgrun, a thread never comes back from sending its own process a fatal signal, whichever thread gets that. */
EXPORT int kill(pid_t target, int number) {
    struct sigaction action;
    sigset_t blocked;
    bool is_fatal = reports_signal(number) && target == LOAD(process.pid) && !LOAD(dbgrun_handlers[number]) && !keeps_quiet() &&
                    is_watched() && NEXT(sigaction)(number, NULL, &action) == 0 && action.sa_sigaction == on_signal &&
                    sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, number);
    if (!is_fatal) return NEXT(kill)(target, number);
    /* Sent to the calling thread, it also shows dbgrun where it came from. */
    siginfo_t info = {.si_signo = number, .si_code = SI_USER, .si_pid = target};
    info.si_uid = (uid_t)sys0(SYS_getuid);
    return sys4(SYS_rt_tgsigqueueinfo, target, sys0(SYS_gettid), number, &info) == 0 ? 0 : NEXT(kill)(target, number);
}

static void interpose(uint64_t *which, uint64_t signals) {
    STORE(*which, signals);
    for (int number = 1; number <= SIGNAL_COUNT; number++) {
        struct sigaction action;
        if (is_among(signals, number) && NEXT(sigaction)(number, NULL, &action) == 0) set_action(number, &action, NULL);
    }
}

void release_requests_to_end(void) {
    if (!reports_signal(SIGTERM)) return;
    STORE(reported, CRASHES);
    for (int number = 1; number <= SIGNAL_COUNT; number++) {
        struct sigaction action;
        if (is_among(REQUESTS_TO_END, number) && set_action(number, NULL, &action) == 0) NEXT(sigaction)(number, &action, NULL);
    }
}

void report_signals(void) {
    dbgrun_interrupted_offset = (uintptr_t)&interrupted - thread_pointer();
    if (!LOAD(reported)) start_signal_stacks(), interpose(&reported, CRASHES | REQUESTS_TO_END);
    /* The kernel drops these for pid 1 if it has no handler, so there the recorder's would be a change. */
    if (process.pid == 1) release_requests_to_end();
}

void count_handlers(void) {
    int error = errno; /* libc refuses the two signals that it keeps for itself */
    interpose(&counted, ~(BIT(SIGKILL) | BIT(SIGSTOP)));
    errno = error;
}
