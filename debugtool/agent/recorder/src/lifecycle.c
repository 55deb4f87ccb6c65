/* What dbgrun hears of a Python process from start to end. In any other program the recorder only passes calls on. */
#include "recorder.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* From the folder of this library. */
#define HOOK_FOLDER "/../hook"
enum { CLOCK_KIND_BITS = 3 };

/* What pthread_atfork calls. Importing it would keep a musl program that inherits LD_PRELOAD from starting. */
int __register_atfork(void (*prepare)(void), void (*in_parent)(void), void (*in_child)(void), void *library);

static uintptr_t main_stack_top, environment_at_start;
static bool has_met_interpreter, may_report_signals;
static __thread long own_tid;

long own_thread_id(void) {
    if (own_tid) return own_tid;
    /* libc makes this clock's number from the thread's id, with no system call. */
    clockid_t clock = 0;
    bool has_clock = keeps_quiet() && NEXT(pthread_getcpuclockid) && NEXT(pthread_getcpuclockid)(pthread_self(), &clock) == 0;
    return own_tid = has_clock ? ~(clock >> CLOCK_KIND_BITS) : sys0(SYS_gettid);
}

__attribute__((constructor(102))) static void on_load(int argument_count, char **arguments) {
    (void)argument_count;
    main_stack_top = (uintptr_t)arguments;
    hide_from_environment();
}

/* A forked child says nothing, and dbgrun finds it in the process tree if it lives long enough to matter. */
static void after_fork(void) {
    if (!process.pid) return;
    own_tid = 0, process.has_threads = false;
    process.pid = own_thread_id();
    environment_at_start = environment_mark();
    reset_link_after_fork();
    reset_frame_readers_after_fork();
    admit_supervisor();
    empty_ring_after_fork();
    IF_CHECKING(checker_after_fork());
    /* gdb does not follow a fork, and attaches to the child only once that has announced itself. */
    if (may_report_signals) report_signals();
}

void deliver_for_hook(const char *text, size_t size, enum waiting waiting) {
    if (waiting == WAIT_FOR_GDB_ONLY) on_hook_started(), IF_CHECKING(checker_on_hook_started());
    if (waiting == WAIT_AND_FINISH) on_interpreter_finishing();
    if (!(waiting == WAIT_AND_FINISH && keeps_quiet())) deliver(text, size, waiting);
}

/* dbgrun needs the stack of a failure, the last counts of throws that its user asked for, and variables that may name a rank. */
__attribute__((noinline)) void tell_of_exit(int status) {
    if (!LOAD(process.pid)) return;
    yield_to_fatal_signal();
    IF_CHECKING(checker_at_exit(status));
    bool has_counts = process.tells_new_sites && has_thrown();
    bool has_news = !keeps_quiet() && environment_mark() != environment_at_start;
    if (!((status & 0xff) || has_counts || has_news) || !is_watched()) return;
    struct registers registers = {{0}, 0};
    take_registers(&registers);
    if (status & 0xff) tell_of_fault_in_hand(registers.values[SP]);
    struct message message;
    begin_message(&message, "exiting");
    add_number(&message, "status", (uint64_t)status & 0xff);
    add_registers(&message, &registers);
    tell(&message, WAIT);
}

static void at_exit(int status, void *unused) {
    (void)unused;
    tell_of_exit(status);
}

/* A vfork child ends this way, and would pass for its parent where that keeps quiet. */
#define EXIT(function, real)                      \
    EXPORT void function(int status) {            \
        if (!keeps_quiet()) tell_of_exit(status); \
        NEXT(real)(status);                       \
        __builtin_unreachable();                  \
    }
EXIT(_exit, _exit)
EXIT(_Exit, _exit)
EXIT(quick_exit, quick_exit)

/* `--break` may be waiting for this library. */
static __attribute__((noinline)) void tell_of_load(void) {
    struct message message;
    begin_message(&message, "loaded");
    tell(&message, WAIT);
}

static void check_library(struct object library, uintptr_t address) {
    /* For a process with CAP_SYS_ADMIN, libseccomp need not call prctl. */
    if (definition_in(library, "seccomp_load")) expect_sandbox();
    if (keeps_quiet()) return;
    if (!process.is_traced) tell_if_blind(library, address);
    tell_if_unbound(library, address);
}

static __attribute__((noinline)) void on_library(uintptr_t address) {
    struct object library;
    if (!(keeps_quiet() || is_watched()) || !object_at(address, &library)) return;
    note_load(address);
    IF_CHECKING(checker_on_library(library));
    check_library(library, address);
    if (has_setting("-loads")) tell_of_load();
}

/* Profilers' hook: the start-up code of every library calls it if it exists, before the library's constructors.
 * That can be before a sanitizer has started. */
EXPORT __attribute__((no_sanitize("address", "thread"))) void __gmon_start__(void) {
    if (process.pid) on_library(CALLER);
}

struct libraries {
    size_t count;
    uintptr_t addresses[256];
};

