// The forking server under stress. Each connection to the first port gets a process of its own. Those to the second go
// to a pool of workers, which SIGHUP replaces. It ends at any surprise, and prints a line once it listens.
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "protocol.h"

static struct {
    _Atomic uint64_t served, generation;
} *all;
static void *volatile heap;

static int listen_on(int port) {
    struct sockaddr_in address = loopback(port);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 64));
    return listener;
}

// Says whether the connection is still open.
__attribute__((noipa)) static int answer(int connection) {
    uint64_t request;
    ssize_t size = recv(connection, &request, sizeof request, MSG_WAITALL);
    if (!size) return close(connection), 0;
    CHECK(size == sizeof request);
    struct reply reply = {digest(request), ++all->served};
    CHECK(write(connection, &reply, sizeof reply) == sizeof reply);
    return 1;
}

__attribute__((noipa)) static void work(int listener, uint64_t generation) {
    while (all->generation == generation) {
        CHECK(poll(&(struct pollfd){listener, POLLIN}, 1, 50) >= 0);
        int connection = accept(listener, NULL, NULL);
        CHECK(connection >= 0 || errno == EAGAIN);
        while (connection >= 0 && answer(connection)) {}
    }
    _exit(0);
}

// The second worker's parent ends at once.
__attribute__((noipa)) static void reload(int listener) {
    uint64_t generation = ++all->generation;
    if (!fork()) work(listener, generation);
    if (!fork()) fork() ? _exit(0) : work(listener, generation);
}

static void complain(int status) { dprintf(STDOUT_FILENO, "a child ended with %#x\n", status), exit(1); }

int main(void) {
    all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    // `leaks` needs a heap.
    CHECK(heap = malloc(1));
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGHUP), sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int pooled = listen_on(BLOCKING_PORT);
    struct pollfd sources[] = {{listen_on(POLLED_PORT), POLLIN}, {signalfd(-1, &signals, 0), POLLIN}};
    reload(pooled);
    CHECK(write(STDERR_FILENO, "\n", 1) == 1);
    for (struct signalfd_siginfo signal;;) {
        CHECK(poll(sources, 2, -1) > 0);
        if (sources[0].revents) {
            int connection = accept(sources[0].fd, NULL, NULL);
            // A copy of the server does not get the connection that it was told of.
            if (connection < 0 && errno == EAGAIN) continue;
            CHECK(connection >= 0);
            if (!fork()) {
                while (answer(connection)) {}
                _exit(0);
            }
            close(connection);
        }
        if (sources[1].revents) {
            CHECK(read(sources[1].fd, &signal, sizeof signal) == sizeof signal);
            if (signal.ssi_signo == SIGHUP) reload(pooled);
            // What regraft starts in the container may end by a signal, but not by a fault.
            for (int status; waitpid(-1, &status, WNOHANG) > 0;)
                if (status && status != SIGKILL) complain(status);
        }
    }
}
