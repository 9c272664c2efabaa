// The program never mentions `pthread_create`: the C++ library and the C library start its threads.
//@ build: g++ -O2
//@ entered: tick=4000000
#include <csignal>
#include <ctime>
#include <semaphore.h>
#include <thread>
#include <threads.h>

#include "hazard.h"

static sem_t timer_done;

extern "C" APART void tick() { sink = 1; }

static int work(void *) {
    for (int i = 0; i < 1000000; i++) tick();
    return 0;
}

int main() {
    sem_init(&timer_done, 0, 0);
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD;
    event.sigev_notify_function = [](sigval) { work(nullptr), sem_post(&timer_done); };
    timer_t timer;
    itimerspec at_once = {{0, 0}, {0, 1}};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &at_once, nullptr) == 0);
    thrd_t c_thread;
    thrd_create(&c_thread, work, nullptr);
    std::thread cpp_thread(work, nullptr);
    work(nullptr);
    cpp_thread.join();
    thrd_join(c_thread, nullptr);
    sem_wait(&timer_done);
    puts("done");
}
