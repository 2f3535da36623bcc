/* truelag.h: record a control loop's timing, from C99 or C++11, on Linux, with GCC or Clang. MIT licence.
 *
 *     truelag_loop loop;                                    truelag::Loop loop("balance", 1ms);
 *     truelag_open(&loop, "balance", 1000000, 0);           while (running) {
 *     while (running) {                                         loop.tick();
 *         truelag_tick(&loop);                                  {
 *         int64_t began_ns = truelag_now();                         auto span = loop.span("policy");
 *         policy();                                                 policy();
 *         truelag_span(&loop, "policy", began_ns);              }
 *         truelag_mark(&loop, "command", frame);                loop.mark("command", frame);
 *     }                                                     }
 *     truelag_close(&loop);
 *
 * Run the program under `truelag record`, or attach with `truelag probe loop:balance`. There is nothing to link.
 *
 * Only opening and closing allocate or make system calls. Every other call reads the clock and overwrites the oldest
 * record of a ring buffer in shared memory, with or without a reader. One thread ticks at a time, which need not be
 * the one that opened the loop. Any thread may add spans and marks.
 * Times are nanoseconds on CLOCK_MONOTONIC, which is std::chrono::steady_clock. Names that end in `_` are private.
 */
#ifndef TRUELAG_H
#define TRUELAG_H

#ifndef __linux__
#error "truelag.h needs Linux"
#endif

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* The ring's layout. truelag/wire/ring.py describes it, and every later truelag reads it. */
enum { TRUELAG_VERSION_ = 1, TRUELAG_RECORDS_ = 65536, TRUELAG_NAMES_ = 256, TRUELAG_TEXT_ = 62 };
enum { TRUELAG_TICK_, TRUELAG_SPAN_, TRUELAG_MARK_ };

typedef struct {
    char text[TRUELAG_TEXT_ + 1];
    char ready;
} truelag_name_;

typedef struct {
    int64_t kind, number, time_ns, value, stamp;
} truelag_record_;

typedef struct {
    int64_t magic;
    int32_t version, capacity;
    int64_t period_ns, deadline_ns, opened_ns;
    int32_t pid, thread; /* the thread that opened the loop, and then the last one to tick */
    int64_t closed_ns, closed;
    truelag_name_ name, names[TRUELAG_NAMES_];
    truelag_record_ records[TRUELAG_RECORDS_];
} truelag_ring_;

typedef struct {
    truelag_ring_ *ring_; /* null while the loop is not open */
    int64_t claimed_, cycles_;
    int names_, file_;
} truelag_loop;

#ifdef __cplusplus
#define TRUELAG_AS_(type, value) static_cast<type>(value)
#define TRUELAG_NULL_ nullptr
#else
#define TRUELAG_AS_(type, value) ((type)(value))
#define TRUELAG_NULL_ NULL
#endif

#ifdef CLOCK_MONOTONIC
static inline int64_t truelag_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
#else /* strict C99 hides POSIX's clocks, and they cannot be enabled once any header has been included */
extern int truelag_clock_gettime_(int, long *) __asm__("clock_gettime");
static inline int64_t truelag_now(void) {
    long now[2];
    truelag_clock_gettime_(1, now);
    return now[0] * INT64_C(1000000000) + now[1];
}
#endif

static inline void truelag_write_(truelag_loop *loop, int64_t kind, int64_t number, int64_t time_ns, int64_t value) {
    int64_t index = __atomic_fetch_add(&loop->claimed_, 1, __ATOMIC_RELAXED);
    truelag_record_ *record = &loop->ring_->records[index & (TRUELAG_RECORDS_ - 1)];
    __atomic_store_n(&record->stamp, 0, __ATOMIC_RELAXED);
    /* A reader that sees any new field must also see that the old stamp is gone. ARM needs a fence for that. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
#ifndef __SANITIZE_THREAD__ /* GCC's ThreadSanitizer warns of every fence */
    __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
    record->kind = kind;
    record->number = number;
    record->time_ns = time_ns;
    record->value = value;
    __atomic_store_n(&record->stamp, index + 1, __ATOMIC_RELEASE);
}

static inline void truelag_set_name_(truelag_name_ *name, const char *text) {
    int at;
    for (at = 0; at < TRUELAG_TEXT_ && text[at]; at++) name->text[at] = text[at];
    __atomic_store_n(&name->ready, 1, __ATOMIC_RELEASE);
}

