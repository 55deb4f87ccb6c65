/* How the children of any program of the job have ended.
 *
 * A process whose only thread waits in the kernel, as for a dead file server, cannot run the recorder's handler. Once that
 * signal is pending, only SIGKILL wakes it. So dbgrun sends SIGKILL where the signal would have been fatal, and tells the
 * parent's recorder here which signal the parent is to see.
 */
#include "recorder.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { LOADERS_EXIT_STATUS = 127, MOST_STUCK_CHILDREN = 256 };

/* debugtool/job/stuck_signals.py fills in the entries whose pid is 0. */
EXPORT struct stuck_child {
    int32_t pid, number;
} dbgrun_stuck_children[MOST_STUCK_CHILDREN];

/* For a child that SIGKILL has ended. */
static int fatal_signal_of(pid_t child, bool is_reaped) {
    for (struct stuck_child *entry = dbgrun_stuck_children; entry < dbgrun_stuck_children + MOST_STUCK_CHILDREN; entry++) {
        if (LOAD(entry->pid) != child) continue;
        int number = entry->number;
        if (is_reaped) STORE(entry->pid, 0);
        return number;
    }
    return SIGKILL;
}

static pid_t with_true_status(pid_t child, int *status) {
    if (child > 0 && status && *status == SIGKILL) *status = fatal_signal_of(child, true);
    return child;
}

/* libc reaps the shell by itself and keeps its pid, so its entry is the one whose process is gone. */
int true_status_of_shell(int status) {
    for (size_t index = 0; status == SIGKILL && index < MOST_STUCK_CHILDREN; index++) {
        pid_t child = LOAD(dbgrun_stuck_children[index].pid);
        if (child && sys2(SYS_kill, child, 0) == -ESRCH) return fatal_signal_of(child, true);
    }
    return status;
}

EXPORT int pclose(FILE *stream) { return true_status_of_shell(NEXT(pclose)(stream)); }

EXPORT pid_t wait(int *status) { return with_true_status(NEXT(wait)(status), status); }

EXPORT pid_t wait3(int *status, int options, struct rusage *usage) {
    return with_true_status(NEXT(wait3)(status, options, usage), status);
}

EXPORT pid_t wait4(pid_t which, int *status, int options, struct rusage *usage) {
    return with_true_status(NEXT(wait4)(which, status, options, usage), status);
}

EXPORT int waitid(idtype_t kind, id_t which, siginfo_t *info, int options) {
    int result = NEXT(waitid)(kind, which, info, options);
    if (result == 0 && info && info->si_pid > 0 && info->si_code == CLD_KILLED && info->si_status == SIGKILL)
        info->si_status = fatal_signal_of(info->si_pid, !(options & WNOWAIT));
    return result;
}

/* Only a tracer and the parent learn how a process ended that could not tell of it itself. */
EXPORT pid_t waitpid(pid_t which, int *status, int options) {
    pid_t child = with_true_status(NEXT(waitpid)(which, status, options), status);
    if (child > 0 && status && (WIFSIGNALED(*status) || *status == LOADERS_EXIT_STATUS << 8) && is_watched()) {
        struct message message;
        begin_message(&message, "reaped");
        add_number(&message, "child", (uint64_t)child);
        add_number(&message, "wait_status", (uint64_t)*status);
        tell(&message, WAIT);
    }
    return child;
}
