// The server under stress. It ends at any surprise, and prints a line once it listens.
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "protocol.h"

static _Atomic uint64_t served, surprises, workers;
// By descriptor: the number of its connection, or 0. Like many servers, this one trusts `close` to end its events.
static uint64_t connections[256];

static int listen_on(int port) {
    struct sockaddr_in address = loopback(port);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 64));
    return listener;
}

// Says whether the connection is still open.
__attribute__((noipa)) static int answer(int connection) {
    uint64_t request;
    ssize_t size = recv(connection, &request, sizeof request, MSG_WAITALL);
    if (!size) return close(connection), 0;
    CHECK(size == sizeof request);
    struct reply reply = {digest(request), ++served, surprises};
    CHECK(write(connection, &reply, sizeof reply) == sizeof reply);
    return 1;
}

static void *serve_in_turn(void *listener) {
    for (workers++;;) {
        int connection = accept(*(int *)listener, NULL, NULL);
        CHECK(connection >= 0);
        while (answer(connection)) {}
    }
    return NULL;
}

static void watch(int poller, int descriptor) {
    static uint64_t serial;
    CHECK(descriptor >= 0 && descriptor < 256);
    connections[descriptor] = ++serial << 8 | descriptor;
    CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){EPOLLIN, {.u64 = connections[descriptor]}}));
}

int main(void) {
    int polled = listen_on(POLLED_PORT), blocking = listen_on(BLOCKING_PORT), poller = epoll_create1(0);
    for (pthread_t threads[3], *thread = threads; thread < threads + 3; thread++)
        CHECK(!pthread_create(thread, NULL, serve_in_turn, &blocking));
    while (workers < 3) usleep(1000);
    watch(poller, polled);
    CHECK(write(STDERR_FILENO, "\n", 1) == 1);
    for (struct epoll_event event;;) {
        int events = epoll_wait(poller, &event, 1, -1), descriptor = event.data.u64 % 256;
        CHECK(events == 1 || errno == EINTR);
        if (events != 1 || event.data.u64 != connections[descriptor]) surprises++;
        else if (descriptor == polled) watch(poller, accept(polled, NULL, NULL));
        else if (!answer(descriptor)) connections[descriptor] = 0;
    }
}
