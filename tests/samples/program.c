// What the samples are made from. It has no library in it, and builds for Linux and Windows.
// Without arguments it works once, and exits with 63. With one, it answers lines: an empty line makes it work, and
// any other is the number and the arguments of a system call.

volatile long total;

__attribute__((noipa)) void step(long number) {
    if (number % 3) total += number;
    else total += 2 * number;
}

__attribute__((noipa)) long work(void) {
    total = 0;
    for (long number = 0; number < 10; number++) step(number);
    return total;
}

#ifdef _WIN32
__declspec(dllimport) void ExitProcess(unsigned);

void start(void) { ExitProcess(work()); }

#elif defined __aarch64__
void start(void) {
    register long status __asm__("x0") = work();
    __asm__ volatile("mov x8, #93; svc #0" : : "r"(status));
}

#else
enum { READ = 0, WRITE = 1, EXIT = 60 };

static long system_call(const long word[7]) {
    register long r10 __asm__("r10") = word[4], r8 __asm__("r8") = word[5], r9 __asm__("r9") = word[6];
    long result = word[0];
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(word[1]), "S"(word[2]), "d"(word[3]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
}

static void answer(unsigned long number) {
    char line[24], *first = line + sizeof line;
    *--first = '\n';
    do *--first = '0' + number % 10;
    while (number /= 10);
    system_call((long[7]){WRITE, 1, (long)first, line + sizeof line - first});
}

static void serve(void) {
    for (char letter;;) {
        long word[7] = {0}, count = 0;
        do {
            if (system_call((long[7]){READ, 0, (long)&letter, 1}) != 1) return;
            if (letter == ' ') count++;
            else if (letter != '\n') word[count] = 10 * word[count] + letter - '0';
        } while (letter != '\n');
        answer(word[0] ? system_call(word) : work());
    }
}

void run(long argument_count) {
    if (argument_count > 1) serve();
    system_call((long[7]){EXIT, work()});
}

__asm__(".globl start; .type start, @function; start: mov (%rsp), %rdi; call run; hlt; .size start, . - start");
#endif
