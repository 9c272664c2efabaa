// The child borrows its parent's stack and thread state, and the call returns twice.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ entered: in_child=6 in_parent=12 spawn_by_vfork=6
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

APART int in_child(int n) { return sink += n; }

APART void in_parent(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    printf("%x %u\n", status, sink);
}

APART void spawn_by_vfork(int n) {
    pid_t child = vfork();
    if (child == 0) {
        if (in_child(n) % 2) execl("/bin/true", "true", NULL);
        _exit(n);
    }
    in_parent(child);
}

int main(void) {
    for (int i = 0; i < 6; i++) {
        spawn_by_vfork(i);
        pid_t child;
        CHECK(posix_spawn(&child, "/bin/false", NULL, NULL, (char *[]){"false", NULL}, environ) == 0);
        in_parent(child);
    }
}