/* Return a name's index in the ring's table, adding it if needed, or an index past the end if the table is full.
 * Two threads may both add the same name, which is harmless. */
static inline int truelag_number_(truelag_loop *loop, const char *text) {
    truelag_name_ *names = loop->ring_->names;
    int number, used = __atomic_load_n(&loop->names_, __ATOMIC_RELAXED);
    for (number = 0; number < used && number < TRUELAG_NAMES_; number++) {
        if (__atomic_load_n(&names[number].ready, __ATOMIC_ACQUIRE) && !strncmp(names[number].text, text, TRUELAG_TEXT_))
            return number;
    }
    if (used < TRUELAG_NAMES_) number = __atomic_fetch_add(&loop->names_, 1, __ATOMIC_RELAXED);
    if (number < TRUELAG_NAMES_) truelag_set_name_(&names[number], text);
    return number;
}

static inline int32_t truelag_this_thread_(void) {
    int thread = getpid();
    FILE *status = fopen("/proc/thread-self/stat", "re");
    if (status) {
        if (fscanf(status, "%d", &thread) != 1) thread = getpid();
        fclose(status);
    }
    return thread;
}

/* Before glibc 2.34 this is in libpthread, so the reference is weak: null without threads, or if linked statically. */
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
static int truelag_cpu_clock_(pthread_t, int *) __attribute__((weakref("pthread_getcpuclockid")));
#else
int truelag_cpu_clock_(pthread_t, int *) __asm__("pthread_getcpuclockid");
#endif

/* Tell the collector which thread ticks. The id of a thread's CPU clock holds the thread's own id, and the C library
 * knows it without a system call. */
static inline void truelag_note_thread_(truelag_ring_ *ring) {
    int clock_id, (*cpu_clock)(pthread_t, int *) = truelag_cpu_clock_;
    if (cpu_clock && !cpu_clock(pthread_self(), &clock_id))
        __atomic_store_n(&ring->thread, ~clock_id >> 3, __ATOMIC_RELAXED);
}

/* Create a locked file of zeros that is private to this user. Return its descriptor, or -1 and set errno.
 * Writing it out in full means that no page can be missing later. */
static inline int truelag_create_(const char *folder, int keep_name) {
    static const char zeros[4096] = {0};
    char path[4096];
    int file, error;
    ssize_t written = 0;
    size_t size;
    snprintf(path, sizeof path, "%.4000s/truelag-%d-%lld.ring", folder, getpid(), TRUELAG_AS_(long long, truelag_now()));
    if ((file = open(path, O_RDWR | O_CREAT | O_EXCL, 0600)) < 0) return -1;
    if (!keep_name) unlink(path);
    fcntl(file, F_SETFD, FD_CLOEXEC);
    flock(file, LOCK_SH);
    for (size = 0; size < sizeof(truelag_ring_); size += TRUELAG_AS_(size_t, written)) {
        if ((written = write(file, zeros, sizeof zeros)) < 0) {
            error = errno;
            if (keep_name) unlink(path);
            close(file);
            errno = error;
            return -1;
        }
    }
    return file;
}

/* Open a loop. A tick that is late by more than `deadline_ns` is a miss; 0 means half a period. Return 0, or -1 and
 * set errno. After a failure the other functions do nothing, so the result may be ignored. */
static inline int truelag_open(truelag_loop *loop, const char *name, int64_t period_ns, int64_t deadline_ns) {
    const char *folder = getenv("TRUELAG_RINGS"); /* set if a collector is watching that folder */
    int valid = name && *name && period_ns > 0 && deadline_ns >= 0, file = -1, error;
    void *memory = MAP_FAILED;
    truelag_ring_ *ring;
    memset(loop, 0, sizeof *loop);
    if (folder && !*folder) folder = TRUELAG_NULL_;
    if (valid) file = truelag_create_(folder ? folder : "/dev/shm", folder != TRUELAG_NULL_);
    if (file >= 0) memory = mmap(TRUELAG_NULL_, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        error = valid ? errno : EINVAL;
        if (file >= 0) close(file);
        if (folder) fprintf(stderr, "truelag: the loop '%s' is not recorded: %s\n", name ? name : "", strerror(error));
        errno = error;
        return -1;
    }
    ring = TRUELAG_AS_(truelag_ring_ *, memset(memory, 0, sizeof *ring)); /* prevents page faults in the loop */
    ring->version = TRUELAG_VERSION_;
    ring->capacity = TRUELAG_RECORDS_;
    ring->period_ns = period_ns;
    ring->deadline_ns = deadline_ns ? deadline_ns : period_ns / 2;
    ring->opened_ns = truelag_now();
    ring->pid = getpid();
    ring->thread = truelag_this_thread_();
    truelag_note_thread_(ring); /* so that the dynamic linker has done its work before the first tick */
    truelag_set_name_(&ring->name, name);
    __atomic_store_n(&ring->magic, INT64_C(0x0067616c65757274), __ATOMIC_RELEASE);
    loop->ring_ = ring;
    loop->file_ = file;
    return 0;
}

