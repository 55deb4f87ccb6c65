/* Getting into the programs that the job starts, unseen.
 *
 * Two variables bring the recorder in. Each process takes them out of its environment as it starts, and they are put
 * back at every exec. So a script that sets, extends or tests LD_PRELOAD finds it as its user left it.
 *
 * The recorder does not get into a program that is started through a set-user-id one, `fexecve` or a raw system call,
 * or with more than 4,096 variables. dbgrun warns once it finds such a Python in the process tree.
 */
#include "recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define ADDRESS "DBGRUN_SOCKET="
/* Copies of an environment and of a shell command lie on the caller's stack. */
enum { MOST_VARIABLES = 4096, LONGEST_TEXT = 16384, MOST_SEGMENTS = 32, MOST_NEEDED = 48 };

char recorder_path[1024];

/* A static program may start one for another processor, such as a 32-bit one, whose loader would complain of the recorder.
 * So it gets a path in which each loader puts its own platform's name. build.py says what lies there. */
#define PLATFORMS "/platforms/"
static char portable_path[sizeof recorder_path + sizeof PLATFORMS "$PLATFORM"];

/* Some emulators name no platform, or a wrong one. The memory checker has no such copies. */
EXPORT bool dbgrun_has_portable_path(void) {
#ifdef CHECKS_MEMORY
    return false;
#else
    int error = errno;
    const char *platform = (const char *)getauxval(AT_PLATFORM);
    errno = error;
    return platform && strcmp(platform, HOST_PLATFORM) == 0;
#endif
}

/* AddressSanitizer ends a program in which it is not the first library, unless it is told otherwise. The recorder stays
 * out of such programs where it can, but a static program passes LD_PRELOAD on to whatever it starts. */
#define ASAN_VARIABLE "ASAN_OPTIONS="
#define ASAN_OPTION "verify_asan_link_order=0"
enum preloading { CANNOT_PRELOAD, LOADS_RECORDER, PASSES_RECORDER_ON };

/* A program's own definition of this wins, and a static program can replace the variable. Each covers for the other. */
EXPORT __attribute__((no_sanitize("address", "thread"))) const char *__asan_default_options(void) { return ASAN_OPTION; }

static char **find_variable(char *const *environment, const char *prefix) {
    for (; environment && *environment; environment++)
        if (strncmp(*environment, prefix, strlen(prefix)) == 0) return (char **)environment;
    return NULL;
}

/* Not unsetenv: bash defines its own, which works only once bash has started. */
static void remove_variable(char **entry) {
    while ((entry[0] = entry[1])) entry++;
}

static int find_own_path(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    if (info->dlpi_addr == ((const struct object *)context)->bias && strlen(info->dlpi_name) < sizeof recorder_path)
        strcpy(recorder_path, info->dlpi_name);
    return recorder_path[0];
}

/* `recorder_path` is the file that was loaded, which may be the copy for a platform. */
static void derive_paths(void) {
    char *name = strrchr(recorder_path, '/'), *platform = name ? memrchr(recorder_path, '/', (size_t)(name - recorder_path)) : NULL;
    if (!platform) return;
    char *folder = platform + 1 - recorder_path >= (long)strlen(PLATFORMS) ? platform + 1 - strlen(PLATFORMS) : name;
    if (strncmp(folder, PLATFORMS, strlen(PLATFORMS)) == 0) name = memmove(folder, name, strlen(name) + 1);
    strcpy(stpcpy(mempcpy(portable_path, recorder_path, (size_t)(name - recorder_path)), PLATFORMS "$PLATFORM"), name);
}

void hide_from_environment(void) {
    struct object self;
    char **preload = find_variable(environ, PRELOAD), **address = find_variable(environ, ADDRESS);
    if (!preload || !address || strlen(*address + strlen(ADDRESS)) >= sizeof process.address) return;
    if (!object_at((uintptr_t)recorder_path, &self) || !dl_iterate_phdr(find_own_path, &self)) return;
    derive_paths();
    char *list = *preload + strlen(PRELOAD);
    const char *path = portable_path[0] && strstr(list, portable_path) ? portable_path : recorder_path;
    char *own = strstr(list, path);
    if (!own) return;
    strcpy(process.address, *address + strlen(ADDRESS));
    const char *rest = own + strlen(path);
    if (own == list && !*rest) remove_variable(preload);
    else if (own == list) memmove(own, rest + 1, strlen(rest));
    else memmove(own - 1, rest, strlen(rest) + 1);
    remove_variable(find_variable(environ, ADDRESS));
    char **options = find_variable(environ, ASAN_VARIABLE "," ASAN_OPTION);
    const char *theirs = options ? *options + strlen(ASAN_VARIABLE "," ASAN_OPTION) : NULL;
    if (theirs && !*theirs) remove_variable(options);
    else if (theirs) memmove(*options + strlen(ASAN_VARIABLE), theirs + 1, strlen(theirs));
}

