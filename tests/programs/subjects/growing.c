// Procedures to call in a copy, which use more of a socket and of a mapped file than the original has so far.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

enum { SMALL = 1 << 16, LARGE = 1 << 22 };
static int ends[2], packets[2], shut[2], ended[2];
static char stack[SMALL];
static char *mapping;

long read_nothing(void) {
    struct timeval limit;
    getsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit});
    return limit.tv_usec == 200000 && read(ends[0], &limit, 1) < 0 && errno == EAGAIN ? 424242 : -1;
}

// Any other result has a bit for each thing that is wrong.
long use_the_rest(void) {
    char bytes[9];
    stack_t found;
    sigaltstack(NULL, &found);
    send(packets[0], "ab", 2, 0), send(packets[0], "cd", 2, 0);
    int wrong = (recv(packets[1], bytes, 9, MSG_DONTWAIT) != 2) | (recv(shut[1], bytes, 9, MSG_DONTWAIT) != 0) << 1 |
                (read(ended[0], bytes, 9) != 3 || read(ended[0], bytes, 9) != 0) << 2 |
                (fcntl(ended[0], F_GETPIPE_SZ) != 4 * SMALL) << 3 | (found.ss_size != SMALL) << 4;
    return wrong ? wrong : 424242;
}

long grow_mapping(void) {
    volatile char *larger = mremap(mapping, SMALL, LARGE, MREMAP_MAYMOVE);
    larger[LARGE - 1]++;
    return 424240 + larger[LARGE - 1];
}

int main(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 200000}, sizeof(struct timeval));
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, packets);
    socketpair(AF_UNIX, SOCK_STREAM, 0, shut), shutdown(shut[0], SHUT_WR);
    if (pipe2(ended, O_NONBLOCK) || write(ended[1], "abc", 3) != 3 || close(ended[1])) return 1;
    fcntl(ended[0], F_SETPIPE_SZ, 4 * SMALL);
    sigaltstack(&(stack_t){stack, 0, SMALL}, NULL);
    int file = open("mapped", O_RDWR | O_CREAT, 0600);
    if (pwrite(file, "\1", 1, LARGE - 1) != 1) return 1;
    mapping = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    close(creat("ready", 0600));
    for (;;) pause();
}
