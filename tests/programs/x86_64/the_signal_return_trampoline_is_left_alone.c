// Unwinders and debuggers know the trampoline by its bytes.
//@ build: gcc -O2 -static
//@ build: gcc -O2 -static-pie
//@ skipped[symbols]: __restore_rt
//@ entered: on_signal=3
#include <execinfo.h>
#include <signal.h>

#include "hazard.h"

static void on_signal(int number) {
    const unsigned char *trampoline = __builtin_return_address(0);
    for (int i = 0; i < 9; i++) printf("%02x", trampoline[i]);
    printf(" %d frames\n", backtrace((void *[32]){0}, 32));
}

int main(void) {
    signal(SIGUSR1, on_signal);
    for (int i = 0; i < 3; i++) raise(SIGUSR1);
}
