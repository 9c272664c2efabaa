// Waits on the second of two epoll sets, while a signal comes that it ignores. Only a traced thread wakes for that.
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

int main(void) {
    int ends[2], unused = epoll_create1(0), set = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    if (unused < 0 || pipe(ends) || epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event)) return 1;
    if (!fork()) {
        for (int turn = 0; turn < 10; turn++) usleep(50000), kill(getppid(), SIGWINCH);
        return write(ends[1], "", 1) != 1;
    }
    printf("%d event\n", epoll_wait(set, &event, 1, -1));
}