/* Record the start of a cycle that was planned for this time. */
static inline void truelag_tick_planned(truelag_loop *loop, int64_t planned_ns) {
    if (!loop->ring_) return;
    truelag_write_(loop, TRUELAG_TICK_, loop->cycles_++, truelag_now(), planned_ns);
    truelag_note_thread_(loop->ring_);
}

/* Record the start of a cycle that was planned for one period after the last. */
static inline void truelag_tick(truelag_loop *loop) { truelag_tick_planned(loop, INT64_MIN); }

/* Record that the named work, which began at `began_ns`, has ended. */
static inline void truelag_span(truelag_loop *loop, const char *name, int64_t began_ns) {
    int64_t now_ns = truelag_now();
    if (loop->ring_) truelag_write_(loop, TRUELAG_SPAN_, truelag_number_(loop, name), began_ns, now_ns);
}

/* Record that the message with this id has reached this stage. */
static inline void truelag_mark(truelag_loop *loop, const char *stage, int64_t id) {
    int64_t now_ns = truelag_now();
    if (loop->ring_) truelag_write_(loop, TRUELAG_MARK_, truelag_number_(loop, stage), now_ns, id);
}

/* Close the loop, once no other thread uses it. A collector then knows that the program did not crash. */
static inline void truelag_close(truelag_loop *loop) {
    if (!loop->ring_) return;
    if (loop->ring_->pid == getpid()) { /* a forked child does not close its parent's loop */
        loop->ring_->closed_ns = truelag_now();
        __atomic_store_n(&loop->ring_->closed, 1, __ATOMIC_RELEASE);
    }
    munmap(loop->ring_, sizeof *loop->ring_);
    close(loop->file_);
    loop->ring_ = TRUELAG_NULL_;
}

#ifdef __cplusplus
extern "C++" {
#include <chrono>

namespace truelag {

class Loop {
public:
    /* Record a span that lasts as long as this object. Assign it to a variable, or it ends at once. */
    class Span {
    public:
        Span(Span &&other) noexcept : loop_(other.loop_), name_(other.name_), began_ns_(other.began_ns_) {
            other.loop_ = nullptr;
        }
        Span(const Span &) = delete;
        Span &operator=(const Span &) = delete;
        ~Span() {
            if (loop_) truelag_span(loop_, name_, began_ns_);
        }

    private:
        friend class Loop;
        Span(truelag_loop *loop, const char *name) noexcept : loop_(loop), name_(name), began_ns_(truelag_now()) {}
        truelag_loop *loop_;
        const char *name_;
        int64_t began_ns_;
    };

    Loop(const char *name, std::chrono::nanoseconds period, std::chrono::nanoseconds deadline = {}) noexcept : loop_() {
        truelag_open(&loop_, name, period.count(), deadline.count());
    }
    Loop(const Loop &) = delete;
    Loop &operator=(const Loop &) = delete;
    ~Loop() { truelag_close(&loop_); }

    void tick() noexcept { truelag_tick(&loop_); }
    void tick(int64_t planned_ns) noexcept { truelag_tick_planned(&loop_, planned_ns); }
    void tick(std::chrono::steady_clock::time_point planned) noexcept {
        tick(std::chrono::duration_cast<std::chrono::nanoseconds>(planned.time_since_epoch()).count());
    }
    __attribute__((warn_unused_result)) Span span(const char *name) noexcept { return Span(&loop_, name); }
    void mark(const char *stage, int64_t id) noexcept { truelag_mark(&loop_, stage, id); }

private:
    truelag_loop loop_;
};

} // namespace truelag
}
#endif

#endif
