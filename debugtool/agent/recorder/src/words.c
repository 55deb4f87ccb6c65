/* What native code has lately printed. debugtool/observe/events/words.py must agree with these structures.
 *
 * libc's streams reach the kernel by calls that cannot be interposed, so the recorder interposes the functions
 * that print. Each does its work first, and only text that it has accepted is copied.
 *
 * So nothing is kept of what is printed by `dprintf`, `err`, `error`, wide characters, raw system calls or a library
 * that was loaded with RTLD_DEEPBIND. Open MPI's own error texts and Abseil's raw logs bypass libc's printing too.
 */
#include "recorder.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* With optimization, libc's header makes macros of these. */
#undef fwrite_unlocked
#undef putc

/* A sanitizer prints, and makes system calls, before it has started. */
#define INTERPOSER EXPORT __attribute__((no_sanitize("address", "thread")))

enum {
    /* Threads take them in turn, so that a talkative one does not push out another's words. */
    LANE_COUNT = 8, LANE_SIZE = 64 << 10, LONGEST_PIECE = 4096, NANOSECONDS_IN_PIECE = 50000000,
    /* For each thread and tick of the coarse clock. Past that, standard output is not kept, and Python's place is not read. */
    PIECES_PER_TICK = 16,
    /* In the place of a descriptor: the thread has called `exit` or `abort`. */
    ENDING = 0,
};
#define PYTHONS_LAST_WORDS "Fatal Python error"

/* Its text follows it. */
struct piece {
    /* How many bytes the lane had taken before it, plus LANE_SIZE. */
    uint64_t position;
    uint64_t nanoseconds;
    struct python_place python;
    uint32_t tid;
    uint16_t size;
    uint8_t descriptor, has_place;
};

struct lane {
    uint64_t end;
    /* A piece that starts near the end runs on past it. */
    char bytes[LANE_SIZE + sizeof(struct piece) + LONGEST_PIECE + 8];
};

EXPORT struct lane dbgrun_words[LANE_COUNT];
static unsigned lanes_taken;
static __thread struct {
    struct lane *lane;
    struct piece last;
    uint64_t tick;
    unsigned pieces_in_tick;
    bool is_keeping, is_in_line, is_in_fatal_error;
} own;

struct draft {
    struct piece head;
    /* Of the text that is being added. */
    size_t size;
};

int __vfprintf_chk(FILE *, int flag, const char *format, va_list);
int _IO_putc(int, FILE *);

static inline int descriptor_of(const FILE *stream) {
    return stream == stderr ? STDERR_FILENO : stream == stdout ? STDOUT_FILENO : 0;
}
static inline bool is_kept(long descriptor) {
    return (descriptor == STDERR_FILENO || descriptor == STDOUT_FILENO) && LOAD(process.pid);
}

static size_t room_for(size_t size) { return (sizeof(struct piece) + size + 8) & ~(size_t)7; }
static struct piece *piece_at(uint64_t position) { return (struct piece *)(own.lane->bytes + position % LANE_SIZE); }

