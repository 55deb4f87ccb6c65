/* Messages to dbgrun. Each has a connection of its own, so the job holds no descriptor of ours in between.
 *
 * A process that cannot have a connection leaves its message in a mailbox, which dbgrun reads from outside.
 * debugtool/observe/events/mailbox.py must agree with that structure.
 */
#include "recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* dbgrun gives a sign of life every second while it works on a message. */
enum { PATIENCE_SECONDS = 5, BRIEF_PATIENCE_SECONDS = 1, LOOKS_PER_SECOND = 200 };
enum outcome { HANDLED, TRACED, REFUSED, UNANSWERED, NO_CONNECTION };

struct mailbox {
    /* The recorder sets `sent` last. dbgrun counts `beats` up while it works, and then copies `sent` to `answered`. */
    uint64_t sent, text, size, beats, answered;
    /* GAVE_UP once a message has gone unanswered, so that the job waits only once. dbgrun clears it if it comes back. */
    uint64_t gave_up;
};
#define GAVE_UP 0x6761766520757021

struct process process;
EXPORT struct mailbox dbgrun_mailbox;
static bool is_mailbox_taken;

static void add_text(struct message *message, const char *text) {
    for (; *text && message->length < sizeof message->text; text++) message->text[message->length++] = *text;
}

static void add_hex(struct message *message, uint64_t value) {
    char digits[20] = "";
    size_t at = sizeof digits - 1;
    do digits[--at] = "0123456789abcdef"[value & 15];
    while (value >>= 4);
    add_text(message, "0x");
    add_text(message, digits + at);
}

static void add_name(struct message *message, const char *name) {
    add_text(message, ",'");
    add_text(message, name);
    add_text(message, "':");
}

void begin_message(struct message *message, const char *event) {
    message->length = 0;
    add_text(message, "{'event':'");
    add_text(message, event);
    add_text(message, "'");
    add_number(message, "tid", (uint64_t)(keeps_quiet() ? own_thread_id() : sys0(SYS_gettid)));
}

void add_number(struct message *message, const char *name, uint64_t value) {
    add_name(message, name);
    add_hex(message, value);
}

void add_word(struct message *message, const char *name, const char *word) {
    add_name(message, name);
    add_text(message, "'");
    for (; *word > ' ' && *word != '\'' && *word != '\\'; word++) add_text(message, (char[]){*word, 0});
    add_text(message, "'");
}

void add_registers(struct message *message, const struct registers *registers) {
    add_name(message, "registers");
    add_text(message, "[");
    for (size_t index = 0; index < REGISTER_COUNT; index++) {
        add_hex(message, registers->values[index]);
        add_text(message, ",");
    }
    add_hex(message, registers->thread_pointer);
    add_text(message, "]");
}

bool has_setting(const char *name) { return strstr(process.address, name); }

uint64_t number_in(const char *digits) {
    uint64_t value = 0;
    for (; *digits >= '0' && *digits <= '9'; digits++) value = value * 10 + (uint64_t)(*digits - '0');
    return value;
}

uint64_t setting(const char *name) {
    const char *found = strstr(process.address, name);
    return found ? number_in(found + strlen(name)) : 0;
}

void admit_supervisor(void) {
    if (has_setting("-yama") && !is_sandboxed()) sys2(SYS_prctl, PR_SET_PTRACER, setting("dbgrun-"));
}

