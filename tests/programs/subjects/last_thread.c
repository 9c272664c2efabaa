// Its threads end by the `exit` system call, so only the last one's status is the process's.
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile long leaver;

static void *leave(void *status) { return leaver = syscall(SYS_gettid), (void *)syscall(SYS_exit, (long)status); }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, leave, (void *)3);
    pthread_join(thread, NULL);
    // A join ends a moment before its thread does.
    while (!syscall(SYS_tgkill, getpid(), leaver, 0)) usleep(1000);
    leave((void *)4);
}
