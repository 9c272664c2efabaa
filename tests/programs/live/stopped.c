// A process that notices what a stop can do to it. Its first argument names the work of its main thread, which is the
// one that regraft borrows. Another thread answers each line of input with a line.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <pty.h>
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
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))
#define EXPECT(condition) ((condition) || wrong_line ? 0 : (wrong_line = __LINE__))
enum { MOST_WORKERS = 64, BLOCK = 1 << 20 };
static atomic_long wrong_line, workers, rounds[MOST_WORKERS];
static atomic_int is_frozen, is_idle;

static void start(void *(*body)(void *), long argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, (void *)argument)) abort();
}

static void forbid(int call) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        // Of mappings, only those of code.
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, call == SYS_mmap),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {6, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

// Waits with relative time-outs. Each must end as its time-out does, and never early.

enum { SLEEP, EPOLL, EPOLL_PRECISE, SIGNAL, SOCKET, WAITS };
static int seconds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void *wait_for_nothing(void *argument) {
    long kind = (long)argument;
    int ends[2], set = epoll_create1(0);
    struct timespec length = {seconds, 0};
    struct epoll_event event;
    sigset_t never;
    sigemptyset(&never), sigaddset(&never, SIGRTMAX);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds, 0}, sizeof(struct timeval));
    for (;; rounds[kind]++) {
        double began = now();
        if (kind == SLEEP) EXPECT(nanosleep(&length, NULL) == 0);
        if (kind == EPOLL) EXPECT(epoll_wait(set, &event, 1, 1000 * seconds) == 0);
        if (kind == EPOLL_PRECISE) EXPECT(epoll_pwait2(set, &event, 1, &length, NULL) == 0);
        if (kind == SIGNAL) EXPECT(sigtimedwait(&never, NULL, &length) < 0 && errno == EAGAIN);
        if (kind == SOCKET) EXPECT(read(ends[0], &event, 1) < 0 && errno == EAGAIN);
        // A socket counts in ticks.
        EXPECT(now() - began >= seconds - (kind == SOCKET ? 0.05 : 0));
    }
}

// Transfers that are far larger than the kernel's buffers, to slow readers.

enum { PIPE, VECTOR, WHOLE_READ, FROM_FILE, LINES, GATHERED, SPLICED, MESSAGES_OUT, MESSAGES_IN, TRANSFERS };
enum { MESSAGES = 64, MESSAGE = BLOCK / MESSAGES };
static int channels[TRANSFERS][2];
static char block[BLOCK];
static int file;

static int move_messages(int end, char *bytes, int is_read) {
    struct iovec parts[MESSAGES];
    struct mmsghdr messages[MESSAGES];
    for (int index = 0; index < MESSAGES; index++) {
        parts[index] = (struct iovec){bytes + index * MESSAGE, MESSAGE};
        messages[index].msg_hdr = (struct msghdr){.msg_iov = parts + index, .msg_iovlen = 1};
    }
    return is_read ? recvmmsg(end, messages, MESSAGES, 0, NULL) : sendmmsg(end, messages, MESSAGES, 0);
}

static void *produce(void *argument) {
    long kind = (long)argument;
    int source[2], piece = kind == MESSAGES_IN ? MESSAGE : BLOCK / 16;
    if (kind == SPLICED && (pipe(source) || fcntl(source[0], F_SETPIPE_SZ, BLOCK) < 0)) abort();
    struct iovec halves[] = {{block, 300001}, {block + 300001, BLOCK - 300001}};
    for (int end = channels[kind][1];;) {
        if (kind == PIPE) EXPECT(write(end, block, BLOCK) == BLOCK);
        if (kind == VECTOR) EXPECT(sendmsg(end, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0) == BLOCK);
        if (kind == GATHERED) EXPECT(writev(end, halves, 2) == BLOCK);
        if (kind == FROM_FILE) EXPECT(sendfile(end, file, &(off_t){0}, BLOCK) == BLOCK);
        for (int at = 0; kind == LINES && at < BLOCK; at += 8192) EXPECT(write(end, block + at, 8192) == 8192);
        if (kind == SPLICED)
            EXPECT(write(source[1], block, BLOCK) == BLOCK && splice(source[0], NULL, end, NULL, 2 * BLOCK, 0) == BLOCK);
        if (kind == MESSAGES_OUT) EXPECT(move_messages(end, block, 0) == MESSAGES);
        for (int at = 0; (kind == WHOLE_READ || kind == MESSAGES_IN) && at < BLOCK; at += piece) {
            do usleep(2000);
            while (is_frozen && at == BLOCK / 2);
            EXPECT(write(end, block + at, piece) == piece);
        }
    }
}

