/* The notes of throws. debugtool/observe/events/ring.py reads these structures, and must agree with them.
 *
 * Each note has the registers, the stack, the object, its message and the addresses of the Python frames. A throw takes
 * no lock and tells nobody: dbgrun reads the ring through /proc at a failure, at a capture and as the interpreter
 * finishes. So a Python frame whose code has been freed by then is `<unknown>`. Only `--throw-type` makes the first
 * throw from each site send a message.
 */
#include "recorder.h"

#include <signal.h>
#include <time.h>

enum {
    NOTE_COUNT = 128, SITE_COUNT = 512, ORIGIN_COUNT = 1024, LOAD_COUNT = 1024,
    /* So that a storm from one place does not push out the throw that matters. */
    NOTES_PER_SITE_AND_THREAD = 3,
    NAME_SIZE = 480, MOST_FRAMES = 512, STACK_SIZE = 128 << 10,
};
/* Copying the heap takes as long as a thousand throws. So it is done once in an interval, in nanoseconds, after a
 * burst. A site's first throw may go further into debt, since the throw that ends a job mostly is one. */
enum { HEAP_COUNT = 16, HEAP_INTERVAL = 100000000, HEAP_BURST = 8, HEAP_BURST_OF_NEW_SITES = 64 };
#define BEING_WRITTEN UINT64_MAX

struct site {
    uint64_t key, count;
    char type[NAME_SIZE];
};

struct note {
    /* For a rethrow: the number of the note of that object's throw, or 0. */
    uint64_t origin;
    /* For a throw in a handler: the object that is being handled, and the number of the note of its throw. */
    uint64_t handled, handled_origin;
    /* The thread's exceptions that no handler has taken yet, this one included. 0 where that is not known. */
    uint64_t uncaught;
    uint64_t is_rethrow, site, tid, nanoseconds, object, type_info;
    uint64_t frame_count, stack_size;
    /* For a throw in a handler on an alternate stack: the interrupted stack, whose bytes follow the first one's. */
    uint64_t other_start, other_size;
    struct registers registers;
    char type[NAME_SIZE];
    struct object_copy copy;
    struct python_frame frames[MOST_FRAMES];
    uint64_t stack[STACK_SIZE / 8];
};

/* The last throw of an object at this address. */
struct origin {
    uint64_t object, number;
};

struct ring {
    uint64_t last_number, load_count;
    /* For each note: its number, which is 0 until it is used, and its site and thread. */
    struct { uint64_t number, owner; } slots[NOTE_COUNT];
    /* An address in each library that was loaded after a throw, and `last_number` at the time. */
    struct { uint64_t address, after; } loads[LOAD_COUNT];
    /* For each copy of the heap: the number of its note, or 0, and that note's slot. */
    struct { uint64_t number, slot; } heap_owners[HEAP_COUNT];
    struct origin origins[ORIGIN_COUNT];
    struct site sites[SITE_COUNT];
    struct note notes[NOTE_COUNT];
    struct heap_copy heaps[HEAP_COUNT];
};

EXPORT struct ring *dbgrun_ring;
EXPORT const uint64_t dbgrun_ring_size = sizeof(struct ring);
static uintptr_t main_stack_top;
static __thread uint64_t loads_seen;
/* The notes that this thread last wrote for one site, oldest first. In a storm they spare it the search for a slot. */
static __thread struct { uint64_t owner, numbers[NOTES_PER_SITE_AND_THREAD]; uint8_t slots[NOTES_PER_SITE_AND_THREAD]; } recent;
/* From here to the top of this thread's own stack, everything has once been read. */
static __thread uintptr_t readable_from;
/* When the copies of the heap that have been made so far will have been paid for. */
static uint64_t heap_paid_at;
/* The number of the throw whose exception this thread last threw or rethrew. */
static __thread uint64_t last_origin;

static void *map_ring(void *place) {
    void *address = map_memory(place, sizeof(struct ring));
    if (!address) return NULL;
    /* Without huge pages, only the pages in use cost memory. */
    if (!is_sandboxed()) sys3(SYS_madvise, address, sizeof(struct ring), MADV_NOHUGEPAGE);
    return address;
}

