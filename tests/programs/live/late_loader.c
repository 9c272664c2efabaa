// Loads its plugin twice, on a thread that blocks every signal.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

static void *work(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (int round = 0; round < 2; round++) {
        void *plugin = dlopen("./libhelper.so", RTLD_NOW);
        for (int call = 0; call < 5; call++) printf("%d ", ((int (*)(int))dlsym(plugin, "helper"))(call));
        dlclose(plugin);
    }
    sigpending(&all);
    printf("%d\n", sigismember(&all, SIGURG));
    return unused;
}

int main(void) {
    pthread_t thread;
    return pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0);
}
