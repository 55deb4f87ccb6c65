/* The recorder: dbgrun's library inside every process of a job. ../README.md says what it is for.
 *
 * It runs inside throws, signal handlers and vfork children. So it never allocates, and leaves errno alone.
 */
#pragma once
#define _GNU_SOURCE

#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "system.h"

#define EXPORT __attribute__((visibility("default")))
#define CALLER ((uintptr_t)__builtin_return_address(0))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

#define BIT(signal_number) (UINT64_C(1) << ((signal_number) - 1))

#ifdef CHECKS_MEMORY
#define EACH_NEXT_OF_CHECKER(X) \
    X(malloc) X(calloc) X(realloc) X(free) X(memalign) X(aligned_alloc) X(posix_memalign) X(malloc_usable_size) X(mmap) X(munmap) X(mremap)
#else
#define EACH_NEXT_OF_CHECKER(X)
#endif

/* The functions that the recorder interposes, or that older glibcs keep outside libc, or that musl lacks. */
#define EACH_NEXT(X)                                                                                          \
    EACH_NEXT_OF_CHECKER(X)                                                                                   \
    X(execve) X(execvpe) X(posix_spawn) X(posix_spawnp) X(system) X(popen) X(getenv) X(waitpid) X(prctl)      \
    X(exit) X(_exit) X(quick_exit) X(abort) X(on_exit) X(sigaction) X(sigaltstack) X(signal) X(sigprocmask) X(kill)          \
    X(pthread_sigmask) X(pthread_create) X(pthread_key_create) X(pthread_setspecific)                         \
    X(pthread_getcpuclockid) X(wait) X(wait3) X(wait4) X(waitid) X(pclose)                                    \
    X(pthread_attr_getstack) X(pthread_attr_setstacksize) X(write) X(writev) X(send) X(fwrite)                \
    X(fwrite_unlocked) X(fputs) X(fputs_unlocked) X(fputc) X(putc) X(_IO_putc) X(puts) X(perror) X(vfprintf)  \
    X(__vfprintf_chk) X(__register_atfork) X(__sysv_signal) X(__sanitizer_on_print)
