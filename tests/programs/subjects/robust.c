// Each of argv[1] threads ends while it holds a robust mutex.
#include <errno.h>
#include <pthread.h>

#include "hazard.h"

static pthread_mutex_t mutex;

APART void tick(void) { sink++; }

static void *die_holding(void *unused) {
    CHECK(pthread_mutex_lock(&mutex) == 0);
    tick();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &robust);
    int deaths = 0;
    for (int i = 0; i < atoi(argv[1]); i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, die_holding, NULL) == 0 && pthread_join(thread, NULL) == 0);
        deaths += pthread_mutex_lock(&mutex) == EOWNERDEAD;
        CHECK(pthread_mutex_consistent(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
    }
    printf("%d owners died\n", deaths);
}
