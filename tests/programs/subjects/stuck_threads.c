// One process whose threads wait, or do not, as the scene in argv[1] says.
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "stage.h"

// musl has none of the kernel's headers.
enum { FUTEX_WAIT_PRIVATE = 128 };

static pthread_mutex_t ledger[3], inheriting, robust, recursive;
static pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER, prices = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t all_hold;

APART static void rest(const char *role) {
    for (take(role);;) pause();
}

// Waits until everyone holds their first lock.
static void then(const char *role) {
    pthread_barrier_wait(&all_hold);
    take(role);
}

APART static void *take_two(void *argument) {
    long own = (long)argument;
    pthread_mutex_lock(&ledger[own]);
    then((const char *[]){"a", "b", "c"}[own]);
    pthread_mutex_lock(&ledger[(own + 1) % 3]);  // the second lock
    return (void *)sink;
}

APART static void *want_first(void *role) {
    then(role);
    pthread_mutex_lock(&ledger[0]);
    return (void *)sink;
}

static void mutexes(void) {
    pthread_barrier_init(&all_hold, NULL, 4);
    for (long own = 0; own < 3; own++) start(take_two, (void *)own);
    start(want_first, "behind");
    rest("main");
}

static pthread_t joined;

// Each link holds what the one before it wants.
APART static void *link_of_ring(void *role) {
    switch (*(char *)role) {
    case 'a': pthread_mutex_lock(&recursive), then(role), pthread_mutex_lock(&inheriting); break;
    case 'b': pthread_mutex_lock(&inheriting), then(role), pthread_mutex_lock(&robust); break;
    case 'c': pthread_mutex_lock(&robust), then(role), pthread_rwlock_rdlock(&catalogue); break;
    case 'd': pthread_rwlock_wrlock(&catalogue), then(role), flockfile(stderr); break;
    case 'e': flockfile(stderr), then(role), pthread_join(joined, NULL); break;
    case 'f': then(role), pthread_rwlock_wrlock(&prices); break;
    case 'g': pthread_rwlock_wrlock(&prices), then(role), pthread_mutex_lock(&recursive); break;
    }
    return (void *)sink;
}

static void make(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value) {
    pthread_mutexattr_t attributes;
    MUST(!pthread_mutexattr_init(&attributes) && !set(&attributes, value) && !pthread_mutex_init(mutex, &attributes));
}

static void locks(void) {
    make(&recursive, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
    make(&inheriting, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
    make(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
    pthread_barrier_init(&all_hold, NULL, 7);
    joined = start(link_of_ring, "f");
    for (const char *role = "a\0b\0c\0d\0e\0g\0"; *role; role += 2) start(link_of_ring, role);
    rest("main");
}

static void relock(void) {
    pthread_mutex_lock(&ledger[0]);
    take("main");
    pthread_mutex_lock(&ledger[0]);
}

static void upgrade(void) {
    pthread_rwlock_rdlock(&catalogue);
    take("main");
    pthread_rwlock_wrlock(&catalogue);
}

static void *lock_and_leave(void *unused) {
    pthread_mutex_lock(&ledger[0]);
    return unused;
}

static void abandoned(void) {
    pthread_join(start(lock_and_leave, NULL), NULL);
    take("main");
    pthread_mutex_lock(&ledger[0]);
}

APART static void *doze_with_lock(void *role) {
    pthread_mutex_lock(&ledger[0]);
    then(role);
    sleep(LIFE_SECONDS);
    return (void *)sink;
}

static void chain(void) {
    pthread_barrier_init(&all_hold, NULL, 3);
    start(doze_with_lock, "holder");
    start(want_first, "other");
    pthread_t waiter = start(want_first, "waiter");
    take("main");
    pthread_join(waiter, NULL);
}

// The circle would be a deadlock but for the time limit.
static void timed(void) {
    pthread_barrier_init(&all_hold, NULL, 2);
    pthread_mutex_lock(&ledger[0]);
    start(take_two, (void *)2);
    then("main");
    pthread_mutex_timedlock(&ledger[2], &(struct timespec){.tv_sec = time(NULL) + LIFE_SECONDS});
}

APART static void *await_work(void *role) {
    pthread_mutex_lock(&ledger[1]);
    for (take(role);;) pthread_cond_wait(&work, &ledger[1]);
    return role;
}

static sem_t posts[2];

static void post(int signal) { sem_post(&posts[0]); }

APART static void *await_post(void *role) {
    for (take(role);;) sem_wait(&posts[!strcmp(role, "other")]);
    return role;
}

static void semaphores(void) {
    sem_init(&posts[0], 0, 0), sem_init(&posts[1], 0, 0);
    start(await_post, "poster"), start(await_post, "other");
    for (take("main");;) pause();
}

// Nobody is left to notify.
static void forgotten(void) {
    start(await_work, "worker");
    await_work("main");
}

// In these, the main thread could wake the others for all that can be seen.
static void beside_main(void *(*first)(void *), void *(*second)(void *)) {
    start(first, "worker"), start(second, "other");
    rest("main");
}

static void *await_word(void *role) {
    int word = 0;
    for (take(role);;) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_sec = LIFE_SECONDS});
    return role;
}

static void *await_turn(void *role) {
    static pthread_cond_t turn = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&ledger[1]);
    for (take(role);;) pthread_cond_wait(&turn, &ledger[1]);
    return role;
}

