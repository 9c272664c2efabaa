// Processes that wait for each other or for the kernel, as the scene in argv[1] says.
#include <arpa/inet.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "stage.h"

// Closes all descriptors but these two, and takes a role.
static void play(const char *role, int kept, int other_kept) {
    for (int descriptor = 3; descriptor < 64; descriptor++)
        if (descriptor != kept && descriptor != other_kept) close(descriptor);
    take(role);
}

APART static void await_byte(int descriptor) {
    char byte;
    sink = read(descriptor, &byte, 1);
    _exit(1);
}

APART static void rest(void) {
    for (;;) pause();
}

static void *shared_page(void) { return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }

static void tcp_pair(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    MUST(!bind(listener, (void *)&address, size) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &size));
    MUST(!connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size));
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
}

static int lock_record(const char *path, int command) {
    int file = open(path, O_RDWR | O_CREAT, 0666);
    MUST(!fcntl(file, command, &(struct flock){.l_type = F_WRLCK, .l_start = 10, .l_len = 5}));
    return file;
}

// Each waits for the next, in its own way, and the last for the first.
static void ring(void) {
    int piped[2], local[2], tcp[2];
    pthread_barrier_t *all_hold = shared_page();
    pthread_mutex_t *mutex = (void *)(all_hold + 1);
    pthread_barrierattr_t shared_barrier;
    pthread_mutexattr_t shared_mutex;
    pthread_barrierattr_init(&shared_barrier), pthread_barrierattr_setpshared(&shared_barrier, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_init(&shared_mutex), pthread_mutexattr_setpshared(&shared_mutex, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(all_hold, &shared_barrier, 8), pthread_mutex_init(mutex, &shared_mutex);
    MUST(!pipe(piped) && !socketpair(AF_UNIX, SOCK_STREAM, 0, local));
    tcp_pair(tcp);
    if (split()) pthread_barrier_wait(all_hold), play("b", piped[1], local[0]), await_byte(local[0]);
    if (split()) {
        pthread_barrier_wait(all_hold), play("c", local[1], tcp[0]);
        _exit(poll(&(struct pollfd){.fd = tcp[0], .events = POLLIN}, 1, -1));
    }
    if (split()) pthread_barrier_wait(all_hold), play("d", tcp[1], -1), _exit(flock(open("flocked", O_RDWR), LOCK_SH));
    if (split()) {
        int held = open("flocked", O_RDWR | O_CREAT, 0666);
        flock(held, LOCK_EX), pthread_barrier_wait(all_hold), play("e", held, -1), _exit(lock_record("posix", F_SETLKW));
    }
    if (split()) {
        int held = lock_record("posix", F_SETLK);
        pthread_barrier_wait(all_hold), play("f", held, -1), _exit(lock_record("ofd", F_OFD_SETLKW));
    }
    if (split()) {
        if (split()) {
            play("h", -1, -1);
            if (!vfork()) alarm(LIFE_SECONDS), pthread_barrier_wait(all_hold), take("i"), _exit(pthread_mutex_lock(mutex));
            _exit(1);
        }
        int held = lock_record("ofd", F_OFD_SETLK);
        pthread_barrier_wait(all_hold), play("g", held, -1), _exit(wait(NULL));
    }
    pthread_mutex_lock(mutex);
    pthread_barrier_wait(all_hold), play("main", piped[0], -1), await_byte(piped[0]);
}

// Two read from each other. It is no deadlock if a third could write, or if a read gives up in time.
static void circle(int has_outsider, int has_limit) {
    int pair[2];
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    struct timeval limit = {.tv_sec = LIFE_SECONDS};
    if (has_limit) setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    if (split()) play("b", pair[1], -1), await_byte(pair[1]);
    if (split()) play("outsider", has_outsider ? pair[1] : -1, -1), sleep(LIFE_SECONDS), _exit(0);
    play("main", pair[0], -1), await_byte(pair[0]);
}

static void closed_circle(void) { circle(0, 0); }
static void open_circle(void) { circle(1, 0); }
static void timed_circle(void) { circle(0, 1); }

static void ping_pong(void) {
    int pair[2];
    char ball = 0;
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    int own = split(), end = pair[own];
    play(own ? "busy_child" : "busy_main", end, -1);
    while ((own || write(end, &ball, 1) == 1) && read(end, &ball, 1) == 1 && (!own || write(end, &ball, 1) == 1)) {}
}

// Nobody waits for anybody.
static void group(void) {
    int piped[2], event = eventfd(0, 0);
    MUST(!pipe(piped));
    if (split()) play("stranger", -1, -1), rest();
    if (split()) play("signaller", event, -1), rest();
    if (split()) {
        static pthread_mutex_t twice;
        pthread_mutex_lock(&twice), play("writer", piped[1], -1), _exit(pthread_mutex_lock(&twice));
    }
    shared_page();
    if (split())
        for (play("busy", -1, -1);;) sink = sink + 1;
    play("main", piped[0], event), rest();
}

// Both work during the same quarter of every half second.
static void spikes(void) {
    shared_page();
    play(split() ? "busy_child" : "busy_main", -1, -1);
    for (struct timespec now; !clock_gettime(CLOCK_MONOTONIC, &now);)
        if (now.tv_nsec % 500000000 > 125000000) usleep(2000);
}

static int pipe_ends[2], tcp_ends[2];

APART static void *overfill(void *unused) {
    static char plenty[1 << 20];
    int ends[2];
    MUST(!pipe(ends));
    take("writer");
    _exit(write(ends[1], plenty, sizeof plenty) + (long)unused);
}

APART static void *serve(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    MUST(!epoll_ctl(set, EPOLL_CTL_ADD, pipe_ends[0], &event) && !epoll_ctl(set, EPOLL_CTL_ADD, tcp_ends[0], &event));
    take("poller");
    _exit(epoll_wait(set, &event, 1, -1) + (long)unused);
}

APART static void *read_by_ring(void *unused) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout);
    MUST(ring >= 0);
    char *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING), byte;
    struct io_uring_sqe *entry = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_RECV, .fd = tcp_ends[1], .addr = (long)&byte, .len = 1};
    *(unsigned *)(queue + layout.sq_off.tail) = 1;
    take("ring");
    _exit(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) + (long)unused);
}

APART static void *spawn_slowly(void *unused) {
    take("spawner");
    if (!vfork()) alarm(LIFE_SECONDS), play("spawned", -1, -1), rest();
    _exit((long)unused);
}

// Any call that returns ends the process, so a look that disturbs one shows.
static void pending(void) {
    MUST(!pipe(pipe_ends) && !flock(open("flocked", O_RDWR | O_CREAT, 0666), LOCK_EX));
    tcp_pair(tcp_ends);
    start(overfill, NULL), start(serve, NULL), start(read_by_ring, NULL), start(spawn_slowly, NULL);
    take("main"), await_byte(pipe_ends[0]);
}

int main(int count, char **arguments) {
    static const struct scene scenes[] = {
        {"ring", ring, 9},           {"closed_circle", closed_circle, 3}, {"open_circle", open_circle, 3},
        {"group", group, 5},         {"timed_circle", timed_circle, 3},   {"spikes", spikes, 2},
        {"ping_pong", ping_pong, 2}, {"pending", pending, 6},             {0},
    };
    return stage(scenes, arguments[count - 1]);
}
