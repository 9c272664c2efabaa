// Sets up a scene of threads and processes in a session of its own, with no descriptor of its caller's.
// The program returns once every role waits, and prints "ROLE TID" for each. The role "main" leads the session.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define MUST(condition) ((condition) ? (void)0 : abort())
// A scene that its test forgot ends by itself.
#define LIFE_SECONDS 300

static volatile long sink;

struct scene {
    const char *name;
    void (*play)(void);
    int roles;
};

// The last thing that a thread does before it waits. One whose role starts with "busy" never does.
static void take(const char *role) {
    char line[64];
    int cast = open("cast", O_WRONLY | O_APPEND);
    MUST(write(cast, line, snprintf(line, sizeof line, "%s %ld\n", role, syscall(SYS_gettid))) > 0);
    close(cast);
}

static pthread_t start(void *(*body)(void *), const void *argument) {
    pthread_t thread;
    MUST(!pthread_create(&thread, NULL, body, (void *)argument));
    return thread;
}

// Gives true in the child.
static int split(void) {
    pid_t child = fork();
    MUST(child >= 0);
    if (!child) alarm(LIFE_SECONDS);
    return !child;
}

static int is_waiting(int tid) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", tid);
    int stat = open(path, O_RDONLY);
    MUST(read(stat, text, sizeof text - 1) > 0);
    close(stat);
    char state = strrchr(text, ')')[2];
    return state == 'S' || state == 'D' || state == 'Z';
}

static int count_settled(void) {
    char role[64];
    int tid, settled = 0;
    FILE *cast = fopen("cast", "r");
    while (fscanf(cast, "%63s %d", role, &tid) == 2) settled += !strncmp(role, "busy", 4) || is_waiting(tid);
    fclose(cast);
    return settled;
}

static int stage(const struct scene *scenes, const char *name) {
    while (strcmp(scenes->name, name)) MUST((++scenes)->name);
    close(creat("cast", 0666));
    if (split()) {
        setsid();
        for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
        MUST(open("/dev/null", O_RDWR) == 0 && dup(0) == 1 && dup(0) == 2);
        scenes->play();
        _exit(0);
    }
    alarm(LIFE_SECONDS);
    // A thread may also sleep for a moment on its way to its wait.
    for (int in_a_row = 0; in_a_row < 3; usleep(5000)) in_a_row = count_settled() == scenes->roles ? in_a_row + 1 : 0;
    FILE *cast = fopen("cast", "r");
    for (int letter; (letter = getc(cast)) != EOF;) putchar(letter);
    return 0;
}
