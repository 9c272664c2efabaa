// A process with attributes that a clone does not inherit. It makes the file `ready`. Each procedure named `has_…`
// gives 424242 if the attribute is still as it was set here.
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORKERS 2
#define REQUIRE(holds) ((holds) ? (void)0 : abort())

static struct worker {
    int nice, policy, has_nice, has_policy, has_signal, has_affinity, has_stack;
    cpu_set_t processors;
    stack_t stack;
    atomic_int is_asked;
} workers[WORKERS];
static sem_t answered;
static sigset_t blocked;
static int frozen, growing, unsealed;
static const int ALL_SEALS = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
static char *frozen_bytes;

static void *work(void *argument) {
    struct worker *own = argument;
    REQUIRE(!setpriority(PRIO_PROCESS, 0, own->nice) && !sigaltstack(&own->stack, NULL));
    REQUIRE(!sched_setaffinity(0, sizeof own->processors, &own->processors));
    REQUIRE(!sched_setscheduler(0, own->policy, &(struct sched_param){0}));
    if (own == workers) raise(SIGUSR2);
    for (;;) {
        sigset_t pending;
        own->has_signal = !sigpending(&pending) && sigismember(&pending, SIGUSR2);
        own->has_policy = sched_getscheduler(0) == own->policy;
        cpu_set_t processors;
        stack_t stack;
        REQUIRE(!sched_getaffinity(0, sizeof processors, &processors) && !sigaltstack(NULL, &stack));
        own->has_nice = getpriority(PRIO_PROCESS, 0) == own->nice;
        own->has_affinity = CPU_EQUAL(&processors, &own->processors);
        own->has_stack = stack.ss_sp == own->stack.ss_sp && stack.ss_size == own->stack.ss_size;
        sem_post(&answered);
        // A plain futex looks like a lock, so regraft never makes its call on a worker.
        while (!atomic_exchange(&own->is_asked, 0)) syscall(SYS_futex, &own->is_asked, FUTEX_WAIT_PRIVATE, 0, NULL);
    }
}

static void ask_workers(void) {
    for (int i = 0; i < WORKERS; i++) {
        workers[i].is_asked = 1;
        syscall(SYS_futex, &workers[i].is_asked, FUTEX_WAKE_PRIVATE, 1);
        sem_wait(&answered);
    }
}

static int verdict(int holds) { return holds ? 424242 : 0; }

int has_nice_values(void) { return ask_workers(), verdict(workers[0].has_nice && workers[1].has_nice); }
int has_affinities(void) { return ask_workers(), verdict(workers[0].has_affinity && workers[1].has_affinity); }
int has_signal_stacks(void) { return ask_workers(), verdict(workers[0].has_stack && workers[1].has_stack); }

int has_policies(void) { return ask_workers(), verdict(workers[0].has_policy && workers[1].has_policy); }

int has_pending_signals(void) {
    siginfo_t first, second;
    struct timespec now = {0};
    ask_workers();
    return verdict(workers[0].has_signal && !workers[1].has_signal && sigtimedwait(&blocked, &first, &now) == SIGRTMIN &&
                   sigtimedwait(&blocked, &second, &now) == SIGRTMIN && sigtimedwait(&blocked, NULL, &now) < 0 &&
                   first.si_value.sival_int == 7 && second.si_code == SI_USER && second.si_pid == getpid());
}

int has_subreaper_flag(void) {
    int flag = 0;
    return verdict(!prctl(PR_GET_CHILD_SUBREAPER, &flag) && flag);
}

int has_seals(void) {
    return verdict(fcntl(frozen, F_GET_SEALS) == ALL_SEALS && write(frozen, "x", 1) < 0 && !strcmp(frozen_bytes, "ice") &&
                   fcntl(growing, F_GET_SEALS) == F_SEAL_SHRINK && fcntl(unsealed, F_GET_SEALS) == F_SEAL_SEAL);
}

int main(void) {
    frozen = memfd_create("frozen", MFD_ALLOW_SEALING), growing = memfd_create("growing", MFD_ALLOW_SEALING);
    unsealed = memfd_create("unsealed", 0);
    REQUIRE(write(frozen, "ice", 4) == 4 && !fcntl(frozen, F_ADD_SEALS, ALL_SEALS));
    frozen_bytes = mmap(NULL, 4, PROT_READ, MAP_SHARED, frozen, 0);
    // Linux before 6.7 maps such a file only privately.
    if (frozen_bytes == MAP_FAILED) frozen_bytes = mmap(NULL, 4, PROT_READ, MAP_PRIVATE, frozen, 0);
    REQUIRE(!fcntl(growing, F_ADD_SEALS, F_SEAL_SHRINK) && !prctl(PR_SET_CHILD_SUBREAPER, 1));

    sigaddset(&blocked, SIGUSR2), sigaddset(&blocked, SIGRTMIN), sigprocmask(SIG_BLOCK, &blocked, NULL);
    REQUIRE(!sigqueue(getpid(), SIGRTMIN, (union sigval){7}) && !kill(getpid(), SIGRTMIN));

    cpu_set_t allowed;
    REQUIRE(!sched_getaffinity(0, sizeof allowed, &allowed) && !sem_init(&answered, 0, 0));
    for (int i = 0, processor = -1; i < WORKERS; i++) {
        do processor = (processor + 1) % CPU_SETSIZE;
        while (!CPU_ISSET(processor, &allowed));
        CPU_SET(processor, &workers[i].processors);
        workers[i].nice = 18 + i;
        workers[i].policy = i ? SCHED_BATCH : SCHED_OTHER;
        workers[i].stack = (stack_t){.ss_sp = malloc(100000), .ss_size = 100000};
        pthread_t thread;
        REQUIRE(!pthread_create(&thread, NULL, work, &workers[i]));
        sem_wait(&answered);
    }
    close(creat("ready", 0644));
    for (;;) pause();
}