bool open_ring(uintptr_t stack_top) {
    main_stack_top = stack_top;
    STORE(dbgrun_ring, map_ring(NULL));
    return dbgrun_ring;
}

bool has_thrown(void) { return LOAD(dbgrun_ring) && LOAD(dbgrun_ring->last_number); }

void empty_ring_after_fork(void) {
    loads_seen = UINT64_MAX, recent.owner = 0, last_origin = 0;
    if (has_thrown()) dbgrun_ring = map_ring(dbgrun_ring);
}

void note_load(uintptr_t address) {
    if (!has_thrown()) return;
    size_t index = __atomic_fetch_add(&dbgrun_ring->load_count, 1, __ATOMIC_RELAXED) % LOAD_COUNT;
    STORE(dbgrun_ring->loads[index].after, LOAD(dbgrun_ring->last_number));
    STORE(dbgrun_ring->loads[index].address, address);
}

static uint64_t site_key(const struct thrown *thrown, uint64_t native) {
    struct python_frame innermost;
    if (read_python_frames(&innermost, 1, own_thread_id() == process.pid))
        native = mix(mix(native, innermost.code), (uint32_t)innermost.instruction);
    for (const char *letter = thrown->type; *letter; letter++) native = native * 31 + (unsigned char)*letter;
    return native | 1;
}

static void copy_name(char *to, const char *name) { to[copy_text(to, name, NAME_SIZE) - 1] = 0; }