#define AS_INDEX(function) NEXT_##function,
enum next_function { EACH_NEXT(AS_INDEX) NEXT_COUNT };
/* The definition that the job would have called if this library were not there. */
#define NEXT(function) \
    ((__typeof__(function) *)(LOAD(next_functions[NEXT_##function]) ?: next_function(NEXT_##function)))
extern __attribute__((visibility("hidden"))) void *next_functions[NEXT_COUNT];

/* sanitizers.c: the reports of sanitizers. */

void listen_to_sanitizer(void);

/* objects.c: loaded libraries and their symbols. */

struct object {
    uintptr_t bias;
    const Elf64_Dyn *dynamic;
};

bool object_at(uintptr_t address, struct object *found);
/* Stops at the first object for which `visit` returns true, in the order of loading. */
bool find_object(bool (*visit)(struct object, uintptr_t address, void *), void *context);
void *definition_in(struct object, const char *name);
bool defines_any_version(struct object, const char *name);
void *next_definition(const char *name);
void *next_function(enum next_function);
bool is_recorder(struct object);
/* How many libraries came with the program itself. These are the first in the order of loading, and are never unloaded. */
extern __attribute__((visibility("hidden"))) size_t objects_at_start;
/* Finds the range from the object's first loaded byte to the end of its last. */
void find_extent(struct object, uintptr_t *start, uintptr_t *end);
bool imports(struct object, const char *name);
/* Stops at the first imported symbol for which `visit` returns true. `slot` holds what the loader bound it to. */
bool find_binding(struct object, bool (*visit)(const char *name, const uintptr_t *slot, void *), void *context);
/* Returns whether the first object names the second as a library that it needs. */
bool needs(struct object, struct object);
bool is_bound_lazily(struct object);
/* The same for the functions that are bound at their first call, and that the object cannot do without. */
bool find_lazy_import(struct object, bool (*visit)(const char *name, void *), void *context);

/* link.c: messages to dbgrun. Each is a Python literal on one line. */

struct message {
    size_t length;
    char text[1024];
};

struct process {
    /* 0 unless an interpreter has started here. A vfork child sees its parent's. */
    long pid;
    /* gdb has attached, and sees the C++ throws itself. */
    bool is_traced;
    bool tells_new_sites;
    /* It has started one since it was forked. */
    bool has_threads;
    /* dbgrun's socket. Its name holds its pid and settings: see debugtool/observe/events/address.py. */
    char address[104];
};
extern __attribute__((visibility("hidden"))) struct process process;

/* How long the sender of a message waits. The hook's link.py has the same numbers. */
enum waiting {
    /* Until dbgrun has done what the message calls for. */
    WAIT,
    /* The same for what a job does in its ordinary course, where a dbgrun that is frozen should cost less. */
    WAIT_BRIEFLY,
    /* Not at all, unless gdb is to attach. */
    WAIT_FOR_GDB_ONLY,
    /* As WAIT, for the message that the interpreter is about to shut down. */
    WAIT_AND_FINISH,
};

bool has_setting(const char *name);
/* Returns the number after `name` in dbgrun's address, or 0. */
uint64_t setting(const char *name);
uint64_t number_in(const char *digits);
void begin_message(struct message *, const char *event);
void add_number(struct message *, const char *name, uint64_t);
void add_word(struct message *, const char *name, const char *word);
void add_registers(struct message *, const struct registers *);
/* Both return whether dbgrun has answered that gdb traces this process. */
bool tell(struct message *, enum waiting);
bool deliver(const char *text, size_t size, enum waiting);
/* Returns 0 or an error. */
long send_all(long endpoint, const void *data, size_t size);
void admit_supervisor(void);
bool is_in_other_pid_namespace(void);
void reset_link_after_fork(void);
void sleep_briefly(void);

/* sandbox.c: seccomp filters. */

/* debugtool/observe/events/sandbox.py must agree with these. */
enum sandbox {
    NO_SANDBOX,
    /* A filter may end the process for a system call that it would not have made by itself. */
    SANDBOX,
    /* The same, and dbgrun knows not to expect a word from the process unless it fails. */
    QUIET_SANDBOX,
};
extern uint8_t dbgrun_sandbox;
static inline bool is_sandboxed(void) { return LOAD(dbgrun_sandbox) != NO_SANDBOX; }
static inline bool keeps_quiet(void) { return LOAD(dbgrun_sandbox) == QUIET_SANDBOX; }
/* False in a vfork child, unless the process keeps quiet: only a system call tells such a child from its parent. */
static inline bool is_watched(void) { return LOAD(process.pid) && (keeps_quiet() || LOAD(process.pid) == sys0(SYS_getpid)); }

void check_for_sandbox(void);
/* For a process that is about to install a filter. */
void expect_sandbox(void);
/* Copies what is mapped of `size` bytes at `from`, and returns how many that were. */
size_t peek(void *to, uintptr_t from, size_t size);
/* The same for memory that another thread may unmap meanwhile. */
size_t peek_at_others(void *to, uintptr_t from, size_t size);
/* As `peek_at_others`, for a caller that has found the process to be in no sandbox. */
size_t read_through_kernel(void *to, uintptr_t from, size_t size);

/* lifecycle.c: a Python process from start to end. */

/* The hook hands over a message by writing it to this descriptor minus an `enum waiting`.
 * Writing no bytes asks for an id instead, and returns 0 unless the process keeps quiet. */
enum { HOOK_DESCRIPTOR = -0x646267, ASK_FOR_PID = HOOK_DESCRIPTOR, ASK_FOR_TID = HOOK_DESCRIPTOR - 1 };

long own_thread_id(void);
void tell_of_exit(int status);
void deliver_for_hook(const char *text, size_t size, enum waiting);

/* children.c: how children have ended. */

/* For what `system` or `pclose` has returned. */
int true_status_of_shell(int status);

/* loader.c: functions that the loader will not find. */

void tell_if_unbound(struct object, uintptr_t address);

/* words.c: what native code has lately printed. */

void keep_words(int descriptor, const char *text, size_t size);
/* What this thread prints from now on is no longer why it ends the process. */
void mark_ending(void);

/* transfers.c: writes that a tracer has cut short. */

ssize_t write_whole(int descriptor, const void *data, size_t size);
ssize_t writev_whole(int descriptor, const struct iovec *parts, int part_count);

/* mpi.c: an abort that goes by way of MPICH's launcher. */

/* The descriptor on which MPICH and its kin talk to their launcher, or -1. */
extern __attribute__((visibility("hidden"))) int launcher_descriptor;
void find_launcher(void);
void tell_if_aborting(const void *command, size_t size);

/* environment.c: getting into the programs that the job starts, unseen. */

extern char recorder_path[];
void hide_from_environment(void);
uintptr_t environment_mark(void);

/* thrown.c: the thrown object. */

enum { OBJECT_SIZE = 144, TEXT_SIZE = 4096 };
struct _Unwind_Exception;

struct thrown {
    uintptr_t object, type_info;
    const char *type;
    bool is_rethrow, is_panic;
    /* A panic's message, if it has one. */
    uintptr_t text, text_size;
};

struct message_place {
    /* The offset of a member that may point to the message, or 0. dbgrun decides whether it does. */
    uint8_t member;
    /* It is known to point to a string. */
    bool is_text;
};

/* The object is gone once it has been caught. */
struct object_copy {
    uint64_t member, size, text_size;
    uint64_t words[OBJECT_SIZE / 8];
    char text[TEXT_SIZE];
};

/* Returns false for an exception of neither C++ nor Rust. */
bool identify(const struct _Unwind_Exception *, struct thrown *);
/* The object of the exception in whose handler this one is thrown, or 0. `caught` leads to the runtime's list of them. */
uintptr_t handled_object(const struct _Unwind_Exception *, const uintptr_t *(*caught)(void));
struct message_place find_message(const struct thrown *);
void copy_object(const struct thrown *, struct message_place, struct object_copy *);

/* sites.c: telling one throw site from another. */

struct unwinder {
    int (*raise)(struct _Unwind_Exception *);
    int (*backtrace)(int (*)(void *context, void *), void *);
    uintptr_t (*address_of)(void *context);
    uintptr_t (*stack_of)(void *context);
    /* The C++ runtime's __cxa_get_globals, if it exports that. */
    const uintptr_t *(*caught)(void);
};

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}
/* Returns a hash of the innermost calls. `caller` is in the C++ runtime, and `sp` below its frame. */
uint64_t native_site(const struct thrown *, const struct unwinder *, uintptr_t caller, uintptr_t sp, struct message_place *);
void forget_sites(void);

/* heap.c: what a throwing thread's stack points to. */

enum { HEAP_BLOCK_SIZE = 256, HEAP_BLOCK_COUNT = 512, HEAP_INDEX_SIZE = 1024, HEAP_PAGES_KEPT = 512 };

struct heap_copy {
    uint64_t count, starts[HEAP_BLOCK_COUNT], blocks[HEAP_BLOCK_COUNT][HEAP_BLOCK_SIZE / 8];
    /* The rest serves the search, and is here because a thread's stack may be small.
     * For each block, with a bit for each word: those that may be pointers, and those that have been followed. */
    uint32_t wanted[HEAP_BLOCK_COUNT], searched[HEAP_BLOCK_COUNT];
    /* A hash table of the blocks' numbers, from 1. */
    uint16_t index[HEAP_INDEX_SIZE];
    /* A cache: twice a page's number, plus 1 if it may be read. */
    uint64_t pages[HEAP_PAGES_KEPT];
};

/* `stack` is a copy of the one that `registers` describe. */
void copy_heap(struct heap_copy *, const struct registers *, const uint64_t *stack, size_t stack_size);

/* ring.c: the notes of throws. */

bool open_ring(uintptr_t main_stack_top);
void empty_ring_after_fork(void);
bool has_thrown(void);
void note_throw(struct _Unwind_Exception *, const struct unwinder *, uintptr_t caller);
void note_load(uintptr_t address);

/* python.c: where the interpreter is. */

struct python_frame {
    uint64_t code, instruction, flag;
    /* What the code object pointed to. By these dbgrun tells it from a later one at the same address. */
    uint64_t file, name, lines;
};

/* It stays the same for as long as a thread is in one call from Python. All 0 on a thread that runs no Python. */
struct python_place {
    uint64_t state, frame;
    /* From the frame's instruction on: its variables and the call's arguments tell one round of a loop from the next. */
    uint64_t words[20];
};

void find_interpreter(struct object, const char *version);
/* Between these two, the interpreter frees no frame of a thread that is still running. */
void on_hook_started(void);
void on_interpreter_finishing(void);
void reset_frame_readers_after_fork(void);
bool is_in_interpreter(uintptr_t address);
/* It is safe in a signal handler. */
bool find_python_place(struct python_place *);
/* Reads at most `most` frames, innermost first. Returns their number, which is 0 if they cannot be read. */
size_t read_python_frames(struct python_frame *, size_t most, bool on_main_thread);

/* unwinder.c: handing each throw on. */

void tell_if_blind(struct object, uintptr_t address);

/* signals.c: the signals that end a process. */

void report_signals(void);
/* SIGTERM and SIGINT get the job's own actions back. */
void release_requests_to_end(void);
bool reports_signal(int number);
/* From now on, `handlers_run` counts the job's handlers that have run on the calling thread. */
void count_handlers(void);
unsigned handlers_run(void);
void tell_of_fault_in_hand(uintptr_t sp);
/* Does not return if another thread is being held at a signal that will end the process. */
void yield_to_fatal_signal(void);

/* masks.c: signals that the job has blocked, and that the recorder keeps open. Sets of signals are made of BITs. */

uint64_t hidden_signals(void);
void hide_on_new_thread(uint64_t inherited);
void block_signals(uint64_t signals, bool is_blocked);
/* Both are for a handler, and concern the code that it has interrupted. */
bool is_hidden(int number, const ucontext_t *);
void block_on_return(int number, ucontext_t *);

/* checker/: only the library of --check-memory has these. */

#ifdef CHECKS_MEMORY
#define IF_CHECKING(call) call
void start_checker(struct object interpreter, bool has_sanitizer);
void checker_on_hook_started(void);
void checker_after_fork(void);
void checker_on_library(struct object);
/* Returns whether the access is to be tried again. It does not return from a fault in its own reading of a stack. */
bool checker_resumes(const siginfo_t *, const ucontext_t *);
void checker_adds_finding(struct message *, const siginfo_t *);
void checker_at_exit(int status);
/* Returns a default for a variable that the job has not set, or NULL. */
char *checker_default_variable(const char *name);
/* objects.c: the path and the .eh_frame_hdr of the library at this address. They are empty and NULL if there is none. */
struct library {
    const char *path;
    const void *unwind_index;
} library_at(uintptr_t address);
/* python.c: `read_python_frames` has faulted, and will not return. */
void abandon_python_frames(bool on_main_thread);
/* python.c: where the characters of a str object are, if they are all ASCII. */
uintptr_t characters_of_string(uintptr_t string);
/* python.c: a copy of the frame's code object that points to copies of its names and its line table, or 0. */
uintptr_t copy_code(const struct python_frame *, void *(*take_room)(size_t));
#else
#define IF_CHECKING(call) ((void)0)
#endif

/* threads.c: stacks. */

void start_signal_stacks(void);
stack_t signal_stack(void);
/* No frame of this thread lies above it, unless the thread is the first. */
uintptr_t own_stack_top(void);
