// A server with one of everything that a copy must keep, or must not reach.
//   mirror            listens on mirror.sock and on loopback, and makes the file `ready`
//   mirror ADDRESS W  sends the word W to a path or a loopback port, and prints the answer
// The words: `keep` tests what it has, `harm` writes to all that it can, `look` shows what was written.
// `talk` uses a pair of sockets, `yell` writes to a FIFO, `call` calls, `fill` uses up its descriptors, `grow` takes
// memory without end, `quit` exits and `trap` aborts.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define PAGE 65536

static FILE *out;
static pid_t pid;
static int port, input, input_twin, journal, database, fifo, segment, inner_pipe[2], pair[2], event, ticker, tcp;
static char *shared, *shared_twin, *mapped_file, *unforked, *wiped, *system_v, alternate[1 << 16];
static atomic_long rounds, wrong, woken, signals;
static __thread long own = 1;
static timer_t timer;
static struct timespec born;
static pthread_t leaver;
static pthread_mutex_t robust, gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;
volatile long marker = 424242;

static void require(int holds) {
    if (!holds) perror("mirror"), abort();
}

APART long add_marker(long number, const char *text) { return marker + number + strlen(text); }

APART double series(double x) {
    for (int i = 0; i < 2000; i++) x = x * 0.999 + 1;
    return x;
}

// Its lock knows its owner by thread id, and its sums are in vector registers.
APART static void *busy(void *unused) {
    pthread_mutex_t held = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    pid_t id = gettid();
    own = 2;
    pthread_mutex_lock(&held);
    pthread_barrier_wait(&started);
    for (double expected = series(marker);; rounds++) {
        wrong += series(marker) != expected || own != 2 || gettid() != id;
        wrong += pthread_mutex_unlock(&held) || pthread_mutex_lock(&held);
        if (rounds % 64 == 0) usleep(1000);
    }
    return unused;
}

APART static void *sleeper(void *unused) {
    for (pthread_barrier_wait(&started);; woken++) sleep(100000);
    return unused;
}

APART static void *reader(void *unused) {
    char byte;
    for (pthread_barrier_wait(&started);; woken++) wrong += read(fifo, &byte, 1) == 0;
    return unused;
}

// Ends while it holds a lock.
APART static void *leave(void *unused) {
    pthread_mutex_lock(&robust);
    pthread_barrier_wait(&started);
    pthread_mutex_lock(&gate);
    return unused;
}

static void on_signal(int unused) {
    char here;
    (void)unused;
    signals += &here > alternate && &here < alternate + sizeof alternate ? 1 : 100;
}

