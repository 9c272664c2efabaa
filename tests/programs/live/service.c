// A process that notices harm done to it. Its arguments name the threads and habits that it has, and it answers each
// line of input with a line.
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))
static atomic_long wrong, interrupted, signals, rounds, longest_gap, idlers;
static int has_rounds;
static volatile long sink;
static volatile int is_parked, may_leave, depth;
// glibc's `backtrace`, which musl lacks.
static int (*walk_stack)(void **, int);
static pthread_t spinner;

APART void tick(void) { sink = sink + 1; }

APART int answer(void) { return 41; }

APART unsigned mix(unsigned key, unsigned x) {
    switch (key % 7) {
    case 0: return x * 2654435761u;
    case 1: return x ^ (x >> 13);
    case 2: return x + 0x9e37;
    case 3: return (x << 5) | (x >> 27);
    case 4: return x / 3 + key;
    case 5: return ~x;
    default: return x - key;
    }
}

APART double batch(void) {
    double sum = 0;
    for (unsigned i = 0, x = sink >> 62; i < 200; i++) sum += (x = mix(i, x)) * 0.5;
    return sum;
}

// It never returns, so it is counted only if its thread is moved.
APART void *busy(void *unused) {
    for (double expected = batch();; rounds++) {
        if (batch() != expected) wrong++;
        if (rounds % 64 == 0) usleep(200);
    }
    return unused;
}

// It makes no call either.
APART void *spin(void *unused) {
    for (unsigned long i = 0, sum = 0;; sum += i++, rounds++)
        if (i < 1ul << 31 && sum != i * (i - 1) / 2) wrong++;
    return unused;
}

// It blocks for good, so any return is a disturbance.
APART void *idle(void *kind) {
    int ends[2], poller = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event;
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGRTMAX);
    if (pipe(ends)) abort();
    idlers++;
    for (;; interrupted++) switch ((long)kind % 4) {
        case 0: epoll_wait(poller, &event, 1, -1); break;
        case 1: sink = read(ends[0], &event, 1); break;
        case 2: sleep(100000); break;
        default: sigwaitinfo(&never, NULL);
        }
}

APART void *heartbeat(void *unused) {
    for (long before = 0;; rounds++) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        long now = time.tv_sec * 1000000 + time.tv_nsec / 1000;
        if (before && now - before > longest_gap) longest_gap = now - before;
        before = now;
        usleep(100);
    }
    return unused;
}

APART void *brief(void *unused) {
    batch();
    return unused;
}

APART void *churn(void *unused) {
    for (pthread_t thread;; rounds++, usleep(100))
        if (pthread_create(&thread, NULL, brief, NULL) || pthread_join(thread, NULL)) wrong++;
    return unused;
}

APART void *forks(void *unused) {
    for (double expected = batch();; rounds++, usleep(500)) {
        int status = 1, child = rounds % 2 ? fork() : vfork();
        if (!child) _exit(batch() != expected);
        if (waitpid(child, &status, 0) != child || status) wrong++;
    }
    return unused;
}

APART void *loads(void *unused) {
    for (;; rounds++, usleep(500)) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        if (!library || dlclose(library)) wrong++;
    }
    return unused;
}

static void count_signal(int unused) { (void)unused, signals++; }

static void measure_stack(int unused) {
    void *frames[32];
    (void)unused, depth = walk_stack(frames, 32);
}

// Leaves a frame that returns to wherever its thread was.
static void park(int unused) {
    for ((void)unused, is_parked = 1; !may_leave;) usleep(200);
    is_parked = may_leave = 0;
}

static int add_code(struct dl_phdr_info *loaded, size_t unused, void *digest) {
    (void)unused;
    if (strstr(loaded->dlpi_name, ".so") && !strstr(loaded->dlpi_name, "libc.")) return 0;
    for (const ElfW(Phdr) *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++)
        for (size_t at = 0; part->p_type == PT_LOAD && part->p_flags & PF_X && at + 8 <= part->p_filesz; at += 8)
            *(unsigned long *)digest = *(unsigned long *)digest * 31 + *(long *)(loaded->dlpi_addr + part->p_vaddr + at);
    return 0;
}

