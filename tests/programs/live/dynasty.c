// A process with descendants of many kinds. It answers each line of input with a line, and all end with its input.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))
#ifdef HIDES_DLMOPEN
#define dlmopen ((typeof(dlmopen) *)dlsym(RTLD_DEFAULT, "dlmopen"))
#endif

static struct {
    atomic_int order, calls, loads, answers, workers, pids[64], wrong, generations, latest, is_in_vfork;
} *all;
static volatile long sink;

APART void tick(void) { sink = sink + 1; }

APART unsigned mix(unsigned x) { return x & 1 ? x * 3 + 1 : x / 2; }

APART void check(void) {
    unsigned steps = 0;
    for (unsigned x = 27; x != 1; x = mix(x)) steps++;
    all->wrong += steps != 111;
}

// Loads a plug-in, calls it once and unloads it. With `drifts`, it never comes back to the same place.
static void visit(const char *path, int drifts) {
    void *plugin = dlopen(path, RTLD_NOW);
    int (*work)(int) = dlsym(plugin, "work");
    all->wrong += work(7) != 22;
    dlclose(plugin);
    if (drifts) mmap((void *)((long)work & -4096), 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

static void nap(int milliseconds) {
    if (poll(&(struct pollfd){0}, 1, milliseconds) > 0) _exit(0);
}

static void obey(void) {
    for (int call = 0; call < all->calls; call++) tick();
    for (int load = 0; load < all->loads; load++) visit("./plugin.so", 0);
}

static void work(void) {
    int done = all->order;
    all->pids[all->workers] = getpid();
    for (all->workers++;; nap(2), check())
        if (done != all->order) done++, obey(), all->answers++;
}

static int spin(void *unused) {
    for (prctl(PR_SET_PDEATHSIG, SIGKILL), all->latest = getpid();; all->generations++) check();
    return unused != 0;
}

static void *stay_in_vfork(void *unused) {
    if (!vfork()) {
        all->is_in_vfork = 1;
        for (int turn = 0; turn < 300; turn++) check(), usleep(1000);
        all->is_in_vfork = 0;
        _exit(0);
    }
    return unused;
}

static void forbid(int call) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, code})) abort();
}

static int count_mappings(void) {
    int lines = 0, byte;
    FILE *maps = fdopen(open("/proc/self/maps", O_RDONLY), "r");
    while ((byte = getc(maps)) > 0) lines += byte == '\n';
    return fclose(maps), lines;
}

int main(int count, char **arguments) {
    all = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    void *kept = NULL;
    if (count > 1) puts("anew");
    while (count > 2) nap(1000);
    for (char line[64], word[64]; fgets(line, sizeof line, stdin);) {
        int number = 0, before = all->workers;
        sscanf(line, "%s %d", word, &number);
#define IS(text) !strcmp(word, text)
        if (IS("child") || IS("grandchild") || IS("orphan")) {
            int child = fork();
            if (!child) {
                if (!IS("child") && fork()) IS("orphan") ? _exit(0) : ({ for (;;) nap(1000); });
                work();
            }
            if (IS("orphan")) waitpid(child, NULL, 0);
            while (all->workers == before) usleep(100);
            printf("%d\n", all->pids[before]);
        } else if (IS("tick") || IS("reload")) {
            all->calls = IS("tick") ? number : 0, all->loads = IS("tick") ? 0 : number, all->answers = 0, all->order++;
            obey();
            while (all->answers != all->workers) usleep(100);
            puts("done");
        } else if (IS("relay")) {
            // Each generation forks the next and ends.
            if (!fork())
                for (;; all->latest = getpid(), all->generations++, check(), nap(number))
                    if (fork()) _exit(0);
            puts("done");
        } else if (IS("latest")) {
            for (int seen = all->generations; all->generations - seen < 2;) usleep(100);
            printf("%d\n", all->latest);
        } else if (IS("twin")) {
            clone(spin, (char *)malloc(1 << 16) + (1 << 16), CLONE_VM | SIGCHLD, NULL);
            puts("done");
        } else if (IS("vfork")) {
            pthread_create(&(pthread_t){0}, NULL, stay_in_vfork, NULL);
            while (!all->is_in_vfork) usleep(100);
            puts("done");
        } else if (IS("stranger") || IS("anew")) {
            int ends[2], silent[2];
            if (pipe(ends) || pipe(silent)) abort();
            int child = fork();
            if (!child) {
                dup2(ends[1], 1), dup2(silent[0], 3), prctl(PR_SET_PDEATHSIG, SIGKILL);
                IS("anew") ? execl(arguments[0], arguments[0], "anew", "idle", NULL) : execl("/bin/sh", "sh", "-c", "echo; read line <&3", NULL);
            }
            if (read(ends[0], line, 1) != 1) abort();
            printf("%d\n", child);
        } else if (IS("crash") || IS("vanish")) {
            // With a number, the child starts another program first. After a "crash" it stays a zombie.
            int child = fork();
            if (!child) number ? execl("/bin/sh", "sh", "-c", "kill -SEGV $$", NULL) : raise(SIGSEGV);
            waitid(P_PID, child, &(siginfo_t){0}, WEXITED | (IS("crash") ? WNOWAIT : 0));
            printf("%d\n", child);
        } else if (IS("load")) {
            kept = dlopen(number ? "./other.so" : "./plugin.so", RTLD_NOW);
            printf("%p\n", dlsym(kept, "work"));
        } else if (IS("apart")) {
            kept = dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW);
            printf("%p\n", dlsym(kept, "work"));
        } else if (IS("call")) {
            printf("%d\n", ((int (*)(int))dlsym(kept, "work"))(7));
        } else if (IS("unload")) {
            printf("%d\n", dlclose(kept));
        } else if (IS("drift") || IS("alternate")) {
            while (number--) visit(IS("alternate") && number % 2 ? "./other.so" : "./plugin.so", IS("drift"));
            printf("%d\n", count_mappings());
        } else if (IS("trim")) {
            // Gives back a page of its own code or, with a number, of the C library's.
            void *code = number ? dlsym(RTLD_DEFAULT, "strverscmp") : tick;
            printf("%d\n", madvise((void *)((long)code & -4096), 4096, MADV_DONTNEED));
        } else if (IS("forbid")) {
            forbid(number), puts("done");
        } else if (IS("exec")) {
            execl(arguments[0], arguments[0], "anew", NULL);
        } else if (IS("exit") || IS("raise")) {
            puts("done");
            IS("exit") ? _exit(0) : (void)raise(number);
        } else if (IS("unwind")) {
            printf("%d\n", backtrace((void *[16]){0}, 16));
        } else if (IS("mappings")) {
            printf("%d\n", count_mappings());
        } else {
            printf("wrong %d, interrupted 0\n", all->wrong);
        }
    }
}
