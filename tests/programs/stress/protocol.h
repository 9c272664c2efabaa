// A request is a number. The reply has its digest, and says how many requests the server has had.
#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (printf("%s:%d: not so: %s (%m)\n", __FILE__, __LINE__, #holds), exit(1)))

// One thread polls the connections to the first port. The others each take a connection to the second at a time.
enum { POLLED_PORT = 7000, BLOCKING_PORT = 7001 };

struct reply {
    uint64_t digest, served;
    // How often it has met what the manual allows only if regraft is killed.
    uint64_t surprises;
};

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

__attribute__((noipa)) static uint64_t mix(uint64_t x, double *sum) {
    switch (x % 7) {
    case 0: return x * 0x9e3779b97f4a7c15 + 1;
    case 1: return x ^ (x >> 13) ^ 5;
    case 2: return x + 0x9e37;
    case 3: return (x << 5 | x >> 59) + 3;
    case 4: return x / 3 * 11 + 7;
    case 5: return *sum += x % 1000 * 0.25, ~x;
    default: return x * 31 - 1;
    }
}

__attribute__((noipa)) static uint64_t digest(uint64_t x) {
    double sum = 0;
    for (int step = 0; step < 2000; step++) x = mix(x, &sum) + step;
    return x + (uint64_t)sum;
}
