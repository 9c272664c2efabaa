// With -DDONOR, a routine with imports, constants, variables and pointers. Else a program with a plainer one.
#include <math.h>
#include <stdio.h>
#include <string.h>

#ifdef DONOR
int greet(int number) {
    static const char *words[] = {"zero", "one", "two"};
    static int calls;
    char line[64];
    snprintf(line, sizeof line, "%s %d %.3f", words[number % 3], ++calls, cbrt(number));
    puts(line);
    return (int)strlen(line);
}
#else
__attribute__((noipa)) int greet(int number) { return printf("plain %d\n", number); }
int main(void) { return greet(8) + greet(27) != 23; }
#endif
