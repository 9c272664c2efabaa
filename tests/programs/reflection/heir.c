// A server with what a copy must inherit, and what it must not. It listens on heir.sock, and makes the file `ready`.
// The words: `draw` gives a random number, `waits` tells how the timed waits fared, `join` ends the threads, and
// `memory`, `proc` and `settings` describe those. With an argument, it keeps a deleted file of that many bytes open.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 65536
#define WAITERS 4
enum { GUARD_INSTALL = 102, MSEAL = 462 };

static FILE *out;
static char *wiped, *secret, *unforked, *guarded, *shared_guarded, *sealed, *keyed, folder[4096];
static int deleted, own_name, thread_name, can_seal, key, idle[2], release[2];
static atomic_int woken, ids[WAITERS];
static pthread_t leavers[2];
static sem_t never;
volatile long marker = 424242;

static void require(int holds) {
    if (!holds) perror("heir"), abort();
}

static void *wait_long(void *kind) {
    struct timespec limit = {time(NULL) + 100000};
    for (ids[(long)kind] = gettid();; woken++) {
        if ((long)kind == 0) sleep(100000);
        if ((long)kind == 1) nanosleep(&(struct timespec){100000}, NULL);
        if ((long)kind == 2) poll(&(struct pollfd){idle[0], POLLIN}, 1, 100000000);
        if ((long)kind == 3) sem_timedwait(&never, &limit);
    }
}

static void *leave(void *unused) {
    char byte;
    require(read(release[0], &byte, 1) == 1);
    return unused;
}

static unsigned long draw(void) {
    unsigned long number;
    require(getrandom(&number, sizeof number, 0) == sizeof number);
    return number;
}

static int faults(char *page) { return access(page, F_OK) && errno == EFAULT; }

static char *pages(int flags, int advice) {
    char *start = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && !madvise(start, 3 * PAGE, advice));
    return strcpy(start, "old");
}

static char *guard(char *start) {
    require(!madvise(start + PAGE, PAGE, GUARD_INSTALL) || !mprotect(start + PAGE, PAGE, PROT_NONE));
    return start;
}

static void memory(void) {
    fprintf(out, "wiped: '%s' '%s', kept: %s %s\n", wiped, secret, unforked, guarded);
    fprintf(out, "guards: %d %d, sealed: %d\n", faults(guarded + PAGE), faults(shared_guarded + PAGE),
            !can_seal || munmap(sealed, PAGE));
    int is_keyed = key < 0 || (!pkey_set(key, PKEY_DISABLE_ACCESS) && faults(keyed) && !pkey_set(key, 0));
    unsigned long *drawn = (void *)pages(MAP_SHARED, MADV_NORMAL);
    int status = -1;
    strcpy(wiped, "new"), draw();
    if (!fork()) *drawn = draw(), _exit(*wiped || !faults(unforked));
    wait(&status);
    fprintf(out, "keyed: %d, child: %d, its own numbers: %d\n", is_keyed, status, *drawn != draw());
}

static const char *first_line(int file) {
    static char text[64];
    memset(text, 0, sizeof text);
    return pread(file, text, sizeof text - 1, 0) > 0 ? strtok(text, "\n") : "nothing";
}

// The names change here alone, so they show where each path leads.
static void proc(void) {
    char path[4096], name[16] = "";
    pthread_setname_np(pthread_self(), "renamed");
    sprintf(path, "/proc/%d/comm", getpid());
    fprintf(out, "by id: %s, ", first_line(open(path, O_RDONLY)));
    fprintf(out, "already open: %s\n", first_line(own_name));
    pthread_getname_np(leavers[0], name, sizeof name);
    fprintf(out, "thread: %s %s\n", name, first_line(thread_name));
    int listed = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *entry; threads && (entry = readdir(threads));) listed += atoi(entry->d_name) == ids[0];
    FILE *mounts = setmntent("/proc/mounts", "r");
    fprintf(out, "listed: %d, mounts: %d, folder: %d\n", listed, mounts && getmntent(mounts),
            getcwd(path, sizeof path) && !strcmp(path, folder));
}

