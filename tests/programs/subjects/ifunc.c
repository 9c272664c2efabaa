// `chosen` is an ifunc: its symbol's address is that of the resolver.
#include "hazard.h"

APART int implementation(int n) { return n * 9 + sink; }
__attribute__((used)) static int (*resolve(void))(int) { return implementation; }
int chosen(int) __attribute__((ifunc("resolve")));

int main(void) {
    for (int i = 0; i < 7; i++) printf("%d\n", chosen(i));
}