static int reach(const char *address) {
    struct sockaddr_un path = {AF_UNIX};
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    const char *colon = strrchr(address, ':');
    int link = socket(colon ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    if (colon) loopback.sin_port = htons(atoi(colon + 1));
    strncpy(path.sun_path, address, sizeof path.sun_path - 1);
    return connect(link, colon ? (void *)&loopback : (void *)&path, colon ? sizeof loopback : sizeof path) ? -1 : link;
}

static const char *text_of(int file) {
    static char text[16];
    memset(text, 0, sizeof text);
    return poll(&(struct pollfd){file, POLLIN}, 1, 0) == 1 && read(file, text, 3) > 0 ? text : "nothing";
}

APART static int descend(int depth) {
    volatile char frame[4096] = {1};
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static void keep(void) {
    for (long before = rounds; rounds < before + 100;) usleep(1000);
    fprintf(out, "threads: wrong %ld, woken %ld, own %ld, same id %d\n", wrong, woken, own, getpid() == pid);
    pthread_mutex_unlock(&gate);
    int joined = !pthread_join(leaver, NULL);
    fprintf(out, "a thread's end: joined %d, lock freed %d\n", joined, pthread_mutex_lock(&robust) == EOWNERDEAD);
    fprintf(out, "file: %s", text_of(input));
    fprintf(out, " then %s\n", text_of(input_twin));
    fprintf(out, "pipe: %s", text_of(inner_pipe[0]));
    require(write(inner_pipe[1], "new", 3) == 3);
    fprintf(out, " then %s\n", text_of(inner_pipe[0]));
    eventfd_t count = 0, ticks = 0;
    eventfd_read(event, &count);
    fprintf(out, "event: %d, ticks: %d\n", (int)count, read(ticker, &ticks, 8) == 8 && ticks > 0);
    struct itimerval interval;
    struct itimerspec setting = {};
    getitimer(ITIMER_REAL, &interval);
    timer_gettime(timer, &setting);
    fprintf(out, "timers: %ld %ld\n", (long)interval.it_interval.tv_sec, (long)setting.it_interval.tv_sec);
    raise(SIGUSR1);
    fprintf(out, "signal on its stack: %ld\n", atomic_exchange(&signals, 0));
    fprintf(out, "memory: %s %s %s %s, wiped %d\n", shared, mapped_file, unforked, system_v, !*wiped);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    char *end = sbrk(0);
    fprintf(out, "clock: %d, break: %d, stack: %d\n", now.tv_sec >= born.tv_sec && now.tv_sec < born.tv_sec + 900 && time(NULL) > 1e9,
            sbrk(PAGE) == end && sbrk(0) == end + PAGE && !end[PAGE - 1], descend(500));
    int status = 0;
    if (!fork()) _exit(7);
    wait(&status);
    fprintf(out, "child: %d\n", WEXITSTATUS(status));
}

static void harm(void) {
    char address[32], back[4] = "";
    sprintf(address, "loopback:%d", port);
    strcpy(shared, "new"), strcpy(mapped_file, "new"), strcpy(system_v, "new");
    int wrote = write(journal, "new", 3) == 3 && pwrite(database, "new", 3, 0) == 3 && !fsync(journal);
    for (int i = 0; i < 1000; i++) wrote &= write(STDOUT_FILENO, alternate, 1000) == 1000;
    wrote &= dprintf(open("created", O_WRONLY | O_CREAT, 0644), "new") == 3;
    wrote &= !flock(open("input", O_RDONLY), LOCK_EX | LOCK_NB) && pread(database, back, 3, 0) == 3;
    fprintf(out, "seems written: %d %s %s\n", wrote, back, shared_twin);
    fprintf(out, "unlink: %d, chmod: %d, fifo: %d\n", !unlink("victim"), !fchmod(input, 0600),
            open("fifo", O_RDONLY | O_NONBLOCK) >= 0);
    int one = reach("mirror.sock"), other = reach(address);
    fprintf(out, "connect: %d %d, segment: %d\n", one >= 0, other >= 0, shmat(segment, NULL, 0) != (void *)-1);
    close(one), close(other);
    kill(0, SIGUSR1), kill(pid, SIGUSR1);
}

static void look(void) {
    char back[4] = "";
    struct stat written, protection;
    require(!fstat(journal, &written) && !fstat(input, &protection) && pread(database, back, 3, 0) == 3);
    int probe = open("input", O_RDONLY), is_locked = !!flock(probe, LOCK_EX | LOCK_NB);
    close(probe);
    fprintf(out, "memory: %s %s %s\n", shared, mapped_file, system_v);
    fprintf(out, "files: journal %d, database %s, offset %d, mode %o, locked %d, created %d, victim %d\n", (int)written.st_size,
            back, (int)lseek(input, 0, SEEK_CUR), protection.st_mode & 0777, is_locked, !access("created", F_OK), !access("victim", F_OK));
    fprintf(out, "signalled %d, children %d, wrong %ld, woken %ld\n", signals != 0, waitpid(-1, NULL, WNOHANG | __WALL) != -1, wrong, woken);
}

static void talk(void) {
    require(write(pair[0], "hey", 3) == 3);
    fprintf(out, "pair: %s\n", text_of(pair[1]));
}

static int file_with(const char *name, const char *text, int flags) {
    int file = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    require(dprintf(file, "%s", text) >= 0 && !fchmod(file, 0644) && !close(file));
    return open(name, flags);
}

static char *memory(int flags, int file, int advice) {
    char *pages = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    require(pages != MAP_FAILED && !madvise(pages, PAGE, advice));
    return strcpy(pages, "old");
}

static void prepare(void) {
    char skipped[3];
    input = file_with("input", "onetwoend", O_RDONLY), input_twin = dup(input);
    journal = file_with("journal", "", O_WRONLY | O_APPEND), database = file_with("database", "old", O_RDWR);
    close(file_with("victim", "", O_RDONLY));
    require(read(input, skipped, 3) == 3 && !flock(database, LOCK_EX) && !mkfifo("fifo", 0600));
    fifo = open("fifo", O_RDWR);
    require(!pipe(inner_pipe) && write(inner_pipe[1], "old", 3) == 3 && !socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    event = eventfd(5, EFD_NONBLOCK), ticker = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(ticker, 0, &(struct itimerspec){{0, 50000000}, {0, 50000000}}, NULL);

    int ring = memfd_create("ring", 0);
    require(!ftruncate(ring, PAGE));
    shared = memory(MAP_SHARED, ring, MADV_NORMAL), shared_twin = memory(MAP_SHARED, ring, MADV_NORMAL);
    close(ring);
    mapped_file = memory(MAP_SHARED, file_with("mapped", "    ", O_RDWR), MADV_NORMAL);
    unforked = memory(MAP_PRIVATE, -1, MADV_DONTFORK), wiped = memory(MAP_PRIVATE, -1, MADV_WIPEONFORK);
    system_v = strcpy(shmat(segment = shmget(IPC_PRIVATE, PAGE, 0600), NULL, 0), "old");
    shmctl(segment, IPC_RMID, NULL);

    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{5000}, {5000}}, NULL);
    // The second one has an id that is not the first to be given out.
    require(!timer_create(CLOCK_MONOTONIC, NULL, &timer) && !timer_delete(timer) && !timer_create(CLOCK_MONOTONIC, NULL, &timer));
    timer_settime(timer, 0, &(struct itimerspec){{6000}, {6000}}, NULL);
    clock_gettime(CLOCK_MONOTONIC, &born);
}

static void start_threads(void) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind), pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind), pthread_mutex_lock(&gate), pthread_barrier_init(&started, NULL, 5);
    sigset_t all, before;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, &before);
    void *(*bodies[])(void *) = {busy, sleeper, reader, leave};
    for (int i = 0; i < 4; i++) require(!pthread_create(&leaver, NULL, bodies[i], NULL));
    pthread_sigmask(SIG_SETMASK, &before, NULL), pthread_barrier_wait(&started);
}

