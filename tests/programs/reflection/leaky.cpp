// Loses known blocks, and keeps others in every way that is not a leak. Makes the file `ready`, and waits.
//   leaky [overflow | stale | twice | wide | many N]
// SIGUSR1 makes it keep more blocks and descriptors, and then make the file `grown`.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#define APART __attribute__((noinline))

namespace shop {
struct Order {
    virtual ~Order() {}
    long lines[6] = {};
};
}  // namespace shop

struct Node {
    Node *next;
    long payload[10];
};

static void *volatile passing, *volatile interior, *volatile aligned, *volatile large;
static Node *volatile list;
static __thread void *volatile per_thread;
static pthread_barrier_t done;

static void *filled(size_t size, int byte) { return passing = memset(malloc(size), byte, size); }

static Node *chain(long length, Node *head) {
    while (length--) head = new Node{head, {}};
    return head;
}

APART static void lose() {
    for (int i = 0; i < 40; i++) passing = new shop::Order;
    for (int i = 0; i < 25; i++) strcpy((char *)filled(200, 0), "SELECT * FROM orders");
    passing = chain(10, nullptr);
    filled(1 << 20, 1);
}

APART static void lose_in_other_arena() {
    for (int i = 0; i < 30; i++) filled(5000, 1);
}

// Fills the thread's cache, the fast bins and the ordinary bins.
APART static void churn() {
    void *volatile blocks[300];
    for (int i = 0; i < 300; i++) blocks[i] = filled(24 + i % 3 * 300, 0);
    for (int i = 0; i < 300; i++) free(blocks[i]), blocks[i] = nullptr;
}

// Overwrites the stale pointers in registers, and on the stack that later calls will use.
APART static void scrub() {
    char area[1 << 14];
    explicit_bzero(area, sizeof area);
    snprintf(area, sizeof area, "%d %d %d %d %d %d %f", 1, 2, 3, 4, 5, 6, 7.0);
    passing = nullptr;
}

static void *second(void *is_wide) {
    per_thread = malloc(333);
    // More than one of an arena's heaps holds.
    for (int i = 0; i < (is_wide ? 700 : 1); i++) {
        Node *big = (Node *)malloc(100000);
        big->next = list, list = big;
    }
    lose_in_other_arena(), churn(), scrub();
    pthread_barrier_wait(&done);
    for (;;) pause();
}

APART static void *damage(const std::string &how) {
    char *volatile first = (char *)filled(1500, 0), *volatile second = (char *)filled(1500, 0);
    char *volatile one = (char *)filled(500, 0), *volatile other = (char *)filled(500, 0);
    if (how == "overflow") return memset(first, 'x', 1500 + 20), second;
    free(other), free(one);
    if (how == "stale") return memset(one, 'x', 8), one;
    // The second word is how glibc would notice.
    return memset(other + 8, 0, 8), free(other), other;
}

static void announce(const char *name, void *address) {
    int file = open("draft", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    char text[32];
    if (write(file, text, sprintf(text, "%p\n", address)) < 0 || close(file) || rename("draft", name)) abort();
}

int main(int argc, char **argv) {
    std::string how = argc > 1 ? argv[1] : "";
    sigset_t growth;
    sigemptyset(&growth), sigaddset(&growth, SIGUSR1), sigprocmask(SIG_BLOCK, &growth, nullptr);
    void *volatile on_stack = malloc(777), *damaged = nullptr;
    void **page = (void **)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    page[7] = malloc(555);
    interior = (char *)malloc(900) + 450, aligned = aligned_alloc(1 << 16, 1 << 20), large = malloc(3 << 20);
    list = chain(how == "many" ? atol(argv[2]) : 1000, nullptr);
    pthread_t thread;
    pthread_barrier_init(&done, nullptr, 2);
    pthread_create(&thread, nullptr, second, how == "wide" ? &done : nullptr);
    pthread_barrier_wait(&done);
    if (how == "overflow" || how == "stale" || how == "twice") damaged = damage(how);
    else lose(), churn();
    scrub();
    announce("ready", damaged);
    for (int signal; !sigwait(&growth, &signal); announce("grown", nullptr)) {
        list = chain(500, list);
        for (int i = 0; i < 3; i++) open("/dev/zero", O_RDONLY);
    }
    free(on_stack);
}