static void forbid(int call, unsigned verdict) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

static pthread_t start(void *(*body)(void *), long argument) {
    has_rounds |= body != idle;
    pthread_t thread;
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGUSR1);
    sigdelset(&blocked, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    if (pthread_create(&thread, NULL, body, (void *)argument)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return thread;
}

APART void *serve(void *arguments) {
    char line[64];
    for (long number; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (sscanf(line, "tick %ld", &number) == 1) {
            while (number--) tick();
            puts("done");
        } else if (sscanf(line, "trace %ld", &number) == 1) {
            puts(ptrace(PTRACE_SEIZE, number, 0, 0) ? "failed" : "done");
        } else if (!strcmp(line, "answer\n")) {
            printf("%d\n", answer());
        } else if (!strcmp(line, "harm\n")) {
            for (number = rounds + 100; has_rounds && rounds < number;) usleep(500);
            printf("wrong %ld, interrupted %ld\n", wrong, interrupted);
        } else if (!strcmp(line, "code\n")) {
            number = 0, dl_iterate_phdr(add_code, &number);
            printf("%lx\n", number);
        } else if (!strcmp(line, "signals\n")) {
            printf("%ld\n", signals);
        } else if (!strcmp(line, "gap\n")) {
            printf("%ld\n", atomic_exchange(&longest_gap, 0));
        } else if (!strcmp(line, "park\n")) {
            for (pthread_kill(spinner, SIGUSR1); !is_parked;) usleep(200);
            puts("done");
        } else if (!strcmp(line, "depth\n")) {
            // The first call loads the unwinder, which no handler may do.
            walk_stack = dlsym(RTLD_DEFAULT, "backtrace"), measure_stack(0), depth = 0;
            for (pthread_kill(spinner, SIGUSR2); !depth;) usleep(200);
            printf("%d\n", depth);
        } else if (!strcmp(line, "leave\n")) {
            for (may_leave = 1; may_leave;) usleep(200);
            puts("done");
        } else if (!strcmp(line, "exec\n")) {
            puts("going"), fflush(stdout);
            execv("/proc/self/exe", arguments);
        } else {
            puts("here");
        }
    }
    exit(0);
}

int main(int count, char **arguments) {
    signal(SIGRTMIN, count_signal);
    signal(SIGUSR1, park);
    signal(SIGUSR2, measure_stack);
    int main_leaves = 0;
    for (char **habit = arguments + 1; habit < arguments + count; habit++) {
        for (int index = 0; index < atoi(*habit); index++) start(idle, index);
        while (idlers < atoi(*habit)) usleep(200);
        if (!strcmp(*habit, "busy")) start(busy, 0);
        if (!strcmp(*habit, "spin")) spinner = start(spin, 0);
        if (!strcmp(*habit, "heartbeat")) start(heartbeat, 0);
        if (!strcmp(*habit, "churn")) start(churn, 0);
        if (!strcmp(*habit, "forks")) start(forks, 0);
        if (!strcmp(*habit, "loads")) start(loads, 0);
        if (!strcmp(*habit, "deadly-filter")) forbid(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
        if (!strcmp(*habit, "no-restarts")) forbid(SYS_restart_syscall, SECCOMP_RET_KILL_PROCESS);
        if (!strcmp(*habit, "mild-filter")) forbid(SYS_acct, SECCOMP_RET_KILL_PROCESS);
        // PR_SET_MDWE, where the kernel has it.
        if (!strcmp(*habit, "no-new-code") && prctl(65, 1, 0, 0, 0) && errno != EINVAL) abort();
        if (!strcmp(*habit, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
        main_leaves |= !strcmp(*habit, "main-leaves");
    }
    if (!main_leaves) serve(arguments);
    start(serve, (long)arguments);
    pthread_exit(NULL);
}
