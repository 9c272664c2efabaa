// `triple` writes to the stack words that Windows gives a callee.
#include "api.h"

#pragma comment(linker, "/export:square,@7,NONAME")

void *_AddressOfReturnAddress(void);

EXPORTED int triple(volatile int x) { return __builtin_memset((char *)_AddressOfReturnAddress() + 16, 0, 24), 3 * x; }
int square(int x) { return x * x; }
