// Procedures to call in a copy, which use more of a socket and of a mapped file than the original has so far.
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

enum { SMALL = 1 << 16, LARGE = 1 << 22 };
static int ends[2];
static char *mapping;

long read_nothing(void) {
    struct timeval limit;
    getsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit});
    return limit.tv_usec == 200000 && read(ends[0], &limit, 1) < 0 && errno == EAGAIN ? 424242 : -1;
}

long grow_mapping(void) {
    volatile char *larger = mremap(mapping, SMALL, LARGE, MREMAP_MAYMOVE);
    larger[LARGE - 1] = 2;
    return 424240 + larger[LARGE - 1];
}

int main(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 200000}, sizeof(struct timeval));
    int file = open("mapped", O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, LARGE)) return 1;
    mapping = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    close(creat("ready", 0600));
    for (;;) pause();
}
