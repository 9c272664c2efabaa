// A process that is driven through its exported memory and procedures alone.
#include <pthread.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))
volatile long is_ready, spins, noted, last_answer, exit_status = -1;

APART long weigh(long a, long b, long c, long d, long e, long f) { return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f; }

APART void *note(void *value) {
    noted = (long)value;
    return 0;
}

APART int answer(void) { return 41; }

APART void *spin(void *unused) {
    for (;; usleep(100)) spins++, last_answer = answer();
    return unused;
}

// Two procedures with the same instructions, for a thread to be moved between.
volatile long first_turns, second_turns;
APART void *first_wheel(void *unused) {
    for (;;) first_turns++;
    return unused;
}
APART void *second_wheel(void *unused) {
    for (;;) second_turns++;
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, spin, 0);
    for (is_ready = 1; exit_status < 0;) usleep(1000);
    return exit_status;
}