static bool list_library(struct object library, uintptr_t address, void *context) {
    struct libraries *list = context;
    if (address && !is_recorder(library)) list->addresses[list->count++] = address;
    return list->count == sizeof list->addresses / sizeof *list->addresses;
}

/* The libraries are listed first, so that the loader's lock is not held while dbgrun answers. */
static void check_libraries_so_far(void) {
    struct libraries list = {0};
    struct object library;
    find_object(list_library, &list);
    for (size_t at = 0; at < list.count; at++)
        if (object_at(list.addresses[at], &library)) check_library(library, list.addresses[at]);
}

/* A sanitizer has signal handlers and alternate stacks of its own. */
static bool is_sanitizer(struct object library, uintptr_t address, void *context) {
    (void)address, (void)context;
    static const char *const marks[] = {"__asan_init", "__hwasan_init", "__lsan_init", "__msan_init", "__tsan_init"};
    for (size_t at = 0; at < sizeof marks / sizeof *marks; at++)
        if (definition_in(library, marks[at])) return true;
    return false;
}

static uint64_t size_of(int descriptor) {
    struct stat status = {0};
    sys4(SYS_newfstatat, descriptor, "", &status, AT_EMPTY_PATH);
    return (uint64_t)status.st_size;
}

static void meet(struct object interpreter) {
    const char *(*version_of)(void) = definition_in(interpreter, "Py_GetVersion");
    const char *version = version_of ? version_of() : "";
    has_met_interpreter = true;
    if (is_in_other_pid_namespace()) return;
    check_for_sandbox();
    if (keeps_quiet()) STORE(dbgrun_sandbox, SANDBOX); /* dbgrun meant the program before the exec */
    admit_supervisor();
    may_report_signals = !find_object(is_sanitizer, NULL);
    listen_to_sanitizer();
    struct message message;
    begin_message(&message, "started");
    add_word(&message, "python", version);
    add_number(&message, "sanitized", !may_report_signals);
    /* dbgrun may read this after an exec, and tells by the stack's address whether the program is still the same. */
    add_number(&message, "arguments", main_stack_top);
    add_number(&message, "stdout_size", size_of(STDOUT_FILENO));
    add_number(&message, "stderr_size", size_of(STDERR_FILENO));
    /* dbgrun's own child is not kept waiting for dbgrun's imports. Any other could be killed before it was known. */
    bool is_own_child = !is_sandboxed() && (uint64_t)sys0(SYS_getppid) == setting("dbgrun-");
    process.is_traced = tell(&message, is_own_child ? WAIT_FOR_GDB_ONLY : WAIT);
    process.tells_new_sites = has_setting("-sites") && !process.is_traced;
    find_interpreter(interpreter, version);
    find_launcher();
    environment_at_start = environment_mark();
    STORE(process.pid, sys0(SYS_getpid));
    if (NEXT(__register_atfork)) NEXT(__register_atfork)(NULL, NULL, after_fork, NULL);
    if (NEXT(on_exit)) NEXT(on_exit)(at_exit, NULL);
    if (process.is_traced) count_handlers();
    else if (may_report_signals) report_signals();
    if (open_ring(main_stack_top)) check_libraries_so_far();
    IF_CHECKING(start_checker(interpreter, !may_report_signals));
}

/* The hook's folder, and a folder that does not exist, whose name tells the hook dbgrun's address. */
static char *with_hook(const char *theirs) {
    size_t folder = (size_t)(strrchr(recorder_path, '/') - recorder_path);
    size_t size = 2 * (folder + sizeof HOOK_FOLDER) + sizeof process.address + strlen(theirs) + 4;
    char *start = map_memory(NULL, size);
    if (!start) return NULL;
    char *end = stpcpy(mempcpy(start, recorder_path, folder), HOOK_FOLDER ":");
    end = stpcpy(stpcpy(mempcpy(end, recorder_path, folder), HOOK_FOLDER "/"), process.address);
    strcpy(stpcpy(end, *theirs ? ":" : ""), theirs);
    return start;
}

/* An interpreter that is starting gets dbgrun's hook in its answer for PYTHONPATH. The environment never has it.
 * One that ignores the variable still asks for PATH. */
EXPORT char *getenv(const char *name) {
    char *value = NEXT(getenv)(name);
    IF_CHECKING(value = value ?: checker_default_variable(name));
    bool wants_hook = name[0] == 'P' && strcmp(name, "PYTHONPATH") == 0;
    struct object caller;
    if (!process.address[0] || !(wants_hook || (name[0] == 'P' && !has_met_interpreter && strcmp(name, "PATH") == 0)))
        return value;
    /* Py_BytesMain came with 3.8. */
    if (!object_at(CALLER, &caller) || !definition_in(caller, "Py_BytesMain")) return value;
    int (*is_initialized)(void) = definition_in(caller, "Py_IsInitialized");
    if (!is_initialized || is_initialized()) return value;
    if (!has_met_interpreter) meet(caller);
    char *extended = wants_hook && is_watched() ? with_hook(value ? value : "") : NULL;
    return extended ? extended : value;
}
