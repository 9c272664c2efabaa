// Has a block of every fate in two arenas, prints a line and waits. Its core is small enough to be a seed.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *volatile kept;

static void *allocate(void *is_second) {
    void *volatile blocks[30];
    for (int i = 0; i < 30; i++) blocks[i] = strcpy(malloc(24 + i % 3 * 100), "some text");
    for (int i = 0; i < 28; i++) free(blocks[i]), blocks[i] = NULL;
    *(void **)blocks[28] = kept, kept = blocks[28], blocks[29] = NULL;
    if (is_second && write(1, "ready\n", 6) > 0) pthread_mutex_lock(&lock);
    return NULL;
}

int main(void) {
    pthread_t second;
    pthread_mutex_lock(&lock);
    allocate(NULL);
    pthread_create(&second, NULL, allocate, &second);
    return pthread_join(second, NULL);
}