uintptr_t environment_mark(void) {
    uintptr_t mark = 0;
    for (char **entry = environ; entry && *entry; entry++) mark += (uintptr_t)*entry;
    return mark;
}

static bool read_at(long file, void *data, size_t size, uint64_t offset) {
    return sys4(SYS_pread64, file, data, size, offset) == (long)size;
}

static bool text_at_has(long file, uint64_t offset, const char *part) {
    char text[256] = "";
    sys4(SYS_pread64, file, text, sizeof text - 1, offset);
    return strstr(text, part);
}

static bool needs_sanitizer(long file, const Elf64_Phdr *segments, size_t count, const Elf64_Phdr *dynamic) {
    Elf64_Dyn entries[MOST_NEEDED] = {{0}};
    sys4(SYS_pread64, file, entries, dynamic->p_filesz < sizeof entries ? dynamic->p_filesz : sizeof entries,
         dynamic->p_offset);
    uint64_t names = 0;
    for (size_t entry = 0; entry < MOST_NEEDED; entry++)
        for (size_t at = 0; entries[entry].d_tag == DT_STRTAB && at < count; at++)
            if (segments[at].p_type == PT_LOAD && entries[entry].d_un.d_ptr - segments[at].p_vaddr < segments[at].p_filesz)
                names = entries[entry].d_un.d_ptr - segments[at].p_vaddr + segments[at].p_offset;
    /* Compilers list a sanitizer's runtime first. */
    return entries[0].d_tag == DT_NEEDED && (!names || text_at_has(file, names + entries[0].d_un.d_val, "san.") ||
                                             text_at_has(file, names + entries[0].d_un.d_val, "libclang_rt."));
}

static enum preloading preloading_of_elf(long file, const Elf64_Ehdr *header) {
    size_t count = header->e_phnum;
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != HOST_MACHINE || !count || count > MOST_SEGMENTS)
        return CANNOT_PRELOAD;
    Elf64_Phdr segments[count];
    memset(segments, 0, sizeof segments);
    if (!read_at(file, segments, sizeof segments, header->e_phoff)) return CANNOT_PRELOAD;
    enum preloading result = PASSES_RECORDER_ON;
    for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
        if (segment->p_type == PT_INTERP && !text_at_has(file, segment->p_offset, "ld-linux")) return CANNOT_PRELOAD;
        if (segment->p_type == PT_DYNAMIC && needs_sanitizer(file, segments, count, segment)) return CANNOT_PRELOAD;
        if (segment->p_type == PT_INTERP) result = LOADS_RECORDER;
    }
    return result;
}

