// Holds both ends of a pipe, which a child's stalled splice keeps locked until the file "release" appears.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sleeps_in_splice(pid_t pid) {
    char path[64];
    int call = -1;
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    FILE *file = fopen(path, "r");
    int found = fscanf(file, "%d", &call);
    fclose(file);
    return found == 1 && call == SYS_splice;
}

int main(void) {
    static char block[4096];
    int ends[2], sockets[2];
    if (pipe(ends) || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) || write(ends[1], block, sizeof block) < 0) return 1;
    while (send(sockets[0], block, sizeof block, MSG_DONTWAIT) > 0) {}
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(splice(ends[0], NULL, sockets[0], NULL, sizeof block, 0) < 0);
    }
    while (!sleeps_in_splice(child)) usleep(1000);
    close(creat("ready", 0600));
    while (access("release", F_OK)) usleep(1000);
    kill(child, SIGKILL);
    pause();
}