static void *consume(void *argument) {
    long kind = (long)argument;
    char *received = malloc(BLOCK);
    for (int end = channels[kind][0];; rounds[kind]++) {
        if (kind == WHOLE_READ) EXPECT(recv(end, received, BLOCK, MSG_WAITALL) == BLOCK);
        if (kind == MESSAGES_IN) EXPECT(move_messages(end, received, 1) == MESSAGES);
        for (int at = 0; kind != WHOLE_READ && kind != MESSAGES_IN && at < BLOCK;) {
            // Near a block's ends, the writer could be stalled before its first byte, where a stop cuts nothing short.
            do usleep(2000);
            while ((is_idle = is_frozen && at > 0 && at < BLOCK / 2));
            at += read(end, received + at, BLOCK - at < 65536 ? BLOCK - at : 65536);
        }
        EXPECT(!memcmp(received, block, BLOCK));
    }
}

// Stays on top of whatever it has interrupted, for as long as the readers stand still.
static void linger(int unused) {
    for ((void)unused; is_frozen;) usleep(1000);
}

static void transfer(void) {
    for (int at = 0; at < BLOCK; at++) block[at] = at % 251;
    file = syscall(SYS_memfd_create, "block", 0);
    if (write(file, block, BLOCK) != BLOCK) abort();
    for (int kind = 0; kind < workers; kind++) {
        int type = kind == MESSAGES_OUT || kind == MESSAGES_IN ? SOCK_SEQPACKET : SOCK_STREAM;
        if (kind == PIPE ? pipe(channels[kind]) : socketpair(AF_UNIX, type, 0, channels[kind])) abort();
        start(consume, kind);
        if (kind != PIPE) start(produce, kind);
    }
    produce(PIPE);
}

// Calls that wait for two bytes, or for their output to be taken, which is held back while the process is frozen.

static void *send_halves(void *end) {
    for (;; usleep(300000)) {
        int is_held_back = is_frozen;
        EXPECT(write((long)end, "ab", is_held_back ? 1 : 2) > 0);
        if (!is_held_back) continue;
        while ((is_idle = is_frozen)) usleep(1000);
        EXPECT(write((long)end, "b", 1) == 1);
    }
}

static void read_pairs(const char *way) {
    int ends[2], has_control = !strcmp(way, "control");
    struct termios raw = {.c_cflag = CS8 | CREAD, .c_cc[VMIN] = 2};
    if (strcmp(way, "terminal") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : openpty(ends + 1, ends, NULL, &raw, NULL)) abort();
    if (!strcmp(way, "mark")) setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){2}, sizeof(int));
    start(send_halves, ends[1]);
    for (char bytes[2], control[64];; rounds[0]++) {
        struct msghdr header = {NULL, 0, &(struct iovec){bytes, 2}, 1, control, sizeof control};
        EXPECT((has_control ? recvmsg(ends[0], &header, MSG_WAITALL) : read(ends[0], bytes, 2)) == 2);
    }
}

static void *drain_after_thaw(void *end) {
    while ((is_idle = is_frozen)) usleep(1000);
    for (char bytes[4096]; read((long)end, bytes, sizeof bytes) > 0;) {}
    return close((long)end), pthread_detach(pthread_self()), NULL;
}

static void close_slowly(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, name, sizeof address) || listen(listener, 1) || getsockname(listener, name, &(socklen_t){sizeof address})) abort();
    for (;; rounds[0]++, usleep(50000)) {
        int end = socket(AF_INET, SOCK_STREAM, 0), is_held_back = is_frozen;
        if (connect(end, name, sizeof address)) abort();
        setsockopt(end, SOL_SOCKET, SO_LINGER, &(struct linger){1, 1000}, sizeof(struct linger));
        while (is_held_back && send(end, block, BLOCK, MSG_DONTWAIT) > 0) {}
        start(drain_after_thaw, accept(listener, NULL, NULL));
        EXPECT(!close(end) && !(is_held_back && is_frozen));
    }
}

