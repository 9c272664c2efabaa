// Runs a command in one of the situations that a target may be in.
//   confine plain|user|first|reaper|container COMMAND...
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAIL(call, error) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error)

// As a container's runtime does.
static int forbid_namespaces(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), FAIL(unshare, EPERM),     FAIL(setns, EPERM),
        FAIL(clone3, ENOSYS),                  FAIL(pidfd_getfd, EPERM), FAIL(kcmp, EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int become_first(void) {
    if (unshare(CLONE_NEWPID | (geteuid() ? CLONE_NEWUSER : 0))) return -1;
    if (fork()) exit(wait(NULL) < 0);
    return prctl(PR_SET_PDEATHSIG, SIGKILL);
}

int main(int, char **argv) {
    // Another user may be unable to reach the program by its path.
    int program = open(argv[2], O_RDONLY | O_CLOEXEC), failed = 0;
    closefrom(program + 1);
    if (!strcmp(argv[1], "user") && !geteuid()) failed = setgroups(0, NULL) || setgid(65534) || setuid(65534);
    if (!strcmp(argv[1], "first")) failed = become_first();
    if (!strcmp(argv[1], "reaper")) failed = prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!strcmp(argv[1], "container")) failed = forbid_namespaces();
    if (!failed) fexecve(program, argv + 2, environ);
    perror("confine");
    return 125;
}
