// All that added start-up code could disturb: errno, descriptors, signals, arguments and the heap.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ build: musl-gcc -O2
//@ build[aarch64]: gcc -O2
//@ entered: main=1 in_thread=1
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hazard.h"

APART void *in_thread(void *unused) {
    printf("errno in a thread %d\n", errno);
    return unused;
}

int main(int argc, char **argv, char **environment) {
    printf("errno %d\n", errno);
    CHECK(argc == 1 && !argv[1] && environment == argv + 2);
    unsigned digest = 0;
    for (; *environment; environment++) digest = digest * 33 + strlen(*environment);
    printf("environment %x umask %o\n", digest, umask(0));
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf("descriptor %d\n", descriptor);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("%d%d ", action.sa_handler == SIG_DFL, sigismember(&blocked, number));
    }
    CHECK(!dlerror());
    pthread_t thread;
    errno = EDOM;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    printf("errno after a thread %d\n", errno);
}