static int listen_twice(void) {
    struct sockaddr_un path = {AF_UNIX, "mirror.sock"};
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int local = socket(AF_UNIX, SOCK_STREAM, 0), set = epoll_create1(0);
    tcp = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(local, (void *)&path, sizeof path) && !bind(tcp, (void *)&loopback, sizeof loopback));
    require(!listen(local, 8) && !listen(tcp, 8) && !getsockname(tcp, (void *)&loopback, &(socklen_t){sizeof loopback}));
    port = ntohs(loopback.sin_port);
    epoll_ctl(set, EPOLL_CTL_ADD, local, &(struct epoll_event){EPOLLIN, {.fd = local}});
    epoll_ctl(set, EPOLL_CTL_ADD, tcp, &(struct epoll_event){EPOLLIN, {.fd = tcp}});
    return set;
}

int main(int argc, char **argv) {
    char text[4096];
    if (argc == 3) {
        int link = reach(argv[1]);
        require(link >= 0 && dprintf(link, "%s", argv[2]) > 0);
        for (ssize_t size; (size = read(link, text, sizeof text)) > 0;) fwrite(text, 1, size, stdout);
        return 0;
    }
    setpgid(0, 0);
    pid = getpid();
    prepare();
    signal(SIGCHLD, on_signal);
    start_threads();
    int set = listen_twice();
    close(file_with("ready", "yes", O_RDONLY));
    for (struct epoll_event ready;;) {
        if (epoll_wait(set, &ready, 1, -1) != 1) {
            woken++;
            continue;
        }
        int link = accept(ready.data.fd, NULL, NULL);
        out = fdopen(link, "w");
        memset(text, 0, sizeof text);
        require(out && read(link, text, 16) >= 0);
        if (!strcmp(text, "keep")) signal(SIGCHLD, SIG_DFL), keep();
        if (!strcmp(text, "harm")) harm();
        if (!strcmp(text, "look")) look();
        if (!strcmp(text, "talk")) talk();
        while (!strcmp(text, "grow")) memset(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, PAGE), usleep(500);
        if (!strcmp(text, "call")) fprintf(out, "%ld\n", add_marker(1, text + 4));
        if (!strcmp(text, "yell")) for (int i = 0; i < 1000; i++) require(write(fifo, alternate, 1000) == 1000);
        while (!strcmp(text, "fill") && dup(input) >= 0) {}
        if (!strcmp(text, "quit")) return 9;
        if (!strcmp(text, "trap")) abort();
        fclose(out);
    }
}