/* Returns whether the site is new. Where the table is full, it goes uncounted. */
static bool count_site(struct ring *ring, uint64_t key, const char *type) {
    for (size_t step = 0; step < 32; step++) {
        struct site *site = &ring->sites[(key / 2 + step) % SITE_COUNT];
        uint64_t there = LOAD(site->key);
        bool is_new = !there && __atomic_compare_exchange_n(&site->key, &there, key, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
        if (is_new) copy_name(site->type, type);
        if (is_new || there == key) {
            __atomic_fetch_add(&site->count, 1, __ATOMIC_RELAXED);
            return is_new;
        }
    }
    return false;
}

/* The owner's oldest if it has its share, and else the oldest of all. A thread that finds it taken looks again. */
static size_t claim_slot(struct ring *ring, uint64_t owner) {
    uint64_t own_oldest_number = recent.owner == owner ? recent.numbers[0] : 0;
    if (own_oldest_number && __atomic_compare_exchange_n(&ring->slots[recent.slots[0]].number, &own_oldest_number, BEING_WRITTEN,
                                                         false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return recent.slots[0];
    for (int attempt = 0; attempt < 8; attempt++) {
        size_t oldest = NOTE_COUNT, own_oldest = NOTE_COUNT, own_count = 0;
        uint64_t lowest = BEING_WRITTEN, own_lowest = BEING_WRITTEN;
        /* Slots are taken from the front, so the first that was never used ends the search. */
        for (size_t index = 0; index < NOTE_COUNT && lowest; index++) {
            uint64_t number = LOAD(ring->slots[index].number);
            if (number < lowest) oldest = index, lowest = number;
            if (LOAD(ring->slots[index].owner) != owner) continue;
            own_count++;
            if (number < own_lowest) own_oldest = index, own_lowest = number;
        }
        if (own_count >= NOTES_PER_SITE_AND_THREAD && own_oldest < NOTE_COUNT) oldest = own_oldest, lowest = own_lowest;
        if (oldest < NOTE_COUNT && __atomic_compare_exchange_n(&ring->slots[oldest].number, &lowest, BEING_WRITTEN, false,
                                                              __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
            STORE(ring->slots[oldest].owner, owner);
            return oldest;
        }
    }
    return NOTE_COUNT;
}

static void remember_slot(uint64_t owner, size_t slot, uint64_t number) {
    enum { LAST = NOTES_PER_SITE_AND_THREAD - 1 };
    for (size_t at = 0; at < LAST; at++)
        recent.numbers[at] = recent.owner == owner ? recent.numbers[at + 1] : 0, recent.slots[at] = recent.slots[at + 1];
    recent.owner = owner, recent.numbers[LAST] = number, recent.slots[LAST] = (uint8_t)slot;
}

/* Nothing else is mapped this near below the first stack. Any other may be a coroutine's, with a hole above it. */
static bool is_on_first_stack(uintptr_t sp) { return main_stack_top - sp < 64 << 20; }

static bool is_on_own_stack(uintptr_t sp) {
    return is_on_first_stack(sp) || (readable_from && sp >= readable_from && sp < own_stack_top());
}

static size_t copy_stack(uint64_t *to, uintptr_t sp) {
    uintptr_t top = is_on_first_stack(sp) ? main_stack_top : own_stack_top();
    size_t size = top - sp < STACK_SIZE ? top - sp : STACK_SIZE;
    if (is_on_own_stack(sp)) {
        copy_bytes(to, (const void *)sp, size);
        return size;
    }
    size = peek_at_others(to, sp, size);
    /* A guard page lies below each thread's stack, so no read from another stack gets as far as the top. */
    if (sp + size == top && own_thread_id() != process.pid) readable_from = sp;
    return size;
}

static void copy_stacks(struct note *note) {
    uintptr_t sp = note->registers.values[SP];
    stack_t alternate = {0};
    if (!is_on_own_stack(sp)) alternate = signal_stack();
    size_t in_handler = (alternate.ss_flags & SS_ONSTACK) ? ((uintptr_t)alternate.ss_sp + alternate.ss_size - sp) & ~(size_t)7 : 0;
    note->stack_size = in_handler ? peek(note->stack, sp, in_handler < STACK_SIZE ? in_handler : STACK_SIZE)
                                  : copy_stack(note->stack, sp);
    note->other_start = note->other_size = 0;
    /* The outermost signal frame is the one that leads off this stack. */
    for (size_t at = in_handler == note->stack_size ? in_handler / 8 : 0; at > SP_BEFORE_MARK && !note->other_start; at--)
        if (note->stack[at - 1] == SIGNAL_FRAME_MARK) note->other_start = note->stack[at - 1 - SP_BEFORE_MARK];
    if (note->other_start)
        note->other_size = peek_at_others(note->stack + in_handler / 8, note->other_start, STACK_SIZE - in_handler);
}

static bool may_copy_heap(uint64_t now, bool is_new_site) {
    uint64_t paid_at = LOAD(heap_paid_at), debt = paid_at > now ? paid_at - now : 0;
    if (debt > 2 * HEAP_BURST_OF_NEW_SITES * (uint64_t)HEAP_INTERVAL) debt = 0; /* the clock has been set back */
    if (debt >= (is_new_site ? HEAP_BURST_OF_NEW_SITES : HEAP_BURST) * (uint64_t)HEAP_INTERVAL) return false;
    /* Where two threads throw at once, both copy and only one may pay. That costs less than a throw without values. */
    STORE(heap_paid_at, now + debt + HEAP_INTERVAL);
    return true;
}

/* A slot that is being written may be about to get this very number. */
static bool is_gone(const struct ring *ring, size_t slot, uint64_t number) {
    uint64_t there = LOAD(ring->slots[slot].number);
    return there != number && there != BEING_WRITTEN;
}

/* Takes the place of a copy whose note is gone, or else of the oldest. So a storm of throws uses few of them. */
static __attribute__((noinline)) void add_heap(struct ring *ring, size_t slot, uint64_t number) {
    for (int attempt = 0; attempt < 8; attempt++) {
        size_t chosen = 0;
        uint64_t lowest = BEING_WRITTEN;
        for (size_t index = 0; index < HEAP_COUNT; index++) {
            uint64_t owner = LOAD(ring->heap_owners[index].number);
            bool is_free = !owner || (owner != BEING_WRITTEN && is_gone(ring, LOAD(ring->heap_owners[index].slot), owner));
            if (is_free || owner < lowest) chosen = index, lowest = owner;
            if (is_free) break;
        }
        if (lowest == BEING_WRITTEN) return;
        if (!__atomic_compare_exchange_n(&ring->heap_owners[chosen].number, &lowest, BEING_WRITTEN, false, __ATOMIC_ACQ_REL,
                                         __ATOMIC_ACQUIRE))
            continue;
        const struct note *note = &ring->notes[slot];
        copy_heap(&ring->heaps[chosen], &note->registers, note->stack, note->stack_size);
        STORE(ring->heap_owners[chosen].slot, slot);
        STORE(ring->heap_owners[chosen].number, number);
        return;
    }
}

static uint64_t origin_of(const struct ring *ring, uintptr_t object) {
    const struct origin *origin = &ring->origins[mix(0, object) % ORIGIN_COUNT];
    return object && LOAD(origin->object) == object ? LOAD(origin->number) : 0;
}

static uint64_t follow_object(struct ring *ring, const struct thrown *thrown, uint64_t number) {
    if (thrown->is_rethrow) return origin_of(ring, thrown->object);
    struct origin *origin = &ring->origins[mix(0, thrown->object) % ORIGIN_COUNT];
    STORE(origin->object, thrown->object);
    STORE(origin->number, number);
    return 0;
}

static __attribute__((noinline)) void tell_of_site(void) {
    struct message message;
    begin_message(&message, "site");
    tell(&message, WAIT);
}

/* Not inlined: the registers and the stack that it copies describe its own frame. */
__attribute__((noinline)) void note_throw(struct _Unwind_Exception *header, const struct unwinder *unwinder, uintptr_t caller) {
    struct ring *ring = LOAD(dbgrun_ring);
    struct thrown thrown;
    if (!ring || !identify(header, &thrown)) return;
    /* gdb's `catch throw` then sees those of C++. */
    if (process.is_traced && !thrown.is_panic) return;
    long own_tid = own_thread_id();
    if (loads_seen != LOAD(ring->load_count)) loads_seen = LOAD(ring->load_count), forget_sites();
    struct message_place message;
    uint64_t key = site_key(&thrown, native_site(&thrown, unwinder, caller, (uintptr_t)__builtin_frame_address(0), &message));
    bool is_new = !thrown.is_rethrow && count_site(ring, key, thrown.type);
    uint64_t number = __atomic_add_fetch(&ring->last_number, 1, __ATOMIC_ACQ_REL);
    uint64_t origin = follow_object(ring, &thrown, number);
    uint64_t owner = mix(key, (uint64_t)own_tid);
    size_t slot = claim_slot(ring, owner);
    if (slot == NOTE_COUNT) return;
    remember_slot(owner, slot, number);

    struct note *note = &ring->notes[slot];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    note->nanoseconds = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
    note->origin = origin, note->is_rethrow = thrown.is_rethrow, note->site = key, note->tid = (uint64_t)own_tid;
    note->object = thrown.object, note->type_info = thrown.type_info;
    note->handled = thrown.is_rethrow ? 0 : handled_object(header, unwinder->caught);
    note->handled_origin = origin_of(ring, note->handled);
    note->uncaught = unwinder->caught ? (uint32_t)unwinder->caught()[1] : 0;
    copy_name(note->type, thrown.type);
    copy_object(&thrown, message, &note->copy);
    size_t frame_count = read_python_frames(note->frames, MOST_FRAMES, own_tid == process.pid);
    note->frame_count = frame_count < MOST_FRAMES ? frame_count : 0;
    take_registers(&note->registers);
    copy_stacks(note);
    /* Binding libraries rethrow an exception on its way out, from frames that an earlier copy has covered. */
    bool is_passed_on = origin && origin == last_origin;
    last_origin = thrown.is_rethrow ? origin : number;
    if (!is_passed_on && may_copy_heap(note->nanoseconds, is_new)) add_heap(ring, slot, number);
    STORE(ring->slots[slot].number, number);
    if (is_new && process.tells_new_sites) tell_of_site();
}
