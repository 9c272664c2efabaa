// What a container gives its first process: ids and mounts of its own, files on an overlay, and a seccomp filter.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

static int fork_into_container(void) {
    int child = syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | SIGCHLD, 0, 0, 0, 0);
    if (child) return child;
    // The working folder becomes an overlay of the one above, which has the server in it.
    char *lower = realpath("..", NULL), *options;
    CHECK(!mount("proc", "/proc", "proc", 0, NULL) && !mount("none", "../home", "tmpfs", 0, NULL) && !chdir("../home"));
    CHECK(!mkdir("upper", 0700) && !mkdir("work", 0700) && !mkdir("root", 0700));
    CHECK(asprintf(&options, "lowerdir=%s,upperdir=upper,workdir=work", lower) > 0);
    CHECK(!mount("overlay", "root", "overlay", 0, options) && !chdir("root"));
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kexec_load, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}));
    return 0;
}