static enum preloading preloading_of(const char *program, int scripts_left) {
    long file = sys3(SYS_openat, AT_FDCWD, program, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0) return CANNOT_PRELOAD;
    union {
        Elf64_Ehdr elf;
        char text[256];
    } start = {.text = ""};
    sys4(SYS_pread64, file, &start, sizeof start - 1, 0);
    enum preloading result = memcmp(start.text, ELFMAG, SELFMAG) ? LOADS_RECORDER : preloading_of_elf(file, &start.elf);
    sys1(SYS_close, file);
    if (start.text[0] != '#' || start.text[1] != '!') return result;
    char *interpreter = start.text + 2 + strspn(start.text + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = 0;
    return scripts_left ? preloading_of(interpreter, scripts_left - 1) : CANNOT_PRELOAD;
}

/* A program starts cleanly with the recorder preloaded if it is built for this processor and for glibc. */
EXPORT enum preloading dbgrun_preloading_of(const char *program) { return preloading_of(program, 4); }

/* By the call that the loader makes too, which a sandbox is likelier to allow. */
static long sys_access(const char *path, int mode) {
#ifdef SYS_access
    return sys2(SYS_access, path, mode);
#else
    return sys3(SYS_faccessat, AT_FDCWD, path, mode);
#endif
}

static enum preloading preloading_on_path(const char *name) {
    if (strchr(name, '/')) return dbgrun_preloading_of(name);
    char **variable = find_variable(environ, "PATH=");
    for (const char *folder = variable ? *variable + strlen("PATH=") : "/bin:/usr/bin";; folder++) {
        size_t length = strcspn(folder, ":");
        if (length + strlen(name) + 2 > PATH_MAX) return CANNOT_PRELOAD;
        char path[length + strlen(name) + 2];
        struct stat status = {0};
        strcpy(stpcpy(mempcpy(path, folder, length), length ? "/" : ""), name);
        sys4(SYS_newfstatat, AT_FDCWD, path, &status, 0);
        if (S_ISREG(status.st_mode) && sys_access(path, X_OK) == 0) return dbgrun_preloading_of(path);
        if (!*(folder += length)) return CANNOT_PRELOAD;
    }
}

/* An environment that has an address already is that of a dbgrun inside this one, or of something that opts out.
 * `ldd` would list the recorder. In a container or under another user, the file may be out of reach. */
static bool should_follow(char *const *environment) {
    return process.address[0] && !find_variable(environment, ADDRESS) &&
           !find_variable(environment, "LD_TRACE_LOADED_OBJECTS=") &&
           sys_access(recorder_path, R_OK) == 0;
}

struct start {
    const char *program;
    char *const *arguments;
    bool searches_path;
    /* Only for posix_spawn. */
    bool spawns;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int call_libc(const struct start *start, char *const *environment) {
    if (start->spawns)
        return (start->searches_path ? NEXT(posix_spawnp) : NEXT(posix_spawn))(
            start->pid, start->program, start->actions, start->attributes, start->arguments, environment);
    return (start->searches_path ? NEXT(execvpe) : NEXT(execve))(start->program, start->arguments, environment);
}

/* The new program inherits the signal mask as the job has set it. A vfork child's is that already. */
static int run(const struct start *start, char *const *environment) {
    uint64_t blocked = hidden_signals();
    if (blocked && !is_watched()) blocked = 0;
    block_signals(blocked, true);
    int result = call_libc(start, environment);
    block_signals(blocked, false);
    return result;
}

/* A sandbox in which Python can start allows the calls that reading a file takes. One for another program need not. */
static bool may_look_at(const char *program) {
    const char *slash = strrchr(program, '/');
    return !keeps_quiet() || strncmp(slash ? slash + 1 : program, "python", strlen("python")) == 0;
}

static int run_with_recorder(const struct start *start, char *const *environment) {
    size_t count = 0;
    while (environment && environment[count]) count++;
    char **theirs = find_variable(environment, PRELOAD), **their_options = find_variable(environment, ASAN_VARIABLE);
    size_t length = theirs ? strlen(*theirs) : strlen(PRELOAD), options_length = their_options ? strlen(*their_options) : 0;
    if (count > MOST_VARIABLES || length + options_length > LONGEST_TEXT || !start->program || !process.address[0] ||
        !may_look_at(start->program))
        return run(start, environment);
    enum preloading preloading = start->searches_path ? preloading_on_path(start->program) : dbgrun_preloading_of(start->program);
    if (preloading == CANNOT_PRELOAD || !should_follow(environment)) return run(start, environment);
    /* The recorder comes last, so the job's own libraries keep their order. An empty list differs from none. */
    const char *path = preloading == PASSES_RECORDER_ON && dbgrun_has_portable_path() ? portable_path : recorder_path;
    char preload[length + strlen(path) + 2], address[sizeof ADDRESS + sizeof process.address];
    strcpy(theirs ? stpcpy(stpcpy(preload, *theirs), ":") : stpcpy(preload, PRELOAD), path);
    strcpy(stpcpy(address, ADDRESS), process.address);
    /* The sanitizer skips the comma, by which the next recorder knows the option for its own. */
    char options[options_length + sizeof ASAN_VARIABLE + sizeof ASAN_OPTION + 1], *end = stpcpy(options, ASAN_VARIABLE "," ASAN_OPTION);
    if (their_options) strcpy(stpcpy(end, ":"), *their_options + strlen(ASAN_VARIABLE));
    char *extended[count + 4], **last = extended + count;
    for (size_t at = 0; at < count; at++) extended[at] = environment[at];
    *(theirs ? extended + (theirs - environment) : last++) = preload;
    if (preloading == PASSES_RECORDER_ON) *(their_options ? extended + (their_options - environment) : last++) = options;
    *last++ = address;
    *last = NULL;
    int result = run(start, extended);
    return (start->spawns ? result : errno) == E2BIG ? run(start, environment) : result;
}

static int replace(const char *program, char *const *arguments, char *const *environment, bool searches_path) {
    yield_to_fatal_signal();
    struct start start = {.program = program, .arguments = arguments, .searches_path = searches_path};
    return run_with_recorder(&start, environment);
}

static int replace_by_list(const char *program, const char *first, va_list rest, bool searches_path, bool has_environment) {
    size_t count = 1;
    va_list counting;
    va_copy(counting, rest);
    while (va_arg(counting, char *)) count++;
    va_end(counting);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t at = 1; at <= count; at++) arguments[at] = va_arg(rest, char *);
    return replace(program, arguments, has_environment ? va_arg(rest, char **) : environ, searches_path);
}

/* libc's own calls between these do not come through here, so each has to be interposed. */
EXPORT int execve(const char *path, char *const argv[], char *const envp[]) { return replace(path, argv, envp, false); }
EXPORT int execv(const char *path, char *const argv[]) { return replace(path, argv, environ, false); }
EXPORT int execvpe(const char *file, char *const argv[], char *const envp[]) { return replace(file, argv, envp, true); }
EXPORT int execvp(const char *file, char *const argv[]) { return replace(file, argv, environ, true); }

#define EXEC_LIST(function, searches_path, has_environment)                                \
    EXPORT int function(const char *program, const char *first, ...) {                     \
        va_list rest;                                                                      \
        va_start(rest, first);                                                             \
        int result = replace_by_list(program, first, rest, searches_path, has_environment); \
        va_end(rest);                                                                      \
        return result;                                                                     \
    }
EXEC_LIST(execl, false, false)
EXEC_LIST(execlp, true, false)
EXEC_LIST(execle, false, true)

#define SPAWN(function, searches_path)                                                                  \
    EXPORT int function(pid_t *pid, const char *program, const posix_spawn_file_actions_t *actions,     \
                        const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {  \
        struct start start = {program, argv, searches_path, true, pid, actions, attributes};            \
        return run_with_recorder(&start, envp);                                                         \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

static char *add_quoted(char *end, const char *text) {
    *end++ = '\'';
    for (; *text; text++) end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    return stpcpy(end, "'");
}

static size_t quoted_size(const char *text) {
    size_t size = 2;
    for (; *text; text++) size += *text == '\'' ? 4 : 1;
    return size;
}

/* Returns the size of the wrapped command, or 1 if the command is to run as it is. */
static size_t wrapped_size(const char *command) {
    /* The shell may take a command that starts with a sign for an option, and would then run the word after it. */
    if (!command || *command == '-' || *command == '+' || quoted_size(command) > LONGEST_TEXT) return 1;
    if (keeps_quiet() || !should_follow(environ) || dbgrun_preloading_of("/bin/sh") != LOADS_RECORDER) return 1;
    return quoted_size(command) + quoted_size(recorder_path) + quoted_size(process.address) + 128;
}

/* system and popen take no environment, so their shell replaces itself with one that has the recorder. */
static const char *wrap(char *text, size_t size, const char *command) {
    if (size == 1) return command;
    char *end = add_quoted(stpcpy(text, "export " PRELOAD "\"${LD_PRELOAD+$LD_PRELOAD:}\""), recorder_path);
    end = add_quoted(stpcpy(end, " " ADDRESS), process.address);
    strcpy(add_quoted(stpcpy(end, "; exec /bin/sh -c "), command), " sh");
    return text;
}

EXPORT int system(const char *command) {
    size_t size = wrapped_size(command);
    char text[size];
    return true_status_of_shell(NEXT(system)(wrap(text, size, command)));
}

EXPORT FILE *popen(const char *command, const char *mode) {
    size_t size = wrapped_size(command);
    char text[size];
    return NEXT(popen)(wrap(text, size, command), mode);
}
