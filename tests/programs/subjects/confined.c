// Under a filter that allows only what it and an injector need, it naps for each line. So does a child, whose id it
// gives as its answer.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

APART void nap(void) {
    usleep(20000);
    sink++;
}

int main(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(read), ALLOW(write), ALLOW(clock_nanosleep), ALLOW(restart_syscall),
        ALLOW(exit_group), ALLOW(rt_sigreturn), ALLOW(mmap), ALLOW(munmap), ALLOW(close), ALLOW(memfd_create),
        ALLOW(clone), ALLOW(wait4), ALLOW(set_robust_list), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    for (char line[16]; read(0, line, 1) == 1;) {
        nap();
        int status, child = fork();
        if (child == 0) nap(), _exit(0);
        CHECK(wait(&status) == child && status == 0);
        CHECK(write(1, line, sprintf(line, "%d\n", child)) > 0);
    }
}
