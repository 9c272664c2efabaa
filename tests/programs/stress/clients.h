// Threads that keep the server busy, and check each reply.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

enum { CLIENTS = 3, REQUESTS_PER_CONNECTION = 8 };

// Held for writing, it leaves the server with no connection.
static pthread_rwlock_t traffic = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic uint64_t requests;
// How many times longer than a request took it a client then rests. It leaves an emulated machine some time for regraft.
static int laziness;

static long own_microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int connect_to(int port) {
    struct sockaddr_in address = loopback(port);
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(!connect(connection, (struct sockaddr *)&address, sizeof address));
    return connection;
}

// Makes a connection and some requests, and gives the last reply.
static struct reply visit(int port, int count) {
    struct reply reply;
    int connection = connect_to(port);
    while (count--) {
        long began = own_microseconds();
        uint64_t request = ++requests;
        CHECK(write(connection, &request, sizeof request) == sizeof request);
        uint64_t expected = digest(request);
        CHECK(recv(connection, &reply, sizeof reply, MSG_WAITALL) == sizeof reply && reply.digest == expected);
        if (laziness && count) usleep(laziness * (own_microseconds() - began));
    }
    CHECK(!shutdown(connection, SHUT_WR) && read(connection, &(char){0}, 1) == 0 && !close(connection));
    return reply;
}

static void *be_client(void *port) {
    for (;; usleep(300)) {
        pthread_rwlock_rdlock(&traffic);
        visit((long)port, REQUESTS_PER_CONNECTION);
        pthread_rwlock_unlock(&traffic);
    }
    return NULL;
}

static void start_clients(int idlers) {
    while (idlers--) connect_to(POLLED_PORT);
    pthread_t thread;
    for (int client = 0; client < CLIENTS; client++)
        CHECK(!pthread_create(&thread, NULL, be_client, (void *)(long)(client % 2 ? POLLED_PORT : BLOCKING_PORT)));
}

// Has the server replace its workers, while the clients are not held back.
static void *reload_for_ever(void *server) {
    for (;; usleep(100000 * (1 + laziness))) {
        pthread_rwlock_rdlock(&traffic);
        kill((long)server, SIGHUP);
        pthread_rwlock_unlock(&traffic);
    }
    return NULL;
}

// Holds the clients back, once each request so far has had its reply, and no other has reached the server.
// Gives the server's count of surprises.
static uint64_t pause_clients(void) {
    pthread_rwlock_wrlock(&traffic);
    struct reply first = visit(POLLED_PORT, 1), last = visit(BLOCKING_PORT, 1);
    CHECK(last.served == requests && first.served == requests - 1);
    return last.surprises;
}

static void resume_clients(void) { pthread_rwlock_unlock(&traffic); }