// Traces a command with all its threads, after giving it our own id as a last argument.
static void trace_command(char **words, int count) {
    char own[16], *line[16] = {0};
    sprintf(own, "%d", getpid()), memcpy(line, words, count * sizeof *line), line[count] = own;
    int child = fork(), status;
    if (!child) ptrace(PTRACE_TRACEME, 0, 0, 0), execvp(line[0], line), abort();
    for (int thread; (thread = waitpid(-1, &status, __WALL)) != child || WIFSTOPPED(status);) {
        ptrace(PTRACE_SETOPTIONS, thread, 0, PTRACE_O_TRACECLONE);
        ptrace(PTRACE_SYSCALL, thread, 0, 0);
    }
    exit(WEXITSTATUS(status));
}

#ifdef CANCELS
// A writer that the order `cancel` ends. With -fexceptions, its cleanup runs only if its stack is unwound.

static atomic_int cleanups;
static pthread_t writer;

static void note_cleanup(int *unused) { (void)unused, cleanups++; }

static void *write_until_cancelled(void *unused) {
    int guard __attribute__((cleanup(note_cleanup))) = 0;
    return produce(unused);
}

static void cancel_writer(void) { EXPECT(!pthread_cancel(writer) && !pthread_join(writer, NULL) && cleanups == 1); }
#endif

// Fibers that a signal handler preempts.

static ucontext_t scheduler, fibers[MOST_WORKERS];
static volatile int current = -1;

APART static unsigned long step(unsigned long sum) { return sum + 1; }

APART static void compute(void) {
    int self = current;
    sigset_t none;
    sigemptyset(&none), pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (unsigned long sum = 0, expected = 0;; expected += 6) {
        sum = step(step(step(sum) + 1) + 1) + 1;
        EXPECT(sum == expected + 6);
        if (sum % 512 == 0) rounds[self]++;
    }
}

static void preempt(int unused) { (void)unused, swapcontext(&fibers[current], &scheduler); }

static char *stack_in(const char *home, char *local, long index) {
    static char *huge;
    int flags = MAP_ANONYMOUS | MAP_NORESERVE, access = PROT_READ | PROT_WRITE;
    if (!home) return malloc(65536);
    if (!strcmp(home, "local")) return local;
    if (!strcmp(home, "shared")) return mmap(NULL, 65536, access, flags | MAP_SHARED, -1, 0);
    if (!huge) huge = mmap(NULL, 1L << 40, access, flags | MAP_PRIVATE, -1, 0);
    return huge + (index << 33);
}

APART static void schedule(const char *home) {
    char local[MOST_WORKERS][65536];
    signal(SIGALRM, preempt);
    for (int index = 0; index < workers; index++) {
        getcontext(&fibers[index]);
        fibers[index].uc_stack = (stack_t){.ss_sp = stack_in(home, local[index], index), .ss_size = 65536};
        makecontext(&fibers[index], compute, 0);
    }
    for (;;) {
        while ((is_idle = is_frozen)) usleep(1000);
        current = (current + 1) % workers;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
        swapcontext(&scheduler, &fibers[current]);
    }
}

// A wait at the very end of a fiber's stack, with other data just below.

APART static void wait_at_the_edge(void) {
    volatile char *below = (char *)__builtin_frame_address(0) - 8192;
    for (syscall(SYS_getpid);; rounds[0]++) {
        for (int at = 0; at < 8192 - 256; at++) below[at] = 77;
        syscall(SYS_nanosleep, &(struct timespec){0, 50000000}, NULL);
        for (int at = 0; at < 8192 - 256; at++) EXPECT(below[at] == 77);
    }
}

static void run_in_a_fiber(void (*body)(void)) {
    getcontext(fibers);
    fibers->uc_stack = (stack_t){.ss_sp = malloc(65536), .ss_size = 65536};
    makecontext(fibers, body, 0);
    setcontext(fibers);
}