static void settings(void) {
    struct rlimit queued;
    getrlimit(RLIMIT_MSGQUEUE, &queued);
    fprintf(out, "umask %o, limit %ld %ld, personality %x, deleted: %s\n", umask(027), (long)queued.rlim_cur,
            (long)queued.rlim_max, personality(-1), first_line(deleted));
}

static void join(void) {
    struct timespec limit = {time(NULL) + 20};
    require(write(release[1], "go", 2) == 2);
    fprintf(out, "joined: %d\n", !pthread_timedjoin_np(leavers[0], NULL, &limit) + !pthread_timedjoin_np(leavers[1], NULL, &limit));
}

static int is_asleep(int id) {
    char path[64];
    sprintf(path, "/proc/self/task/%d/stat", id);
    int file = open(path, O_RDONLY), answer = !!strstr(first_line(file), ") S");
    close(file);
    return answer;
}

static void await_sleep(void) {
    for (int i = 0; i < WAITERS; i++)
        while (!is_asleep(ids[i])) usleep(1000);
}

static void prepare(long deleted_size) {
    char path[64];
    wiped = pages(MAP_PRIVATE, MADV_WIPEONFORK), unforked = pages(MAP_PRIVATE, MADV_DONTFORK);
    secret = pages(MAP_PRIVATE, MADV_WIPEONFORK);
    // This much is enough for a search for leaks to need `--all`.
    if (getenv("SECRET")) require(!madvise(secret, 3 * PAGE, MADV_DONTDUMP));
    guarded = guard(pages(MAP_PRIVATE, MADV_NORMAL)), shared_guarded = guard(pages(MAP_SHARED, MADV_NORMAL));
    sealed = pages(MAP_PRIVATE, MADV_NOHUGEPAGE * !access("/sys/kernel/mm/transparent_hugepage", F_OK));
    can_seal = !syscall(MSEAL, sealed, 3 * PAGE, 0);
    keyed = pages(MAP_PRIVATE, MADV_NORMAL), pkey_alloc(0, 0), key = pkey_alloc(0, 0);
    require(key < 0 || !pkey_mprotect(keyed, PAGE, PROT_READ | PROT_WRITE, key));

    deleted = open("deleted", O_RDWR | O_CREAT, 0600);
    require(write(deleted, "still here\n", 11) == 11 && !ftruncate(deleted, deleted_size) && !unlink("deleted"));
    umask(027), personality(ADDR_NO_RANDOMIZE), setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){1000, 2000});
    require(getcwd(folder, sizeof folder) && !pipe(idle) && !pipe(release) && !sem_init(&never, 0, 0));

    pthread_t waiter;
    for (long i = 0; i < WAITERS; i++) require(!pthread_create(&waiter, NULL, wait_long, (void *)i));
    for (int i = 0; i < 2; i++) require(!pthread_create(&leavers[i], NULL, leave, NULL));
    pthread_setname_np(leavers[0], "leaver");
    await_sleep(), draw();
    sprintf(path, "/proc/self/task/%d/comm", gettid());
    own_name = open("/proc/self/comm", O_RDONLY), thread_name = open(path, O_RDONLY);
}

int main(int argc, char **argv) {
    prepare(argc > 1 ? atol(argv[1]) : 11);
    struct sockaddr_un path = {AF_UNIX, "heir.sock"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    require(!bind(listener, (void *)&path, sizeof path) && !listen(listener, 8));
    close(creat("ready", 0644));
    for (;; fclose(out)) {
        char word[16] = "";
        out = fdopen(accept(listener, NULL, NULL), "w");
        require(out && read(fileno(out), word, sizeof word - 1) >= 0);
        if (!strcmp(word, "draw")) fprintf(out, "%lu\n", draw());
        if (!strcmp(word, "waits")) await_sleep(), fprintf(out, "woken: %d\n", woken);
        if (!strcmp(word, "join")) join();
        if (!strcmp(word, "memory")) memory();
        if (!strcmp(word, "proc")) proc();
        if (!strcmp(word, "settings")) settings();
    }
}
