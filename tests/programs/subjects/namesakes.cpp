// Calls procedures that share their names with others, each 1,000 times. It is compiled twice, once with -DSECOND.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noipa))

extern "C" {
APART static int twin(int n) { return n + 1; }
}

#ifdef SECOND
extern "C" {
APART static int own_getuid() __asm__("getuid");
static int own_getuid() { return 0; }
}
int second(int n) { return twin(n) + own_getuid(); }
#else
int second(int);
APART void overloaded(char) {}
APART void overloaded(char *) {}
APART void alone(char) {}

__attribute__((cold, noipa)) void complain(int) {}
extern "C" APART int split(int n) {
    if (n % 4 == 0) complain(n), complain(-n);
    return n;
}

int main(int, char **arguments) {
    char text[4096];
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    for (int i = 0; i < 1000; i++) {
        memcpy(text, arguments[0], strlen(arguments[0]));
        pthread_cond_signal(&condition), overloaded(text), twin(i), split(i);
        text[0] = getuid();
    }
    overloaded('a'), alone('a'), second(0);
}
#endif