static void *await_all(void *role) {
    for (take(role);;) pthread_barrier_wait(&all_hold);
    return role;
}

static void timed_words(void) { beside_main(await_word, await_word); }
static void conditions(void) { beside_main(await_work, await_turn); }
static void barrier(void) { pthread_barrier_init(&all_hold, NULL, 3), beside_main(await_all, await_all); }
static void lone_semaphore(void) { sem_init(&posts[0], 0, 0), beside_main(await_post, await_word); }

static void pool_of(int size) {
    sem_init(&posts[0], 0, 0);
    signal(SIGHUP, post);
    pthread_t last = start(await_post, "poster");
    while (size--) last = start(await_work, "worker");
    take("main");
    pthread_join(last, NULL);
}

static void pool(void) { pool_of(6); }
static void crowd(void) { pool_of(498); }

APART static void churn(void) {
    for (int step = 0; step < 1000000; step++) sink = sink + step;
}

APART static void *burn(void *role) {
    for (take(role);;) churn();
    return role;
}

static void runaway(void) {
    start(await_work, "worker");
    start(burn, "busy");
    rest("main");
}

APART static void in_handler(int signal) {
    errno = EDOM;
    rest("handler");
    sink = signal;
}

APART static void *take_signal(void *unused) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    return (char *)unused + sink;
}

static inline __attribute__((always_inline)) void folded_in(void) {
    rest("deep");
    sink = 1;
}

// Its frames vary in size, so they are found through the frame pointer.
APART static void *descend(void *depth) {
    volatile char room[16 * (long)depth + 16];
    room[0] = 1;
    if (depth) descend((char *)depth - 1);
    else folded_in();
    return (void *)(long)room[0];
}

// The main thread ends, and the process lives on.
static void odd_stacks(void) {
    start(take_signal, NULL);
    start(descend, (void *)5);
    take("main");
    pthread_exit(NULL);
}

// A write that would take the count past its largest value waits.
static void full_event(void) {
    int event = eventfd(0, 0);
    eventfd_write(event, -2);
    take("main");
    eventfd_write(event, 1);
}

static void full_terminal(void) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    MUST(!unlockpt(terminal));
    int other_side = open(ptsname(terminal), O_WRONLY | O_NOCTTY);
    static char bytes[1 << 20];
    take("main");
    sink = write(other_side, bytes, sizeof bytes);
}

static void open_fifo(int access) {
    MUST(!mkfifo("fifo", 0600));
    take("main");
    open("fifo", access);
}

static void no_reader(void) { open_fifo(O_WRONLY); }
static void no_writer(void) { open_fifo(O_RDONLY); }

int main(int count, char **arguments) {
    static const struct scene scenes[] = {
        {"mutexes", mutexes, 5}, {"locks", locks, 8},           {"relock", relock, 1}, {"upgrade", upgrade, 1},
        {"chain", chain, 4},     {"abandoned", abandoned, 1},   {"timed", timed, 2},   {"pool", pool, 8},
        {"crowd", crowd, 500},   {"odd_stacks", odd_stacks, 3}, {"runaway", runaway, 3},
        {"semaphores", semaphores, 3}, {"forgotten", forgotten, 2}, {"timed_words", timed_words, 3},
        {"conditions", conditions, 3}, {"barrier", barrier, 3},     {"lone_semaphore", lone_semaphore, 3},
        {"full_event", full_event, 1}, {"full_terminal", full_terminal, 1},
        {"no_reader", no_reader, 1},   {"no_writer", no_writer, 1}, {0},
    };
    return stage(scenes, arguments[count - 1]);
}