/* Rust prints a backtrace a few characters at a time, and a piece for each would fill the lane. */
static bool extend_last_piece(const struct piece *next, struct draft *draft) {
    const struct piece *last = &own.last;
    size_t size = last->size + draft->size;
    uint64_t end = last->position - LANE_SIZE + room_for(last->size);
    if (!last->position || size > LONGEST_PIECE || next->nanoseconds - last->nanoseconds > NANOSECONDS_IN_PIECE ||
        next->descriptor != last->descriptor || next->has_place != last->has_place ||
        memcmp(&next->python, &last->python, sizeof last->python) != 0 ||
        !__atomic_compare_exchange_n(&own.lane->end, &end, end - room_for(last->size) + room_for(size), false,
                                     __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return false;
    draft->head = *last;
    draft->head.size = (uint16_t)size;
    return true;
}

/* Room for `size` bytes, or the first LONGEST_PIECE of them, and a final 0. NULL if they are not to be kept. */
static char *begin_piece(int descriptor, size_t size, struct draft *draft) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    uint64_t tick = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
    if (tick != own.tick) own.tick = tick, own.pieces_in_tick = 0;
    bool is_flood = ++own.pieces_in_tick > PIECES_PER_TICK;
    /* A signal handler that prints may have interrupted this very function. */
    if (!size || (is_flood && descriptor == STDOUT_FILENO) || own.is_keeping) return NULL;
    own.is_keeping = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (!own.lane) own.lane = &dbgrun_words[__atomic_fetch_add(&lanes_taken, 1, __ATOMIC_RELAXED) % LANE_COUNT];
    draft->size = size < LONGEST_PIECE ? size : LONGEST_PIECE;
    struct piece next = {0, tick, {0}, (uint32_t)own_thread_id(), (uint16_t)draft->size, (uint8_t)descriptor, false};
    if (!is_flood && descriptor != ENDING && !keeps_quiet()) next.has_place = find_python_place(&next.python);
    if (next.tid != own.last.tid || !extend_last_piece(&next, draft)) {
        draft->head = next;
        draft->head.position = __atomic_fetch_add(&own.lane->end, room_for(draft->size), __ATOMIC_ACQ_REL) + LANE_SIZE;
    }
    return (char *)(piece_at(draft->head.position) + 1) + draft->head.size - draft->size;
}

static void end_piece(const struct draft *draft, char last_letter) {
    *piece_at(draft->head.position) = own.last = draft->head;
    own.is_in_line = last_letter != '\n';
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    own.is_keeping = false;
}

/* Text that is cut short keeps its last character, which may end its line. */
__attribute__((noinline)) void keep_words(int descriptor, const char *text, size_t size) {
    struct draft draft;
    char *room = begin_piece(descriptor, size, &draft);
    if (!room) return;
    memcpy(room, text, draft.size);
    end_piece(&draft, room[draft.size - 1] = text[size - 1]);
}

/* `error` is errno as the job's call found it, for %m. */
static __attribute__((noinline)) void keep_formatted(int descriptor, size_t size, int error, const char *format, va_list values) {
    struct draft draft;
    int error_after = errno;
    char *room = begin_piece(descriptor, size, &draft);
    if (!room) return;
    errno = error;
    vsnprintf(room, draft.size + 1, format, values);
    errno = error_after;
    if (size > draft.size) room[draft.size - 1] = '\n';
    end_piece(&draft, room[draft.size - 1]);
}

/* What Python programs print is no native code's last words. The interpreter's own are one line. */
static bool is_pythons_output(uintptr_t caller, int descriptor, const char *text, size_t size) {
    if (!is_in_interpreter(caller)) return false;
    size_t least = strlen(PYTHONS_LAST_WORDS);
    /* The interpreter writes them from a constant of its own. Any other address is not known to be readable yet. */
    if (!own.is_in_fatal_error && descriptor == STDERR_FILENO && size >= least && is_in_interpreter((uintptr_t)text))
        own.is_in_fatal_error = !strncmp(text, PYTHONS_LAST_WORDS, least);
    return !own.is_in_fatal_error;
}

INTERPOSER ssize_t write(int descriptor, const void *text, size_t size) {
    if (descriptor <= HOOK_DESCRIPTOR && descriptor >= HOOK_DESCRIPTOR - WAIT_AND_FINISH && LOAD(process.pid)) {
        if (!size) return !keeps_quiet() ? 0 : descriptor == ASK_FOR_TID ? own_thread_id() : process.pid;
        deliver_for_hook(text, size, (enum waiting)(HOOK_DESCRIPTOR - descriptor));
        return (ssize_t)size;
    }
    if (descriptor == launcher_descriptor && descriptor >= 0) tell_if_aborting(text, size);
    __typeof__(write) *next = process.is_traced ? write_whole : NEXT(write);
    if (!is_kept(descriptor) || is_pythons_output(CALLER, descriptor, text, size)) return next(descriptor, text, size);
    ssize_t count = next(descriptor, text, size);
    if (count > 0) keep_words(descriptor, text, (size_t)count);
    own.is_in_fatal_error &= own.is_in_line;
    return count;
}

INTERPOSER ssize_t writev(int descriptor, const struct iovec *parts, int part_count) {
    __typeof__(writev) *next = process.is_traced ? writev_whole : NEXT(writev);
    if (!is_kept(descriptor)) return next(descriptor, parts, part_count);
    ssize_t count = next(descriptor, parts, part_count);
    for (size_t left = count > 0 ? (size_t)count : 0; left; parts++) {
        size_t size = parts->iov_len < left ? parts->iov_len : left;
        keep_words(descriptor, parts->iov_base, size);
        left -= size;
    }
    return count;
}

/* For other streams the interposer is only a few comparisons and a jump. Whatever needs a frame is in `kept_...`. */
#define WRITE(function, type, parameters, arguments, is_other, text, size) \
    static __attribute__((noinline, no_sanitize("address", "thread"))) type kept_##function parameters { \
        type result = NEXT(function) arguments; \
        if (!(is_other) && is_kept(descriptor_of(stream))) keep_words(descriptor_of(stream), text, size); \
        return result; \
    } \
    INTERPOSER type function parameters { \
        __typeof__(function) *next = LOAD(next_functions[NEXT_##function]); \
        return next && (is_other) ? next arguments : kept_##function arguments; \
    }
#define WRITE_BLOCK(function) \
    WRITE(function, size_t, (const void *text, size_t size, size_t count, FILE *stream), (text, size, count, stream), \
          !descriptor_of(stream), text, result * size)
#define WRITE_TEXT(function) \
    WRITE(function, int, (const char *text, FILE *stream), (text, stream), !descriptor_of(stream), text, strlen(text))
/* On standard output a character takes a few nanoseconds, so only the ends of its lines are worth a look at the clock. */
#define WRITE_LETTER(function) \
    WRITE(function, int, (int letter, FILE *stream), (letter, stream), stream != stderr && letter != '\n', \
          &(char){(char)letter}, 1)
WRITE_BLOCK(fwrite)
WRITE_BLOCK(fwrite_unlocked)
WRITE_TEXT(fputs)
WRITE_TEXT(fputs_unlocked)
WRITE_LETTER(fputc)
WRITE_LETTER(putc)
/* Libraries that were built for a glibc before 2.28 call it by this name. */
WRITE_LETTER(_IO_putc)

INTERPOSER int puts(const char *text) {
    int result = NEXT(puts)(text);
    if (is_kept(STDOUT_FILENO)) keep_words(STDOUT_FILENO, text, strlen(text)), keep_words(STDOUT_FILENO, "\n", 1);
    return result;
}

static void keep_line(int error, const char *format, ...) {
    va_list values;
    int error_after = errno;
    va_start(values, format);
    errno = error;
    int size = vsnprintf(NULL, 0, format, values);
    errno = error_after;
    va_end(values);
    va_start(values, format);
    if (size > 0) keep_formatted(STDERR_FILENO, (size_t)size, error, format, values);
    va_end(values);
}

INTERPOSER void perror(const char *subject) {
    int error = errno;
    NEXT(perror)(subject);
    if (is_kept(STDERR_FILENO)) keep_line(error, "%s%s%m\n", subject ? subject : "", subject && *subject ? ": " : "");
}

/* A conversion that the job has registered with libc runs the job's own code, which must not be called a second time. */
static bool has_only_standard_conversions(const char *format) {
    while ((format = strchr(format, '%'))) {
        format += 1 + strspn(format + 1, "0123456789.-+ #*$'hlLjztq");
        if (!*format || !strchr("sdiuxXofFeEgGaAcCSpnm%", *format++)) return false;
    }
    return true;
}

/* With a `flag` that is not negative, libc checks the format as _FORTIFY_SOURCE asks. */
static __attribute__((no_sanitize("address", "thread"))) int print(FILE *stream, int flag, const char *format, va_list values) {
    if (!is_kept(descriptor_of(stream)))
        return flag < 0 ? NEXT(vfprintf)(stream, format, values) : NEXT(__vfprintf_chk)(stream, flag, format, values);
    va_list again;
    va_copy(again, values);
    int error = errno;
    int size = flag < 0 ? NEXT(vfprintf)(stream, format, values) : NEXT(__vfprintf_chk)(stream, flag, format, values);
    if (size > 0 && has_only_standard_conversions(format)) keep_formatted(descriptor_of(stream), (size_t)size, error, format, again);
    va_end(again);
    return size;
}

INTERPOSER int vfprintf(FILE *stream, const char *format, va_list values) { return print(stream, -1, format, values); }
INTERPOSER int __vfprintf_chk(FILE *stream, int flag, const char *format, va_list values) {
    return print(stream, flag, format, values);
}

#define PRINT(stream, flag) \
    va_list values; \
    va_start(values, format); \
    int size = print(stream, flag, format, values); \
    va_end(values); \
    return size
INTERPOSER int fprintf(FILE *stream, const char *format, ...) { PRINT(stream, -1); }
INTERPOSER int __fprintf_chk(FILE *stream, int flag, const char *format, ...) { PRINT(stream, flag); }
INTERPOSER int printf(const char *format, ...) { PRINT(stdout, -1); }
INTERPOSER int __printf_chk(int flag, const char *format, ...) { PRINT(stdout, flag); }

void mark_ending(void) {
    if (LOAD(process.pid)) keep_words(ENDING, "\n", 1);
}

/* They have other names here, since a function that is known not to return is called where it could be jumped to. */
void interposed_exit(int) __asm__("exit");
void interposed_abort(void) __asm__("abort");

INTERPOSER void interposed_exit(int status) {
    if (status & 0xff) mark_ending();
    ((void (*)(int))next_function(NEXT_exit))(status);
}

INTERPOSER void interposed_abort(void) {
    mark_ending();
    ((void (*)(void))next_function(NEXT_abort))();
}
