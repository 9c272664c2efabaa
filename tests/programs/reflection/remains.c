// Loses blocks that only dead parts of stacks still name, and large blocks of every alignment. It writes the address of
// each to the file "lost", and keeps others in the live parts. With an argument, the main thread ends too.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static int lost;
static sem_t settled;
static __thread void *volatile own;
static void *volatile kept[4];
static pthread_t unjoined;

APART static void *noted(void *block) {
    unsigned long disguised = ~(unsigned long)block;
    if (write(lost, &disguised, 8) != 8) abort();
    return block;
}

// Leaves the addresses far below the frames that come later, and none in those frames or in registers.
APART static void lose_deep(size_t alignment, size_t size) {
    void *volatile deep[2048];
    deep[0] = noted(memalign(alignment, size));
}

APART static void scrub(void) {
    volatile char frames[8192];
    for (size_t at = 0; at < sizeof frames; at++) frames[at] = 0;
    noted(NULL);
    free(kept[3] = malloc(24));
    kept[3] = NULL;
#ifdef __aarch64__
    __asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n mov x\\n, 0\n .endr\n"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movi v\\n\\().2d, 0\n .endr" ::
                         : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                           "x15", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7");
#else
    __asm__ volatile("xor %%eax, %%eax; xor %%ecx, %%ecx; xor %%edx, %%edx; xor %%esi, %%esi; xor %%edi, %%edi\n"
                     ".irp n, 8, 9, 10, 11\n xor %%r\\n, %%r\\n\n .endr\n"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n pxor %%xmm\\n, %%xmm\\n\n .endr" ::
                         : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2", "xmm3",
                           "xmm4", "xmm5", "xmm6", "xmm7");
#endif
}

static void *waits(void *unused) {
    void *volatile live = malloc(700);
    own = malloc(800);
    lose_deep(16, 3000);
    scrub();
    sem_post(&settled);
    for (;;) pause();
    return live;
}

static void *ends(void *is_awaited) {
    own = noted(malloc(4000));
    lose_deep(16, 5000);
    sem_post(&settled);
    return is_awaited ? malloc(900) : noted(malloc(6000));
}

static int threads_left(void) {
    char text[4096] = "";
    int status = open("/proc/self/status", O_RDONLY);
    if (read(status, text, sizeof text - 1) < 0) abort();
    close(status);
    return atoi(strstr(text, "Threads:") + 8);
}

APART static void start_threads(void) {
    pthread_t joined, other;
    pthread_attr_t unguarded, from_heap, detached;
    pthread_attr_init(&unguarded), pthread_attr_setguardsize(&unguarded, 0);
    pthread_attr_init(&from_heap), pthread_attr_setstack(&from_heap, kept[0] = malloc(100000), 100000);
    // Sizes that differ keep a stack from being used again.
    pthread_attr_init(&detached), pthread_attr_setstacksize(&detached, 1 << 17);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    pthread_attr_t *kinds[] = {NULL, NULL, &unguarded, &unguarded, &from_heap};
    for (int index = 0; index < 5; index++) pthread_create(&other, kinds[index], waits, NULL);
    pthread_create(&unjoined, NULL, ends, &unjoined);
    pthread_create(&joined, NULL, ends, NULL);
    pthread_create(&other, &detached, ends, NULL);
    pthread_join(joined, NULL);
    for (int index = 0; index < 8; index++) sem_wait(&settled);
    while (threads_left() > 6) usleep(1000);
}

static void *announces(void *main) {
    pthread_join((pthread_t)main, NULL);
    creat("ready", 0666);
    for (;;) pause();
}

int main(int count, char **words) {
    lost = creat("lost", 0666);
    sem_init(&settled, 0, 0);
    mallopt(M_MMAP_THRESHOLD, 1 << 17);
    kept[1] = malloc(1 << 20), kept[2] = memalign(4096, 1 << 20);
    for (size_t alignment = 16; alignment <= 1 << 22; alignment *= 4) lose_deep(alignment, 1 << 20);
    if (count > 1) {
        pthread_t thread;
        void *volatile last[1024] = {noted(malloc(7000))};
        setenv("KEPT", "by the environment", 1);
        pthread_create(&thread, NULL, announces, (void *)pthread_self());
        pthread_exit(last[1]);
    }
    start_threads();
    scrub();
    creat("ready", 0666);
    for (;;) pause();
}