static bool is_in_other_namespace(const char *path, const char *name) {
    struct stat status = {0};
    return sys4(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0 && setting(name) && status.st_ino != setting(name);
}

/* Every pid and thread id that such a process could tell of means another one to dbgrun. */
bool is_in_other_pid_namespace(void) { return is_in_other_namespace("/proc/self/ns/pid", "-pid"); }

/* Returns a socket that does not have the number of a closed standard stream, where it would get what the job writes there. */
static long new_socket(void) {
    long low = sys3(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (low < 0 || low > 2) return low;
    long high = sys3(SYS_fcntl, low, F_DUPFD_CLOEXEC, 3);
    sys1(SYS_close, low);
    return high;
}

/* The socket has no time-out of its own: a capture does not stop a thread that waits so, and needs this one. */
static long receive_mark(long endpoint, char *mark, long seconds) {
    struct pollfd wanted = {(int)endpoint, POLLIN, 0};
    struct timespec left = {seconds, 0};
    long result;
    do result = sys4(SYS_ppoll, &wanted, 1, &left, NULL);
    while (result == -EINTR);
    return result > 0 ? sys3(SYS_recvfrom, endpoint, mark, 1) : -EAGAIN;
}

static long connect_to_supervisor(long endpoint) {
    struct sockaddr_un address = {AF_UNIX, ""};
    size_t length = strlen(process.address);
    memcpy(address.sun_path + 1, process.address, length);
    long result;
    do result = sys3(SYS_connect, endpoint, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length);
    while (result == -EINTR);
    /* Once dbgrun is gone, anybody could take its address. */
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    sys5(SYS_getsockopt, endpoint, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return result == 0 && (uint64_t)peer.pid != setting("dbgrun-") ? -ECONNREFUSED : result;
}

long send_all(long endpoint, const void *data, size_t size) {
    for (const char *next = data, *end = next + size; next < end;) {
        long sent = sys4(SYS_sendto, endpoint, next, end - next, MSG_NOSIGNAL);
        if (sent < 0 && sent != -EINTR) return sent;
        next += sent > 0 ? sent : 0;
    }
    return 0;
}

static enum outcome send_by_socket(const char *text, size_t size, enum waiting waiting) {
    check_for_sandbox();
    long endpoint = is_sandboxed() ? -1 : new_socket();
    if (endpoint < 0) return NO_CONNECTION;
    struct timeval patience = {waiting == WAIT_BRIEFLY ? BRIEF_PATIENCE_SECONDS : PATIENCE_SECONDS, 0};
    sys5(SYS_setsockopt, endpoint, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    long result = connect_to_supervisor(endpoint);
    if (result == 0) result = send_all(endpoint, text, size);
    /* Each dot is a sign of life. dbgrun closes the connection when it is done, after a `=` if its gdb has attached. */
    char mark = 0;
    if (result == 0 && waiting != WAIT_FOR_GDB_ONLY) result = receive_mark(endpoint, &mark, patience.tv_sec);
    while (result > 0 && mark == '.') result = receive_mark(endpoint, &mark, PATIENCE_SECONDS);
    sys1(SYS_close, endpoint);
    if (result == -ECONNREFUSED) return is_in_other_namespace("/proc/self/ns/net", "-net") ? NO_CONNECTION : REFUSED;
    return result == -EAGAIN ? UNANSWERED : mark == '=' ? TRACED : HANDLED;
}

/* A sandbox for several threads allows futex, since none of them could wait without it. */
void sleep_briefly(void) {
    int never_woken = 0;
    sys4(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, (&(struct timespec){0, 1000000000 / LOOKS_PER_SECOND}));
}

static enum outcome send_by_mailbox(const char *text, size_t size) {
    struct mailbox *box = &dbgrun_mailbox;
    uint64_t beats = LOAD(box->beats), number = 0;
    for (int looks = 0; looks < PATIENCE_SECONDS * LOOKS_PER_SECOND && !(number && LOAD(box->answered) == number); looks++) {
        if (!number && !__atomic_test_and_set(&is_mailbox_taken, __ATOMIC_ACQ_REL)) {
            box->text = (uintptr_t)text, box->size = size, number = box->sent + 1;
            STORE(box->sent, number);
        }
        sleep_briefly();
        if (LOAD(box->beats) != beats) beats = LOAD(box->beats), looks = 0;
    }
    if (!number) return UNANSWERED;
    enum outcome outcome = LOAD(box->answered) == number ? HANDLED : UNANSWERED;
    STORE(box->answered, number);
    __atomic_clear(&is_mailbox_taken, __ATOMIC_RELEASE);
    return outcome;
}

void reset_link_after_fork(void) {
    if (is_mailbox_taken) dbgrun_mailbox.answered = dbgrun_mailbox.sent, is_mailbox_taken = false;
}

bool deliver(const char *text, size_t size, enum waiting waiting) {
    /* A sandbox for one thread need allow no way to sleep, and spinning would use up its limit on processor time. */
    if (keeps_quiet() && !LOAD(process.has_threads)) return false;
    bool gave_up = LOAD(dbgrun_mailbox.gave_up);
    if (waiting == WAIT_FOR_GDB_ONLY && has_setting("-traced") && !gave_up) waiting = WAIT;
    if (gave_up && waiting != WAIT_FOR_GDB_ONLY) return false;
    enum outcome outcome = send_by_socket(text, size, waiting);
    if (outcome == NO_CONNECTION && !gave_up) outcome = send_by_mailbox(text, size), waiting = WAIT;
    if (outcome == UNANSWERED && waiting != WAIT_BRIEFLY) STORE(dbgrun_mailbox.gave_up, GAVE_UP);
    return outcome == TRACED;
}

bool tell(struct message *message, enum waiting waiting) {
    add_text(message, "}\n");
    return deliver(message->text, message->length, waiting);
}
