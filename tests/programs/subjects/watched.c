// Goes wrong as it is told: by argv[1], or else by each line of its input, which it answers.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static volatile long sink, handled, disturbed;
static pthread_t poller;

static void count_signal(int signal) { handled += signal == SIGRTMIN || signal == SIGSEGV; }

static void *await_nothing(void *unused) {
    struct epoll_event event;
    sigset_t all;
    sigfillset(&all), sigdelset(&all, SIGWINCH), pthread_sigmask(SIG_SETMASK, &all, NULL);
    for (int set = epoll_create1(0);; disturbed++) epoll_wait(set, &event, 1, -1);
    return unused;
}

APART static void *fault(void *address) { return (void *)(long)(*(volatile int *)address = 1); }

APART static long overflow(volatile char *above) {
    volatile char room[256] = {above[0]};
    return room[0] ? 0 : overflow(room) + room[1];
}

APART static void *leave(void *status) { exit((long)status); }

APART static void *end_thread(void *result) { return result; }

APART static void lose(void) {
    for (int block = 0; block < 100; block++) memset((void *)(sink = (long)malloc(10000)), 1, 10000);
}

static long faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage), usage.ru_minflt;
}

// Returns just after the pause of a copy, which makes each page's next write a fault.
static void await_copy(void) {
    static volatile char pages[64][4096];
    for (int round = 0;; round++) {
        long before = faults();
        for (int page = 0; page < 64; page++) pages[page][0]++;
        if (round && faults() > before) return;
    }
}

APART int parse_order(int number) { return sink = number < 0 ? -22 : number; }

static void on_thread(void *(*body)(void *), long argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, (void *)argument) || pthread_join(thread, NULL)) abort();
}

APART static void obey(const char *order) {
    long number;
    if (!strcmp(order, "fault")) on_thread(fault, 16);
    if (!strcmp(order, "abort")) abort();
    if (!strcmp(order, "overflow")) sink = overflow("");
    if (!strcmp(order, "terminate")) kill(getpid(), SIGTERM), pause();
    if (!strcmp(order, "fork") && !fork()) _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || pause());
    if (sscanf(order, "copied=%ld", &number) == 1) await_copy(), number ? exit(number) : abort();
    if (!strcmp(order, "lose")) lose();
    if (!strcmp(order, "grow")) memset((void *)(sink = (long)malloc(40 << 20)), 1, 40 << 20);
    if (sscanf(order, "exit=%ld", &number) == 1) on_thread(leave, number);
    if (sscanf(order, "parse=%ld", &number) == 1) parse_order(number);
    if (!strncmp(order, "open=", 5)) close(open(order + 5, O_RDONLY));
    if (!strncmp(order, "fopen=", 6)) sink = (long)fopen(order + 6, "r");
    if (!strcmp(order, "stir")) {
        signal(SIGSEGV, count_signal), raise(SIGSEGV), signal(SIGSEGV, SIG_DFL);
        signal(SIGPIPE, SIG_IGN), raise(SIGPIPE), pthread_kill(poller, SIGWINCH);
        for (int turn = 0; turn < 50; turn++) raise(SIGRTMIN), on_thread(end_thread, 0);
        sink = system("exit 3");
    }
}

int main(int count, char **arguments) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    signal(SIGRTMIN, count_signal);
    pthread_create(&poller, NULL, await_nothing, NULL);
    for (int index = 1; index < count; index++) obey(arguments[index]);
    for (char line[64]; count == 1 && scanf("%63s", line) == 1; fflush(stdout)) {
        obey(line);
        printf("handled %ld disturbed %ld\n", handled, disturbed);
    }
    puts("done");
}