#ifdef __aarch64__
// A system call would cut the vector short, and clear the predicate.
static void hold_scalable_vectors(void) {
    for (long lanes, kept;; rounds[0]++) {
        __asm__ volatile(".arch_extension sve\n ptrue p1.d\n dup z1.d, 1\n mov x9, 1 << 20\n"
                         "1: subs x9, x9, 1\n b.ne 1b\n uaddv d0, p1, z1.d\n fmov %0, d0\n cntd %1"
                         : "=r"(kept), "=r"(lanes) : : "x9", "v0", "v1", "cc");
        EXPECT(kept == lanes);
    }
}
#else
// A call returns to a page's last byte in one, and to the start of a page in the other.
#define RETURNING_TO(name, offset)                                                                               \
    __asm__(".text\n .p2align 12\n .skip " #offset " - 9, 0xcc\n .type " #name ", @function\n" #name ":\n"         \
            ".cfi_startproc\n sub $8, %rsp\n .cfi_def_cfa_offset 16\n call step\n add $8, %rsp\n"                \
            ".cfi_def_cfa_offset 8\n add $0, %rax\n ret\n .cfi_endproc\n .size " #name ", . - " #name);
RETURNING_TO(across_pages, 4095)
RETURNING_TO(between_pages, 4096)
#endif

static void *serve(void *unused) {
    char line[64];
    long before[MOST_WORKERS] = {0};
    while (fgets(line, sizeof line, stdin)) {
        int has_advanced = 1;
        if (!strcmp(line, "mark\n")) memcpy(before, rounds, sizeof before);
        if (!strcmp(line, "freeze\n")) for (is_frozen = 1; !is_idle;) usleep(1000);
        if (!strcmp(line, "thaw\n")) for (is_frozen = 0; is_idle;) usleep(1000);
#ifdef CANCELS
        if (!strcmp(line, "cancel\n")) cancel_writer();
#endif
        for (int index = 0; index < workers; index++) has_advanced &= rounds[index] > before[index];
        if (wrong_line) printf("wrong at line %ld\n", wrong_line);
        else puts(has_advanced ? "advanced" : "waiting");
        fflush(stdout);
    }
    exit(0);
    return unused;
}

int main(int count, char **arguments) {
    for (; count > 2 && !strcmp(arguments[1], "forbid"); count -= 2, arguments += 2) {
        char *name = arguments[2];
        if (!strcmp(name, "code")) forbid(SYS_mmap);
        else forbid(!strcmp(name, "restarts") ? SYS_restart_syscall : !strcmp(name, "memfd") ? SYS_memfd_create : SYS_acct);
    }
    char *work = arguments[1];
    if (!strcmp(work, "pipe")) signal(SIGUSR1, linger);
    if (!strcmp(work, "exec")) execvp(arguments[2], arguments + 2), abort();
    if (!strcmp(work, "trace")) trace_command(arguments + 2, count - 2);
    sigset_t blocked;
    sigemptyset(&blocked), sigaddset(&blocked, SIGALRM), sigaddset(&blocked, SIGRTMAX);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    workers = !strcmp(work, "waits") ? WAITS : !strcmp(work, "transfers") ? TRANSFERS : !strcmp(work, "fibers") ? 64 : 1;
    start(serve, 0);
    if (!strcmp(work, "waits")) {
        seconds = atoi(arguments[2]);
        for (int kind = EPOLL; kind < WAITS; kind++) start(wait_for_nothing, kind);
        wait_for_nothing(SLEEP);
    }
    if (!strcmp(work, "transfers") || !strcmp(work, "pipe")) transfer();
    if (!strcmp(work, "pairs")) read_pairs(arguments[2]);
    if (!strcmp(work, "linger")) close_slowly();
#ifdef CANCELS
    if (!strcmp(work, "cancels") && !pipe(channels[PIPE]) && !pthread_create(&writer, NULL, write_until_cancelled, NULL))
        consume(PIPE);
#endif
    if (!strcmp(work, "fibers")) schedule(arguments[2]);
    if (!strcmp(work, "edge")) run_in_a_fiber(wait_at_the_edge);
    if (!strcmp(work, "fiber-pipe")) run_in_a_fiber(transfer);
#ifdef __aarch64__
    if (!strcmp(work, "vectors")) hold_scalable_vectors();
#endif
    abort();
}
