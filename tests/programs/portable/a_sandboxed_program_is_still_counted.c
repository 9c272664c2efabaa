// After `main` begins, any system call but read, write and exit is fatal.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ entered: tick=1000
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hazard.h"

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

APART void tick(void) { sink++; }

int main(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_read), ALLOW(SYS_write),
                                  ALLOW(SYS_exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    for (int i = 0; i < 1000; i++) tick();
    return write(1, "done\n", 5) != 5;
}
