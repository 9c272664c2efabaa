// What a library may do to the process around a changed program. It either confines it or, with -DMEDDLES,
// takes the GS base and makes bare clones. It can be linked into the program too.
#include <asm/prctl.h>
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hazard.h"

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

void enter_jail(void) { CHECK(chroot("jail") == 0 && chdir("/") == 0 && setgid(65534) == 0 && setuid(65534) == 0); }

#ifdef MEDDLES
void enter_sandbox(void) { abort(); }

static long area[64] = {42};

void take_gs(void) { syscall(SYS_arch_prctl, ARCH_SET_GS, area); }

int is_gs_intact(void) {
    long word, rest = 0;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(word));
    for (int i = 1; i < 64; i++) rest |= area[i];
    return word == 42 && rest == 0;
}

// An import of `clone` would give it away before the program runs.
void bare_clone(int (*task)(void *)) {
    __typeof__(clone) *start = dlsym(RTLD_DEFAULT, "clone");
    CHECK(start(task, (char *)malloc(65536) + 65536, CLONE_VM | SIGCHLD, 0) > 0);
}
#else
#ifdef RAW
// No import gives these away.
static inline long raw_prctl(long option, long second, void *third, ...) {
    long result = SYS_prctl;
    __asm__ volatile("xor %%r10d, %%r10d; xor %%r8d, %%r8d; syscall"
                     : "+a"(result) : "D"(option), "S"(second), "d"(third) : "rcx", "r8", "r10", "r11", "memory");
    return result;
}
#define prctl raw_prctl
#endif

// From now on, any call is fatal but those that the C library needs for threads and children.
void enter_sandbox(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(write), ALLOW(exit), ALLOW(exit_group), ALLOW(clone), ALLOW(clone3),
        ALLOW(wait4), ALLOW(futex), ALLOW(set_robust_list), ALLOW(rseq), ALLOW(rt_sigaction), ALLOW(rt_sigprocmask),
        ALLOW(mmap), ALLOW(munmap), ALLOW(mprotect), ALLOW(madvise), ALLOW(brk), ALLOW(getrandom), ALLOW(membarrier),
        ALLOW(rt_sigreturn),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
}

void take_gs(void) { abort(); }
int is_gs_intact(void) { abort(); }
void bare_clone(int (*task)(void *)) { abort(); }
#endif
